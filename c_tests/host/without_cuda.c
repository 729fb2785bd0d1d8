/* Host copies never load the CUDA driver, and what needs a GPU is refused without one. */
#include "support/mirror.h"

#include <dlfcn.h>

int main(void) {
    /* On a machine that has a GPU, the driver then finds none. */
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    kvlift_context *context = new_context();
    mirror m = mirror_open(context, default_config(), KVLIFT_STORAGE_SYSTEM, 1);
    const kvlift_blocks from = BLOCKS(m.pool, 0), to = BLOCKS(m.pool, 1), other = BLOCKS(m.pool, 2);
    kvlift_request *request = NULL;
    kvlift_digest digest;
    CHECK_OK(kvlift_transfer(&from, &to, NULL, &request));
    CHECK_OK(kvlift_request_wait(request, PATIENCE));
    CHECK_OK(kvlift_checksum(&to, NULL, &digest));
    expect_copy(&m, from, &m, to);
    CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) == NULL);

    const kvlift_status unavailable = KVLIFT_ERR_CUDA_UNAVAILABLE;
    const char *const cause = "CUDA is unavailable: ";
    kvlift_layout *layout = NULL;
    kvlift_memory *memory = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_pool_get_layout(m.pool, &layout));
    for (int32_t storage = KVLIFT_STORAGE_PINNED; storage <= KVLIFT_STORAGE_DEVICE; storage++) {
        CHECK_REFUSED(kvlift_memory_register(context, storage, m.memory, m.size, &memory),
                      unavailable, cause);
        CHECK_REFUSED(kvlift_pool_allocate(context, layout, storage, &pool), unavailable, cause);
    }
    kvlift_gpu_info gpu = KVLIFT_GPU_INFO_INIT;
    CHECK_REFUSED(kvlift_context_get_gpu_info(context, &gpu), unavailable, cause);

    /* Stream 0 is a stream, and is never silently ignored. */
    const kvlift_transfer_options options = on_stream(NULL);
    const kvlift_checksum_options after = {sizeof after, KVLIFT_FLAG_STREAM, NULL};
    CHECK_REFUSED(kvlift_transfer(&from, &other, &options, NULL), unavailable, cause);
    CHECK_REFUSED(kvlift_checksum(&from, &after, &digest), unavailable, cause);
    CHECK_REFUSED(kvlift_stream_wait_request(NULL, request), unavailable, cause);
    CHECK(!memory && !pool && mirror_matches(&m));

    kvlift_request_release(request);
    kvlift_layout_release(layout);
    mirror_close(&m);
    kvlift_context_release(context);
    return 0;
}
