/* On every route, a request's end reaches a callback, epoll and the counters; and cancelling says
 * which blocks it left out. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <semaphore.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { POOL_BLOCKS = 64, BLOCK = 512 << 10 };

static kvlift_context *context;
static mirror src, dst;
static void *stream;

typedef struct call {
    sem_t made;
    kvlift_request *to_release;
    kvlift_status status;
    bool names_the_block, bytes_had_landed;
} call;

static void note(void *user_data, kvlift_status status) {
    call *c = user_data;
    if (stream) cuda_start();
    c->status = status;
    c->names_the_block = strstr(kvlift_last_error(), "src.ids[0]");
    c->bytes_had_landed = mirror_matches(&dst);
    /* A callback may wait for other work, and release its own request. */
    kvlift_digest digest;
    CHECK_OK(kvlift_checksum(&BLOCKS(dst.pool, 0), NULL, &digest));
    kvlift_request_release(c->to_release);
    sem_post(&c->made);
}

static call await_callback(kvlift_request *request) {
    call c = {.to_release = request};
    CHECK(sem_init(&c.made, 0, 0) == 0);
    CHECK_OK(kvlift_request_add_callback(request, note, &c));
    CHECK(sem_wait(&c.made) == 0 && c.bytes_had_landed);
    return c;
}

static kvlift_counters counters(void) {
    kvlift_counters found = KVLIFT_COUNTERS_INIT;
    CHECK_OK(kvlift_context_get_counters(context, src.storage, dst.storage, &found));
    return found;
}

static void callbacks(void) {
    const kvlift_blocks from = BLOCKS(src.pool, 9, 3), to = BLOCKS(dst.pool, 1, 2);
    expect_copy(&src, from, &dst, to);
    CHECK(await_callback(start_copy(from, to, NULL)).status == KVLIFT_OK);

    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.expected_digests = (kvlift_digest[2]){0};
    kvlift_request *request = start_copy(from, to, &options);
    CHECK(kvlift_request_wait(request, PATIENCE) == KVLIFT_ERR_DIGEST_MISMATCH);
    CHECK_REFUSED(kvlift_request_add_callback(request, NULL, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "callback is NULL");
    const call late = await_callback(request);
    CHECK(late.status == KVLIFT_ERR_DIGEST_MISMATCH && late.names_the_block);
}

static void descriptor(void) {
    const kvlift_blocks from = BLOCKS(src.pool, 4), to = BLOCKS(dst.pool, 5);
    const kvlift_transfer_options options = on_stream(stream);
    const bool held = stream && !route_of(from, to, &options).blocking;
    const gate gate = held ? gate_new() : (struct gate){NULL};
    if (held) gate_hold(gate, stream);
    kvlift_request *request = start_copy(from, to, held ? &options : NULL);
    expect_copy(&src, from, &dst, to);

    int fd = -1, again = -2;
    const int set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    CHECK_OK(kvlift_request_get_fd(request, &fd));
    CHECK_OK(kvlift_request_get_fd(request, &again));
    CHECK(fd == again && epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0);
    if (held) {
        const uint32_t *bad = NULL;
        CHECK(epoll_wait(set, &event, 1, 5) == 0 && counters().in_flight == 1);
        CHECK_REFUSED(kvlift_request_get_bad_blocks(request, &bad, &(size_t){0}),
                      KVLIFT_ERR_TIMEOUT, "still running");
        gate_open(gate);
    }
    CHECK(epoll_wait(set, &event, 1, 60000) == 1 && !is_running(request) && mirror_matches(&dst));
    CHECK_OK(kvlift_request_cancel(request));
    CHECK(kvlift_request_wait(request, 0) == KVLIFT_OK && bad_blocks_are(request, NULL, 0));
    kvlift_request_release(request);
    CHECK(epoll_wait(set, &event, 1, 0) == 0 && close(set) == 0);
}

/* A transfer may end before the cancel reaches it, so this tries until a cancel has left some block
 * out. Returns the number of tries. */
static uint64_t cancellation(bool hashed) {
    const kvlift_blocks from = first_blocks(src.pool, POOL_BLOCKS),
                        to = first_blocks(dst.pool, POOL_BLOCKS);
    kvlift_digest digests[POOL_BLOCKS];
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.digests_out = hashed ? digests : NULL;
    for (uint64_t tries = 1;; tries++) {
        kvlift_request *request = start_copy(from, to, &options);
        CHECK_OK(kvlift_request_cancel(request));
        const kvlift_status status = kvlift_request_wait(request, PATIENCE);
        const uint32_t *bad = NULL;
        size_t count = 0;
        CHECK_OK(kvlift_request_get_bad_blocks(request, &bad, &count));
        CHECK(count ? status == KVLIFT_ERR_CANCELLED && strstr(kvlift_last_error(), "cancelled")
                    : status == KVLIFT_OK);
        expect_copy(&src, from, &dst, to);
        for (size_t i = 0; i < count; i++) expect_anything(&dst, bad[i]);
        CHECK(mirror_matches(&dst) && tries < 100);
        kvlift_request_release(request);
        if (count) return tries;
    }
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    stream = kinds.gpu ? new_stream() : NULL;
    context = new_context();
    for (size_t pair = 0; pair < kinds.count * kinds.count; pair++) {
        src = mirror_open(context, sized_config(POOL_BLOCKS, BLOCK),
                          kinds.kinds[pair / kinds.count], 1);
        dst = mirror_open(context, src.config, kinds.kinds[pair % kinds.count], 2);
        CASE("storage %d to %d", src.storage, dst.storage);
        callbacks();
        descriptor();
        const kvlift_counters before = counters();
        CHECK(before.requests == 3 && before.failures == 1 && before.bytes == 3 * BLOCK &&
              before.in_flight == 0);

        /* Neither a blocking route nor one that only the GPU runs has anything to stop. */
        const kvlift_route_info route = route_of(BLOCKS(src.pool, 0), BLOCKS(dst.pool, 0), NULL);
        if (!strstr(kvlift_strategy_name(route.strategy), "cuda")) {
            const uint64_t tries = cancellation(false) + cancellation(true);
            const kvlift_counters after = counters();
            CHECK(after.requests == 3 + tries && after.cancellations == 2 && after.failures == 1);
        }
        mirror_close(&src);
        mirror_close(&dst);
    }
    CHECK_REFUSED(
        kvlift_context_get_counters(context, 1, 9, &(kvlift_counters)KVLIFT_COUNTERS_INIT),
        KVLIFT_ERR_INVALID_ARGUMENT, "dst_storage is 9");
    kvlift_context_release(context);
    return 0;
}
