#include "stress_settle.h"

#include "stress_tally.h"

static struct {
    atomic_uint_least64_t requests, bytes, failures, cancellations;
} counted;

/* Says which job it was, which the seed alone does not: the threads' order differs from run to run.
 */
#define CHECK_JOB(j, condition) \
    ((condition) ? (void)0 : (describe(j), fail(__FILE__, __LINE__, #condition)))

static void describe_end(const char *name, const end *e) {
    if (!e->site) return;
    const mirror *m = &e->site->model;
    fprintf(stderr, "  %s: %s storage %d, kind %d, head order %d, page %u, era %u of %u; ids", name,
            e->site->owner ? "remote" : "local", m->storage, m->config.kind, m->config.head_order,
            m->config.page_size, e->era, e->site->ending);
    for (size_t i = 0; i < e->blocks.count; i++) fprintf(stderr, " %u", e->ids[i]);
    fprintf(stderr, "; layers %u-%u, roles %u-%u, tokens %u-%u, heads %u-%u\n", e->layers.start,
            e->layers.end, e->roles.start, e->roles.end, e->tokens.start, e->tokens.end,
            e->heads.start, e->heads.end);
}

static void describe(const job *j) {
    fprintf(stderr, "a job ended with %s; cancelled %d, spoilt 0x%x, by layer %d, batch %d\n",
            kvlift_status_name(j->status), j->cancelled, j->spoilt, j->by_layer, j->is_batch);
    describe_end("src", &j->src);
    describe_end("dst", &j->dst);
}

static bool lost_its_peer(const end *e) {
    return e->site && e->site->owner && e->site->ending > e->era;
}

static bool status_has_a_cause(const job *j) {
    switch (j->status) {
    case KVLIFT_OK: return !j->spoilt;
    case KVLIFT_ERR_DIGEST_MISMATCH: return j->spoilt;
    case KVLIFT_ERR_CANCELLED: return j->cancelled;
    case KVLIFT_ERR_PEER: return lost_its_peer(&j->src) || lost_its_peer(&j->dst);
    default: return false;
    }
}

/* The end whose entries a request's lists refer to. */
static const end *listed_end(const job *j) { return j->src.site ? &j->src : &j->dst; }

/* A bit for each bad entry. It returns once no peer can write them any more. */
static unsigned bad_entries(const job *j) {
    if (!j->request) return 0;
    const uint32_t *entries = NULL;
    size_t count = 0;
    unsigned bad = 0;
    const size_t listed = listed_end(j)->blocks.count,
                 numbered = (j->is_batch ? LAYERS : 1) * listed;
    CHECK_OK(kvlift_request_get_bad_blocks(j->request, &entries, &count));
    for (size_t i = 0; i < count; i++) {
        CHECK_JOB(j, entries[i] < numbered && (i == 0 || entries[i - 1] < entries[i]));
        bad |= 1u << entries[i] % listed;
    }
    for (;; sleep_ms(1)) {
        CHECK_OK(kvlift_request_get_unsettled_blocks(j->request, &entries, &count));
        if (count == 0) return bad;
        for (size_t i = 0; i < count; i++)
            CHECK_JOB(j, is_remote(j) && entries[i] < numbered && bad >> entries[i] % listed & 1);
    }
}

static void check_digests(job *j, unsigned bad) {
    for (size_t i = 0; i < j->src.blocks.count; i++) {
        if (bad >> i & 1 && all_bytes_are(&j->digests[i], sizeof *j->digests, 0)) continue;
        CHECK_JOB(
            j, same_digest(j->digests[i], expected_digest(&j->src.site->model, j->src.blocks, i)));
    }
    /* The job's last user finds out if they are written again. */
    memset(j->digests, UNWRITTEN, j->src.blocks.count * sizeof *j->digests);
}

/* Accepts whatever is in the destination's cells that one entry was bound for, and in no others. */
static void excuse(const job *j, uint32_t entry) {
    const end *listed = listed_end(j);
    const uint32_t page = listed->site->model.geometry.page;
    kvlift_range tokens = {entry * page, (entry + 1) * page};
    if (tokens.start < listed->tokens.start) tokens.start = listed->tokens.start;
    if (tokens.end > listed->tokens.end) tokens.end = listed->tokens.end;
    if (tokens.start >= tokens.end) return;
    tokens.start += j->dst.tokens.start - listed->tokens.start;
    tokens.end += j->dst.tokens.start - listed->tokens.start;
    kvlift_blocks harmed = j->dst.blocks;
    harmed.tokens = &tokens;
    expect_copy(&j->dst.site->found, harmed, &j->dst.site->model, harmed);
}

static void check_destination(const job *j, unsigned bad) {
    site *to = j->dst.site;
    for (size_t i = 0; i < j->dst.blocks.count; i++) read_back(to, j->dst.ids[i]);
    if (j->src.site) expect_copy(&j->src.site->model, j->src.blocks, &to->model, j->dst.blocks);
    else expect_fill(&to->model, j->dst.blocks, &j->fill);
    for (uint32_t i = 0; i < MOST_LISTED; i++)
        if (bad >> i & 1) excuse(j, i);
    for (size_t i = 0; i < j->dst.blocks.count; i++)
        CHECK_JOB(j, found_as_modelled(to, j->dst.ids[i]));
}

static void count_job(const job *j) {
    const kvlift_status status = j->status;
    tally.cancelled += status == KVLIFT_ERR_CANCELLED;
    tally.mismatched += status == KVLIFT_ERR_DIGEST_MISMATCH;
    tally.peer_failures += status == KVLIFT_ERR_PEER;
    if (!j->src.site || !j->dst.site) return;
    counted.requests++;
    if (status == KVLIFT_OK) counted.bytes += selected_bytes(&j->src.site->model, j->src.blocks);
    else if (status == KVLIFT_ERR_CANCELLED) counted.cancellations++;
    else counted.failures++;
}

void settle(job *j) {
    CHECK_JOB(j, status_has_a_cause(j));
    const unsigned bad = bad_entries(j);
    CHECK_JOB(j, (bad == 0) == (j->status == KVLIFT_OK));
    if (j->status == KVLIFT_ERR_DIGEST_MISMATCH && !j->cancelled && !lost_its_peer(&j->src) &&
        !lost_its_peer(&j->dst))
        CHECK_JOB(j, bad == j->spoilt);
    CHECK_JOB(j, (bad & j->spoilt) == j->spoilt);
    if (j->keeps_digests) copy_digests(j->request, j->digests, j->src.blocks.count);
    if (j->gives_digests) check_digests(j, bad);
    if (j->dst.site) check_destination(j, bad);
    count_job(j);
    unclaim_job(j);
}

void check_counters(void) {
    kvlift_counters sum = KVLIFT_COUNTERS_INIT, route = KVLIFT_COUNTERS_INIT;
    for (int32_t from = KVLIFT_STORAGE_SYSTEM; from <= KVLIFT_STORAGE_REMOTE; from++) {
        for (int32_t to = KVLIFT_STORAGE_SYSTEM; to <= KVLIFT_STORAGE_REMOTE; to++) {
            /* A transfer with no request may be counted after it has let go of its memory. */
            for (;; sleep_ms(1)) {
                CHECK_OK(kvlift_context_get_counters(the.context, from, to, &route));
                if (route.in_flight == 0) break;
            }
            sum.requests += route.requests;
            sum.bytes += route.bytes;
            sum.failures += route.failures;
            sum.cancellations += route.cancellations;
        }
    }
    CHECK(sum.requests == counted.requests && sum.bytes == counted.bytes);
    CHECK(sum.failures == counted.failures && sum.cancellations == counted.cancellations);
}

void forget_counters(void) {
    counted.requests = counted.bytes = counted.failures = counted.cancellations = 0;
}
