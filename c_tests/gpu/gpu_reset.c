/* After cudaDeviceReset, a context refuses GPU work, and releasing it frees nothing that is now
 * another's. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

enum { BLOCK = 1 << 20 };

int main(void) {
    require_gpu();
    kvlift_context *context = new_context();
    const kvlift_layout_config config = sized_config(4, BLOCK);
    kvlift_layout *layout = NULL;
    kvlift_pool *pinned = NULL, *device = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    CHECK_OK(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_PINNED, &pinned));
    CHECK_OK(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_DEVICE, &device));
    kvlift_layout_release(layout);
    copy_and_wait(BLOCKS(pinned, 0, 2), BLOCKS(device, 1, 3), NULL);
    /* No thread of kvlift's may be inside the driver during the reset. */
    sleep_ms(100);

    CASE("reset");
    void *primary = NULL;
    CHECK_CUDA(cuDevicePrimaryCtxReset_v2(0));
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(pinned, 0), &BLOCKS(device, 0), NULL, NULL),
                  KVLIFT_ERR_CUDA, "was reset");

    CASE("in use again, with memory that is likely to be at the old pool's address");
    CHECK_CUDA(cuDevicePrimaryCtxRetain(&primary, 0));
    CHECK_CUDA(cuCtxSetCurrent(primary));
    kvlift_context *next = new_context();
    mirror own = mirror_open(next, config, KVLIFT_STORAGE_DEVICE, 1);
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(pinned, 0), &BLOCKS(device, 0), NULL, NULL),
                  KVLIFT_ERR_CUDA, "was reset");
    kvlift_pool_release(pinned);
    kvlift_pool_release(device);
    kvlift_context_release(context);
    check_copy(&own, BLOCKS(own.pool, 0), &own, BLOCKS(own.pool, 1));
    mirror_close(&own);
    kvlift_context_release(next);
    return 0;
}
