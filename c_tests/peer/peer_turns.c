/* Chunks that wait for our own workers neither hold up a higher priority nor count against the
 * peer, and a cancel stops what is queued. */
#include "support/peer.h"
#include "support/stall.h"

enum { BLOCK = 64 << 10, POOL_BLOCKS = 256, QUEUED = 200, TIMEOUT_MS = 1000 };

static kvlift_context *asker;
static kvlift_pool *remote;
static mirror theirs, own;
static kvlift_request *requests[QUEUED];

static kvlift_transfer_options with_priority(int32_t priority) {
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.priority = priority;
    return options;
}

static void low_priorities_wait_alone(bool push) {
    CASE("low priority, push %d", push);
    const kvlift_transfer_options low = with_priority(KVLIFT_PRIORITY_LOW);
    stall_worker(asker);
    for (uint32_t i = 0; i < QUEUED; i++) {
        const kvlift_blocks here = BLOCKS(own.pool, i), there = BLOCKS(remote, i + push);
        requests[i] = start_copy(push ? here : there, push ? there : here, &low);
        expect_copy(push ? &own : &theirs, push ? here : there, push ? &theirs : &own,
                    push ? there : here);
    }
    /* A transfer straight from pool to pool needs no worker. */
    kvlift_transfer_options high = with_priority(KVLIFT_PRIORITY_HIGH);
    high.flags = KVLIFT_FLAG_PEER_IN_PLACE;
    const kvlift_blocks from = BLOCKS(remote, POOL_BLOCKS - 2),
                        to = BLOCKS(own.pool, POOL_BLOCKS - 1);
    CHECK(route_of(from, to, &high).hops == 1 && route_of(from, to, &low).hops == 2);
    sleep_ms(50);
    copy_and_wait(from, to, &high);
    expect_copy(&theirs, from, &own, to);
    sleep_ms(TIMEOUT_MS * 3 / 2);
    CHECK(is_running(requests[0]) && is_running(requests[QUEUED - 1]));
    resume_worker();
    for (size_t i = 0; i < QUEUED; i++) wait_and_release(requests[i]);
    CHECK(mirror_matches(&own) && mirror_matches(&theirs));
}

/* A window of eight chunks is under way, and the rest end while the worker is still stalled. */
static void a_cancel_stops_queued_chunks(bool push) {
    CASE("cancel, push %d", push);
    stall_worker(asker);
    for (uint32_t i = 0; i < QUEUED; i++) {
        const kvlift_blocks here = BLOCKS(own.pool, i), there = BLOCKS(remote, i + 7);
        requests[i] = start_copy(push ? here : there, push ? there : here, NULL);
    }
    for (size_t i = 8; i < QUEUED; i++) CHECK_OK(kvlift_request_cancel(requests[i]));
    for (size_t i = 8; i < QUEUED; i++) {
        CHECK(kvlift_request_wait(requests[i], PATIENCE) == KVLIFT_ERR_CANCELLED &&
              bad_blocks_are(requests[i], IDS(0), 1));
        kvlift_request_release(requests[i]);
    }
    resume_worker();
    for (uint32_t i = 0; i < 8; i++) {
        wait_and_release(requests[i]);
        expect_copy(push ? &own : &theirs, BLOCKS(NULL, push ? i : i + 7), push ? &theirs : &own,
                    BLOCKS(NULL, push ? i + 7 : i));
    }
    CHECK(mirror_matches(&own) && mirror_matches(&theirs));
}

static void a_cancel_stops_queued_hashes_and_copies(void) {
    CASE("cancelled hashes and copies");
    kvlift_transfer_options hashed = KVLIFT_TRANSFER_OPTIONS_INIT;
    hashed.flags = KVLIFT_FLAG_KEEP_DIGESTS;
    stall_worker(asker);
    CHECK_OK(kvlift_checksum_async(&BLOCKS(own.pool, 0), NULL, &requests[0]));
    requests[1] = start_copy(BLOCKS(own.pool, 0), BLOCKS(own.pool, 1), &hashed);
    for (size_t i = 0; i < 2; i++) CHECK_OK(kvlift_request_cancel(requests[i]));
    resume_worker();
    for (size_t i = 0; i < 2; i++) {
        CHECK(kvlift_request_wait(requests[i], PATIENCE) == KVLIFT_ERR_CANCELLED &&
              bad_blocks_are(requests[i], IDS(0), 1));
        kvlift_request_release(requests[i]);
    }
    CHECK(mirror_matches(&own));
}

int main(void) {
    require_nixl();
    kvlift_nixl_options nixl = KVLIFT_NIXL_OPTIONS_INIT;
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    nixl.timeout_ns = TIMEOUT_MS * MILLISECOND;
    options.nixl = &nixl;
    options.host_threads = 1;
    CHECK_OK(kvlift_context_new(&options, &asker));
    kvlift_context *owner = nixl_context((nixl_settings){0});
    theirs = mirror_open(owner, sized_config(POOL_BLOCKS, BLOCK), KVLIFT_STORAGE_SYSTEM, 1);
    own = mirror_open(asker, theirs.config, KVLIFT_STORAGE_SYSTEM, 2);
    remote = import_pool(asker, owner, theirs.pool, NULL);
    for (int push = 0; push < 2; push++) {
        low_priorities_wait_alone(push);
        a_cancel_stops_queued_chunks(push);
    }
    a_cancel_stops_queued_hashes_and_copies();
    kvlift_pool_release(remote);
    mirror_close(&own);
    mirror_close(&theirs);
    kvlift_context_release(asker);
    kvlift_context_release(owner);
    return 0;
}
