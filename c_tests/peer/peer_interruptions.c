/* A healthy peer is not lost for what happens on our side: a long rest, or a moment in which the
 * kernel has no memory for a message. A context that had to connect again still sleeps when it is
 * idle. */
#define _GNU_SOURCE
#include "support/peer.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCK = 64 << 10, POOL_BLOCKS = 8, TIMEOUT_MS = 95, ROUNDS = 5 };

static mirror own;
static process owner;
static kvlift_pool *remote;
/* The error of the next send, if any. */
static atomic_int send_error;

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    const int error = atomic_exchange(&send_error, 0);
    if (!error) return syscall(SYS_sendmsg, socket, message, flags);
    errno = error;
    return -1;
}

/* The peer takes a tenth of the timeout. A busy machine may make that more, but not every time. */
static void a_rest_does_not_count(kvlift_context *context) {
    CASE("a short timeout after a rest");
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.peer_timeout_ns = TIMEOUT_MS * MILLISECOND;
    kvlift_status status = KVLIFT_ERR_PEER;
    for (int round = 0; round < ROUNDS && status == KVLIFT_ERR_PEER; round++) {
        kvlift_pool *pool = process_pool(&owner, context, NULL);
        CHECK(kill(owner.id, SIGSTOP) == 0 && waitpid(owner.id, NULL, WUNTRACED) == owner.id);
        sleep_ms(2 * TIMEOUT_MS);
        kvlift_request *request = start_copy(BLOCKS(pool, 0), BLOCKS(own.pool, 1), &options);
        sleep_ms(TIMEOUT_MS / 10);
        CHECK(kill(owner.id, SIGCONT) == 0);
        status = kvlift_request_wait(request, PATIENCE);
        kvlift_request_release(request);
        kvlift_pool_release(pool);
    }
    CHECK_OK(status);
    expect_copy(&owner.model, BLOCKS(remote, 0), &own, BLOCKS(own.pool, 1));
    CHECK(mirror_matches(&own));
}

/* To drop the connection would also free slots that the peer may be writing. */
static void a_send_is_tried_again(int error, uint32_t block) {
    CASE("a send fails with error %d", error);
    const kvlift_blocks from = BLOCKS(remote, block), to = BLOCKS(own.pool, block);
    atomic_store(&send_error, error);
    copy_and_wait(from, to, NULL);
    expect_copy(&owner.model, from, &own, to);
    CHECK(atomic_load(&send_error) == 0 && mirror_matches(&own));
}

static long sleeps_so_far(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_nvcsw;
}

static void a_further_agent_sleeps(void) {
    CASE("idle, after an import has timed out");
    kvlift_context *context = nixl_context((nixl_settings){.timeout_ns = 2000 * MILLISECOND});
    mirror target = mirror_open(context, own.config, KVLIFT_STORAGE_SYSTEM, 3);
    kvlift_pool *pool = process_pool_after_a_timeout(&owner, context);
    sleep_ms(100);
    const long before = sleeps_so_far();
    sleep_ms(500);
    /* A thread that polled would sleep about 60 times. */
    CHECK(sleeps_so_far() - before < 20);
    copy_and_wait(BLOCKS(pool, 4), BLOCKS(target.pool, 5), NULL);
    expect_copy(&owner.model, BLOCKS(pool, 4), &target, BLOCKS(target.pool, 5));
    CHECK(mirror_matches(&target));
    kvlift_pool_release(pool);
    mirror_close(&target);
    kvlift_context_release(context);
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    require_nixl();
    const process_plan plan = {
        .config = sized_config(POOL_BLOCKS, BLOCK), .storage = KVLIFT_STORAGE_SYSTEM, .seed = 1};
    owner = process_start(plan);
    kvlift_context *context = nixl_context((nixl_settings){0});
    process_ready(&owner, context, plan);
    own = mirror_open(context, plan.config, KVLIFT_STORAGE_SYSTEM, 2);
    remote = process_pool(&owner, context, NULL);
    a_rest_does_not_count(context);
    a_send_is_tried_again(ENOBUFS, 2);
    a_send_is_tried_again(ENOMEM, 3);
    a_further_agent_sleeps();
    kvlift_pool_release(remote);
    process_end(&owner, false);
    mirror_close(&own);
    kvlift_context_release(context);
    return 0;
}
