/* Between the presets of one format, each byte arrives where the other runtime's kernels read it,
 * or the transfer is refused. Places come from each runtime's index formula, which knows no planes
 * or cells. */
#include "support/blake3.h"
#include "support/raw.h"
#include "support/storages.h"

enum { B = 3, L = 2, D = 64, HEADS = 4, MOST_ALLOCATIONS = 4 * L, CAPACITY = 2 << 20 };
enum { K, V, K_SCALES, V_SCALES };

typedef struct format {
    int32_t dtype;
    /* The bytes of one token and head, and of its scales. */
    size_t data, scales;
    /* Transfers go between pages of both sizes. Partial ones start and end on `step`. */
    uint32_t page, other_page, step;
} format;

static const format BF16 = {KVLIFT_DTYPE_BF16, 2 * D, 0, 8, 4, 1};
static const format FP8 = {KVLIFT_DTYPE_F8_E4M3, D, 4, 8, 4, 1};
static const format MXFP8 = {KVLIFT_DTYPE_F8_E4M3, D, D / 32, 8, 4, 1};
static const format MXFP8_IN_128 = {KVLIFT_DTYPE_F8_E4M3, D, D / 32, 128, 128, 128};
static const format FP4 = {KVLIFT_DTYPE_F4_E2M1, D / 2, D / 16, 16, 8, 4};

/* A byte of the cache: its block, layer, role, token, head, and index in that head's row. */
typedef struct byte {
    size_t b, l, role, t, h, i;
} byte;

typedef struct place {
    size_t allocation, offset;
} place;

typedef struct cache cache;
typedef struct runtime {
    const char *preset;
    const format *format;
    place (*formula)(const cache *, byte);
    bool hnd, interleaves_v;
    /* For presets of one allocation: the bytes from one layer to the next. */
    uint64_t layer_stride;
} runtime;

struct cache {
    const runtime *runtime;
    size_t T, H, starts[MOST_ALLOCATIONS], size;
    int32_t storage;
    unsigned char *memory, *expected;
    kvlift_pool *pool;
};

static size_t width(const cache *c, size_t role) {
    return role < K_SCALES ? c->runtime->format->data : c->runtime->format->scales;
}
static size_t row(const cache *c, byte x) {
    return c->runtime->hnd ? x.h * c->T + x.t : x.t * c->H + x.h;
}

/* Within one role's page. V's interleaved scales are [head][token / 4][scale][token % 4]. */
static size_t in_page(const cache *c, byte x) {
    const size_t w = width(c, x.role);
    if (x.role == V_SCALES && c->runtime->interleaves_v)
        return (x.h * c->T + x.t / 4 * 4) * w + x.i * 4 + x.t % 4;
    return row(c, x) * w + x.i;
}

static place trtllm(const cache *c, byte x) {
    const size_t page = (x.b * L + x.l) * 2 + x.role % 2;
    return (place){x.role / 2, page * c->H * c->T * width(c, x.role) + in_page(c, x)};
}

static place vllm_fp4(const cache *c, byte x) {
    const size_t data = c->H * c->T * D / 2, scales = c->H * c->T * D / 16;
    return (place){x.l,
                   (x.b * 2 + x.role % 2) * (data + scales) + x.role / 2 * data + in_page(c, x)};
}

/* A row is K, any scale, V, and any scale. */
static size_t vllm_row_bytes(const cache *c) { return 2 * (width(c, K) + width(c, K_SCALES)); }
static size_t in_vllm_page(const cache *c, byte x) {
    return row(c, x) * vllm_row_bytes(c) + x.role % 2 * vllm_row_bytes(c) / 2 +
           x.role / 2 * width(c, K) + x.i;
}

static place vllm_layer(const cache *c, byte x) {
    return (place){x.l, x.b * c->H * c->T * vllm_row_bytes(c) + in_vllm_page(c, x)};
}
static place vllm_spaced(const cache *c, byte x) {
    return (place){0, x.l * c->runtime->layer_stride + vllm_layer(c, x).offset};
}
static place vllm_block_outer(const cache *c, byte x) {
    return (place){0, (x.b * L + x.l) * c->runtime->layer_stride + in_vllm_page(c, x)};
}

static place sglang(const cache *c, byte x) {
    return (place){x.role * L + x.l, x.b * c->T * c->H * width(c, x.role) + in_page(c, x)};
}

/* The data is NHD, and both scale buffers are HND. */
static place sglang_native(const cache *c, byte x) {
    if (x.role != K_SCALES) return sglang(c, x);
    return (place){x.role * L + x.l, ((x.b * c->H + x.h) * c->T + x.t) * (D / 16) + x.i};
}

/* In pages of 128 tokens, scales are [page][head][token % 32][token / 32][scale]. */
static place sglang_mxfp8(const cache *c, byte x) {
    if (x.role < K_SCALES || c->T != 128) return sglang(c, x);
    return (place){x.role * L + x.l,
                   (((x.b * c->H + x.h) * 32 + x.t % 32) * 4 + x.t / 32) * (D / 32) + x.i};
}

static const runtime RUNTIMES[] = {
    {"trtllm.hnd", &BF16, trtllm, .hnd = true},
    {"vllm.packed.nhd", &BF16, vllm_layer, .hnd = false},
    {"vllm.packed.hnd", &BF16, vllm_layer, .hnd = true},
    {"vllm.packed.lbth", &BF16, vllm_spaced, .layer_stride = 32768},
    {"vllm.packed.blht", &BF16, vllm_block_outer, .hnd = true, .layer_stride = 8704},
    {"sglang.gpu", &BF16, sglang, .hnd = false},
    {"sglang.gpu.hnd", &BF16, sglang, .hnd = true},
    {"vllm.row_scales.nhd", &FP8, vllm_layer, .hnd = false},
    {"vllm.row_scales.hnd", &FP8, vllm_layer, .hnd = true},
    {"vllm.row_scales.lbht", &FP8, vllm_spaced, .hnd = true, .layer_stride = 16384},
    {"vllm.row_scales.blth", &FP8, vllm_block_outer, .layer_stride = 4608},
    {"sglang.gpu.mxfp8", &MXFP8, sglang_mxfp8, .hnd = false},
    {"sglang.gpu.mxfp8", &MXFP8_IN_128, sglang_mxfp8, .hnd = false},
    {"trtllm.hnd", &FP4, trtllm, .hnd = true},
    {"trtllm.interleaved_v_scales", &FP4, trtllm, .hnd = true, .interleaves_v = true},
    {"vllm.fp4.nhd", &FP4, vllm_fp4, .hnd = false},
    {"vllm.fp4.plain_hnd", &FP4, vllm_fp4, .hnd = true},
    {"vllm.fp4.hnd", &FP4, vllm_fp4, .hnd = true, .interleaves_v = true},
    {"sglang.gpu", &FP4, sglang, .hnd = false},
    {"sglang.gpu.interleaved_v_scales", &FP4, sglang_native, .interleaves_v = true},
};

static kvlift_context *context;
static uint32_t random_state = 1;

static unsigned char *expected_at(const cache *c, byte x) {
    const place p = c->runtime->formula(c, x);
    CHECK(p.allocation < MOST_ALLOCATIONS && c->starts[p.allocation] + p.offset < c->size);
    return c->expected + c->starts[p.allocation] + p.offset;
}

static kvlift_layout *layout_for(const runtime *r, uint32_t page, uint32_t heads) {
    const kvlift_preset_config config = {.struct_size = sizeof config,
                                         .num_blocks = B,
                                         .num_layers = L,
                                         .page_size = page,
                                         .num_heads = heads,
                                         .head_size = D,
                                         .dtype = r->format->dtype,
                                         .layer_stride = r->layer_stride};
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_from_preset(r->preset, &config, &layout));
    return layout;
}

/* Its bytes, and those between its allocations, are random. */
static cache open_cache(const runtime *r, uint32_t page, uint32_t heads, int32_t storage,
                        void *arena) {
    cache c = {.runtime = r, .T = page, .H = heads, .storage = storage, .memory = arena};
    kvlift_layout *layout = layout_for(r, page, heads);
    kvlift_layout_info info = KVLIFT_LAYOUT_INFO_INIT;
    kvlift_memory *memories[MOST_ALLOCATIONS];
    CHECK_OK(kvlift_layout_get_info(layout, &info));
    CHECK(info.num_allocations <= MOST_ALLOCATIONS &&
          info.block_bytes == L * page * heads * vllm_row_bytes(&c));
    for (uint32_t i = 0; i < info.num_allocations; i++) {
        size_t size = 0;
        CHECK_OK(kvlift_layout_get_allocation_size(layout, i, &size));
        c.starts[i] = c.size;
        c.size += size + 256;
        CHECK(c.size <= CAPACITY);
        memories[i] = raw_register(context, storage, c.memory + c.starts[i], size);
    }
    CHECK_OK(kvlift_pool_new(layout, memories, info.num_allocations, &c.pool));
    for (uint32_t i = 0; i < info.num_allocations; i++) kvlift_memory_release(memories[i]);
    kvlift_layout_release(layout);

    CHECK((c.expected = malloc(c.size)));
    for (size_t i = 0; i < c.size; i++) {
        random_state = random_state * 1664525 + 1013904223;
        c.expected[i] = random_state >> 24;
    }
    raw_copy(storage, c.memory, c.expected, c.size);
    return c;
}

static void close_cache(cache *c) {
    kvlift_pool_release(c->pool);
    free(c->expected);
}

static bool holds_expected(const cache *c) {
    static unsigned char found[CAPACITY];
    raw_copy(c->storage, found, c->memory, c->size);
    return memcmp(found, c->expected, c->size) == 0;
}

/* The selection's `token`-th token and `head`-th head. */
static byte selected(const cache *c, kvlift_blocks blocks, size_t token, size_t head, byte x) {
    const size_t listed = (blocks.tokens ? blocks.tokens->start : 0) + token;
    x.b = blocks.ids[listed / c->T];
    x.t = listed % c->T;
    x.h = (blocks.heads ? blocks.heads->start : 0) + head;
    return x;
}

static void expect_bytes(const cache *src, kvlift_blocks from, cache *dst, kvlift_blocks to) {
    const size_t tokens = from.tokens ? from.tokens->end - from.tokens->start : from.count * src->T;
    const size_t roles = from.roles ? from.roles->end : 4;
    for (byte x = {0}; x.l < L; x.l++)
        for (x.role = 0; x.role < roles; x.role++)
            for (size_t token = 0; token < tokens; token++)
                for (size_t head = 0; head < dst->H; head++)
                    for (x.i = 0; x.i < width(src, x.role); x.i++)
                        *expected_at(dst, selected(dst, to, token, head, x)) =
                            *expected_at(src, selected(src, from, token, head, x));
}

/* Where only one side interleaves V's scales, the whole is refused, and the other roles still move.
 */
static void check_transfer(const cache *src, kvlift_blocks from, cache *dst, kvlift_blocks to) {
    const kvlift_range other_roles = {K, V_SCALES};
    if (src->runtime->interleaves_v != dst->runtime->interleaves_v) {
        CHECK_REFUSED(kvlift_transfer(&from, &to, NULL, NULL), KVLIFT_ERR_SHAPE_MISMATCH,
                      "the cells differ in layer 0, role 3");
        CHECK(strstr(kvlift_last_error(), "4 tokens a cell") && holds_expected(dst));
        from.roles = to.roles = &other_roles;
    }
    copy_and_wait(from, to, NULL);
    expect_bytes(src, from, dst, to);
    CHECK(holds_expected(dst) && holds_expected(src));
}

/* By layer, role, token and head. A head's interleaved tokens stay together, in the order that they
 * are stored in. */
static void check_digest(const cache *c, uint32_t block) {
    static unsigned char message[CAPACITY];
    size_t size = 0;
    for (byte x = {.b = block}; x.l < L; x.l++)
        for (x.role = 0; x.role < 4 && width(c, x.role); x.role++) {
            size_t group = x.role == V_SCALES && c->runtime->interleaves_v ? 4 : 1;
            if (x.role >= K_SCALES && c->runtime->format == &MXFP8_IN_128) group = 128;
            for (x.t = 0; x.t < c->T; x.t += group)
                for (x.h = 0; x.h < c->H; x.h++) {
                    memcpy(message + size, expected_at(c, x), group * width(c, x.role));
                    size += group * width(c, x.role);
                }
        }
    CHECK(same_digest(digest_of(BLOCKS(c->pool, block)), plain_digest(message, size)));
}

static void check_pair(const runtime *from, const runtime *to, const int32_t storage[2],
                       void *arenas[2]) {
    const format *f = from->format;
    cache src = open_cache(from, f->page, HEADS, storage[0], arenas[0]);

    CASE("%s to %s, dtype %d, storage %d to %d: whole blocks", from->preset, to->preset, f->dtype,
         storage[0], storage[1]);
    cache dst = open_cache(to, f->page, HEADS, storage[1], arenas[1]);
    check_transfer(&src, BLOCKS(src.pool, 2, 0), &dst, BLOCKS(dst.pool, 1, 2));
    check_digest(&dst, 1);
    CHECK(same_digest(digest_of(BLOCKS(src.pool, 2)), digest_of(BLOCKS(dst.pool, 1))) ==
          (from->interleaves_v == to->interleaves_v));
    close_cache(&dst);

    CASE("%s to %s, dtype %d, storage %d to %d: TP1 to TP2", from->preset, to->preset, f->dtype,
         storage[0], storage[1]);
    dst = open_cache(to, f->page, HEADS / 2, storage[1], arenas[1]);
    for (uint32_t rank = 0; rank < 2; rank++) {
        const kvlift_range heads = {rank * HEADS / 2, (rank + 1) * HEADS / 2};
        kvlift_blocks share = BLOCKS(src.pool, 1);
        share.heads = &heads;
        check_transfer(&src, share, &dst, BLOCKS(dst.pool, rank));
    }
    close_cache(&dst);

    CASE("%s to %s, dtype %d, storage %d to %d: some tokens", from->preset, to->preset, f->dtype,
         storage[0], storage[1]);
    const uint32_t step = f == &FP4 && !from->interleaves_v && !to->interleaves_v ? 1 : f->step;
    dst = open_cache(to, f->other_page, HEADS, storage[1], arenas[1]);
    kvlift_blocks some = BLOCKS(src.pool, 2, 1, 0), into = BLOCKS(dst.pool, 0, 2, 1);
    some.tokens = RANGE(2 * step, 2 * step + f->page);
    into.tokens = RANGE(step, step + f->page);
    check_transfer(&src, some, &dst, into);
    if (step > 1) {
        some.tokens = into.tokens = RANGE(0, step - 1);
        CHECK_REFUSED(kvlift_transfer(&some, &into, NULL, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                      "cuts a cell");
        CHECK(holds_expected(&dst));
    }
    close_cache(&dst);
    close_cache(&src);
}

static kvlift_pool *new_pool(const char *preset, int32_t dtype, int32_t scale_dtype) {
    const kvlift_preset_config config = {.struct_size = sizeof config,
                                         .num_blocks = 1,
                                         .num_layers = 1,
                                         .page_size = 16,
                                         .num_heads = 2,
                                         .head_size = 128,
                                         .dtype = dtype,
                                         .scale_dtype = scale_dtype};
    kvlift_layout *layout = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_layout_from_preset(preset, &config, &layout));
    CHECK_OK(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_SYSTEM, &pool));
    kvlift_layout_release(layout);
    return pool;
}

/* Releases both pools. Their scales have equal sizes. */
static void check_other_scale_type(kvlift_pool *src, kvlift_pool *dst) {
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(src, 0), &BLOCKS(dst, 0), NULL, NULL),
                  KVLIFT_ERR_SHAPE_MISMATCH, "f8_e8m0");
    CHECK(strstr(kvlift_last_error(), "layer 0, role 2"));
    kvlift_pool_release(src);
    kvlift_pool_release(dst);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    context = new_context();
    void *arenas[2][4];
    for (size_t i = 0; i < 2 * kinds.count; i++)
        arenas[i % 2][i / 2] = raw_allocate(kinds.kinds[i / 2], CAPACITY);

    /* Each pair of runtimes takes the next pair of storages. */
    size_t turn = 0;
    for (const runtime *from = RUNTIMES; from < RUNTIMES + COUNT(RUNTIMES); from++)
        for (const runtime *to = RUNTIMES; to < RUNTIMES + COUNT(RUNTIMES); to++) {
            if (from->format != to->format) continue;
            const size_t turns = from->format == &MXFP8_IN_128 ? kinds.count * kinds.count : 1;
            for (const size_t end = turn + turns; turn < end; turn++) {
                const size_t first = turn % kinds.count, second = turn / kinds.count % kinds.count;
                check_pair(from, to, (int32_t[]){kinds.kinds[first], kinds.kinds[second]},
                           (void *[]){arenas[0][first], arenas[1][second]});
            }
        }

    CASE("scales of another type");
    check_other_scale_type(new_pool("sglang.gpu.mxfp8", FP8.dtype, 0),
                           new_pool("vllm.row_scales.nhd", FP8.dtype, 0));
    check_other_scale_type(new_pool("sglang.gpu", FP4.dtype, KVLIFT_DTYPE_F8_E8M0),
                           new_pool("vllm.fp4.nhd", FP4.dtype, 0));

    for (size_t i = 0; i < 2 * kinds.count; i++) raw_free(kinds.kinds[i / 2], arenas[i % 2][i / 2]);
    kvlift_context_release(context);
    return 0;
}
