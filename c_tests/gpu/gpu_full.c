/* On a full GPU an allocation fails and names its size, staged transfers fall back to the kernel
 * with a warning, and the context goes on. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <stdatomic.h>

static void count_warnings(void *warnings, int32_t level, const char *message) {
    if (level == KVLIFT_LOG_WARNING &&
        strstr(message, "lack of staging: could not allocate 67108864 bytes"))
        ++*(atomic_int *)warnings;
}

static void staged_copy(const mirror *src, kvlift_blocks from, mirror *dst, kvlift_blocks to) {
    CASE("storage %d to %d", src->storage, dst->storage);
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.preferences =
        &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = KVLIFT_METHOD_STAGED};
    copy_and_wait(from, to, &options);
    expect_copy(src, from, dst, to);
    CHECK(mirror_matches(dst) && mirror_matches(src));
}

int main(void) {
    require_gpu();
    static atomic_int warnings;
    kvlift_context *context = new_context();
    CHECK_OK(kvlift_context_set_log_callback(context, count_warnings, &warnings));
    mirror device = mirror_open(context, sized_config(8, 4 << 20), KVLIFT_STORAGE_DEVICE, 1);
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_pool_get_layout(device.pool, &layout));

    fill_gpu();
    kvlift_memory *memory = NULL;
    kvlift_pool *pool = NULL;
    CHECK_REFUSED(kvlift_memory_allocate(context, KVLIFT_STORAGE_DEVICE, 20000001, &memory),
                  KVLIFT_ERR_OUT_OF_MEMORY, "20000001 bytes of device");
    CHECK_REFUSED(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_DEVICE, &pool),
                  KVLIFT_ERR_OUT_OF_MEMORY, "33554432 bytes of device");
    CHECK(!memory && !pool);

    kvlift_layout_config config = device.config;
    config.head_order = KVLIFT_HEAD_ORDER_HND;
    const int32_t others[] = {KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_FILE};
    for (size_t k = 0; k < COUNT(others); k++) {
        mirror other = mirror_open(context, config, others[k], 2 + k);
        staged_copy(&device, BLOCKS(device.pool, 0, 2, 4, 6, 7), &other,
                    BLOCKS(other.pool, 7, 1, 2, 5, 3));
        staged_copy(&other, BLOCKS(other.pool, 0, 4, 6, 1, 7), &device,
                    BLOCKS(device.pool, 1, 3, 5, 0, 2));
        mirror_close(&other);
    }
    kvlift_context_info info = KVLIFT_CONTEXT_INFO_INIT;
    CHECK_OK(kvlift_context_get_info(context, &info));
    CHECK(warnings > 0 && info.device_staging_bytes == 0);

    empty_gpu();
    CHECK_OK(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_DEVICE, &pool));
    kvlift_pool_release(pool);
    kvlift_layout_release(layout);
    mirror_close(&device);
    kvlift_context_release(context);
    return 0;
}
