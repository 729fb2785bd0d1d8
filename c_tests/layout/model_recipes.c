/* The recipes in docs/layouts.md for hybrid, recurrent and sparse-attention models, with real
 * models' sizes. Each gives the planes that the runtime's memory has, and its blocks go to a lower
 * tier and back: in host memory and in a file, or with "gpu" from device to pinned memory. With
 * "methods" nothing moves: a request of real size must take the GPU method that suits the recipe.
 */
#include "support/packed.h"
#include "support/storages.h"

#include "layout_samples.h"

enum { POOL_BLOCKS = 5, MOST_LAYERS = 78, BF16 = KVLIFT_DTYPE_BF16 };

#define SIZES(...) ((const int64_t[]){__VA_ARGS__})

static kvlift_context *context;
static int32_t upper_storage, lower_storage;
/* Each recipe writes here. */
static kvlift_layout *made;

/* A request has 4,096 tokens, and a step moves the states of four requests. */
enum { REQUEST_TOKENS = 4096, REQUESTS = 4 };
static bool only_methods;
/* Of the pool that the present recipe makes, and the method for offloading and loading them all. */
static uint32_t pool_blocks;
static int32_t usual_method;
static unsigned wrong_methods;

static void begin_recipe(const char *name, uint32_t real_blocks, int32_t method) {
    CASE("%s, storage %d", name, lower_storage);
    if (only_methods) printf("%s\n", name);
    pool_blocks = only_methods ? real_blocks : POOL_BLOCKS;
    usual_method = method;
}

static uint32_t blocks_of_request(uint32_t page) { return (REQUEST_TOKENS + page - 1) / page; }

/* Every plane is absent until `set_plane` gives it. */
static geometry empty_geometry(uint32_t layers, uint32_t roles, uint32_t page, uint32_t heads) {
    geometry g = {
        .blocks = pool_blocks, .layers = layers, .roles = roles, .page = page, .heads = heads};
    for (uint32_t plane = 0; plane < layers * roles; plane++) g.planes[plane] = ABSENT_PLANE;
    return g;
}

static void set_plane(geometry *g, uint32_t layer, uint32_t role, kvlift_plane p) {
    p.tokens_per_cell = 1;
    if (g->heads == 1) p.head_stride = 0;
    g->planes[layer * g->roles + role] = p;
    const uint64_t end = p.offset + (g->blocks - 1) * p.block_stride +
                         (g->page - 1) * p.token_stride + (g->heads - 1) * p.head_stride +
                         p.cell_bytes;
    if (g->sizes[p.allocation] < end) g->sizes[p.allocation] = end;
    if (g->allocations <= p.allocation) g->allocations = p.allocation + 1;
}

static kvlift_transfer_options by_method(kvlift_preferences *preferences, int32_t method) {
    *preferences = (kvlift_preferences){sizeof *preferences, .gpu_method = method};
    return (kvlift_transfer_options){sizeof(kvlift_transfer_options), .preferences = preferences};
}

/* Two blocks go down with their digests. They come back to other blocks: one whole and verified,
 * and the other by the model's layers, with only its first tokens. */
static void down_and_up(mirror *live, uint64_t most_runs, int32_t method) {
    kvlift_preferences preferences;
    kvlift_transfer_options options = by_method(&preferences, method);
    mirror lower = mirror_like(context, live, 3, lower_storage, 7);
    const uint32_t first = (uint32_t)method, second = (first + 3) % POOL_BLOCKS;
    const kvlift_blocks used = BLOCKS(live->pool, first, second), slots = BLOCKS(lower.pool, 2, 0);
    CHECK(route_of(used, slots, &options).runs <= 2 * most_runs);
    kvlift_digest digests[2];
    options.digests_out = digests;
    copy_and_wait(used, slots, &options);
    expect_copy(live, used, &lower, slots);
    CHECK(mirror_matches(&lower) && digests_match(live, used, digests));

    kvlift_blocks from = BLOCKS(lower.pool, 2), to = BLOCKS(live->pool, (first + 1) % POOL_BLOCKS);
    options.digests_out = NULL;
    options.expected_digests = digests;
    copy_and_wait(from, to, &options);
    expect_copy(&lower, from, live, to);

    options.expected_digests = NULL;
    from = BLOCKS(lower.pool, 0);
    to = BLOCKS(live->pool, (first + 2) % POOL_BLOCKS);
    from.tokens = to.tokens = RANGE(0, live->geometry.page / 3 + 1);
    for (kvlift_range layer = {0, 1}; layer.end <= live->geometry.layers;
         layer.start = layer.end++) {
        from.layers = to.layers = &layer;
        copy_and_wait(from, to, &options);
        expect_copy(&lower, from, live, to);
    }
    CHECK(mirror_matches(live) && mirror_matches(&lower));
    mirror_close(&lower);
}

/* `most_runs` is for one block. */
static void check_moves(mirror *live, uint64_t most_runs) {
    const int32_t last =
        upper_storage == KVLIFT_STORAGE_DEVICE ? KVLIFT_METHOD_STAGED : KVLIFT_METHOD_AUTOMATIC;
    for (int32_t method = KVLIFT_METHOD_AUTOMATIC; method <= last; method++)
        down_and_up(live, most_runs, method);
}

/* Takes the layout. Each of its tensors is a cudaMalloc of its own, and no two blocks are
 * neighbours in the order in which they move. */
static void check_method(const geometry *g) {
    kvlift_view tensors[MOST_PLANES];
    for (uint32_t i = 0; i < g->allocations; i++)
        tensors[i] = (kvlift_view){raw_allocate(upper_storage, g->sizes[i]), g->sizes[i]};
    kvlift_layout *packed = NULL;
    kvlift_pool *live = NULL, *lower = NULL;
    CHECK_OK(kvlift_pool_register(context, made, upper_storage, tensors, g->allocations, &live));
    CHECK_OK(kvlift_layout_like(made, g->blocks, &packed));
    CHECK_OK(kvlift_pool_allocate(context, packed, lower_storage, &lower));
    uint32_t ids[REQUEST_TOKENS];
    for (uint32_t i = 0; i < g->blocks; i++) ids[i] = g->blocks - 1 - i;
    const kvlift_blocks used = {.pool = live, .ids = ids, .count = g->blocks},
                        slots = {.pool = lower, .ids = ids, .count = g->blocks};
    const kvlift_route_info down = route_of(used, slots, NULL), up = route_of(slots, used, NULL);
    printf("  %u blocks, %llu bytes in %llu runs: down by %s and up by %s; both should be %s\n",
           g->blocks, (unsigned long long)down.bytes, (unsigned long long)down.runs,
           kvlift_method_name(down.method), kvlift_method_name(up.method),
           kvlift_method_name(usual_method));
    wrong_methods += down.method != usual_method || up.method != usual_method;
    kvlift_pool_release(live);
    kvlift_pool_release(lower);
    kvlift_layout_release(packed);
    kvlift_layout_release(made);
    for (uint32_t i = 0; i < g->allocations; i++) raw_free(upper_storage, tensors[i].address);
}

static void check_recipe(kvlift_status status, const geometry *g, uint64_t most_runs) {
    CHECK_OK(status);
    check_layout(made, g);
    if (only_methods) {
        check_method(g);
        return;
    }
    mirror live = mirror_of(context, g, made, upper_storage, 1, NULL);
    check_moves(&live, most_runs);
    mirror_close(&live);
}

/* vLLM's tensors for a hybrid model. The n-th layer of every group lies in the n-th tensor. */
typedef struct shared_tensors {
    uint32_t layers, count, page, heads, head_size;
    uint64_t page_bytes;
    placement place;
} shared_tensors;

static shared_tensors allocate_tensors(shared_tensors t) {
    t.page_bytes = (uint64_t)t.page * t.heads * 2 * t.head_size * 2;
    t.place.capacity = t.count * pool_blocks * t.page_bytes + 4096;
    t.place.memory = raw_allocate(upper_storage, t.place.capacity);
    return t;
}

/* The model of a group covers the whole of each tensor, so it sees a write to another's bytes. */
static void check_group(kvlift_status status, geometry g, const shared_tensors *t,
                        uint64_t most_runs) {
    CHECK_OK(status);
    check_layout(made, &g);
    if (only_methods) {
        check_method(&g);
        return;
    }
    for (uint32_t i = 0; i < t->count; i++) g.sizes[i] = pool_blocks * t->page_bytes;
    mirror live = mirror_of(context, &g, made, upper_storage, 1, &t->place);
    check_moves(&live, most_runs);
    mirror_close(&live);
}

/* The group has every `period`-th layer from `first` on. */
static void attention_group(const shared_tensors *t, uint32_t first, uint32_t period) {
    const uint64_t cell = 2 * t->head_size, row = 2 * t->head_size;
    uint8_t mask[MOST_LAYERS] = {0};
    geometry g = empty_geometry(t->layers, 2, t->page, t->heads);
    for (uint32_t layer = first; layer < t->layers; layer += period) {
        mask[layer] = 1;
        for (uint32_t role = 0; role < 2; role++)
            set_plane(&g, layer, role,
                      (kvlift_plane){layer / period, BF16, role * cell, cell, t->page_bytes,
                                     t->heads * 2 * cell, .head_stride = 2 * cell});
    }
    check_group(vllm_attention_group(mask, t->layers, t->count,
                                     SIZES(pool_blocks, t->heads, t->page, row),
                                     SIZES(t->page_bytes / 2, row, t->heads * row, 1), &made),
                g, t, t->count);
}

static void gpt_oss(void) {
    begin_recipe("gpt-oss-120b in vLLM", blocks_of_request(16), KVLIFT_METHOD_STAGED);
    const shared_tensors t = allocate_tensors(
        (shared_tensors){.layers = 36, .count = 18, .page = 16, .heads = 8, .head_size = 64});
    attention_group(&t, 0, 2);
    attention_group(&t, 1, 2);
    raw_free(upper_storage, t.place.memory);
}

/* Of Qwen3-Next-80B's 48 layers, every fourth has attention. The others have 8,192 channels of 3
 * steps, and 32 heads of 128 x 128. */
enum { QWEN_LAYERS = 48, STATE_LAYERS = 36, CONV = 8192 * 3, SSM = 32 * 128 * 128 };

static void qwen3_next_in_vllm(void) {
    begin_recipe("Qwen3-Next at TP2 in vLLM", blocks_of_request(544), KVLIFT_METHOD_COPY_ENGINE);
    const shared_tensors t = allocate_tensors((shared_tensors){
        .layers = QWEN_LAYERS, .count = 12, .page = 544, .heads = 1, .head_size = 256});
    attention_group(&t, 3, 4);
    begin_recipe("Qwen3-Next's states at TP2 in vLLM", REQUESTS, KVLIFT_METHOD_STAGED);
    const uint64_t conv_bytes = CONV / 2 * 2, ssm_bytes = SSM / 2 * 2;
    CHECK(conv_bytes + ssm_bytes < t.page_bytes);
    uint8_t mask[QWEN_LAYERS] = {0};
    geometry g = empty_geometry(QWEN_LAYERS, 2, 1, 1);
    for (uint32_t layer = 1; layer < QWEN_LAYERS; layer += 4) {
        mask[layer] = 1;
        set_plane(&g, layer, 0,
                  (kvlift_plane){layer / 4, BF16, 0, conv_bytes, .block_stride = t.page_bytes});
        set_plane(
            &g, layer, 1,
            (kvlift_plane){layer / 4, BF16, conv_bytes, ssm_bytes, .block_stride = t.page_bytes});
    }
    check_group(vllm_state_group(mask, QWEN_LAYERS, t.count, pool_blocks, t.page_bytes / 2,
                                 CONV / 2, SSM / 2, conv_bytes, &made),
                g, &t, 2 * t.count);
    raw_free(upper_storage, t.place.memory);
}

static void layer_first_states(void) {
    enum { TP = 8 };
    begin_recipe("Qwen3-Next's states at TP8 in SGLang", REQUESTS, KVLIFT_METHOD_STAGED);
    geometry g = {.blocks = pool_blocks, .layers = STATE_LAYERS, .roles = 2, .page = 1, .heads = 1};
    geometry one_pool = g;
    add_tensor(&g, &(tensor){.order = "LBFTH", .roles = {{0, CONV / TP * 2, 1, BF16}}});
    add_tensor(&g, &(tensor){.order = "LBFTH", .roles = {{1, SSM / TP * 4, 1, KVLIFT_DTYPE_F32}}});
    check_recipe(sglang_states(STATE_LAYERS, pool_blocks, CONV / TP, SSM / TP, &made), &g,
                 2 * STATE_LAYERS);

    begin_recipe("Qwen3-Next's states at TP8 in TensorRT-LLM", REQUESTS, KVLIFT_METHOD_STAGED);
    add_tensor(&one_pool,
               &(tensor){.order = "LBFTH",
                         .roles = {{1, SSM / TP * 2, 1, BF16}, {0, CONV / TP * 2, 1, BF16}}});
    check_recipe(trtllm_states(STATE_LAYERS, pool_blocks, CONV / TP, SSM / TP, &made), &one_pool,
                 2 * STATE_LAYERS);
}

/* With a `period` above 1, the layers 0, 1, 1 + period, 1 + 2 x period and so on have an index. */
static void sparse(const char *name, uint32_t layers, uint32_t period, bool fp8) {
    enum { PAGE = 64 };
    begin_recipe(name, blocks_of_request(PAGE), KVLIFT_METHOD_STAGED);
    const uint64_t latent = fp8 ? 656 : 1152;
    uint8_t has_index[MOST_LAYERS];
    uint32_t indexed = 0;
    geometry g = empty_geometry(layers, 3, PAGE, 1);
    for (uint32_t layer = 0; layer < layers; layer++) {
        set_plane(&g, layer, 0,
                  (kvlift_plane){layer, fp8 ? KVLIFT_DTYPE_U8 : BF16, 0, latent, PAGE * latent,
                                 .token_stride = latent});
        has_index[layer] = layer == 0 || (layer - 1) % period == 0;
        if (!has_index[layer]) continue;
        const uint32_t allocation = layers + indexed++;
        set_plane(&g, layer, 1,
                  (kvlift_plane){allocation, KVLIFT_DTYPE_F8_E4M3, 0, 128, PAGE * 132,
                                 .token_stride = 128});
        set_plane(&g, layer, 2,
                  (kvlift_plane){allocation, KVLIFT_DTYPE_F32, PAGE * 128, 4, PAGE * 132,
                                 .token_stride = 4});
    }
    check_recipe(sparse_attention(has_index, layers, indexed, pool_blocks, PAGE, fp8, &made), &g,
                 layers + 2 * indexed);
}

int main(int argc, char **argv) {
    const bool gpu = storages_from(argc, argv).gpu;
    context = new_context();
    only_methods = has_argument(argc, argv, "methods");
    kvlift_gpu_info info = KVLIFT_GPU_INFO_INIT;
    if (only_methods) CHECK_OK(kvlift_context_get_gpu_info(context, &info));
    if (only_methods && !info.has_batch_copy)
        skip("without cuMemcpyBatchAsync, the copy engine needs longer runs");
    upper_storage = gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM;
    for (int in_file = 0; in_file < (gpu ? 1 : 2); in_file++) {
        lower_storage = gpu       ? KVLIFT_STORAGE_PINNED
                        : in_file ? KVLIFT_STORAGE_FILE
                                  : KVLIFT_STORAGE_SYSTEM;
        gpt_oss();
        qwen3_next_in_vllm();
        layer_first_states();
        sparse("DeepSeek-V3.2 in FP8", 61, 1, true);
        sparse("78 layers in FP8, a quarter with an index", 78, 4, true);
        sparse("78 layers in BF16, a quarter with an index", 78, 4, false);
    }
    kvlift_context_release(context);
    fflush(stdout);
    CHECK(wrong_methods == 0);
    return 0;
}
