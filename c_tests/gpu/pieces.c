/* Copies are exact where a pool spans several pinned registrations or virtual-memory mappings, and
 * in managed memory. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

static kvlift_context *context;

/* Moves `block` out to `storage` and back, by every method. */
static void round_trips(mirror *m, uint32_t block, int32_t storage) {
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.preferences = &preferences;
    for (; preferences.gpu_method <= KVLIFT_METHOD_STAGED; preferences.gpu_method++) {
        CASE("storage %d and %d, method %d", m->storage, storage, preferences.gpu_method);
        mirror other =
            mirror_open(context, m->config, storage, 7 + (uint64_t)preferences.gpu_method);
        copy_and_wait(BLOCKS(m->pool, block), BLOCKS(other.pool, 0), &options);
        copy_and_wait(BLOCKS(other.pool, 1), BLOCKS(m->pool, block), &options);
        expect_copy(m, BLOCKS(m->pool, block), &other, BLOCKS(other.pool, 0));
        expect_copy(&other, BLOCKS(other.pool, 1), m, BLOCKS(m->pool, block));
        CHECK(mirror_matches(m) && mirror_matches(&other));
        mirror_close(&other);
    }
}

static void two_pins(void) {
    unsigned char *pages = raw_allocate(KVLIFT_STORAGE_SYSTEM, 8192);
    kvlift_memory *memory = NULL;
    CHECK_CUDA(cuMemHostRegister_v2(pages, 4096, 0));
    CHECK_REFUSED(kvlift_memory_register(context, KVLIFT_STORAGE_PINNED, pages, 8192, &memory),
                  KVLIFT_ERR_INVALID_ARGUMENT, "byte 4096 is unknown to CUDA");
    CHECK_CUDA(cuMemHostRegister_v2(pages + 4096, 4096, 0));
    /* The pool starts at byte 256, so block 7 straddles byte 4,096. */
    mirror m =
        mirror_open_in(context, default_config(), KVLIFT_STORAGE_PINNED, 1, pages, 8192, 0, 0);
    round_trips(&m, 7, KVLIFT_STORAGE_DEVICE);
    mirror_close(&m);
    CHECK_CUDA(cuMemHostUnregister(pages));
    CHECK_CUDA(cuMemHostUnregister(pages + 4096));
    free(pages);
}

static void two_mappings(void) {
    enum { HALF = 2 << 20 };
    void *reserved = NULL;
    kvlift_memory *memory = NULL;
    CHECK_CUDA(cuMemAddressReserve(&reserved, 3 * HALF, 0, NULL, 0));
    unsigned char *base = reserved;
    map_device_memory(base, HALF, CUDA_READ_WRITE);
    CHECK_REFUSED(kvlift_memory_register(context, KVLIFT_STORAGE_DEVICE, base, 2 * HALF, &memory),
                  KVLIFT_ERR_INVALID_ARGUMENT, "byte 2097152 is");
    map_device_memory(base + HALF, HALF, CUDA_READ_WRITE);
    map_device_memory(base + 2 * HALF, HALF, CUDA_READ);
    mirror m = mirror_open_in(context, default_config(), KVLIFT_STORAGE_DEVICE, 2,
                              base + HALF - 4096, 8192, 0, 0);
    for (int32_t storage = KVLIFT_STORAGE_SYSTEM; storage <= KVLIFT_STORAGE_DEVICE; storage++)
        round_trips(&m, 7, storage);
    mirror_close(&m);

    /* Writing this would fault, and take the caller's whole CUDA context down. */
    kvlift_pool *partly_read_only =
        pool_over(context, m.config, KVLIFT_STORAGE_DEVICE, base + 2 * HALF - 512, 4096, 0);
    CHECK_REFUSED(kvlift_fill(&BLOCKS(partly_read_only, 1), NULL, NULL),
                  KVLIFT_ERR_INVALID_ARGUMENT, "read-only memory");
    kvlift_pool_release(partly_read_only);
}

static void managed(void) {
    void *base = NULL;
    CHECK_CUDA(cuMemAllocManaged(&base, 8192, 1));
    mirror m =
        mirror_open_in(context, default_config(), KVLIFT_STORAGE_DEVICE, 3, base, 8192, 0, 0);
    for (int32_t storage = KVLIFT_STORAGE_SYSTEM; storage <= KVLIFT_STORAGE_DEVICE; storage++)
        round_trips(&m, 7, storage);
    mirror_close(&m);
    CHECK_CUDA(cuMemFree_v2(base));
}

int main(void) {
    require_gpu();
    context = new_context();
    two_pins();
    two_mappings();
    managed();
    kvlift_context_release(context);
    return 0;
}
