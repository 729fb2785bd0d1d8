/* A request's cache goes from TensorRT-LLM's ranks to vLLM's, with other parallelism, head order
 * and page size, and comes back. All transfers are submitted before any is awaited, so several fill
 * one block at once. With "peers", each of vLLM's ranks is another process. */
#include "support/peer.h"
#include "support/storages.h"

enum { LAYERS = 5, HEADS = 8, TOKENS = 43, BLOCKS_EACH = 5, MOST_RANKS = 8 };

typedef struct deployment {
    bool vllm;
    uint32_t tp, pp;
    /* Where each stage's layers start, and where the last one's end. */
    uint32_t bounds[4];
} deployment;

typedef struct rank {
    const deployment *of;
    uint32_t number, head_size, first_head, first_layer, ids[3];
    geometry geometry;
    /* One of the next two holds it. */
    mirror *model, local;
    process process;
    kvlift_pool *pool;
} rank;

static kvlift_context *context;

static uint32_t rank_count(const deployment *d) { return d->tp * d->pp; }

static void describe_rank(rank *r, const deployment *d, uint32_t number, uint32_t head_size) {
    const uint32_t stage = number / d->tp, cell = 2 * head_size;
    *r = (rank){.of = d,
                .number = number,
                .head_size = head_size,
                .first_head = number % d->tp * HEADS / d->tp,
                .first_layer = d->bounds[stage]};
    for (uint32_t i = 0; i < COUNT(r->ids); i++)
        r->ids[i] = (number + d->vllm + 3 * i) % BLOCKS_EACH;
    r->geometry = (geometry){.blocks = BLOCKS_EACH,
                             .layers = d->bounds[stage + 1] - d->bounds[stage],
                             .roles = 2,
                             .page = d->vllm ? 16 : 32,
                             .heads = HEADS / d->tp};
    add_tensor(&r->geometry, &(tensor){.order = d->vllm ? "L|FBTH" : "BLFHT",
                                       .roles = {{0, cell, 1, KVLIFT_DTYPE_BF16},
                                                 {1, cell, 1, KVLIFT_DTYPE_BF16}}});
}

static void open_ranks(rank *ranks, const deployment *d, uint32_t head_size, int32_t storage,
                       bool remote, uint64_t seed) {
    process_plan plans[MOST_RANKS];
    for (uint32_t i = 0; i < rank_count(d); i++) {
        rank *r = &ranks[i];
        describe_rank(r, d, i, head_size);
        const geometry *g = &r->geometry;
        if (remote) {
            plans[i] = (process_plan){
                .settings = {.worker_id = i + 1, .transport = KVLIFT_TRANSPORT_SHARED_MEMORY},
                .storage = storage,
                .seed = seed + i,
                .geometry = g};
            r->process = process_start(plans[i]);
            continue;
        }
        const kvlift_preset_config config = {.struct_size = sizeof config,
                                             .num_blocks = g->blocks,
                                             .num_layers = g->layers,
                                             .page_size = g->page,
                                             .num_heads = g->heads,
                                             .head_size = head_size,
                                             .dtype = KVLIFT_DTYPE_BF16};
        kvlift_layout *layout = NULL;
        CHECK_OK(kvlift_layout_from_preset(d->vllm ? "vllm.kv_first.nhd" : "trtllm.hnd", &config,
                                           &layout));
        r->local = mirror_of(context, g, layout, storage, seed + i, NULL);
        r->model = &r->local;
        r->pool = r->local.pool;
    }
    for (uint32_t i = 0; remote && i < rank_count(d); i++) {
        process_ready(&ranks[i].process, context, plans[i]);
        ranks[i].model = &ranks[i].process.model;
        ranks[i].pool = process_pool(&ranks[i].process, context, NULL);
    }
}

/* Puts the request's values into the rank's model, by its runtime's index formula. */
static void expect_request(rank *r) {
    const size_t L = r->geometry.layers, H = r->geometry.heads, T = r->geometry.page,
                 D = r->head_size;
    for (size_t n = 0; n < L * 2 * TOKENS * H; n++) {
        const size_t h = n % H, token = n / H % TOKENS, f = n / H / TOKENS % 2,
                     l = n / H / TOKENS / 2;
        const size_t b = r->ids[token / T], t = token % T;
        const size_t row = r->of->vllm ? ((f * BLOCKS_EACH + b) * T + t) * H + h
                                       : (((b * L + l) * 2 + f) * H + h) * T + t;
        unsigned char *cell =
            r->model->expected + r->model->starts[r->of->vllm ? l : 0] + row * D * 2;
        uint64_t state =
            ((((r->first_layer + l) * 2 + f) * TOKENS + token) * HEADS + r->first_head + h + 1) *
            UINT64_C(0x9e3779b97f4a7c15);
        for (size_t i = 0; i < D * 2; i++) cell[i] = (unsigned char)(next_random(&state) >> 32);
    }
}

static kvlift_shard shard_of(const rank *r) {
    return (kvlift_shard){sizeof(kvlift_shard), r->of->tp, r->of->pp, r->number,
                          .spare_layers = r->of->vllm ? KVLIFT_SPARE_LAYERS_BEFORE_LAST
                                                      : KVLIFT_SPARE_LAYERS_FIRST};
}

static kvlift_blocks selection_of(const rank *r, const kvlift_share *share) {
    static const kvlift_range tokens = {0, TOKENS};
    return (kvlift_blocks){r->pool,        r->ids, (TOKENS - 1) / r->geometry.page + 1,
                           &share->layers, NULL,   &tokens,
                           &share->heads};
}

static void check_ranks(const rank *ranks) {
    for (const rank *r = ranks; r < ranks + rank_count(ranks->of); r++)
        CHECK(r->process.id ? process_matches(&r->process) : mirror_matches(r->model));
}

static void hand_over(const rank *from, rank *to) {
    kvlift_request *requests[MOST_RANKS * MOST_RANKS];
    size_t count = 0;
    for (const rank *d = to; d < to + rank_count(to->of); d++)
        for (const rank *s = from; s < from + rank_count(from->of); s++) {
            const kvlift_shard src = shard_of(s), dst = shard_of(d);
            kvlift_share in_src, in_dst;
            CHECK_OK(kvlift_shard_get_owed(LAYERS, HEADS, &src, &dst, &in_src, &in_dst));
            requests[count++] =
                start_copy(selection_of(s, &in_src), selection_of(d, &in_dst), NULL);
        }
    while (count) wait_and_release(requests[--count]);
    for (rank *d = to; d < to + rank_count(to->of); d++) expect_request(d);
    check_ranks(to);
    check_ranks(from);
}

static void close_ranks(rank *ranks) {
    for (rank *r = ranks; r < ranks + rank_count(ranks->of); r++) {
        if (r->process.id) {
            kvlift_pool_release(r->pool);
            process_end(&r->process, false);
        } else {
            mirror_close(&r->local);
        }
    }
}

typedef struct change {
    deployment trtllm, vllm;
    uint32_t head_size;
} change;

static const change CHANGES[] = {
    {{false, 2, 1, {0, 5}}, {true, 4, 1, {0, 5}}, 128},
    /* Cells of 80 and 40 bytes make neighbouring heads share sectors and cache lines. */
    {{false, 4, 1, {0, 5}}, {true, 2, 1, {0, 5}}, 40},
    {{false, 4, 2, {0, 3, 5}}, {true, 1, 3, {0, 2, 4, 5}}, 20},
};

static void there_and_back(const change *c, int32_t near, int32_t far, bool remote) {
    CASE("TP%u, PP%u in storage %d to TP%u, PP%u in storage %d", c->trtllm.tp, c->trtllm.pp, near,
         c->vllm.tp, c->vllm.pp, far);
    static rank original[MOST_RANKS], converted[MOST_RANKS], returned[MOST_RANKS];
    open_ranks(converted, &c->vllm, c->head_size, far, remote, 100);
    open_ranks(original, &c->trtllm, c->head_size, near, false, 200);
    open_ranks(returned, &c->trtllm, c->head_size, near, false, 300);
    for (rank *r = original; r < original + rank_count(&c->trtllm); r++) {
        expect_request(r);
        mirror_store(r->model);
    }
    hand_over(original, converted);
    hand_over(converted, returned);
    close_ranks(original);
    close_ranks(converted);
    close_ranks(returned);
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    const storages kinds = storages_from(argc, argv);
    if (has_argument(argc, argv, "peers")) {
        require_nixl();
        context = nixl_context((nixl_settings){.transport = KVLIFT_TRANSPORT_SHARED_MEMORY});
        const int32_t storage = kinds.gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM;
        /* A process takes long to start CUDA. */
        for (size_t i = 0; i < (kinds.gpu ? 2 : COUNT(CHANGES)); i++)
            there_and_back(&CHANGES[i], storage, storage, true);
        if (!kinds.gpu) there_and_back(&CHANGES[1], KVLIFT_STORAGE_FILE, storage, true);
    } else {
        context = new_context();
        for (size_t pair = 0; pair < kinds.count * kinds.count; pair++)
            for (size_t i = 0; i < COUNT(CHANGES); i++)
                there_and_back(&CHANGES[i], kinds.kinds[pair / kinds.count],
                               kinds.kinds[pair % kinds.count], false);
    }
    kvlift_context_release(context);
    return 0;
}
