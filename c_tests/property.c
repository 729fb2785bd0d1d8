/* Random transfers, verified or not, fills and checksums agree with the byte-by-byte model, for every pair of
 * storages. With "nixl" the policy is random too, and often one side is a peer's.
 * KVLIFT_SEED and KVLIFT_CASES choose other cases than the usual ones. */
#include "support/cuda.h"
#include "support/peer.h"

enum { ARENA = 96 << 20, MOST_IDS = 100000 };

static uint64_t state;
static uint32_t below(uint32_t limit) { return (uint32_t)(next_random(&state) >> 20) % limit; }
static uint32_t between(uint32_t least, uint32_t most) { return least + below(most - least + 1); }
static bool one_in(uint32_t n) { return below(n) == 0; }

/* What both sides must agree on. */
typedef struct shape {
    uint32_t layers, roles, tokens, heads, cell, page;
    /* Select whole blocks, as most callers do. */
    bool whole, aligned;
    /* Blocks lie on sector boundaries, as direct I/O needs. */
    bool sectors;
} shape;

static shape random_shape(void) {
    shape s = {.layers = between(1, 4), .roles = between(1, 2), .heads = between(1, 4), .page = between(1, 8),
               .whole = one_in(3), .aligned = one_in(2)};
    uint32_t blocks = between(1, 9);
    s.cell = s.aligned ? 16 * between(1, 8) : between(1, 70);
    switch (below(40)) {
    case 0: /* More ids than a launch carries. */
        blocks = between(300, 18000), s.layers = s.page = s.heads = 1;
        break;
    case 1: /* More planes than a launch carries. */
        s.layers = between(90, 210), blocks = between(1, 120), s.page = s.heads = 1;
        break;
    case 2: /* Enough for threads and streaming stores, and cells longer than a tile. */
        s.cell += 16 * between(4000, 40000), s.layers = between(1, 2), s.heads = s.page = 1, blocks = between(2, 8);
        break;
    case 3: /* A large job of short runs, which the host reorders. */
        if (one_in(3)) s.cell += 900, s.layers = 4, s.roles = 2, s.heads = s.page = 1, blocks = between(1200, 1400);
        break;
    case 4: /* A real model's cells. */
        s.cell = 256, s.page = 16, blocks = between(8, 40);
        break;
    case 5 ... 14: /* Whole sectors, or cells that are parts of them. */
        s.sectors = true, s.page = 8 * between(1, 2), s.cell = one_in(2) ? 512 : 64 * between(1, 3), blocks = between(1, 24);
        break;
    }
    s.tokens = blocks * s.page - (s.whole || one_in(2) ? 0 : below(s.page));
    return s;
}

typedef struct side {
    mirror mirror;
    /* As its owner names them, and as the transfer does. */
    kvlift_blocks blocks, given;
    kvlift_range ranges[4];
    uint32_t ids[MOST_IDS];
} side;

static void random_ids(uint32_t *ids, uint32_t count, uint32_t pool_blocks, bool may_repeat) {
    const uint32_t order = below(4), first = below(pool_blocks);
    for (uint32_t i = 0; i < pool_blocks; i++) ids[i] = (first + i) % pool_blocks;
    /* Left in order, partly shuffled, or shuffled. */
    for (uint32_t i = 0; order > 0 && i < count; i += order == 1 ? 5 : 1) {
        const uint32_t j = between(i, pool_blocks - 1), kept = ids[i];
        ids[i] = ids[j], ids[j] = kept;
    }
    if (may_repeat && one_in(4)) ids[below(count)] = ids[below(count)];
}

static void random_side(side *out, kvlift_context *context, shape s, int32_t storage, void *arena, bool source) {
    const bool spare = !s.whole, small = s.cell < 1000 && s.tokens < 300;
    kvlift_layout_config c = KVLIFT_LAYOUT_CONFIG_INIT;
    c.kind = (int32_t)below(3);
    c.head_order = (int32_t)(s.whole && !one_in(4) ? s.page % 2 : below(2));
    c.num_layers = s.layers + spare * below(2);
    c.outer_dim = spare ? between(s.roles, 2) : s.roles;
    c.num_heads = s.heads + (spare && small) * below(2);
    c.page_size = spare && small && one_in(4) ? between(1, 9) : s.page;
    for (c.dtype_width_bytes = 1u << below(4); s.cell % c.dtype_width_bytes;) c.dtype_width_bytes /= 2;
    c.inner_dim = c.num_heads * s.cell / c.dtype_width_bytes;
    c.alignment = s.sectors ? 4096 : one_in(3) ? 1u << below(10) : 0;

    const uint32_t first_token = spare && one_in(2) ? below(2 * c.page_size) : 0;
    const uint32_t count = (first_token + s.tokens + c.page_size - 1) / c.page_size + spare * below(2);
    c.num_blocks = count + below(count / 2 + 3);
    random_ids(out->ids, count, c.num_blocks, source);

    const uint32_t lengths[] = {s.layers, s.roles, s.tokens, s.heads};
    const uint32_t extents[] = {c.num_layers, c.outer_dim, count * c.page_size, c.num_heads};
    const kvlift_range *given[4];
    for (int axis = 0; axis < 4; axis++) {
        const uint32_t start = axis == 2 ? first_token : below(extents[axis] - lengths[axis] + 1);
        out->ranges[axis] = (kvlift_range){start, start + lengths[axis]};
        given[axis] = lengths[axis] == extents[axis] && !one_in(4) ? NULL : &out->ranges[axis];
    }
    size_t shift = s.aligned && !one_in(4) ? 0 : below(32), gap = one_in(2) ? 0 : s.aligned ? 32 : 7;
    if (s.sectors && !one_in(8)) shift = storage == KVLIFT_STORAGE_FILE ? 0 : 4096 - 256, gap = 4096 * below(2);
    out->mirror = mirror_open_in(context, c, storage, next_random(&state), arena, ARENA, shift, gap);
    out->blocks = out->given = (kvlift_blocks){out->mirror.pool, out->ids, count, given[0], given[1], given[2], given[3]};
}

/* The digest of plain bytes, by the one layout that vectors.c holds to the official values. */
static kvlift_digest plain_digest(kvlift_context *context, unsigned char *bytes, size_t size) {
    kvlift_layout_config c = KVLIFT_LAYOUT_CONFIG_INIT;
    c.num_blocks = c.num_layers = c.outer_dim = c.page_size = c.dtype_width_bytes = 1;
    c.inner_dim = size ? (uint32_t)size : 1;
    kvlift_pool *pool = pool_over(context, c, KVLIFT_STORAGE_SYSTEM, bytes, c.inner_dim, 0);
    kvlift_blocks block = BLOCKS(pool, 0);
    block.tokens = RANGE(0, size ? 1 : 0);
    kvlift_digest digest;
    CHECK_OK(kvlift_checksum(&block, NULL, &digest));
    kvlift_pool_release(pool);
    return digest;
}

static kvlift_digest digests[MOST_IDS];

static void check_digests(kvlift_context *context, const side *s) {
    static unsigned char contents[ARENA / 8];
    const size_t entries[] = {0, s->blocks.count - 1, below((uint32_t)s->blocks.count)};
    for (size_t i = 0; i < COUNT(entries); i++) {
        const size_t size = expected_contents(&s->mirror, s->blocks, entries[i], contents);
        CHECK(memcmp(plain_digest(context, contents, size).bytes, digests[entries[i]].bytes, 32) == 0);
    }
}

/* The transfer gives the source's digests, and objects to exactly those expected ones that are wrong. */
static void copy_verified(kvlift_context *context, const side *src, const side *dst, kvlift_transfer_options options) {
    static kvlift_digest expected[MOST_IDS];
    static uint32_t spoilt[MOST_IDS];
    size_t count = 0;
    CHECK_OK(kvlift_checksum(&src->blocks, NULL, expected));
    const bool spoil = one_in(2);
    for (uint32_t i = 0; i < src->blocks.count; i++)
        if (spoil && one_in(4)) expected[spoilt[count++] = i].bytes[i % 32] ^= 1;
    options.expected_digests = expected;
    options.digests_out = memset(digests, 0xee, src->blocks.count * sizeof *digests);
    kvlift_request *request = start_copy(src->given, dst->given, &options);
    CHECK(kvlift_request_wait(request, PATIENCE) == (count ? KVLIFT_ERR_DIGEST_MISMATCH : KVLIFT_OK));
    CHECK(bad_blocks_are(request, spoilt, count));
    kvlift_request_release(request);
    check_digests(context, src);
}

static void check_fill(side *s, const kvlift_transfer_options *order) {
    kvlift_fill_options options = KVLIFT_FILL_OPTIONS_INIT;
    options.flags = order->flags;
    options.stream = order->stream;
    options.pattern = (int32_t)below(2);
    options.value = options.pattern == KVLIFT_FILL_CONSTANT ? below(256) : 0;
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_fill(&s->blocks, &options, &request));
    wait_and_release(request);
    expect_fill(&s->mirror, s->blocks, &options);
    CHECK(mirror_matches(&s->mirror));
}

static unsigned long setting(const char *name, unsigned long usual) {
    return getenv(name) ? strtoul(getenv(name), NULL, 10) : usual;
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    const bool gpu = kinds.gpu, nixl = has_argument(argc, argv, "nixl");
    if (nixl) require_nixl();
    void *arenas[2][4], *streams[] = {NULL, gpu ? new_stream() : NULL};
    for (size_t i = 0; i < 2 * kinds.count; i++) arenas[i % 2][i / 2] = raw_allocate(kinds.kinds[i / 2], ARENA);

    /* Small staging makes even small jobs take several turns of each slot. */
    kvlift_context *contexts[2];
    for (size_t i = 0; i < 2; i++) {
        kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
        options.staging_bytes = 4096 * i;
        if (nixl) contexts[i] = nixl_context((nixl_settings){.staging_bytes = options.staging_bytes});
        else CHECK_OK(kvlift_context_new(&options, &contexts[i]));
    }

    unsigned methods_seen = 0, direct_hops_seen = 0;
    const unsigned long first = setting("KVLIFT_SEED", 1), cases = setting("KVLIFT_CASES", (gpu ? 2400 : 1600) / (1u + nixl));
    for (unsigned long seed = first; seed < first + cases; seed++) {
        state = seed * UINT64_C(0x9e3779b97f4a7c15) | 1;
        const size_t from = seed % kinds.count, to = seed / kinds.count % kinds.count;
        CASE("seed %lu, storage %d to %d", seed, kinds.kinds[from], kinds.kinds[to]);
        const uint32_t chosen = below(2), which = nixl ? below(3) : 2;
        const bool remote[] = {which == 0 && kinds.kinds[from] != KVLIFT_STORAGE_FILE, which == 1 && kinds.kinds[to] != KVLIFT_STORAGE_FILE};
        kvlift_context *context = contexts[chosen];
        const shape s = random_shape();
        static side src, dst;
        random_side(&src, contexts[chosen ^ remote[0]], s, kinds.kinds[from], arenas[0][from], true);
        random_side(&dst, contexts[chosen ^ remote[1]], s, kinds.kinds[to], arenas[1][to], false);
        side *far = remote[0] ? &src : remote[1] ? &dst : NULL;
        kvlift_pool *imported = far ? import_pool(context, contexts[!chosen], far->mirror.pool, NULL) : NULL;
        if (far) far->given.pool = imported;

        kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
        preferences.gpu_method = (int32_t)below(4);
        preferences.force_blocking = one_in(8);
        preferences.policy = (int32_t)below(3);
        kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
        if (gpu && !one_in(3)) options = on_stream(streams[below(2)]);
        if (options.flags && one_in(4)) options.flags = KVLIFT_FLAG_START_AFTER;
        options.priority = (int32_t)below(3) - 1;
        options.preferences = &preferences;
        const kvlift_route_info route = route_of(src.given, dst.given, &options);
        CHECK(route.bytes == (uint64_t)s.layers * s.roles * s.tokens * s.heads * s.cell);
        methods_seen |= 1u << route.method;
        direct_hops_seen |= route.direct_io * route.hops;

        if (one_in(3)) copy_verified(context, &src, &dst, options);
        else copy_and_wait(src.given, dst.given, &options);
        expect_copy(&src.mirror, src.blocks, &dst.mirror, dst.blocks);
        CHECK(mirror_matches(&dst.mirror) && mirror_matches(&src.mirror));
        if (one_in(2)) {
            const side *hashed = one_in(2) ? &src : &dst;
            CHECK_OK(kvlift_checksum(&hashed->blocks, NULL, digests));
            check_digests(context, hashed);
        }
        if (one_in(3)) check_fill(&dst, &options);
        kvlift_pool_release(imported);
        mirror_close(&src.mirror);
        mirror_close(&dst.mirror);
    }
    const unsigned on_gpu = 1u << KVLIFT_METHOD_COPY_ENGINE | 1u << KVLIFT_METHOD_KERNEL | 1u << KVLIFT_METHOD_STAGED |
                            1u << KVLIFT_METHOD_BOUNCE;
    /* Not every machine has io_uring or direct I/O. */
    methods_seen &= ~(1u << KVLIFT_METHOD_IO_URING);
    const unsigned by_nixl = 1u << KVLIFT_METHOD_POSIX | 1u << KVLIFT_METHOD_UCX | 1u << KVLIFT_METHOD_OWNER_WRITES;
    CHECK(cases < 500 || methods_seen == (1u << KVLIFT_METHOD_CPU | 1u << KVLIFT_METHOD_IO_THREADS | gpu * on_gpu | nixl * by_nixl));
    CHECK(cases < 500 || direct_hops_seen == 0 || direct_hops_seen == (1 | 2));

    for (size_t i = 0; i < 2 * kinds.count; i++) raw_free(kinds.kinds[i / 2], arenas[i % 2][i / 2]);
    kvlift_context_release(contexts[0]);
    kvlift_context_release(contexts[1]);
    return 0;
}
