/* Offsets of 2^31 and 2^32 bytes do not wrap, and sizes that would are refused. With "peers",
 * the large pool is a peer's. */
#include "support/peer.h"
#include "support/storages.h"

#include <sys/mman.h>

enum { MIB = 1 << 20, POOL_BLOCKS = 4097 };

static kvlift_context *owner;

static bool block_is(int32_t storage, const unsigned char *base, size_t block,
                     const unsigned char *expected) {
    static unsigned char found[MIB];
    raw_copy(storage, found, base + block * MIB, MIB);
    return expected ? memcmp(found, expected, MIB) == 0 : all_bytes_are(found, MIB, 0xff);
}

static void run(kvlift_context *context, mirror *small, int32_t storage, unsigned char *base,
                int32_t method) {
    CASE("storage %d and %d, method %d", small->storage, storage, method);
    static unsigned char ones[MIB];
    memset(ones, 0xff, MIB);
    const size_t watched[] = {0, 2047, 2048, 2049, 4095, 4096};
    for (size_t i = 0; i < COUNT(watched); i++)
        raw_copy(storage, base + watched[i] * MIB, ones, MIB);
    kvlift_pool *owned = pool_over(owner ? owner : context, sized_config(POOL_BLOCKS, MIB), storage,
                                   base, (size_t)POOL_BLOCKS * MIB, 0);
    kvlift_pool *large = owner ? import_pool(context, owner, owned, NULL) : owned;
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    preferences.gpu_method = method;
    options.preferences = &preferences;

    copy_and_wait(BLOCKS(small->pool, 1, 2), BLOCKS(large, 2048, 4096), &options);
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(small->pool, 1), &BLOCKS(large, UINT32_MAX), NULL, NULL),
                  KVLIFT_ERR_OUT_OF_RANGE,
                  "dst.ids[0] is 4294967295, but the pool has 4097 blocks (0 to 4096)");
    for (size_t i = 0; i < COUNT(watched); i++) {
        const size_t source = watched[i] % 2048 ? 0 : watched[i] / 2048;
        CHECK(block_is(storage, base, watched[i],
                       source ? small->expected + small->lead + source * MIB : NULL));
    }

    kvlift_digest near[2], far[2];
    CHECK_OK(kvlift_checksum(&BLOCKS(small->pool, 1, 2), NULL, near));
    CHECK_OK(kvlift_checksum(&BLOCKS(owned, 2048, 4096), NULL, far));
    CHECK(memcmp(near, far, sizeof near) == 0);

    const uint32_t back = 4 + (uint32_t)method;
    copy_and_wait(BLOCKS(large, 4096), BLOCKS(small->pool, back), &options);
    expect_copy(small, BLOCKS(small->pool, 2), small, BLOCKS(small->pool, back));
    CHECK(mirror_matches(small));
    if (owner) kvlift_pool_release(large);
    CHECK_OK(kvlift_pool_unregister(owned, PATIENCE));
    kvlift_pool_release(owned);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    if (has_argument(argc, argv, "peers")) {
        require_nixl();
        owner = nixl_context((nixl_settings){0});
    }
    kvlift_context *context = owner ? nixl_context((nixl_settings){0}) : new_context();
    const size_t size = (size_t)POOL_BLOCKS * MIB;
    for (size_t k = 0; k < kinds.count; k++) {
        /* Pageable memory and the file stay sparse, so the test needs only a few blocks of them. */
        const int32_t storage = kinds.kinds[k];
        if (owner && storage == KVLIFT_STORAGE_FILE) continue;
        void *base = k ? raw_allocate(storage, size)
                       : mmap(NULL, size, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        CHECK(base != MAP_FAILED);
        for (size_t other = 0; other < kinds.count; other++) {
            mirror small = mirror_open(context, sized_config(8, MIB), kinds.kinds[other], 1);
            for (int32_t method = 0; method <= KVLIFT_METHOD_STAGED; method++)
                run(context, &small, storage, base, method);
            mirror_close(&small);
        }
        if (k) raw_free(storage, base);
    }

    /* 2^31 blocks of 2^33 bytes, which is 0 in 64 bits. */
    kvlift_layout_config config = sized_config(1u << 31, MIB);
    config.inner_dim = 1u << 28;
    kvlift_layout *layout = NULL;
    CHECK_REFUSED(kvlift_layout_new(&config, &layout), KVLIFT_ERR_INVALID_ARGUMENT,
                  "overflows: num_blocks 2147483648");
    CHECK(layout == NULL);
    kvlift_context_release(context);
    kvlift_context_release(owner);
    return 0;
}
