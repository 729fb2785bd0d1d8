/* Layouts that could be copied wrongly or slowly: unequal numbers of heads, unequal head orders,
 * very many short runs, FP8 with scales, and padded pages. With "peers", destinations belong to a
 * peer. */
#include "support/peer.h"
#include "support/storages.h"

/* Without peers, these two are one context. */
static kvlift_context *context, *owner;

/* Gives the handle by which `context` reaches a destination: the pool itself, or an import of it.
 * It is valid until the next call. NULL only releases the last import. */
static kvlift_pool *reach(kvlift_pool *pool) {
    static kvlift_pool *remote;
    if (owner == context) return pool;
    kvlift_pool_release(remote);
    return remote = pool ? import_pool(context, owner, pool, NULL) : NULL;
}

/* The default pool's dimensions, with no planes yet. */
static geometry empty_geometry(uint32_t layers, uint32_t roles) {
    return (geometry){.blocks = 8, .layers = layers, .roles = roles, .page = 4, .heads = 2};
}

static mirror open_source(geometry g, int32_t storage) {
    mirror m = mirror_of(context, &g, NULL, storage, 1, NULL);
    for (size_t i = 0; i < m.size - m.lead; i++) m.expected[m.lead + i] = i % 251;
    mirror_store(&m);
    return m;
}

static mirror open_blank(kvlift_context *in, geometry g, int32_t storage) {
    mirror m = mirror_of(in, &g, NULL, storage, 2, NULL);
    memset(m.expected, 0xff, m.size);
    mirror_store(&m);
    return m;
}

static mirror open_destination(geometry g, int32_t storage) {
    return open_blank(owner, g, storage);
}

static geometry with_heads(uint32_t heads, uint32_t head_size, int32_t order) {
    kvlift_layout_config config = default_config();
    config.num_heads = heads;
    config.inner_dim = heads * head_size;
    config.head_order = order;
    return geometry_of(config);
}

static void check_mismatch(const mirror *src, geometry g, int32_t storage, const char *src_shape,
                           const char *dst_shape) {
    mirror dst = open_destination(g, storage);
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(src->pool, 0), &BLOCKS(reach(dst.pool), 1), NULL, NULL),
                  KVLIFT_ERR_SHAPE_MISMATCH, src_shape);
    CHECK(strstr(kvlift_last_error(), dst_shape) && mirror_matches(&dst));
    mirror_close(&dst);
}

static void tensor_parallel_mismatch(int32_t from, int32_t to) {
    CASE("unequal heads, storage %d to %d", from, to);
    mirror src = open_source(geometry_of(default_config()), from),
           dst = open_destination(with_heads(1, 8, KVLIFT_HEAD_ORDER_NHD), to);
    check_mismatch(&src, dst.geometry, to, "2 heads of 16 bytes", "1 heads of 16 bytes");
    check_mismatch(&src, with_heads(1, 16, KVLIFT_HEAD_ORDER_NHD), to, "2 heads of 16 bytes",
                   "1 heads of 32 bytes");
    kvlift_blocks one_head = BLOCKS(src.pool, 0);
    one_head.heads = RANGE(1, 2);
    copy_and_wait(one_head, BLOCKS(reach(dst.pool), 0), NULL);
    for (size_t page = 0; page < 4; page++)
        for (size_t t = 0; t < 4; t++)
            memcpy(dst.expected + dst.lead + 64 * page + 16 * t,
                   src.expected + src.lead + 128 * page + 32 * t + 16, 16);
    CHECK(mirror_matches(&dst) && mirror_matches(&src));
    mirror_close(&src);
    mirror_close(&dst);
}

static void head_order(int32_t from, int32_t to) {
    CASE("head orders, storage %d to %d", from, to);
    mirror src = open_source(geometry_of(default_config()), from),
           dst = open_destination(with_heads(2, 8, KVLIFT_HEAD_ORDER_HND), to);
    check_copy(&src, BLOCKS(src.pool, 0), &dst, BLOCKS(reach(dst.pool), 0));
    for (size_t i = 0; i < 16; i++) CHECK(dst.expected[dst.lead + 16 + i] == 32 + i);
    const kvlift_digest digest = expected_digest(&src, BLOCKS(src.pool, 0), 0);
    CHECK(same_digest(digest_of(BLOCKS(src.pool, 0)), digest) &&
          same_digest(digest_of(BLOCKS(dst.pool, 0)), digest));
    mirror_close(&src);
    mirror_close(&dst);
}

static uint64_t staging_of(const kvlift_context *of) {
    kvlift_context_info info = KVLIFT_CONTEXT_INFO_INIT;
    CHECK_OK(kvlift_context_get_info(of, &info));
    return info.host_staging_bytes + info.device_staging_bytes;
}

static geometry many_arrays(void) {
    geometry g = empty_geometry(80, 2);
    g.blocks = 2048;
    add_tensor(&g,
               &(tensor){.order = "LF|BTH",
                         .roles = {{.role = 0, .cell_bytes = 16}, {.role = 1, .cell_bytes = 16}}});
    return g;
}

/* Copies 1,024 consecutive blocks and then every second one, and returns the bytes in each copy.
 * `far` is NULL, or the process whose model is one of the mirrors. */
static uint64_t consecutive_and_scattered(const mirror *src, const kvlift_pool *from, mirror *dst,
                                          const kvlift_pool *to, const process *far) {
    uint32_t ids[1024];
    kvlift_route_info route = {0};
    for (uint32_t step = 1; step <= 2; step++) {
        for (uint32_t i = 0; i < COUNT(ids); i++) ids[i] = step * (i + 1) - 1;
        const kvlift_blocks listed = {.pool = from, .ids = ids, .count = COUNT(ids)};
        route = route_of(listed, first_blocks(to, 1024), NULL);
        CHECK(route.runs == (step == 1 ? 160 : 163840));
        copy_and_wait(listed, first_blocks(to, 1024), NULL);
        expect_copy(src, listed, dst, first_blocks(to, 1024));
        CHECK((!far || process_matches(far)) && mirror_matches(src) && mirror_matches(dst));
    }
    return route.bytes;
}

static void descriptor_explosion(int32_t from, int32_t to) {
    CASE("many short runs, storage %d to %d", from, to);
    const bool peers = owner != context;
    const geometry g = many_arrays();
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.staging_slot_bytes = 256 << 10;
    kvlift_context *own =
        peers ? nixl_context((nixl_settings){.staging_slot_bytes = options.staging_slot_bytes})
              : NULL;
    if (!peers) CHECK_OK(kvlift_context_new(&options, &own));
    mirror src = mirror_of(own, &g, NULL, from, 1, NULL),
           dst = mirror_of(peers ? owner : own, &g, NULL, to, 2, NULL);
    kvlift_pool *remote = peers ? import_pool(own, owner, dst.pool, NULL) : NULL;
    const uint64_t at_owner = staging_of(owner),
                   bytes = consecutive_and_scattered(&src, src.pool, &dst,
                                                     peers ? remote : dst.pool, NULL);
    CHECK(staging_of(own) < bytes / 2);
    if (peers) {
        CASE("many short runs, storage %d from %d", from, to);
        consecutive_and_scattered(&dst, remote, &src, src.pool, NULL);
        /* Each side may take 16 slots of 4 MiB for a peer, but not one for each of some 80 chunks.
         */
        CHECK(staging_of(own) < bytes / 2 + (64 << 20) && staging_of(owner) - at_owner <= 64 << 20);
    }
    kvlift_pool_release(remote);
    mirror_close(&src);
    mirror_close(&dst);
    kvlift_context_release(own);
}

/* `direct` lets NIXL touch device memory. */
static void descriptor_explosion_between_processes(int32_t storage, bool direct) {
    CASE("many short runs, storage %d in two processes, direct %d", storage, direct);
    const geometry g = many_arrays();
    process_plan plan = {
        .settings.staging_slot_bytes = 256 << 10, .storage = storage, .seed = 2, .geometry = &g};
    if (direct)
        plan.settings.preferences =
            (kvlift_preferences){.policy = KVLIFT_POLICY_PREFER_NIXL, .allow_gpu_rdma = 1};
    process far = process_start(plan);
    kvlift_context *own = nixl_context(plan.settings);
    mirror near = mirror_of(own, &g, NULL, storage, 1, NULL);
    process_ready(&far, own, plan);
    kvlift_pool *remote = process_pool(&far, own, NULL);
    const uint64_t bytes = consecutive_and_scattered(&far.model, remote, &near, near.pool, &far);
    consecutive_and_scattered(&near, near.pool, &far.model, remote, &far);
    CHECK(staging_of(own) < bytes / 2 + (64 << 20));
    kvlift_pool_release(remote);
    process_end(&far, false);
    mirror_close(&near);
    kvlift_context_release(own);
}

static geometry fp8(int32_t dtype, bool scales) {
    geometry g = empty_geometry(2, scales ? 4 : 2);
    add_tensor(&g, &(tensor){.order = "BLFTH", .roles = {{0, 8, 1, dtype}, {1, 8, 1, dtype}}});
    if (scales)
        add_tensor(&g,
                   &(tensor){.order = "BLFTH",
                             .roles = {{2, 4, 1, KVLIFT_DTYPE_F32}, {3, 4, 1, KVLIFT_DTYPE_F32}}});
    return g;
}

static void fp8_and_scales(int32_t from, int32_t to) {
    CASE("FP8 with scales, storage %d to %d", from, to);
    mirror src = open_source(fp8(KVLIFT_DTYPE_F8_E4M3, true), from),
           dst = open_destination(src.geometry, to);
    copy_and_wait(BLOCKS(src.pool, 0), BLOCKS(reach(dst.pool), 1), NULL);
    memcpy(dst.expected + dst.starts[0] + 4 * 64, src.expected + src.starts[0], 4 * 64);
    memcpy(dst.expected + dst.starts[1] + 4 * 32, src.expected + src.starts[1], 4 * 32);
    CHECK(mirror_matches(&dst) && mirror_matches(&src));

    const kvlift_digest intact = digest_of(BLOCKS(dst.pool, 1));
    CHECK(digests_match(&src, BLOCKS(src.pool, 0), &intact));
    dst.expected[dst.starts[1] + 8 * 32 - 1] ^= 1;
    mirror_store(&dst);
    const kvlift_digest changed = digest_of(BLOCKS(dst.pool, 1));
    CHECK(!same_digest(changed, intact) && digests_match(&dst, BLOCKS(dst.pool, 1), &changed));

    check_mismatch(&src, fp8(KVLIFT_DTYPE_F8_E4M3, false), to, "4 roles", "2 roles");
    check_mismatch(&src, fp8(KVLIFT_DTYPE_F8_E5M2, true), to, "f8_e4m3", "f8_e5m2");
    mirror_close(&src);
    mirror_close(&dst);
}

static geometry pages_at_stride(uint64_t stride) {
    geometry g = empty_geometry(1, 1);
    add_tensor(&g,
               &(tensor){.order = "BLFTH", .roles = {{.cell_bytes = 16}}, .block_stride = stride});
    return g;
}

static void padded_pages(int32_t from, int32_t to) {
    CASE("padded pages, storage %d to %d", from, to);
    mirror src = open_source(pages_at_stride(192), from),
           packed = open_destination(pages_at_stride(128), to);
    mirror back = open_blank(context, src.geometry, from);
    copy_and_wait(BLOCKS(src.pool, 7), BLOCKS(reach(packed.pool), 7), NULL);
    copy_and_wait(BLOCKS(reach(packed.pool), 7, 7), BLOCKS(back.pool, 7, 3), NULL);
    const unsigned char *page = src.expected + src.lead + 1344;
    memcpy(packed.expected + packed.lead + 7 * 128, page, 128);
    memcpy(back.expected + back.lead + 1344, page, 128);
    memcpy(back.expected + back.lead + 3 * 192, page, 128);
    CHECK(mirror_matches(&src) && mirror_matches(&packed) && mirror_matches(&back));
    const kvlift_digest digest = expected_digest(&packed, BLOCKS(packed.pool, 7), 0);
    CHECK(same_digest(digest_of(BLOCKS(src.pool, 7)), digest) &&
          same_digest(digest_of(BLOCKS(back.pool, 3)), digest));

    kvlift_layout *layout = layout_of(&src.geometry);
    kvlift_memory *too_short = raw_register(context, from, src.memory + src.lead, 1471);
    kvlift_pool *pool = NULL;
    CHECK_REFUSED(kvlift_pool_new(layout, &too_short, 1, &pool), KVLIFT_ERR_INVALID_ARGUMENT,
                  "1472");
    CHECK(pool == NULL);
    kvlift_memory_release(too_short);
    kvlift_layout_release(layout);
    mirror_close(&src);
    mirror_close(&packed);
    mirror_close(&back);
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    const storages kinds = storages_from(argc, argv);
    const bool peers = has_argument(argc, argv, "peers");
    if (peers) require_nixl();
    context = peers ? nixl_context((nixl_settings){0}) : new_context();
    owner = peers ? nixl_context((nixl_settings){0}) : context;
    for (size_t pair = 0; pair < kinds.count * kinds.count; pair++) {
        const int32_t from = kinds.kinds[pair / kinds.count], to = kinds.kinds[pair % kinds.count];
        if (peers && to == KVLIFT_STORAGE_FILE) continue;
        tensor_parallel_mismatch(from, to);
        head_order(from, to);
        fp8_and_scales(from, to);
        padded_pages(from, to);
    }
    /* It is slow, so "gpu" keeps to the device's routes. With peers the other end is then system
     * memory: in one process, a stream that waits for a peer could share a hardware queue with the
     * one that serves it. */
    for (size_t pair = 0; pair < kinds.count * kinds.count; pair++) {
        const int32_t from = kinds.kinds[pair / kinds.count], to = kinds.kinds[pair % kinds.count];
        const bool has_device = from == KVLIFT_STORAGE_DEVICE || to == KVLIFT_STORAGE_DEVICE;
        const bool has_system = from == KVLIFT_STORAGE_SYSTEM || to == KVLIFT_STORAGE_SYSTEM;
        if (kinds.gpu ? has_device && (!peers || has_system) : !peers || to != KVLIFT_STORAGE_FILE)
            descriptor_explosion(from, to);
    }
    for (int direct = 0; peers && direct <= kinds.gpu; direct++)
        descriptor_explosion_between_processes(
            kinds.gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM, direct);
    reach(NULL);
    if (peers) kvlift_context_release(owner);
    kvlift_context_release(context);
    return 0;
}
