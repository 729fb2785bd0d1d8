/* Every preset puts each cell where its runtime does, and equal contents have equal digests in all
 * of them. kvlift_layout_like packs each. */
#include "support/blake3.h"
#include "support/packed.h"
#include "support/storages.h"

enum { CAPACITY = 1 << 20 };

typedef struct runtime {
    const char *name, *order;
    /* The order of the scales' own allocations, if not `order`. Empty means that F is K, K's
     * scales, V and V's scales. */
    const char *scale_order;
    /* The tokens that K's scales interleave, and V's. */
    uint32_t scale_tokens[2];
    /* The type that it gives its own format's scales. */
    int32_t scale_dtype;
} runtime;

#define PLAIN(name, order) {name, order, NULL, {1, 1}, KVLIFT_DTYPE_UNNAMED}
#define ROW_SCALES(name, order) {name, order, "", {1, 1}, KVLIFT_DTYPE_F32}

static const runtime RUNTIMES[] = {
    PLAIN("trtllm.hnd", "BLFHT"),
    PLAIN("trtllm.nhd", "BLFTH"),
    {"trtllm.interleaved_v_scales", "BLFHT", NULL, {1, 4}, KVLIFT_DTYPE_UNNAMED},
    PLAIN("trtllm.state", "LBFHT"),
    PLAIN("vllm.kv_first.nhd", "L|FBTH"),
    PLAIN("vllm.kv_first.hnd", "L|FBHT"),
    PLAIN("vllm.block_first.nhd", "L|BFTH"),
    PLAIN("vllm.block_first.hnd", "L|BFHT"),
    PLAIN("vllm.cross_layer.nhd", "BLFTH"),
    PLAIN("vllm.cross_layer.flash_attn_hnd", "BHLFT"),
    PLAIN("vllm.cross_layer.flashinfer_hnd", "BFHLT"),
    PLAIN("vllm.packed.nhd", "L|BTHF"),
    PLAIN("vllm.packed.hnd", "L|BHTF"),
    PLAIN("vllm.packed.lbht", "LBHTF"),
    PLAIN("vllm.packed.lbth", "LBTHF"),
    PLAIN("vllm.packed.lhbt", "LHBTF"),
    PLAIN("vllm.packed.blht", "BLHTF"),
    PLAIN("vllm.packed.blth", "BLTHF"),
    PLAIN("vllm.packed.bhlt", "BHLTF"),
    ROW_SCALES("vllm.row_scales.nhd", "L|BTHF"),
    ROW_SCALES("vllm.row_scales.hnd", "L|BHTF"),
    ROW_SCALES("vllm.row_scales.lbht", "LBHTF"),
    ROW_SCALES("vllm.row_scales.lbth", "LBTHF"),
    ROW_SCALES("vllm.row_scales.lhbt", "LHBTF"),
    ROW_SCALES("vllm.row_scales.blht", "BLHTF"),
    ROW_SCALES("vllm.row_scales.blth", "BLTHF"),
    ROW_SCALES("vllm.row_scales.bhlt", "BHLTF"),
    {"vllm.page_scales", "L|BFTH", "", {1, 1}, KVLIFT_DTYPE_UNNAMED},
    {"vllm.fp4.nhd", "L|BFTH", "", {1, 1}, KVLIFT_DTYPE_F8_E4M3},
    {"vllm.fp4.hnd", "L|BFHT", "", {1, 4}, KVLIFT_DTYPE_F8_E4M3},
    {"vllm.fp4.plain_hnd", "L|BFHT", "", {1, 1}, KVLIFT_DTYPE_F8_E4M3},
    PLAIN("sglang.gpu", "FL|BTH"),
    PLAIN("sglang.gpu.hnd", "FL|BHT"),
    {"sglang.gpu.interleaved_v_scales", "FL|BTH", "FL|BHT", {1, 4}, KVLIFT_DTYPE_F8_E4M3},
    {"sglang.gpu.mxfp8", "FL|BTH", NULL, {1, 1}, KVLIFT_DTYPE_F8_E8M0},
    PLAIN("sglang.layer_first", "FLBTH"),
    PLAIN("sglang.page_first", "FBTLH"),
    PLAIN("sglang.page_first_direct", "FBLTH"),
    PLAIN("sglang.page_head", "FBHTL"),
};

typedef struct format {
    const char *name;
    /* The bytes of K and V for one token and head, and of their scales. */
    uint32_t data[2], scales[2];
    kvlift_preset_config config;
} format;

#define CACHE(...) \
    {.struct_size = sizeof(kvlift_preset_config), .num_blocks = 5, .num_layers = 3, __VA_ARGS__}
#define PAGES .page_size = 8, .num_heads = 4
#define LATENT .num_roles = 1, .page_size = 4, .num_heads = 1

static const format FORMATS[] = {
    {"BF16", {32, 32}, {0}, CACHE(PAGES, .head_size = 16, .dtype = KVLIFT_DTYPE_BF16)},
    {"MLA", {1152}, {0}, CACHE(LATENT, .head_size = 576, .dtype = KVLIFT_DTYPE_BF16)},
    {"MLA in 656 bytes", {656}, {0}, CACHE(LATENT, .head_size = 656, .dtype = KVLIFT_DTYPE_U8)},
    {"MLA with scales",
     {576},
     {8},
     CACHE(LATENT, .head_size = 576, .scale_bytes = 8, .dtype = KVLIFT_DTYPE_U8)},
    {"FP8 with scales",
     {32, 32},
     {4, 4},
     CACHE(PAGES, .head_size = 32, .scale_bytes = 4, .dtype = KVLIFT_DTYPE_F8_E4M3)},
    {"FP4", {24, 24}, {3, 3}, CACHE(PAGES, .head_size = 48, .dtype = KVLIFT_DTYPE_F4_E2M1)},
    {"padded pages",
     {32, 32},
     {0},
     CACHE(PAGES, .head_size = 16, .block_stride = 6400, .dtype = KVLIFT_DTYPE_F16)},
    {"page size 1",
     {28, 28},
     {0},
     CACHE(.page_size = 1, .num_heads = 4, .head_size = 7, .dtype = KVLIFT_DTYPE_F32)},
    {"narrow V",
     {48, 32},
     {0},
     CACHE(PAGES, .head_size = 24, .value_head_size = 16, .dtype = KVLIFT_DTYPE_BF16)},
    {"padded FP4 with narrow V",
     {32, 16},
     {4, 2},
     CACHE(PAGES, .head_size = 64, .value_head_size = 32, .block_stride = 5200,
           .dtype = KVLIFT_DTYPE_F4_E2M1)},
};

/* Presets with scales for 8-bit elements would add them to a row that has its own. */
static bool suits(const runtime *r, const format *f) {
    const bool has_8_bit_scales =
        r->scale_dtype == KVLIFT_DTYPE_F32 || r->scale_dtype == KVLIFT_DTYPE_F8_E8M0;
    return !has_8_bit_scales || f->config.dtype != KVLIFT_DTYPE_U8 || f->scales[0];
}

static int32_t scale_dtype_in(const runtime *r, const format *f) {
    const bool nvfp4 =
        r->scale_dtype == KVLIFT_DTYPE_F8_E4M3 && f->config.dtype == KVLIFT_DTYPE_F4_E2M1;
    const bool per_token_head = r->scale_dtype == KVLIFT_DTYPE_F32 && f->config.scale_bytes == 4;
    return nvfp4 || per_token_head ? r->scale_dtype : KVLIFT_DTYPE_UNNAMED;
}

/* With `logical`, the same cells in one array in the order of a digest. */
static geometry geometry_in(const runtime *r, const format *f, bool logical) {
    const kvlift_preset_config *c = &f->config;
    const uint32_t halves = f->data[1] ? 2 : 1;
    geometry g = {.blocks = c->num_blocks,
                  .layers = c->num_layers,
                  .roles = f->scales[0] ? 2 * halves : halves,
                  .page = c->page_size,
                  .heads = c->num_heads};
    tensor data = {.order = logical ? "BLFTH" : r->order,
                   .block_stride = logical ? 0 : c->block_stride};
    tensor scales = {.order = r->scale_order ? r->scale_order : r->order};
    const bool in_page = !*scales.order && f->scales[0] && !logical;
    for (uint32_t i = 0; i < halves; i++) {
        data.roles[in_page ? 2 * i : i] = (role_cells){i, f->data[i], 1, c->dtype};
        *(logical   ? &data.roles[halves + i]
          : in_page ? &data.roles[2 * i + 1]
                    : &scales.roles[i]) =
            (role_cells){halves + i, f->scales[i] * r->scale_tokens[i], r->scale_tokens[i],
                         scale_dtype_in(r, f)};
    }
    add_tensor(&g, &data);
    if (scales.roles[0].cell_bytes) add_tensor(&g, &scales);
    return g;
}

static mirror open_preset(kvlift_context *context, const runtime *r, const format *f,
                          int32_t storage, uint64_t seed, void *arena) {
    const geometry g = geometry_in(r, f, false);
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_from_preset(r->name, &f->config, &layout));
    check_layout(layout, &g);
    return mirror_of(context, &g, layout, storage, seed, &(placement){arena, CAPACITY, 0, 64});
}

/* The next runtime whose cells are the same, which may be `r` itself. */
static const runtime *partner_of(const runtime *r, const format *f) {
    for (const runtime *other = r;;) {
        other = &RUNTIMES[(size_t)(other - RUNTIMES + 1) % COUNT(RUNTIMES)];
        if (!suits(other, f)) continue;
        if (!f->scales[0] ||
            memcmp(other->scale_tokens, r->scale_tokens, sizeof r->scale_tokens) == 0)
            return other;
    }
}

/* Where all cells have one size, the planner finds every run that the two layouts share. */
static void check_packed(kvlift_context *context, const mirror *m, const format *f,
                         int32_t storage) {
    mirror packed = mirror_like(context, m, 3, storage, 4);
    const kvlift_blocks from = BLOCKS(m->pool, 4), to = BLOCKS(packed.pool, 1);
    check_copy(m, from, &packed, to);
    if (!f->scales[0] && (!f->data[1] || f->data[1] == f->data[0]))
        CHECK(route_of(from, to, NULL).runs == packing_of(&m->geometry, 3).runs);
    mirror_close(&packed);
}

static void every_name_is_covered(void) {
    size_t count = 0;
    for (const char *name; (name = kvlift_preset_name(count)); count++) {
        CASE("%s", name);
        for (size_t i = 0; strcmp(RUNTIMES[i].name, name) != 0;) CHECK(++i < COUNT(RUNTIMES));
    }
    CHECK(count == COUNT(RUNTIMES) && kvlift_preset_name(SIZE_MAX) == NULL);
}

/* Of block 2, layer 1, token 4 and head 3. */
static void check_address(const char *name, const format *f, uint32_t role, uint32_t allocation,
                          uint64_t address) {
    CASE("an address in %s, %s", name, f->name);
    kvlift_layout *layout = NULL;
    kvlift_plane p;
    CHECK_OK(kvlift_layout_from_preset(name, &f->config, &layout));
    CHECK_OK(kvlift_layout_get_plane(layout, 1, role, &p));
    CHECK(p.allocation == allocation && p.offset + 2 * p.block_stride +
                                                4 / p.tokens_per_cell * p.token_stride +
                                                3 * p.head_stride ==
                                            address);
    kvlift_layout_release(layout);
}

/* Index formulas written out, which keep the model's walk honest too. */
static void written_out(void) {
    enum { B = 5, L = 3, F = 2, T = 8, H = 4, b = 2, l = 1, f = 1, t = 4, h = 3 };
    const format *bf16 = &FORMATS[0], *fp4 = &FORMATS[5], *padded = &FORMATS[6],
                 *narrow_v = &FORMATS[8];
    check_address("trtllm.hnd", bf16, f, 0, ((((b * L + l) * F + f) * H + h) * T + t) * 32);
    check_address("trtllm.hnd", fp4, 3, 1, ((((b * L + l) * F + f) * H + h) * T + t) * 48 / 16);
    check_address("vllm.kv_first.nhd", bf16, f, l, (((f * B + b) * T + t) * H + h) * 32);
    check_address("vllm.block_first.hnd", padded, f, l, b * 6400 + ((f * H + h) * T + t) * 32);
    check_address("vllm.packed.lhbt", narrow_v, f, 0,
                  (((l * H + h) * B + b) * T + t) * (48 + 32) + 48);
    check_address("vllm.fp4.hnd", fp4, 3, l,
                  (b * F + f) * H * T * (24 + 3) + H * T * 24 + (h * T + t) * 3);
    check_address("sglang.gpu", bf16, f, f * L + l, ((b * T + t) * H + h) * 32);
    check_address("sglang.page_head", bf16, f, 0, ((((f * B + b) * H + h) * T + t) * L + l) * 32);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    every_name_is_covered();
    written_out();
    kvlift_context *context = new_context();
    void *arenas[2][4];
    for (size_t i = 0; i < 2 * kinds.count; i++)
        arenas[i % 2][i / 2] = raw_allocate(kinds.kinds[i / 2], CAPACITY);

    for (const format *f = FORMATS; f < FORMATS + COUNT(FORMATS); f++)
        for (const runtime *r = RUNTIMES; r < RUNTIMES + COUNT(RUNTIMES); r++) {
            if (!suits(r, f)) continue;
            const geometry logical = geometry_in(r, f, true);
            mirror plain = mirror_of(context, &logical, NULL, KVLIFT_STORAGE_SYSTEM, 1, NULL);
            const size_t block_bytes = logical.sizes[0] / logical.blocks;
            const kvlift_digest digest =
                plain_digest(plain.expected + plain.lead + block_bytes, block_bytes);
            for (size_t k = 0; k < kinds.count; k++) {
                const size_t next =
                    (k + (size_t)(r - RUNTIMES) + (size_t)(f - FORMATS)) % kinds.count;
                CASE("%s, %s, storage %d and then %d", r->name, f->name, kinds.kinds[k],
                     kinds.kinds[next]);
                mirror first = open_preset(context, r, f, kinds.kinds[k], 2, arenas[0][k]);
                mirror second = open_preset(context, partner_of(r, f), f, kinds.kinds[next], 3,
                                            arenas[1][next]);
                check_copy(&plain, BLOCKS(plain.pool, 1), &first, BLOCKS(first.pool, 4));
                check_copy(&first, BLOCKS(first.pool, 4), &second, BLOCKS(second.pool, 2));
                CHECK(same_digest(digest_of(BLOCKS(first.pool, 4)), digest) &&
                      same_digest(digest_of(BLOCKS(second.pool, 2)), digest));
                check_packed(context, &first, f, kinds.kinds[next]);
                mirror_close(&first);
                mirror_close(&second);
            }
            mirror_close(&plain);
        }
    for (size_t i = 0; i < 2 * kinds.count; i++) raw_free(kinds.kinds[i / 2], arenas[i % 2][i / 2]);
    kvlift_context_release(context);
    return 0;
}
