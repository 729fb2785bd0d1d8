/* While a peer is stopped: memory in use is kept though its handles are released, waiting costs no
 * CPU time, a failed request names the blocks that may still be written, a cancel does not put off
 * the timeout, and shutting down does not hang. */
#include "support/peer.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { BLOCK = 1 << 20 };

static process_plan plan;

/* LeakSanitizer asks this. A context never frees what a stopped peer may still write, as at the end
 * of `run`. */
int __lsan_is_turned_off(void) { return 1; }

static void stop(const process *p) {
    CHECK(kill(p->id, SIGSTOP) == 0 && waitpid(p->id, NULL, WUNTRACED) == p->id);
}

static bool unsettled_are(const kvlift_request *request, const uint32_t *entries, size_t count) {
    const uint32_t *listed = NULL;
    size_t found = SIZE_MAX;
    CHECK_OK(kvlift_request_get_unsettled_blocks(request, &listed, &found));
    return found == count && (count == 0 || memcmp(listed, entries, count * sizeof *listed) == 0);
}

/* Polling for the peer's answers would take about 250 sleeps in that time. */
static void check_threads_seldom_wake(void) {
    struct rusage before, after;
    sleep_ms(1000);
    CHECK(getrusage(RUSAGE_SELF, &before) == 0);
    sleep_ms(2000);
    CHECK(getrusage(RUSAGE_SELF, &after) == 0);
    CHECK(after.ru_nvcsw - before.ru_nvcsw < 80);
}

static void run(int32_t transport) {
    CASE("transport %d", transport);
    plan = (process_plan){{.worker_id = 4, .transport = transport},
                          sized_config(8, BLOCK),
                          KVLIFT_STORAGE_SYSTEM,
                          2,
                          0,
                          NULL};
    process p = process_start(plan);
    kvlift_context *context =
        nixl_context((nixl_settings){.transport = transport, .timeout_ns = 3000 * MILLISECOND});
    mirror own = mirror_open(context, plan.config, KVLIFT_STORAGE_SYSTEM, 1),
           file = mirror_open(context, plan.config, KVLIFT_STORAGE_FILE, 3);
    process_ready(&p, context, plan);
    kvlift_pool *remote = process_pool_after_a_timeout(&p, context);
    copy_and_wait(BLOCKS(remote, 7), BLOCKS(file.pool, 7), NULL);
    expect_copy(&p.model, BLOCKS(remote, 7), &file, BLOCKS(file.pool, 7));
    if (transport == KVLIFT_TRANSPORT_TCP) check_idle_for_five_seconds(NULL);

    /* Only a pull that the peer writes straight into our pool leaves blocks that it may still
     * write. */
    stop(&p);
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.peer_timeout_ns =
        transport == KVLIFT_TRANSPORT_TCP ? 8000 * MILLISECOND : 100 * MILLISECOND;
    kvlift_transfer_options in_place = options;
    in_place.flags = KVLIFT_FLAG_PEER_IN_PLACE;
    kvlift_request *requests[] = {
        start_copy(BLOCKS(remote, 0, 1), BLOCKS(own.pool, 2, 3), &in_place),
        start_copy(BLOCKS(remote, 0, 1), BLOCKS(file.pool, 2, 3), &options),
        start_copy(BLOCKS(own.pool, 0, 1), BLOCKS(remote, 4, 5), &options)};
    if (transport == KVLIFT_TRANSPORT_TCP) {
        /* More chunks wait for the peer than local transfers have slots. */
        for (int i = 0; i < 16; i++)
            CHECK_OK(kvlift_transfer(&BLOCKS(file.pool, 4, 5, 6, 7), &BLOCKS(remote, 4, 5, 6, 7),
                                     &options, NULL));
        copy_and_wait(BLOCKS(file.pool, 7), BLOCKS(file.pool, 0), NULL);
        expect_copy(&file, BLOCKS(file.pool, 7), &file, BLOCKS(file.pool, 0));
        check_idle_for_five_seconds(requests[0]);
    }
    for (size_t i = 0; i < COUNT(requests); i++) {
        CHECK_REFUSED(kvlift_request_wait(requests[i], PATIENCE), KVLIFT_ERR_PEER,
                      "is lost: it did not answer within");
        CHECK(bad_blocks_are(requests[i], IDS(0, 1), 2) &&
              unsettled_are(requests[i], IDS(0, 1), i ? 0 : 2));
    }
    if (transport != KVLIFT_TRANSPORT_TCP) check_threads_seldom_wake();
    CHECK_REFUSED(
        kvlift_peer_import(context, p.metadata.data, p.metadata.size, &(kvlift_peer *){0}),
        KVLIFT_ERR_PEER, "within 3s");
    kvlift_memory *memory = NULL;
    CHECK_OK(kvlift_pool_get_memory(own.pool, 0, &memory));
    CHECK_REFUSED(kvlift_memory_unregister(memory, 20 * MILLISECOND), KVLIFT_ERR_TIMEOUT,
                  "still in use");
    CHECK(mirror_matches(&own) && kill(p.id, SIGCONT) == 0);
    CHECK_OK(kvlift_memory_unregister(memory, PATIENCE));
    while (!unsettled_are(requests[0], NULL, 0)) sleep_ms(1);
    expect_copy(&p.model, BLOCKS(remote, 0, 1), &own, BLOCKS(own.pool, 2, 3));
    CHECK(mirror_matches(&own) && mirror_matches(&file) && process_matches(&p));
    for (size_t i = 0; i < COUNT(requests); i++) kvlift_request_release(requests[i]);
    kvlift_memory_release(memory);
    kvlift_pool_release(remote);
    mirror_close(&own);

    /* Everything is released after a pull has timed out. The peer then resumes, and answers a
     * context that is gone. */
    kvlift_peer *peer = NULL;
    remote = process_pool(&p, context, &peer);
    stop(&p);
    kvlift_request *request = start_copy(BLOCKS(remote, 0), BLOCKS(file.pool, 0), NULL);
    sleep_ms(20);
    CHECK_OK(kvlift_peer_remove(peer));
    CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_PEER, "it was removed");
    kvlift_request_release(request);
    kvlift_peer_release(peer);
    kvlift_pool_release(remote);
    mirror_close(&file);
    kvlift_pool_release(p.model.pool);
    p.model.pool = NULL;
    kvlift_context_release(context);
    CHECK(kill(p.id, SIGCONT) == 0 && process_matches(&p));
    process_end(&p, false);
}

/* Nobody waits for the cancelled pull, but its deadline still passes at the usual pace. */
static void check_lost_after_a_cancel(int32_t transport) {
    enum { TIMEOUT_MS = 4000 };
    CASE("a cancel, transport %d", transport);
    plan.settings.transport = transport;
    process p = process_start(plan);
    kvlift_context *context = nixl_context(
        (nixl_settings){.transport = transport, .timeout_ns = TIMEOUT_MS * MILLISECOND});
    mirror own = mirror_open(context, plan.config, KVLIFT_STORAGE_SYSTEM, 1);
    process_ready(&p, context, plan);
    kvlift_peer *peer = NULL;
    kvlift_pool *remote = process_pool(&p, context, &peer);

    stop(&p);
    kvlift_request *request = start_copy(BLOCKS(remote, 0), BLOCKS(own.pool, 0), NULL);
    sleep_ms(500);
    CHECK_OK(kvlift_request_cancel(request));
    CHECK(kvlift_request_wait(request, PATIENCE) == KVLIFT_ERR_CANCELLED);
    kvlift_peer_info info = {.struct_size = sizeof info};
    for (int slept_ms = 0; !info.lost; slept_ms += 100) {
        CHECK(slept_ms < 3 * TIMEOUT_MS);
        sleep_ms(100);
        CHECK_OK(kvlift_peer_get_info(peer, &info));
    }

    CHECK(kill(p.id, SIGCONT) == 0 && process_matches(&p) && mirror_matches(&own));
    kvlift_request_release(request);
    kvlift_peer_release(peer);
    kvlift_pool_release(remote);
    mirror_close(&own);
    process_end(&p, false);
    kvlift_context_release(context);
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    require_nixl();
    run(KVLIFT_TRANSPORT_TCP);
    run(KVLIFT_TRANSPORT_SHARED_MEMORY);
    check_lost_after_a_cancel(KVLIFT_TRANSPORT_TCP);
    check_lost_after_a_cancel(KVLIFT_TRANSPORT_SHARED_MEMORY);
    return 0;
}
