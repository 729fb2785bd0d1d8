/* A push that went through the owner and failed can still arrive. It overwrites no later push that
 * succeeds, whichever way that one reaches the pool. With "ucx", some imports go through UCX. With
 * "gpu", a stream orders the pushes. */
#include "support/caps.h"
#include "support/files.h"
#include "support/peer.h"
#include "support/storages.h"
#include "support/trap.h"

#include <sys/stat.h>
#include <unistd.h>

enum { SYSTEM = KVLIFT_STORAGE_SYSTEM, LAYERS = 16, REGION = 16 << 10 };

typedef enum way { MAPPED, UNMAPPED, THROUGH_UCX } way;
static const char *const WAY_NAMES[] = {"a mapping", "the local transport", "UCX"};

static kvlift_context *user, *owner;
static mirror ours, theirs;
static kvlift_metadata metadata;

static void open_both(nixl_settings settings, int32_t our_storage) {
    /* One may be in the trap for each of two requests. */
    settings.host_threads = 4;
    user = nixl_context(settings);
    owner = nixl_context(settings);
    /* The runs are short, so that the owner takes them in a slot. */
    const kvlift_layout_config config = layered_config(4, LAYERS, REGION);
    ours = mirror_open(user, config, our_storage, 1);
    theirs = mirror_allocate(owner, config, SYSTEM, 2);
    CHECK_OK(kvlift_context_export(owner, &theirs.pool, 1, &metadata));
    /* An import with no descriptor to spare needs the connection to be there. */
    kvlift_pool_release(first_pool(user, metadata, NULL));
}

static void close_both(void) {
    kvlift_metadata_release(&metadata);
    mirror_close(&ours);
    mirror_close(&theirs);
    kvlift_context_release(user);
    kvlift_context_release(owner);
}

static kvlift_pool *import_by(way way, kvlift_peer **peer) {
    /* A context with UCX takes that if it cannot connect to the socket that maps pools. One with no
     * descriptor cannot map. */
    if (way == THROUGH_UCX) CHECK(system("mv sockets/*" MAPPING_SUFFIX " .") == 0);
    if (way == UNMAPPED) cap(RLIMIT_NOFILE, 0);
    kvlift_pool *remote = first_pool(user, metadata, peer);
    if (way == UNMAPPED) lift_cap(RLIMIT_NOFILE);
    if (way == THROUGH_UCX) CHECK(system("mv ./*" MAPPING_SUFFIX " sockets") == 0);
    CHECK(route_of(BLOCKS(remote, 0), BLOCKS(ours.pool, 0), NULL).mapped == (way == MAPPED));
    return remote;
}

/* Returns with the owner's copy from its slot to block 0 stopped in a trap. */
static kvlift_request *start_slow_push(kvlift_pool *remote, kvlift_transfer_options options) {
    trap_set(theirs.memory + mirror_region(&theirs, 0, 0, 0), REGION);
    kvlift_request *request = start_copy(BLOCKS(ours.pool, 0), BLOCKS(remote, 0), &options);
    trap_await();
    return request;
}

static void await_failure(kvlift_request *slow) {
    CHECK_REFUSED(kvlift_request_wait(slow, PATIENCE), KVLIFT_ERR_PEER, "is lost");
    CHECK(unsettled_count(slow) == 1);
}

static kvlift_request *fail_a_push(kvlift_pool *remote) {
    kvlift_transfer_options brief = KVLIFT_TRANSFER_OPTIONS_INIT;
    brief.peer_timeout_ns = 1000 * MILLISECOND;
    kvlift_request *slow = start_slow_push(remote, brief);
    await_failure(slow);
    return slow;
}

static void let_it_arrive(kvlift_request *failed) {
    trap_open();
    AWAIT(unsettled_count(failed) == 0);
    kvlift_request_release(failed);
}

static void a_later_push_waits(nixl_settings settings, way first, way second, bool imports_before) {
    CASE("a push by %s fails, and the next goes by %s, imported %s that", WAY_NAMES[first],
         WAY_NAMES[second], imports_before ? "before" : "after");
    open_both(settings, SYSTEM);
    kvlift_pool *lost = import_by(first, NULL),
                *remote = imports_before ? import_by(second, NULL) : NULL;
    kvlift_request *failed = fail_a_push(lost);
    kvlift_pool_release(lost);
    if (!remote) remote = import_by(second, NULL);
    /* A pull overwrites nothing of the owner's, and so does not wait. */
    copy_and_wait(BLOCKS(remote, 2), BLOCKS(ours.pool, 2), NULL);
    expect_copy(&theirs, BLOCKS(remote, 2), &ours, BLOCKS(ours.pool, 2));

    kvlift_request *later = start_copy(BLOCKS(ours.pool, 1), BLOCKS(remote, 0), NULL);
    /* A push that does not wait has time to end. */
    const kvlift_status early = kvlift_request_wait(later, 100 * MILLISECOND);
    let_it_arrive(failed);
    wait_and_release(later);
    expect_copy(&ours, BLOCKS(ours.pool, 1), &theirs, BLOCKS(remote, 0));
    CHECK(mirror_matches(&theirs) && mirror_matches(&ours));
    CHECK(early == KVLIFT_ERR_TIMEOUT);

    CHECK(is_mapped(remote, &ours) == (second == MAPPED));
    check_copy(&ours, BLOCKS(ours.pool, 3), &theirs, BLOCKS(remote, 0));
    kvlift_pool_release(remote);
    close_both();
}

static void removal_counts_at_once(nixl_settings settings, way first) {
    CASE("the import of a slow push by %s is removed", WAY_NAMES[first]);
    open_both(settings, SYSTEM);
    kvlift_peer *peer = NULL;
    kvlift_pool *lost = import_by(first, &peer), *remote = import_by(MAPPED, NULL);
    const kvlift_transfer_options plain = KVLIFT_TRANSFER_OPTIONS_INIT;
    kvlift_request *failed = start_slow_push(lost, plain);
    CHECK_OK(kvlift_peer_remove(peer));
    kvlift_request *later = start_copy(BLOCKS(ours.pool, 1), BLOCKS(remote, 0), NULL);
    await_failure(failed);
    let_it_arrive(failed);
    wait_and_release(later);
    expect_copy(&ours, BLOCKS(ours.pool, 1), &theirs, BLOCKS(remote, 0));
    CHECK(mirror_matches(&theirs));
    kvlift_pool_release(lost);
    kvlift_pool_release(remote);
    kvlift_peer_release(peer);
    close_both();
}

static void only_pushes_wait_and_not_for_ever(nixl_settings settings, way first) {
    CASE("a push by %s fails, and stays unsettled", WAY_NAMES[first]);
    open_both(settings, SYSTEM);
    mirror unmappable = mirror_open(owner, theirs.config, SYSTEM, 3);
    kvlift_pool *lost = import_by(first, NULL), *remote = import_by(MAPPED, NULL),
                *other = import_pool(user, owner, unmappable.pool, NULL);
    kvlift_request *failed = fail_a_push(lost);
    const kvlift_transfer_options brief = {sizeof brief, .peer_timeout_ns = 1000 * MILLISECOND};
    kvlift_request *held = start_copy(BLOCKS(ours.pool, 1), BLOCKS(remote, 1), &brief);
    CHECK(kvlift_request_wait(held, 50 * MILLISECOND) == KVLIFT_ERR_TIMEOUT);
    /* Behind the push, this would outlast its timeout. */
    const kvlift_transfer_options briefer = {sizeof briefer, .peer_timeout_ns = 500 * MILLISECOND};
    copy_and_wait(BLOCKS(other, 2), BLOCKS(ours.pool, 2), &briefer);

    /* The peer's answers to further pulls must not extend the push's deadline. */
    kvlift_status status = KVLIFT_ERR_TIMEOUT;
    for (int pulls = 0; status == KVLIFT_ERR_TIMEOUT && pulls < 1000; pulls++) {
        copy_and_wait(BLOCKS(other, 2), BLOCKS(ours.pool, 2), &brief);
        status = kvlift_request_wait(held, 20 * MILLISECOND);
    }
    CHECK_REFUSED(status, KVLIFT_ERR_PEER, "did not answer");
    kvlift_request_release(held);
    let_it_arrive(failed);
    expect_copy(&ours, BLOCKS(ours.pool, 0), &theirs, BLOCKS(lost, 0));
    expect_copy(&unmappable, BLOCKS(other, 2), &ours, BLOCKS(ours.pool, 2));
    CHECK(mirror_matches(&theirs) && mirror_matches(&ours));
    kvlift_pool_release(lost);
    kvlift_pool_release(remote);
    kvlift_pool_release(other);
    mirror_close(&unmappable);
    close_both();
}

/* On the host, the later copies follow a request that reads the trap. */
static void a_queued_mapped_push_fails(int32_t storage) {
    CASE("a push to a mapping is submitted before the failure, and runs after it");
    open_both(LOCAL_PEERS_ONLY, storage);
    kvlift_peer *peer = NULL;
    kvlift_pool *lost = import_by(UNMAPPED, &peer), *remote = import_by(MAPPED, NULL);
    const bool has_stream = storage != SYSTEM;
    kvlift_transfer_options order = KVLIFT_TRANSFER_OPTIONS_INIT;
    if (has_stream) order = on_stream(new_stream());
    mirror spare = mirror_open(owner, theirs.config, SYSTEM, 3);

    kvlift_request *failed = start_slow_push(lost, order),
                   *gate = start_copy(BLOCKS(theirs.pool, 0), BLOCKS(spare.pool, 0), NULL);
    if (!has_stream) order.after = gate;
    kvlift_request *push = start_copy(BLOCKS(ours.pool, 1), BLOCKS(remote, 0), &order),
                   *pull = start_copy(BLOCKS(remote, 2), BLOCKS(ours.pool, 2), &order);
    CHECK_OK(kvlift_peer_remove(peer));
    await_failure(failed);
    if (has_stream) wait_and_release(pull);
    let_it_arrive(failed);
    if (!has_stream) wait_and_release(pull);
    wait_and_release(gate);
    CHECK_REFUSED(kvlift_request_wait(push, PATIENCE), KVLIFT_ERR_PEER, "could overwrite this one");
    kvlift_request_release(push);

    expect_copy(&theirs, BLOCKS(remote, 2), &ours, BLOCKS(ours.pool, 2));
    CHECK(is_mapped(remote, &ours));
    check_copy(&ours, BLOCKS(ours.pool, 1), &theirs, BLOCKS(remote, 0));
    CHECK(mirror_matches(&ours));
    kvlift_pool_release(lost);
    kvlift_pool_release(remote);
    kvlift_peer_release(peer);
    mirror_close(&spare);
    close_both();
}

static void with_both_transports(void) {
    require_nixl();
    enter_own_folder();
    CHECK(mkdir("sockets", 0700) == 0);
    const nixl_settings both = {.devices = "lo", .local_peers = true, .folder = "sockets"};
    a_later_push_waits(both, THROUGH_UCX, MAPPED, true);
    a_later_push_waits(both, THROUGH_UCX, MAPPED, false);
    removal_counts_at_once(both, THROUGH_UCX);
    only_pushes_wait_and_not_for_ever(both, THROUGH_UCX);
    AWAIT(entry_count("sockets") == 0);
    CHECK(rmdir("sockets") == 0);
    leave_own_folder();
}

int main(int argc, char **argv) {
    if (has_argument(argc, argv, "gpu")) {
        require_gpu();
        a_queued_mapped_push_fails(KVLIFT_STORAGE_DEVICE);
    } else if (has_argument(argc, argv, "ucx")) {
        with_both_transports();
    } else {
        a_later_push_waits(LOCAL_PEERS_ONLY, UNMAPPED, MAPPED, true);
        a_later_push_waits(LOCAL_PEERS_ONLY, UNMAPPED, MAPPED, false);
        removal_counts_at_once(LOCAL_PEERS_ONLY, UNMAPPED);
        only_pushes_wait_and_not_for_ever(LOCAL_PEERS_ONLY, UNMAPPED);
        a_queued_mapped_push_fails(SYSTEM);
    }
    return 0;
}
