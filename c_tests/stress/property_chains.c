#include "property_chains.h"

#include "property_batches.h"
#include "support/cuda.h"
#include "support/trap.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MOST_STEPS = 3, UNWRITTEN = 0xee };

/* A batch is refused if it overlaps, and abandoned if the one before it fails. */
typedef enum fate { RUNS, REFUSED, ABANDONED } fate;

typedef struct step {
    drawn_batch drawn;
    batch batch;
    fate fate;
    kvlift_preferences preferences;
    kvlift_transfer_options options;
    digest_list right;
    kvlift_digest *expected, *found;
    /* The blocks that an expected digest is wrong for, and the first layer that has such a digest.
     */
    uint32_t *bad, first_bad_layer;
    size_t bad_count;
    kvlift_request *request;
} step;

static pool_set set;
static step steps[MOST_STEPS];
static size_t step_count;
static struct {
    unsigned batches, refused, mismatched, abandoned, after_running, layers, skipping;
} seen;

static void print_chain(void) {
    for (const step *s = steps; s < steps + step_count; s++) {
        fprintf(
            stderr,
            "  step %td %s: flags 0x%x, stream %p, gpu_method %d, policy %d, blocking %u, %zu bad blocks\n",
            s - steps, (const char *[]){"runs", "is refused", "is abandoned"}[s->fate],
            s->options.flags, s->options.stream, s->preferences.gpu_method, s->preferences.policy,
            s->preferences.force_blocking, s->bad_count);
        print_batch(&s->drawn, &set);
    }
}

#define CHECK_STEP(s, condition)                                                   \
    ((condition) ? (void)0                                                         \
                 : (print_chain(), fprintf(stderr, "in step %td:\n", (s) - steps), \
                    fail(__FILE__, __LINE__, #condition)))

static void draw_options(step *s, const setup *the) {
    s->preferences = (kvlift_preferences)KVLIFT_PREFERENCES_INIT;
    s->preferences.gpu_method = (int32_t)below(4);
    s->preferences.force_blocking = one_in(12);
    s->preferences.policy = (int32_t)below(3);
    s->preferences.allow_gpu_rdma = the->direct;
    s->options = (kvlift_transfer_options)KVLIFT_TRANSFER_OPTIONS_INIT;
    if (the->kinds.gpu && one_in(2)) s->options = on_stream(the->streams[below(2)]);
    if (s->options.flags && (set.peer_has_gpu || one_in(2)))
        s->options.flags = KVLIFT_FLAG_START_AFTER;
    s->options.preferences = &s->preferences;
    s->options.priority = (int32_t)below(3) - 1;
    if (one_in(2)) s->options.flags |= KVLIFT_FLAG_BY_LAYER;
    if (one_in(3)) s->options.flags |= KVLIFT_FLAG_SKIP_IDS;
    if (one_in(2)) s->options.flags |= KVLIFT_FLAG_HASH_DESTINATION;
    if (one_in(2)) s->options.flags |= KVLIFT_FLAG_LAYER_DIGESTS;
    if (one_in(2)) s->options.flags |= KVLIFT_FLAG_PEER_IN_PLACE;
}

/* A skipped block is never bad, whatever is expected of it. */
static void spoil_some(step *s) {
    const uint32_t rarity = one_in(2) ? 4 : (uint32_t)s->right.count;
    for (size_t i = 0; i < s->right.count; i++) {
        const digest_subject of = s->right.subjects[i];
        if (!one_in(rarity)) continue;
        s->expected[i].bytes[below(32)] ^= 1;
        if (of.is_skipped) continue;
        if (s->bad_count == 0 || s->bad[s->bad_count - 1] != of.block)
            s->bad[s->bad_count++] = of.block;
        if (s->first_bad_layer > of.layer) s->first_bad_layer = of.layer;
    }
}

static void draw_digests(step *s) {
    s->right = digests_of_batch(s->batch, s->options.flags);
    const size_t size = s->right.count * sizeof(kvlift_digest);
    if (!one_in(3)) {
        s->options.expected_digests = s->expected = memcpy(malloc(size), s->right.digests, size);
        s->bad = malloc(s->right.count * sizeof *s->bad);
        if (s->fate == RUNS && one_in(2)) spoil_some(s);
    }
    if (s->expected && one_in(3)) return;
    s->found = memset(malloc(size), UNWRITTEN, size);
    if (one_in(2)) s->options.digests_out = s->found;
    else s->options.flags |= KVLIFT_FLAG_KEEP_DIGESTS;
}

/* This also takes the models to where the chain must end. */
static void draw_steps(const setup *the) {
    bool has_failed = false;
    const size_t wanted = between(1, MOST_STEPS);
    for (step_count = 0; step_count < wanted;) {
        step *s = memset(&steps[step_count++], 0, sizeof *s);
        s->first_bad_layer = UINT32_MAX;
        draw_options(s, the);
        draw_batch(&s->drawn, &set, s->options.flags & KVLIFT_FLAG_SKIP_IDS);
        s->batch = (batch){s->drawn.copies, s->drawn.count};
        s->fate = s->drawn.overlaps ? REFUSED : has_failed ? ABANDONED : RUNS;
        if (s->fate == RUNS) expect_batch(s->batch);
        /* With digests, a stream of kvlift's own would wait for the peer. */
        if (!the->direct && one_in(2)) draw_digests(s);
        has_failed |= s->bad_count > 0;
        if (s->fate == ABANDONED) break;
    }
}

static void submit(step *s, const kvlift_request *after) {
    s->options.after = after;
    const bool follows_running = after && kvlift_request_wait(after, 0) == KVLIFT_ERR_TIMEOUT;
    const modelled_copy *first = s->batch.copies;
    const kvlift_status status =
        s->batch.count == 1 && first->from.count % 2
            ? kvlift_transfer(&first->from, &first->to, &s->options, &s->request)
            : submit_batch(s->batch, &s->options, &s->request);
    if (s->fate == REFUSED) {
        CHECK_STEP(s, status == KVLIFT_ERR_OVERLAP && !s->request);
        CHECK_STEP(s, s->batch.count == 1 || strstr(kvlift_last_error(), "copies["));
        seen.refused++;
        return;
    }
    CHECK_STEP(s, status == KVLIFT_OK);
    CHECK_STEP(s, !s->preferences.force_blocking ||
                      kvlift_request_wait(s->request, 0) != KVLIFT_ERR_TIMEOUT);
    seen.batches++;
    seen.after_running += follows_running;
    seen.skipping += !!(s->options.flags & KVLIFT_FLAG_SKIP_IDS);
}

static kvlift_status final_status(const step *s) {
    return s->bad_count || s->fate == ABANDONED ? KVLIFT_ERR_DIGEST_MISMATCH : KVLIFT_OK;
}

/* For the chain's last batch, whose bytes nothing overwrites. `reader` is NULL or a stream. */
static void check_layers(const step *s, void *reader) {
    const uint32_t layers = layers_of_batch(s->batch);
    const bool knows_layers = s->options.flags & KVLIFT_FLAG_LAYER_DIGESTS;
    for (uint32_t layer = 0; layer < layers; layer += between(1, layers / 6 + 1)) {
        if (reader) {
            CHECK_STEP(s, kvlift_stream_wait_layer(reader, s->request, layer) == KVLIFT_OK);
            CHECK_STEP(s, cuStreamSynchronize(reader) == 0);
        }
        const kvlift_status status =
            kvlift_request_wait_layer(s->request, layer, reader ? 0 : PATIENCE);
        /* A layer with no bytes may arrive before the transfer has started. */
        const bool must_fail = s->fate == ABANDONED ? writes_layer(s->batch, layer)
                                                    : knows_layers && layer >= s->first_bad_layer;
        CHECK_STEP(s, status == final_status(s) || (status == KVLIFT_OK && !must_fail));
        CHECK_STEP(s, s->fate == ABANDONED || layer_matches(s->batch, layer));
        seen.layers++;
    }
    CHECK_STEP(s, kvlift_request_wait_layer(s->request, layers, 0) == KVLIFT_ERR_OUT_OF_RANGE);
}

static void check_end(step *s) {
    if (s->fate == REFUSED) {
        CHECK_STEP(s, !s->found ||
                          all_bytes_are(s->found, s->right.count * sizeof *s->found, UNWRITTEN));
        return;
    }
    CHECK_STEP(s, kvlift_request_wait(s->request, 0) == final_status(s));
    if (s->options.flags & KVLIFT_FLAG_KEEP_DIGESTS)
        copy_digests(s->request, s->found, s->right.count);
    if (s->fate == ABANDONED) {
        CHECK_STEP(s, every_block_is_bad(s->request, s->batch, s->options.flags, s->found));
        expect_abandoned_batch(s->batch);
        seen.abandoned++;
    } else {
        CHECK_STEP(s, bad_blocks_are(s->request, s->bad, s->bad_count));
        CHECK_STEP(s, !s->found || digests_are(s->right, s->found));
        seen.mismatched += s->bad_count > 0;
    }
}

static void free_step(step *s) {
    kvlift_request_release(s->request);
    free_batch(&s->drawn);
    free_digest_list(s->right);
    free(s->expected);
    free(s->found);
    free(s->bad);
}

static atomic_bool all_are_submitted;

/* A call may wait for the trapped request, so this does not wait for the last call for long. */
static void *open_trap_soon(void *unused) {
    for (int waited = 0; waited < 5 && !all_are_submitted; waited++) sleep_ms(1);
    trap_open();
    return unused;
}

static void run_chain(const setup *the, void *reader) {
    draw_pools(&set, the);
    draw_steps(the);

    /* Without one that is held back at its head, each request might end before the next call. */
    kvlift_request *head = one_in(2) ? start_trapped_request(the->contexts[below(2)]) : NULL;
    pthread_t opener;
    all_are_submitted = false;
    if (head) CHECK(pthread_create(&opener, NULL, open_trap_soon, NULL) == 0);
    const step *last = NULL;
    for (step *s = steps; s < steps + step_count; s++) {
        submit(s, last ? last->request : head);
        if (s->request) last = s;
    }
    all_are_submitted = true;

    if (last && last->options.flags & KVLIFT_FLAG_BY_LAYER)
        check_layers(last, !set.peer_has_gpu && one_in(2) ? reader : NULL);
    /* Once the last has ended, so have all the others. */
    if (last) CHECK_STEP(last, kvlift_request_wait(last->request, PATIENCE) == final_status(last));
    if (head) {
        CHECK_OK(kvlift_request_wait(head, last ? 0 : PATIENCE));
        CHECK(pthread_join(opener, NULL) == 0);
        kvlift_request_release(head);
    }
    for (step *s = steps; s < steps + step_count; s++) check_end(s);
    for (const drawn_pool *p = set.pools; p < set.pools + set.count; p++) {
        if (mirror_matches(&p->side.mirror)) continue;
        print_chain();
        fprintf(stderr, "in pool %td:\n", p - set.pools);
        fail(__FILE__, __LINE__, "a pool differs from its model");
    }
    for (step *s = steps; s < steps + step_count; s++) free_step(s);
    close_pools(&set);
}

void run_chains(const setup *the, unsigned long first_seed, unsigned long cases) {
    void *reader = the->kinds.gpu ? new_stream() : NULL;
    for (unsigned long seed = first_seed; seed < first_seed + cases; seed++) {
        CASE("seed %lu", seed);
        draw_from(seed);
        run_chain(the, reader);
    }
    printf(
        "%u batches ran: %u after a running request, %u with skipped ids, %u with wrong digests, "
        "%u after a failure; %u were refused; %u waits for a layer\n",
        seen.batches, seen.after_running, seen.skipping, seen.mismatched, seen.abandoned,
        seen.refused, seen.layers);
    CHECK(cases < 200 || (seen.after_running && seen.skipping && seen.refused && seen.layers));
    CHECK(cases < 200 || the->direct || (seen.mismatched && seen.abandoned));
}
