/* With `options.after` a transfer starts only once that request has ended, and the call does not
 * wait for that. If that request fails, so does the transfer: with its status, every block bad and
 * zeros for digests.
 *
 * Each route follows each kind of request: one that is running or has ended, of the same context or
 * another. With "gpu" the routes have device memory, and with "peers" a peer. */
#include "support/cuda.h"
#include "support/ends.h"
#include "support/trap.h"

#include <pthread.h>
#include <unistd.h>

enum { BLOCK = 64 << 10, MOST_COPIES = 8 };

/* The request that is followed, and how it fails if it is to. */
typedef struct leader {
    storage_pair route;
    kvlift_status failure;
} leader;

static const leader LEADERS[] = {
    {{KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_SYSTEM}, KVLIFT_ERR_DIGEST_MISMATCH},
    {{KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_SYSTEM}, KVLIFT_ERR_CANCELLED},
    {{KVLIFT_STORAGE_FILE, KVLIFT_STORAGE_SYSTEM}, KVLIFT_ERR_IO},
    {{KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_REMOTE}, KVLIFT_ERR_DIGEST_MISMATCH},
    {{KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE}, KVLIFT_ERR_DIGEST_MISMATCH},
};

typedef struct test_case {
    const leader *leader;
    bool fails, is_running, is_foreign;
} test_case;

static testbed beds[2];
static void *leader_stream, *follower_stream;
/* A gate holds a leader on the GPU. Any other follows a trapped request. */
static gate leader_gate;

static kvlift_request *start_leader(const test_case *c, const modelled_copy *copy) {
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    kvlift_request *trapped = NULL;
    leader_gate.word = NULL;
    if (c->leader->route.to == KVLIFT_STORAGE_DEVICE) {
        options = on_stream(leader_stream);
        gate_hold(leader_gate = gate_new(), leader_stream);
    } else {
        options.after = trapped = start_trapped_request(beds[c->is_foreign].context);
    }
    const kvlift_status failure = c->fails ? c->leader->failure : KVLIFT_OK;
    const kvlift_digest wrong = {{1}};
    if (failure == KVLIFT_ERR_DIGEST_MISMATCH) options.expected_digests = &wrong;
    if (failure == KVLIFT_ERR_IO) CHECK(ftruncate(raw_fd(copy->src->memory), 4096) == 0);
    kvlift_request *request = start_copy(copy->from, copy->to, &options);
    if (failure == KVLIFT_ERR_CANCELLED) CHECK_OK(kvlift_request_cancel(request));
    kvlift_request_release(trapped);
    return request;
}

static void let_leader_go(void) {
    if (leader_gate.word) gate_open(leader_gate);
    else trap_open();
}

static void *let_leader_go_soon(void *unused) {
    sleep_ms(10);
    let_leader_go();
    return unused;
}

static kvlift_request *follow_running(batch b, const kvlift_transfer_options *options,
                                      bool blocks) {
    if (blocks) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, let_leader_go_soon, NULL) == 0);
        kvlift_request *request = start_batch(b, options);
        CHECK(kvlift_request_wait(options->after, 0) != KVLIFT_ERR_TIMEOUT);
        CHECK(kvlift_request_wait(request, 0) != KVLIFT_ERR_TIMEOUT &&
              pthread_join(thread, NULL) == 0);
        return request;
    }
    kvlift_request *request = start_batch(b, options);
    CHECK(kvlift_request_wait(request, 2 * MILLISECOND) == KVLIFT_ERR_TIMEOUT);
    CHECK(batch_matches(b));
    let_leader_go();
    return request;
}

static void run(const test_case *c, const storage_pair *routes, size_t count, bool force_blocking) {
    /* The cases take turns in having digests, going by layer, and being on a stream. */
    static unsigned turn;
    turn = (turn + 1) % 7;
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    if (follower_stream && turn & 4) options = on_stream(follower_stream);
    if (turn & 2) options.flags |= KVLIFT_FLAG_BY_LAYER;
    kvlift_digest digests[2 * MOST_COPIES];
    options.digests_out = turn & 1 ? memset(digests, 0xee, sizeof digests) : NULL;
    options.preferences =
        &(kvlift_preferences){sizeof(kvlift_preferences), .force_blocking = force_blocking};
    CASE(
        "%zu copies from storage %d to %d with flags 0x%x, digests %u, blocking %d; leader %td, fails %d, running %d, foreign %d",
        count, routes->from, routes->to, options.flags, turn & 1, force_blocking,
        c->leader - LEADERS, c->fails, c->is_running, c->is_foreign);

    static pool_end ends[MOST_COPIES + 1][2];
    modelled_copy copies[MOST_COPIES];
    bool blocks = force_blocking;
    for (size_t i = 0; i <= count; i++) {
        const storage_pair route = i < count ? routes[i] : c->leader->route;
        const testbed *bed = &beds[i == count && c->is_foreign];
        ends[i][0] = end_open(bed, sized_config(4, BLOCK), route.from, 2 * i);
        ends[i][1] = end_open(bed, sized_config(4, BLOCK), route.to, 2 * i + 1);
        blocks |= is_blocking(route);
    }
    static const uint32_t FROM[] = {3, 1}, TO[] = {0, 2};
    for (size_t i = 0; i < count; i++)
        copies[i] = (modelled_copy){&ends[i][0].mirror,
                                    &ends[i][1].mirror,
                                    {.pool = ends[i][0].pool, .ids = FROM, .count = 2},
                                    {.pool = ends[i][1].pool, .ids = TO, .count = 2}};
    const batch b = {copies, count};
    const kvlift_status status = c->fails ? c->leader->failure : KVLIFT_OK;

    kvlift_request *followed = start_leader(c, &COPY(ends[count][0], (2), ends[count][1], (1)));
    options.after = followed;
    if (!c->is_running) {
        let_leader_go();
        CHECK(kvlift_request_wait(followed, PATIENCE) == status);
    }
    kvlift_request *request =
        c->is_running ? follow_running(b, &options, blocks) : start_batch(b, &options);
    /* Nobody asks after the leader, so kvlift has to notice its end. */
    kvlift_request_release(followed);
    if (options.flags & KVLIFT_FLAG_BY_LAYER)
        CHECK(kvlift_request_wait_layer(request, 0, PATIENCE) == status);
    CHECK(kvlift_request_wait(request, PATIENCE) == status);
    if (c->fails) {
        CHECK(status == KVLIFT_ERR_CANCELLED ||
              strstr(kvlift_last_error(), "the request in options.after failed"));
        CHECK(every_block_is_bad(request, b, 0, options.digests_out));
        expect_abandoned_batch(b);
    } else {
        const digest_list right = digests_of_batch(b, 0);
        CHECK(bad_blocks_are(request, NULL, 0) &&
              (!options.digests_out || digests_are(right, digests)));
        free_digest_list(right);
        expect_batch(b);
    }
    if (options.stream) CHECK_CUDA(cuStreamSynchronize(options.stream));
    CHECK(batch_matches(b));
    kvlift_request_release(request);
    for (size_t i = 0; i < 2 * (count + 1); i++) end_close(&ends[i / 2][i % 2]);
}

static void follow_on_every_route(const test_case *c) {
    storage_pair together[MOST_COPIES];
    size_t count = 0;
    for (const storage_pair *r = beds->routes; r < beds->routes + beds->route_count; r++) {
        run(c, r, 1, false);
        if (!is_blocking(*r)) together[count++] = *r;
    }
    together[count++] = (storage_pair){KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_SYSTEM};
    run(c, together, count, false);
    run(c, together, 1, true);
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < COUNT(beds); i++) beds[i] = testbed_open(argc, argv);
    if (beds->gpu) {
        leader_stream = new_stream();
        follower_stream = new_stream();
    }
    for (const leader *l = LEADERS; l < LEADERS + COUNT(LEADERS); l++) {
        if ((l->route.to == KVLIFT_STORAGE_DEVICE && !beds->gpu) ||
            (l->route.to == KVLIFT_STORAGE_REMOTE && !beds->owner))
            continue;
        for (unsigned n = 0; n < 8; n++) {
            const test_case c = {l, .fails = n & 1, .is_running = n & 2, .is_foreign = n & 4};
            /* These would add nothing to the others. */
            if ((c.is_foreign && !c.is_running && !c.fails) ||
                (l->failure == KVLIFT_ERR_CANCELLED && !c.fails))
                continue;
            follow_on_every_route(&c);
        }
    }
    for (size_t i = 0; i < COUNT(beds); i++) testbed_close(&beds[i]);
    return 0;
}
