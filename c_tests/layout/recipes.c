/* The recipes in docs/layouts.md, given the shapes and strides that runtimes report, make the
 * layouts of the presets that `runtime_bytes` checks byte by byte. The build copies them into
 * layout_samples.h. */
#include "support/check.h"

#include "layout_samples.h"

enum { B = 5, L = 3, T = 16, H = 4, D = 128 };

#define SIZES(...) ((const int64_t[]){__VA_ARGS__})
#define CONFIG(...) \
    ((kvlift_preset_config){.struct_size = sizeof(kvlift_preset_config), __VA_ARGS__})
#define CACHE(...)                                                                           \
    CONFIG(.num_blocks = B, .num_layers = L, .page_size = T, .num_heads = H, .head_size = D, \
           __VA_ARGS__)
#define BF16 .dtype = KVLIFT_DTYPE_BF16

/* Each recipe writes here. */
static kvlift_layout *made;

static void check_recipe(kvlift_status status, const char *preset, kvlift_preset_config config) {
    CASE("%s, dtype %d", preset, config.dtype);
    kvlift_layout *expected = NULL;
    char *json[2];
    CHECK_OK(status);
    CHECK_OK(kvlift_layout_from_preset(preset, &config, &expected));
    CHECK_OK(kvlift_layout_to_json(made, &json[0]));
    CHECK_OK(kvlift_layout_to_json(expected, &json[1]));
    CHECK(strcmp(json[0], json[1]) == 0);
    kvlift_string_release(json[0]);
    kvlift_string_release(json[1]);
    kvlift_layout_release(expected);
    kvlift_layout_release(made);
}

static void tensorrt_llm(void) {
    kvlift_preset_config config = CONFIG(.num_blocks = B, .num_layers = 32, .page_size = 32,
                                         .num_heads = 8, .head_size = D, BF16);
    check_recipe(trtllm(B, config.dtype, &made), "trtllm.hnd", config);
    config.dtype = KVLIFT_DTYPE_F4_E2M1;
    check_recipe(trtllm(B, config.dtype, &made), "trtllm.interleaved_v_scales", config);
}

/* The shape and strides of a vLLM layer with `h` heads and `c` elements in a row. */
#define NHD(h, c) SIZES(B, h, T, c), SIZES(T *(h) * (c), c, (h) * (c), 1)
#define HND(h, c) SIZES(B, h, T, c), SIZES((h) * T * (c), T * (c), c, 1)

static void vllm_with_4_axes(void) {
    check_recipe(vllm(L, NHD(H, 2 * D), D, &made), "vllm.packed.nhd", CACHE(BF16));
    check_recipe(vllm(L, HND(H, 2 * D), D, &made), "vllm.packed.hnd", CACHE(BF16));
    check_recipe(vllm(L, NHD(H, D + 64), D, &made), "vllm.packed.nhd",
                 CACHE(BF16, .value_head_size = 64));
    check_recipe(vllm(L, NHD(1, 576), 576, &made), "vllm.packed.nhd",
                 CONFIG(.num_blocks = B, .num_layers = L, .num_roles = 1, .page_size = T,
                        .num_heads = 1, .head_size = 576, BF16));

    const kvlift_preset_config fp8 = CACHE(.dtype = KVLIFT_DTYPE_F8_E4M3);
    check_recipe(vllm_fp8_scales(L, NHD(H, 264), &made), "vllm.row_scales.nhd", fp8);
    check_recipe(vllm_fp8_scales(L, HND(H, 264), &made), "vllm.row_scales.hnd", fp8);
    CHECK_REFUSED(
        vllm_fp8_scales(L, SIZES(B, H, T, 264), SIZES(T * 264, B * T * 264, 264, 1), &made),
        KVLIFT_ERR_INVALID_ARGUMENT, "block_stride");

    const kvlift_preset_config fp4 = CACHE(.dtype = KVLIFT_DTYPE_F4_E2M1);
    check_recipe(vllm_fp4(L, NHD(2 * H, 72), false, &made), "vllm.fp4.nhd", fp4);
    check_recipe(vllm_fp4(L, HND(2 * H, 72), false, &made), "vllm.fp4.plain_hnd", fp4);
    check_recipe(vllm_fp4(L, HND(2 * H, 72), true, &made), "vllm.fp4.hnd", fp4);
}

static void vllm_with_5_axes(void) {
    enum { PAGE = T * H * D };
    check_recipe(
        vllm_5_axes(L, SIZES(2, B, T, H, D), SIZES(B * PAGE, PAGE, H * D, D, 1), false, &made),
        "vllm.kv_first.nhd", CACHE(BF16));
    check_recipe(
        vllm_5_axes(L, SIZES(B, 2, T, H, D), SIZES(2 * PAGE, PAGE, D, T * D, 1), true, &made),
        "vllm.block_first.hnd", CACHE(BF16));
}

/* Releases `made`. */
static kvlift_pool *pool_of(kvlift_context *context, kvlift_status status) {
    kvlift_pool *pool = NULL;
    CHECK_OK(status);
    CHECK_OK(kvlift_pool_allocate(context, made, KVLIFT_STORAGE_SYSTEM, &pool));
    kvlift_layout_release(made);
    return pool;
}

/* All three have the same shape and bytes in a block. */
static void other_inner_orders_are_refused(void) {
    CASE("the CPU's pages, and rows that are not split into K and V");
    kvlift_context *context = new_context();
    kvlift_pool *gpu = pool_of(context, vllm(L, HND(H, 2 * D), D, &made));
    kvlift_pool *unsplit = pool_of(context, vllm(L, HND(H, 2 * D), 2 * D, &made));
    kvlift_plane values;
    CHECK_OK(vllm_cpu(L, SIZES(B, H, T, 2 * D), &made));
    CHECK_OK(kvlift_layout_get_plane(made, 2, 1, &values));
    CHECK(values.allocation == 2 && values.offset == T * D * 2 && values.cell_bytes == T * D * 2);
    CHECK(values.head_stride == 2 * T * D * 2 && values.block_stride == H * values.head_stride);
    kvlift_pool *cpu = pool_of(context, KVLIFT_OK);

    CHECK_REFUSED(kvlift_transfer(&BLOCKS(unsplit, 0), &BLOCKS(gpu, 0), NULL, NULL),
                  KVLIFT_ERR_SHAPE_MISMATCH, "1 roles");
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(cpu, 0), &BLOCKS(gpu, 0), NULL, NULL),
                  KVLIFT_ERR_SHAPE_MISMATCH, "16 tokens a cell");
    kvlift_pool_release(gpu);
    kvlift_pool_release(unsplit);
    kvlift_pool_release(cpu);
    kvlift_context_release(context);
}

int main(void) {
    tensorrt_llm();
    vllm_with_4_axes();
    vllm_with_5_axes();
    check_recipe(sglang(L, 3, SIZES(B * T, H, D), SIZES(B * T, H, D), T, &made), "sglang.gpu",
                 CACHE(BF16));
    check_recipe(sglang(L, 4, SIZES(B, H, T, D), SIZES(B, H, T, 64), T, &made), "sglang.gpu.hnd",
                 CACHE(BF16, .value_head_size = 64));
    other_inner_orders_are_refused();
    return 0;
}
