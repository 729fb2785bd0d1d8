/* Ranks hold the layers and heads that runtimes give them, and between any two arrangements every
 * destination is owed each of its own exactly once. */
#include "support/check.h"

enum { MOST_LAYERS = 61, MOST_HEADS = 8, MOST_STAGES = 5, MOST_RANKS = 16 * MOST_STAGES };

typedef struct arrangement {
    kvlift_shard shard;
    uint32_t split[MOST_STAGES];
    kvlift_share shares[MOST_RANKS];
} arrangement;

static uint32_t layers, heads;

static kvlift_shard rank_of(const arrangement *a, uint32_t rank) {
    kvlift_shard shard = a->shard;
    shard.rank = rank;
    return shard;
}

/* Deals the spare layers out one by one, from the stage at which each runtime starts. */
static void deal_layers(uint32_t *split, uint32_t pp, int32_t rule) {
    for (uint32_t stage = 0; stage < pp; stage++) split[stage] = layers / pp;
    for (uint32_t i = 0; i < layers % pp; i++)
        split[rule == KVLIFT_SPARE_LAYERS_FIRST  ? i
              : rule == KVLIFT_SPARE_LAYERS_LAST ? pp - 1 - i
                                                 : pp - 2 - i]++;
}

/* A fourth rule stands for an explicit split, with one layer in each stage but the middle one. */
static void arrange(arrangement *a, uint32_t tp, uint32_t pp, int32_t rule) {
    CASE("%u layers and %u heads at TP%u, PP%u, rule %d", layers, heads, tp, pp, rule);
    a->shard = (kvlift_shard){sizeof a->shard,         tp, pp, 0, rule == 3 ? a->split : NULL,
                              .spare_layers = rule % 3};
    if (rule < 3) deal_layers(a->split, pp, rule);
    else
        for (uint32_t stage = 0; stage < pp; stage++)
            a->split[stage] = stage == pp / 2 ? layers - pp + 1 : 1;
    for (uint32_t stage = 0, first = 0; stage < pp; first += a->split[stage++])
        for (uint32_t r = 0; r < tp; r++) {
            const kvlift_range own = tp <= heads
                                         ? (kvlift_range){r * heads / tp, (r + 1) * heads / tp}
                                         : (kvlift_range){r / (tp / heads), r / (tp / heads) + 1};
            const kvlift_shard shard = rank_of(a, stage * tp + r);
            kvlift_share found;
            a->shares[shard.rank] = (kvlift_share){{first, first + a->split[stage]}, own};
            CHECK_OK(kvlift_shard_get_share(layers, heads, &shard, &found));
            CHECK(memcmp(&found, &a->shares[shard.rank], sizeof found) == 0);
        }
}

/* Converts a range in a rank's own pool to the numbering of the whole model. */
static kvlift_range in_model(kvlift_range local, kvlift_range held) {
    CHECK(local.start <= local.end && held.start + local.end <= held.end);
    return local.start < local.end
               ? (kvlift_range){held.start + local.start, held.start + local.end}
               : (kvlift_range){0, 0};
}

static kvlift_share share_in_model(kvlift_share local, kvlift_share held) {
    return (kvlift_share){in_model(local.layers, held.layers), in_model(local.heads, held.heads)};
}

static void check_owed(const arrangement *from, const arrangement *to) {
    CASE("%u layers and %u heads from TP%u, PP%u to TP%u, PP%u", layers, heads, from->shard.tp,
         from->shard.pp, to->shard.tp, to->shard.pp);
    for (uint32_t d = 0; d < to->shard.tp * to->shard.pp; d++) {
        unsigned char received[MOST_LAYERS][MOST_HEADS] = {0};
        for (uint32_t s = 0; s < from->shard.tp * from->shard.pp; s++) {
            const kvlift_shard src = rank_of(from, s), dst = rank_of(to, d);
            kvlift_share in_src, in_dst;
            CHECK_OK(kvlift_shard_get_owed(layers, heads, &src, &dst, &in_src, &in_dst));
            const kvlift_share sent = share_in_model(in_src, from->shares[s]),
                               taken = share_in_model(in_dst, to->shares[d]);
            CHECK(memcmp(&sent, &taken, sizeof sent) == 0);
            for (uint32_t l = sent.layers.start; l < sent.layers.end; l++)
                for (uint32_t h = sent.heads.start; h < sent.heads.end; h++) received[l][h]++;
        }
        const kvlift_share own = to->shares[d];
        for (uint32_t l = own.layers.start; l < own.layers.end; l++)
            for (uint32_t h = own.heads.start; h < own.heads.end; h++) CHECK(received[l][h] == 1);
    }
}

static void check_model(uint32_t model_layers, uint32_t model_heads) {
    static const uint32_t TPS[] = {1, 2, 3, 4, 6, 8, 12, 16};
    static arrangement all[COUNT(TPS) * MOST_STAGES * 4];
    size_t count = 0;
    layers = model_layers;
    heads = model_heads;
    for (size_t t = 0; t < COUNT(TPS); t++)
        for (uint32_t pp = 1;
             pp <= MOST_STAGES && pp <= layers && (heads % TPS[t] == 0 || TPS[t] % heads == 0);
             pp++)
            for (int32_t rule = 0; rule < (pp > 1 ? 4 : 1); rule++)
                arrange(&all[count++], TPS[t], pp, rule);
    for (size_t pair = 0; pair < count * count; pair++)
        check_owed(&all[pair / count], &all[pair % count]);
}

static void sixty_one_layers_at_pp4(void) {
    static const uint32_t SPLITS[3][4] = {[KVLIFT_SPARE_LAYERS_FIRST] = {16, 15, 15, 15},
                                          [KVLIFT_SPARE_LAYERS_BEFORE_LAST] = {15, 15, 16, 15},
                                          [KVLIFT_SPARE_LAYERS_LAST] = {15, 15, 15, 16}};
    layers = 61;
    heads = 1;
    for (int32_t rule = 0; rule < 3; rule++) {
        arrangement a;
        arrange(&a, 2, 4, rule);
        CHECK(memcmp(a.split, SPLITS[rule], sizeof SPLITS[rule]) == 0);
    }
}

#define SHARD(...) (&(const kvlift_shard){.struct_size = sizeof(kvlift_shard), __VA_ARGS__})

static void defaults_and_refusals(void) {
    const kvlift_shard whole = KVLIFT_SHARD_INIT;
    const kvlift_status invalid = KVLIFT_ERR_INVALID_ARGUMENT;
    kvlift_share share, other;
    CASE("refusals");
    CHECK_OK(kvlift_shard_get_share(32, 8, &whole, &share));
    CHECK_REFUSED(kvlift_shard_get_share(32, 8, SHARD(.tp = 2, .pp = 2, .rank = 4), &share),
                  KVLIFT_ERR_OUT_OF_RANGE, "shard.rank is 4");
    CHECK_REFUSED(kvlift_shard_get_share(32, 8, SHARD(.tp = 3), &share), invalid, "shard.tp is 3");
    CHECK_REFUSED(kvlift_shard_get_share(3, 8, SHARD(.pp = 4), &share), invalid, "num_layers is 3");
    CHECK_REFUSED(kvlift_shard_get_share(32, 0, &whole, &share), invalid, "num_kv_heads 0");
    CHECK_REFUSED(kvlift_shard_get_share(32, 8, SHARD(.spare_layers = 3), &share), invalid,
                  "spare_layers is 3");
    CHECK_REFUSED(
        kvlift_shard_get_share(32, 8, SHARD(.pp = 2, .stage_layers = IDS(16, 15)), &share), invalid,
        "shard.stage_layers add up to 31");
    CHECK_REFUSED(
        kvlift_shard_get_share(32, 8, SHARD(.pp = 2, .stage_layers = IDS(UINT32_MAX, 33)), &share),
        invalid, "shard.stage_layers");
    CHECK_REFUSED(kvlift_shard_get_share(32, 8, NULL, &share), invalid, "shard is NULL");
    CHECK_REFUSED(kvlift_shard_get_share(32, 8, &whole, NULL), invalid, "share is NULL");
    CHECK_REFUSED(kvlift_shard_get_owed(32, 8, SHARD(.rank = 1), &whole, &share, &other),
                  KVLIFT_ERR_OUT_OF_RANGE, "src.rank is 1");
    CHECK_REFUSED(kvlift_shard_get_owed(32, 8, &whole, SHARD(.tp = 12), &share, &other), invalid,
                  "dst.tp is 12");
    CHECK_REFUSED(kvlift_shard_get_owed(32, 8, &whole, NULL, &share, &other), invalid,
                  "dst is NULL");
    CHECK_REFUSED(kvlift_shard_get_owed(32, 8, SHARD(.tp = 2), &whole, &share, NULL), invalid,
                  "in_dst is NULL");
    CHECK(memcmp(&share, &(kvlift_share){{0, 32}, {0, 8}}, sizeof share) == 0);
}

int main(void) {
    sixty_one_layers_at_pp4();
    check_model(61, 1);
    check_model(32, 8);
    check_model(7, 6);
    check_model(4, 2);
    defaults_and_refusals();
    return 0;
}
