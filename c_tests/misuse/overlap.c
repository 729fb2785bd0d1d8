/* No destination is named twice or overlaps a source, however the memory was registered. */
#include "support/mirror.h"
#include "support/storages.h"

static void refused(const mirror *m, kvlift_blocks from, kvlift_blocks to, const char *cause) {
    kvlift_request *request = NULL;
    kvlift_route_info route = KVLIFT_ROUTE_INFO_INIT;
    CHECK_REFUSED(kvlift_transfer(&from, &to, NULL, &request), KVLIFT_ERR_OVERLAP, cause);
    CHECK_REFUSED(kvlift_route(&from, &to, NULL, &route), KVLIFT_ERR_OVERLAP, cause);
    CHECK(request == NULL && route.bytes == 0 && mirror_matches(m));
}

static void exact(mirror *m, kvlift_blocks from, kvlift_blocks to) {
    copy_and_wait(from, to, NULL);
    expect_copy(m, from, m, to);
    CHECK(mirror_matches(m));
}

/* `twin` is `m`'s own pool, or another with the same layout over the same bytes. */
static void with_equal_geometry(mirror *m, const kvlift_pool *twin) {
    refused(m, BLOCKS(m->pool, 0, 1), BLOCKS(twin, 3, 3), "dst.ids[0] and dst.ids[1] are both 3");
    refused(m, BLOCKS(m->pool, 0, 1), BLOCKS(twin, 1, 2),
            "dst.ids[0] (block 1) overlaps src.ids[1] (block 1)");
    refused(m, BLOCKS(twin, 5), BLOCKS(m->pool, 5), "overlaps");
    CHECK_REFUSED(kvlift_fill(&BLOCKS(twin, 2, 4, 2), NULL, NULL), KVLIFT_ERR_OVERLAP,
                  "ids[0] and blocks.ids[2]");
    exact(m, BLOCKS(m->pool, 0, 0), BLOCKS(twin, 3, 4));

    /* One block may be both read and written, if some axis keeps the two apart. */
    for (int axis = 0; axis < 4; axis++) {
        kvlift_blocks from = BLOCKS(m->pool, 6), to = BLOCKS(twin, 6);
        const kvlift_range **src[] = {&from.layers, &from.roles, &from.tokens, &from.heads};
        const kvlift_range **dst[] = {&to.layers, &to.roles, &to.tokens, &to.heads};
        *src[axis] = *dst[axis] = RANGE(0, 1);
        refused(m, from, to, "overlaps");
        *dst[axis] = RANGE(1, 2);
        exact(m, from, to);
    }
}

/* Block b of this pool is the second half of block b of `m`, and the first half of the next. */
static void with_shifted_geometry(kvlift_context *context, mirror *m) {
    kvlift_layout_config config = m->config;
    config.num_blocks = 7;
    kvlift_pool *shifted =
        pool_over(context, config, m->storage, m->memory + m->lead + 256, 7 * 512, 0);
    refused(m, BLOCKS(m->pool, 0, 3), BLOCKS(shifted, 5, 2),
            "dst.ids[1] (block 2) overlaps src.ids[1] (block 3)");
    refused(m, BLOCKS(shifted, 2), BLOCKS(m->pool, 2), "overlaps");

    copy_and_wait(BLOCKS(m->pool, 1), BLOCKS(shifted, 2), NULL);
    memcpy(m->expected + m->lead + 256 + 2 * 512, m->expected + m->lead + 512, 512);
    CHECK(mirror_matches(m));
    kvlift_pool_release(shifted);
}

/* Few ids in a pool of many blocks are checked without a bitmap. */
static void in_a_large_pool(kvlift_context *context, int32_t storage) {
    kvlift_layout_config config = default_config();
    config.num_blocks = 100000;
    config.num_layers = config.page_size = 1;
    mirror m = mirror_open(context, config, storage, 2);
    refused(&m, BLOCKS(m.pool, 0, 1), BLOCKS(m.pool, 99999, 99999), "are both 99999");
    refused(&m, BLOCKS(m.pool, 0, 70000), BLOCKS(m.pool, 70000, 2), "(block 70000) overlaps");
    exact(&m, BLOCKS(m.pool, 0, 70000), BLOCKS(m.pool, 99999, 2));

    /* A pool of only its first blocks has no id as large as the source's. */
    config.num_blocks = 8;
    kvlift_pool *prefix_pool = pool_over(context, config, storage, m.memory + m.lead, 8 * 64, 0);
    exact(&m, BLOCKS(m.pool, 70001), BLOCKS(prefix_pool, 3));
    kvlift_pool_release(prefix_pool);
    mirror_close(&m);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    kvlift_context *context = new_context();
    for (size_t k = 0; k < kinds.count; k++) {
        CASE("storage %d", kinds.kinds[k]);
        mirror m = mirror_open(context, default_config(), kinds.kinds[k], 1);
        /* Pinned memory is system memory too, so the twin may even differ in storage. */
        const int32_t other =
            m.storage == KVLIFT_STORAGE_PINNED ? KVLIFT_STORAGE_SYSTEM : m.storage;
        kvlift_pool *twin = pool_over(context, m.config, other, m.memory + m.lead, 8 * 512, 0);
        with_equal_geometry(&m, m.pool);
        with_equal_geometry(&m, twin);
        with_shifted_geometry(context, &m);
        in_a_large_pool(context, m.storage);
        kvlift_pool_release(twin);
        mirror_close(&m);
    }
    kvlift_context_release(context);
    return 0;
}
