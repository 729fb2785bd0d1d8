/* A request's cache goes between every two of many deployments, most of which split its tokens. The
 * model numbers the ranks and deals the tokens out one by one. */
#include "support/mirror.h"
#include "support/storages.h"

enum { LAYERS = 3, HEADS = 4, TOKENS = 75, CELL = 12, MOST_RANKS = 16 };

#define INNER KVLIFT_CP_RANKS_INNER
#define OUTER KVLIFT_CP_RANKS_OUTER
#define WITHIN_TP KVLIFT_CP_RANKS_WITHIN_TP
#define INVALID KVLIFT_ERR_INVALID_ARGUMENT
#define SHARD(...) {.struct_size = sizeof(kvlift_shard), __VA_ARGS__}

typedef struct deployment {
    const char *name;
    kvlift_shard shard;
    uint32_t page;
    const char *order;
} deployment;

enum { WHOLE, BY_TOKEN, HELIX, DCP, DCP_BY_BLOCK };
static const deployment DEPLOYMENTS[] = {
    [WHOLE] = {"one rank", SHARD(.tp = 1, .pp = 1, .cp = 1, .cp_interleave = 1), 8, "BLFHT"},
    [BY_TOKEN] = {"page size 1", SHARD(.tp = 2, .pp = 1, .cp = 1, .cp_interleave = 1), 1, "FL|BTH"},
    [HELIX] = {"Helix", SHARD(.tp = 2, .pp = 2, .cp = 3, .cp_ranks = INNER, .cp_interleave = 8), 8,
               "BLFHT"},
    [DCP] = {"DCP", SHARD(.tp = 8, .pp = 1, .cp = 2, .cp_ranks = WITHIN_TP, .cp_interleave = 1), 4,
             "L|BTHF"},
    [DCP_BY_BLOCK] = {"DCP by block, with replicas",
                      SHARD(.tp = 16, .pp = 1, .cp = 2, .cp_ranks = WITHIN_TP, .cp_interleave = 4),
                      4, "L|BHTF"},
    {"DCP with two heads a rank",
     SHARD(.tp = 8, .pp = 1, .cp = 4, .cp_ranks = WITHIN_TP, .cp_interleave = 1), 1, "FL|BTH"},
    {"PCP", SHARD(.tp = 2, .pp = 2, .cp = 2, .cp_ranks = OUTER, .cp_interleave = 2), 8, "L|BTHF"},
    {"PCP with replicas", SHARD(.tp = 8, .pp = 1, .cp = 2, .cp_ranks = OUTER, .cp_interleave = 3),
     6, "L|BTHF"},
    {"pages from rank 2 on",
     SHARD(.tp = 1, .pp = 1, .cp = 3, .cp_ranks = OUTER, .cp_interleave = 5, .cp_first = 2), 5,
     "FL|BTH"},
    {"a rank with no tokens", SHARD(.tp = 1, .pp = 1, .cp = 4, .cp_interleave = 32), 7, "BLFTH"},
    {"replicas alone", SHARD(.tp = 8, .pp = 2, .cp = 1, .cp_interleave = 1), 16, "L|FBTH"},
};

typedef struct rank {
    kvlift_shard shard;
    kvlift_share share;
    /* Where each of its tokens stands in the request. */
    uint32_t positions[TOKENS], held;
    uint32_t ids[TOKENS], blocks;
    mirror pool;
} rank;

typedef struct ranks {
    const deployment *of;
    uint32_t count;
    rank all[MOST_RANKS];
} ranks;

static kvlift_context *context;

static void deal_tokens(rank *r, uint32_t cp_rank) {
    uint32_t owner = r->shard.cp_first, taken = 0;
    for (uint32_t position = 0; position < TOKENS; position++) {
        if (owner == cp_rank) r->positions[r->held++] = position;
        if (++taken < r->shard.cp_interleave) continue;
        taken = 0;
        owner = (owner + 1) % r->shard.cp;
    }
}

/* Adds the next rank. `ways` ranks split the heads. */
static void add_rank(ranks *d, uint32_t stage, uint32_t tp_rank, uint32_t ways, uint32_t cp_rank) {
    CHECK(d->count < MOST_RANKS);
    rank *r = &d->all[d->count];
    *r = (rank){.shard = d->of->shard};
    r->shard.rank = d->count++;
    r->share.layers = r->shard.pp == 1 ? *RANGE(0, LAYERS) : stage ? *RANGE(2, 3) : *RANGE(0, 2);
    r->share.heads.start = tp_rank * HEADS / ways;
    r->share.heads.end = r->share.heads.start + (ways < HEADS ? HEADS / ways : 1);
    deal_tokens(r, cp_rank);
    r->blocks = (r->held + d->of->page - 1) / d->of->page;
    for (uint32_t i = 0; i < r->blocks; i++)
        r->ids[i] = (r->blocks - i + d->count) % (r->blocks + 1);
}

static void open_ranks(ranks *d, const deployment *of, int32_t storage, uint64_t seed) {
    const kvlift_shard *s = &of->shard;
    const uint32_t ways = s->cp_ranks == WITHIN_TP ? s->tp / s->cp : s->tp;
    const bool heads_inside = s->cp_ranks == OUTER;
    d->of = of;
    d->count = 0;
    for (uint32_t stage = 0; stage < s->pp; stage++)
        for (uint32_t slow = 0; slow < (heads_inside ? s->cp : ways); slow++)
            for (uint32_t fast = 0; fast < (heads_inside ? ways : s->cp); fast++)
                add_rank(d, stage, heads_inside ? fast : slow, ways, heads_inside ? slow : fast);
    for (rank *r = d->all; r < d->all + d->count; r++) {
        geometry g = {.blocks = r->blocks + 1,
                      .layers = r->share.layers.end - r->share.layers.start,
                      .roles = 2,
                      .page = of->page,
                      .heads = r->share.heads.end - r->share.heads.start};
        add_tensor(&g, &(tensor){.order = of->order, .roles = {{0, CELL, 1, 0}, {1, CELL, 1, 0}}});
        r->pool = mirror_of(context, &g, NULL, storage, seed + r->shard.rank, NULL);
    }
}

static void close_ranks(ranks *d) {
    for (rank *r = d->all; r < d->all + d->count; r++) {
        CHECK(mirror_matches(&r->pool));
        mirror_close(&r->pool);
    }
}

/* Puts the request's values for those tokens into the rank's model, and returns their size. */
static uint64_t expect_request(rank *r, kvlift_range tokens) {
    const geometry *g = &r->pool.geometry;
    uint64_t bytes = 0;
    for (uint32_t n = 0; n < r->held * g->layers * 2 * g->heads; n++) {
        const uint32_t index = n % r->held, head = n / r->held % g->heads,
                       plane = n / r->held / g->heads, position = r->positions[index];
        if (position < tokens.start || position >= tokens.end) continue;
        unsigned char *cell =
            r->pool.expected +
            mirror_region(&r->pool, r->ids[index / g->page], plane / 2, plane % 2) +
            index % g->page * g->planes[plane].token_stride + head * g->planes[plane].head_stride;
        const uint32_t value[] = {2 * r->share.layers.start + plane, position,
                                  r->share.heads.start + head};
        memcpy(cell, value, CELL);
        bytes += CELL;
    }
    return bytes;
}

static void check_holdings(const rank *r, kvlift_range tokens) {
    kvlift_share share;
    CHECK_OK(kvlift_shard_get_share(LAYERS, HEADS, &r->shard, &share));
    CHECK(memcmp(&share, &r->share, sizeof share) == 0);
    kvlift_range wanted = {0, 0}, held;
    for (uint32_t i = 0; i < r->held; i++) {
        wanted.start += r->positions[i] < tokens.start;
        wanted.end += r->positions[i] < tokens.end;
    }
    const uint32_t count = wanted.end - wanted.start;
    uint32_t positions[TOKENS + 1];
    memset(positions, 0xee, sizeof positions);
    CHECK_OK(kvlift_shard_get_tokens(&r->shard, tokens, &held, positions, count));
    CHECK(held.start == wanted.start && held.end == wanted.end);
    CHECK(memcmp(positions, r->positions + wanted.start, count * sizeof *positions) == 0);
    CHECK(all_bytes_are(positions + count, sizeof positions - count * sizeof *positions, 0xee));
}

static kvlift_rank_blocks blocks_of(const rank *r) {
    return (kvlift_rank_blocks){&r->shard, r->pool.pool, r->ids, r->blocks};
}

typedef struct sent {
    uint64_t bytes;
    size_t copies;
} sent;

/* All of the copies run at once, and outlive their list. */
static sent send_owed(const rank *src, const rank *dst, kvlift_range tokens) {
    const kvlift_rank_blocks from = blocks_of(src), to = blocks_of(dst);
    kvlift_copy_list *list = NULL;
    const kvlift_copy *copies = NULL;
    kvlift_request *requests[TOKENS];
    sent result = {0};
    CHECK_OK(kvlift_shard_get_copies(LAYERS, HEADS, tokens, &from, &to, &list));
    CHECK_OK(kvlift_copy_list_get(list, &copies, &result.copies));
    CHECK(result.copies <= TOKENS);

    kvlift_share in_src, in_dst;
    uint32_t count = 0;
    CHECK_OK(kvlift_shard_get_owed_tokens(LAYERS, HEADS, tokens, &src->shard, &dst->shard, &in_src,
                                          &in_dst, &count));
    CHECK(count ||
          (all_bytes_are(&in_src, sizeof in_src, 0) && all_bytes_are(&in_dst, sizeof in_dst, 0)));
    for (size_t i = 0; i < result.copies; i++) {
        const kvlift_blocks read = copies[i].src, written = copies[i].dst;
        CHECK(memcmp(&in_src, &(kvlift_share){*read.layers, *read.heads}, sizeof in_src) == 0);
        CHECK(memcmp(&in_dst, &(kvlift_share){*written.layers, *written.heads}, sizeof in_dst) ==
              0);
        count -= read.tokens->end - read.tokens->start;
        result.bytes += selected_bytes(&dst->pool, written);
        requests[i] = start_copy(read, written, NULL);
    }
    CHECK(count == 0);
    kvlift_copy_list_release(list);
    for (size_t i = 0; i < result.copies; i++) wait_and_release(requests[i]);
    return result;
}

/* Returns the most copies that one rank needed for another. */
static size_t reshard(size_t first, size_t second, kvlift_range tokens, int32_t near, int32_t far) {
    CASE("tokens %u to %u from %s in storage %d to %s in storage %d", tokens.start, tokens.end,
         DEPLOYMENTS[first].name, near, DEPLOYMENTS[second].name, far);
    static ranks from, to;
    open_ranks(&from, &DEPLOYMENTS[first], near, 100);
    open_ranks(&to, &DEPLOYMENTS[second], far, 200);
    for (rank *src = from.all; src < from.all + from.count; src++) {
        check_holdings(src, tokens);
        expect_request(src, *RANGE(0, TOKENS));
        mirror_store(&src->pool);
    }
    size_t most_copies = 0;
    for (rank *dst = to.all; dst < to.all + to.count; dst++) {
        uint64_t received = 0;
        for (const rank *src = from.all; src < from.all + from.count; src++) {
            const sent part = send_owed(src, dst, tokens);
            received += part.bytes;
            if (part.copies > most_copies) most_copies = part.copies;
        }
        CHECK(received == expect_request(dst, tokens));
    }
    close_ranks(&from);
    close_ranks(&to);
    return most_copies;
}

static size_t copies_between(size_t first, size_t second) {
    return reshard(first, second, *RANGE(3, TOKENS), KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_SYSTEM);
}

static void whole_blocks_take_one_copy(void) {
    CHECK(copies_between(WHOLE, HELIX) == 1 && copies_between(HELIX, WHOLE) == 1);
    CHECK(copies_between(HELIX, DCP_BY_BLOCK) > 1 && copies_between(DCP, DCP) == 1);
    CHECK(copies_between(BY_TOKEN, DCP) == 1 && copies_between(DCP, BY_TOKEN) == 1);
    CHECK(copies_between(WHOLE, DCP) == (TOKENS - 3) / 2);
}

/* With one head, the two ranks that hold the even tokens each serve half of those who need them. */
static void replicas_share_the_work(void) {
    CASE("replicas");
    for (uint32_t sender = 0; sender < 4; sender++) {
        uint32_t total = 0, count;
        for (uint32_t receiver = 0; receiver < 4; receiver++, total += count) {
            const kvlift_shard src = SHARD(.tp = 2, .cp = 2, .rank = sender),
                               dst = SHARD(.tp = 4, .rank = receiver);
            CHECK_OK(kvlift_shard_get_owed_tokens(1, 1, *RANGE(0, 10), &src, &dst,
                                                  &(kvlift_share){0}, &(kvlift_share){0}, &count));
        }
        CHECK(total == 2 * 5);
    }
}

static kvlift_status tokens_of(kvlift_shard shard, kvlift_range tokens, size_t capacity) {
    kvlift_range held = {7, 7};
    uint32_t positions[4] = {0};
    const kvlift_status status =
        kvlift_shard_get_tokens(&shard, tokens, &held, positions, capacity);
    CHECK(held.start == 7 && all_bytes_are(positions, sizeof positions, 0));
    return status;
}

static void bad_shards(void) {
    CASE("bad shards");
    const kvlift_range eight = {0, 8};
    const kvlift_shard whole = KVLIFT_SHARD_INIT, split = SHARD(.cp = 2, .rank = 1);
    kvlift_share share, other;
    CHECK_REFUSED(kvlift_shard_get_owed(1, 1, &split, &whole, &share, &other),
                  KVLIFT_ERR_UNSUPPORTED, "src.cp is 2");
    CHECK_REFUSED(kvlift_shard_get_owed(1, 1, &whole, &split, &share, &other),
                  KVLIFT_ERR_UNSUPPORTED, "dst.cp is 2");
    CHECK_REFUSED(tokens_of((kvlift_shard)SHARD(.tp = 2, .cp = 3, .rank = 6), eight, 4),
                  KVLIFT_ERR_OUT_OF_RANGE, "shard.rank is 6, but there are 1 stages of 6 ranks");
    CHECK_REFUSED(tokens_of((kvlift_shard)SHARD(.tp = 4, .cp = 2, .cp_ranks = WITHIN_TP, .rank = 4),
                            eight, 4),
                  KVLIFT_ERR_OUT_OF_RANGE, "shard.rank is 4");
    CHECK_REFUSED(tokens_of((kvlift_shard)SHARD(.tp = 4, .cp = 3, .cp_ranks = WITHIN_TP), eight, 4),
                  INVALID,
                  "shard.cp is 3, but with KVLIFT_CP_RANKS_WITHIN_TP it must divide tp, 4");
    CHECK_REFUSED(tokens_of((kvlift_shard)SHARD(.cp = 2, .cp_first = 2), eight, 4),
                  KVLIFT_ERR_OUT_OF_RANGE, "shard.cp_first is 2, but must be below cp, 2");
    CHECK_REFUSED(tokens_of((kvlift_shard)SHARD(.cp_ranks = 3), eight, 4), INVALID,
                  "shard.cp_ranks is 3");
    CHECK_REFUSED(tokens_of(split, *RANGE(5, 4), 4), INVALID, "tokens is [5, 4)");
    CHECK_REFUSED(tokens_of(split, eight, 3), KVLIFT_ERR_OUT_OF_RANGE,
                  "capacity is 3, but the rank holds 4 tokens");
    const kvlift_shard thirds = SHARD(.tp = 6, .cp = 2, .cp_ranks = WITHIN_TP);
    CHECK_REFUSED(kvlift_shard_get_share(1, 8, &thirds, &share), INVALID, "shard.tp / cp is 3");
}

static void bad_blocks(void) {
    CASE("bad blocks");
    static ranks whole, helix;
    open_ranks(&whole, &DEPLOYMENTS[WHOLE], KVLIFT_STORAGE_SYSTEM, 1);
    open_ranks(&helix, &DEPLOYMENTS[HELIX], KVLIFT_STORAGE_SYSTEM, 2);
    const kvlift_range all = {0, TOKENS};
    kvlift_rank_blocks src = blocks_of(&whole.all[0]), dst = blocks_of(&helix.all[0]);
    kvlift_copy_list *list = NULL;
    dst.count--;
    CHECK_REFUSED(kvlift_shard_get_copies(LAYERS, HEADS, all, &src, &dst, &list),
                  KVLIFT_ERR_OUT_OF_RANGE,
                  "dst.count is 3, but the rank's 27 tokens need 4 blocks");
    dst.count++;
    CHECK_REFUSED(kvlift_shard_get_copies(LAYERS, 2 * HEADS, all, &src, &dst, &list),
                  KVLIFT_ERR_SHAPE_MISMATCH,
                  "src.pool has 3 layers and 4 heads, but src.shard holds 3 and 8");
    CHECK_REFUSED(kvlift_shard_get_copies(LAYERS + 1, HEADS, all, &src, &dst, &list),
                  KVLIFT_ERR_SHAPE_MISMATCH, "src.shard holds 4 and 4");
    src.count = SIZE_MAX;
    CHECK_REFUSED(kvlift_shard_get_copies(LAYERS, HEADS, all, &src, &dst, &list),
                  KVLIFT_ERR_OUT_OF_RANGE, "the limit is 16777216");
    CHECK(list == NULL);
    close_ranks(&whole);
    close_ranks(&helix);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    const kvlift_range ranges[] = {{0, TOKENS}, {13, 62}, {41, 42}, {9, 9}};
    const size_t count = COUNT(DEPLOYMENTS);
    context = new_context();
    for (size_t pair = 0; pair < count * count; pair++) {
        const int32_t near = kinds.kinds[pair % kinds.count],
                      far = kinds.kinds[pair / kinds.count % kinds.count];
        reshard(pair / count, pair % count, ranges[0], KVLIFT_STORAGE_SYSTEM,
                KVLIFT_STORAGE_SYSTEM);
        reshard(pair / count, pair % count, ranges[pair % 7 < 5 ? 1 : pair % 7 - 3], near, far);
    }
    whole_blocks_take_one_copy();
    replicas_share_the_work();
    bad_shards();
    bad_blocks();
    kvlift_context_release(context);
    return 0;
}
