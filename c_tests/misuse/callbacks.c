/* Request and log callbacks that call kvlift, replace the log callback, or release everything. */
#include "support/caps.h"
#include "support/forbid.h"
#include "support/peer.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

enum { BLOCK = 512 << 10, LINKS = 50 };

static int32_t storage;
static kvlift_context *context, *owner;
static mirror src, dst;
/* The handle by which `context` reaches `dst`: the pool itself, or an import of it. */
static kvlift_pool *target;
static kvlift_peer *peer;
static kvlift_request *request;
static sem_t called, may_go_on;
static atomic_int first_log_calls, second_log_calls;

static void open_all(const char *name) {
    const bool remote = storage == KVLIFT_STORAGE_REMOTE;
    CASE("%s, storage %d", name, storage);
    alarm(PATIENCE / MILLISECOND / 1000);
    context = remote ? nixl_context((nixl_settings){0}) : new_context();
    owner = remote ? nixl_context((nixl_settings){.worker_id = 1}) : NULL;
    src = mirror_open(context, sized_config(4, BLOCK), KVLIFT_STORAGE_SYSTEM, 1);
    dst = mirror_open(remote ? owner : context, src.config,
                      remote ? KVLIFT_STORAGE_SYSTEM : storage, 2);
    target = remote ? import_pool(context, owner, dst.pool, &peer) : dst.pool;
    first_log_calls = second_log_calls = 0;
}

static void release_all(void) {
    kvlift_context_release(context);
    kvlift_request_release(request);
    kvlift_peer_release(peer);
    if (target != dst.pool) kvlift_pool_release(target);
    kvlift_pool_release(src.pool);
    kvlift_pool_release(dst.pool);
    kvlift_context_release(owner);
    context = owner = NULL;
    request = NULL;
    peer = NULL;
    target = src.pool = dst.pool = NULL;
}

static void close_all(void) {
    release_all();
    CHECK(mirror_matches(&src) && mirror_matches(&dst));
    mirror_close(&src);
    mirror_close(&dst);
}

static kvlift_request *copy(uint32_t from, uint32_t to) {
    expect_copy(&src, BLOCKS(src.pool, from), &dst, BLOCKS(dst.pool, to));
    return start_copy(BLOCKS(src.pool, from), BLOCKS(target, to), NULL);
}

/* Returns once a request has failed. Block 3 is unspecified from then on. */
static void fail_a_copy(void) {
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.expected_digests = &(kvlift_digest){{0}};
    kvlift_request_release(request);
    request = start_copy(BLOCKS(src.pool, 3), BLOCKS(target, 3), &options);
    CHECK(kvlift_request_wait(request, PATIENCE) == KVLIFT_ERR_DIGEST_MISMATCH);
    expect_anything(&dst, 3);
}

static void await(sem_t *semaphore) { CHECK(sem_wait(semaphore) == 0); }

static void signal_end(void *unused, kvlift_status status) {
    (void)unused;
    (void)status;
    sem_post(&called);
}

/* Callbacks run in turn, so those that were due have run when this returns. */
static void flush_callbacks(void) {
    CHECK_OK(kvlift_request_add_callback(request, signal_end, NULL));
    await(&called);
}

static void start_the_next(void *links_left, kvlift_status status) {
    int *left = links_left;
    CHECK_OK(status);
    if (--*left == 0) {
        sem_post(&called);
        return;
    }
    kvlift_request *next = copy(*left % 4, *left % 3);
    CHECK_OK(kvlift_request_add_callback(next, start_the_next, left));
    kvlift_request_release(next);
}

static void a_chain_of_requests(void) {
    int left = LINKS;
    open_all(__func__);
    CHECK_OK(kvlift_request_add_callback(request = copy(0, 0), start_the_next, &left));
    await(&called);
    close_all();
}

static void wait_and_drain(void *earlier, kvlift_status status) {
    CHECK_OK(status);
    CHECK_OK(kvlift_request_wait(request, 0));
    wait_and_release(earlier);
    /* This request's own callback cannot run until the present callback has returned. */
    kvlift_request *later = copy(2, 2);
    CHECK_OK(kvlift_request_add_callback(later, signal_end, NULL));
    wait_and_release(later);
    kvlift_request_release(copy(3, 3));
    CHECK_OK(kvlift_pool_unregister(src.pool, PATIENCE));
    CHECK(mirror_matches(&dst));
}

static void waiting_for_other_requests(void) {
    open_all(__func__);
    request = copy(0, 0);
    CHECK_OK(kvlift_request_add_callback(request, wait_and_drain, copy(1, 1)));
    await(&called);
    close_all();
}

static void second_log(void *user_data, int32_t level, const char *message) {
    CHECK(user_data == &second_log_calls && level == KVLIFT_LOG_ERROR &&
          strstr(message, "src.ids[0]"));
    second_log_calls++;
    CHECK_OK(kvlift_context_set_log_callback(context, NULL, NULL));
}

static void first_log(void *unused, int32_t level, const char *message) {
    (void)unused;
    (void)level;
    char *before = strdup(message);
    CHECK_OK(kvlift_context_get_counters(context, src.storage, storage,
                                         &(kvlift_counters)KVLIFT_COUNTERS_INIT));
    CHECK_REFUSED(kvlift_pool_get_block(src.pool, 4, &(kvlift_view){0}), KVLIFT_ERR_OUT_OF_RANGE,
                  "4");
    CHECK_OK(kvlift_context_set_log_callback(context, second_log, &second_log_calls));
    CHECK(strcmp(before, message) == 0);
    free(before);
    first_log_calls++;
}

static void set_first_log(void *unused, kvlift_status status) {
    CHECK_OK(kvlift_context_set_log_callback(context, first_log, NULL));
    signal_end(unused, status);
}

/* A request's callback sets the first log callback. That one sets the second, which removes
 * itself. */
static void replacing_the_log_callback(void) {
    open_all(__func__);
    CHECK_OK(kvlift_request_add_callback(request = copy(0, 0), set_first_log, NULL));
    await(&called);
    for (int failures = 1; failures <= 3; failures++) {
        fail_a_copy();
        flush_callbacks();
        CHECK(first_log_calls == 1 && second_log_calls == (failures > 1));
    }
    close_all();
}

/* With no io_uring, the first use of a file logs a warning from inside the call. */
static void replacing_it_inside_a_call(void) {
    forbid(SYS_io_uring_setup, EPERM);
    storage = KVLIFT_STORAGE_SYSTEM;
    open_all(__func__);
    CHECK_OK(kvlift_context_set_log_callback(context, first_log, NULL));
    mirror file = mirror_open(context, src.config, KVLIFT_STORAGE_FILE, 3);
    check_copy(&src, BLOCKS(src.pool, 0), &file, BLOCKS(file.pool, 1));
    fail_a_copy();
    flush_callbacks();
    CHECK(first_log_calls == 1 && second_log_calls == 1);
    mirror_close(&file);
    close_all();
}

static void slow_log(void *unused, int32_t level, const char *message) {
    (void)unused;
    (void)level;
    (void)message;
    sem_post(&called);
    sleep_ms(20);
    first_log_calls++;
}

static void replacing_waits_for_the_old_one(void) {
    open_all(__func__);
    CHECK_OK(kvlift_context_set_log_callback(context, slow_log, NULL));
    fail_a_copy();
    await(&called);
    CHECK_OK(kvlift_context_set_log_callback(context, NULL, NULL));
    CHECK(first_log_calls == 1);
    close_all();
}

static void release_at_end(void *unused, kvlift_status status) {
    await(&may_go_on);
    release_all();
    signal_end(unused, status);
}

static void release_in_log(void *unused, int32_t level, const char *message) {
    release_at_end(unused, KVLIFT_OK);
    CHECK(level == KVLIFT_LOG_ERROR && strstr(message, "src.ids[0]"));
}

/* The contexts' threads and descriptors go too: if they stay, the alarm ends the wait. */
static void releasing_everything(bool from_log, size_t threads, size_t descriptors) {
    open_all(from_log ? "the log callback releases everything"
                      : "a request's callback releases everything");
    if (from_log) {
        CHECK_OK(kvlift_context_set_log_callback(context, release_in_log, NULL));
        fail_a_copy();
    } else {
        CHECK_OK(kvlift_request_add_callback(request = copy(0, 0), release_at_end, NULL));
    }
    sem_post(&may_go_on);
    await(&called);
    while (thread_count() > threads) sleep_ms(1);
    close_all();
    while (descriptor_count() > descriptors) sleep_ms(1);
}

static void hold_the_thread(void *unused, kvlift_status status) {
    signal_end(unused, status);
    await(&may_go_on);
}

static void count_log(void *unused, int32_t level, const char *message) {
    (void)unused;
    (void)level;
    (void)message;
    first_log_calls++;
}

/* The caller may free `user_data` once everything is released, even with a message still queued. */
static void no_log_after_the_last_release(void) {
    open_all(__func__);
    CHECK_OK(kvlift_context_set_log_callback(context, count_log, NULL));
    CHECK_OK(kvlift_request_add_callback(request = copy(0, 0), hold_the_thread, NULL));
    await(&called);
    fail_a_copy();
    CHECK_OK(kvlift_request_add_callback(request, signal_end, NULL));
    release_all();
    sem_post(&may_go_on);
    await(&called);
    CHECK(first_log_calls == 0);
    close_all();
}

static void on_storage(int32_t kind) {
    storage = kind;
    /* UCX keeps a thread and descriptors for as long as it is loaded. */
    if (kind == KVLIFT_STORAGE_REMOTE) {
        open_all("loading NIXL");
        close_all();
    }
    const size_t threads = thread_count(), descriptors = descriptor_count();
    a_chain_of_requests();
    waiting_for_other_requests();
    replacing_the_log_callback();
    replacing_waits_for_the_old_one();
    no_log_after_the_last_release();
    releasing_everything(false, threads, descriptors);
    releasing_everything(true, threads, descriptors);
}

int main(int argc, char **argv) {
    CHECK(sem_init(&called, 0, 0) == 0 && sem_init(&may_go_on, 0, 0) == 0);
    if (has_argument(argc, argv, "peers")) {
        require_nixl();
        on_storage(KVLIFT_STORAGE_REMOTE);
        return 0;
    }
    in_a_child(replacing_it_inside_a_call);
    on_storage(KVLIFT_STORAGE_SYSTEM);
    on_storage(KVLIFT_STORAGE_FILE);
    return 0;
}
