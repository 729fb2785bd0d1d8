/* On a machine whose GPU works, pageable memory and files make no CUDA context. With "peers",
 * nor does NIXL for them. */
#include "support/cuda.h"
#include "support/peer.h"
#include "support/storages.h"

static bool gpu_has_a_context(void) {
    void *current = NULL;
    int active = 0;
    CHECK(cuCtxGetCurrent(&current) == 0 && current == NULL);
    CHECK_CUDA(cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &active));
    return active;
}

int main(int argc, char **argv) {
    const bool peers = has_argument(argc, argv, "peers");
    if (peers) require_nixl();
    in_a_child(require_gpu);
    CHECK(cuda_load() == NULL && !gpu_has_a_context());

    kvlift_context *context = peers ? nixl_context((nixl_settings){0}) : new_context();
    kvlift_context *owner = peers ? nixl_context((nixl_settings){0}) : NULL;
    const kvlift_layout_config config = sized_config(8, 1 << 20);
    mirror own = mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 1);
    for (size_t i = 0; i < (peers ? 3 : 2); i++) {
        CASE("pool %zu", i);
        mirror other = mirror_open(i == 2 ? owner : context, config,
                                   i == 1 ? KVLIFT_STORAGE_FILE : KVLIFT_STORAGE_SYSTEM, 2 + i);
        kvlift_pool *remote = i == 2 ? import_pool(context, owner, other.pool, NULL) : NULL,
                    *pool = remote ? remote : other.pool;
        check_copy(&own, BLOCKS(own.pool, 0, 2), &other, BLOCKS(pool, 1, 3));
        check_copy(&other, BLOCKS(pool, 4), &own, BLOCKS(own.pool, 5));
        CHECK(same_digest(digest_of(BLOCKS(own.pool, 5)), digest_of(BLOCKS(other.pool, 4))) &&
              !gpu_has_a_context());
        kvlift_pool_release(remote);
        mirror_close(&other);
    }

    CASE("pinned memory does need one");
    kvlift_memory *pinned = NULL;
    CHECK_OK(kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, 4096, &pinned));
    CHECK(gpu_has_a_context());
    kvlift_memory_release(pinned);
    mirror_close(&own);
    kvlift_context_release(context);
    kvlift_context_release(owner);
    return 0;
}
