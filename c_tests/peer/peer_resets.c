/* Connections that are reset after an outage, in a network namespace. First an import fails, on one
 * side or the other. Then, during pulls, the connection is reset at either end. Nothing is written
 * once a pull's blocks are settled, both sides can unregister, and importing again works. */
#include "support/peer.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

enum { BLOCK = 1 << 20, POOL_BLOCKS = 32, MOST_DESCRIPTORS = 256, RESETS = 6 };

/* The first try may be what finds the old connection broken. */
static kvlift_pool *import_again(kvlift_context *user, kvlift_context *owner, kvlift_pool *pool) {
    kvlift_metadata metadata;
    kvlift_peer *peer = NULL;
    CHECK_OK(kvlift_context_export(owner, &pool, 1, &metadata));
    if (kvlift_peer_import(user, metadata.data, metadata.size, &peer) != KVLIFT_OK)
        CHECK_OK(kvlift_peer_import(user, metadata.data, metadata.size, &peer));
    CHECK_OK(kvlift_peer_get_pool(peer, 0, &pool));
    kvlift_peer_release(peer);
    kvlift_metadata_release(&metadata);
    return pool;
}

/* 0 unless it is a TCP socket. */
static uint64_t traffic_of(int fd) {
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

/* Returns whether the reset broke the pull. */
static bool pull_with_a_reset(kvlift_context *user, kvlift_context *owner, unsigned turn) {
    mirror near =
        mirror_open(user, sized_config(POOL_BLOCKS, BLOCK), KVLIFT_STORAGE_SYSTEM, 2 * turn);
    mirror far = mirror_open(owner, near.config, KVLIFT_STORAGE_SYSTEM, 2 * turn + 1);
    kvlift_pool *remote = import_again(user, owner, far.pool);
    uint64_t before[MOST_DESCRIPTORS];
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) before[fd] = traffic_of(fd);
    check_copy(&far, BLOCKS(remote, 1), &near, BLOCKS(near.pool, 0));
    int sockets[MOST_DESCRIPTORS];
    size_t count = 0;
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        if (traffic_of(fd) > before[fd] + 100) sockets[count++] = fd;
    /* The request and the block went through one connection, whose two ends are here. */
    CHECK(count == 2);

    kvlift_request *request =
        start_copy(first_blocks(remote, POOL_BLOCKS), first_blocks(near.pool, POOL_BLOCKS), NULL);
    sleep_ms(2);
    CHECK(connect(sockets[turn % 2], &(struct sockaddr){.sa_family = AF_UNSPEC},
                  sizeof(struct sockaddr)) == 0);
    const kvlift_status status = kvlift_request_wait(request, PATIENCE);
    CHECK(status == KVLIFT_OK || status == KVLIFT_ERR_PEER);
    expect_copy(&far, first_blocks(NULL, POOL_BLOCKS), &near, first_blocks(NULL, POOL_BLOCKS));
    CHECK(status != KVLIFT_OK || mirror_matches(&near));

    CHECK_OK(kvlift_pool_unregister(near.pool, 10000 * MILLISECOND));
    memset(near.expected, 0x5a, near.size);
    mirror_store(&near);
    CHECK_OK(kvlift_pool_unregister(far.pool, 10000 * MILLISECOND));
    CHECK(mirror_matches(&near) && mirror_matches(&far));
    kvlift_request_release(request);
    kvlift_pool_release(remote);
    mirror_close(&near);
    mirror_close(&far);
    return status != KVLIFT_OK;
}

/* Among so few ports, new agents soon listen where earlier ones did. */
static void with_ports_that_come_back(void) {
    if (system("echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets") != 0)
        skip("the namespace's ports cannot be reused at once");
    CHECK(setenv("UCX_TCP_PORT_RANGE", "20000-20023", 1) == 0);
    const nixl_settings settings = {.transport = KVLIFT_TRANSPORT_TCP,
                                    .timeout_ns = 5000 * MILLISECOND};
    kvlift_context *staying = nixl_context(settings);
    for (unsigned turn = 0; turn < 10; turn++) {
        CASE("restart %u", turn);
        kvlift_context *restarted = nixl_context(settings);
        pull_with_a_reset(turn % 2 ? staying : restarted, turn % 2 ? restarted : staying, turn / 2);
        kvlift_context_release(restarted);
    }
    kvlift_context_release(staying);
}

int main(void) {
    require_nixl();
    make_two_machines();
    for (int failing = 0; failing < 2; failing++) {
        const nixl_settings settings = {.transport = KVLIFT_TRANSPORT_TCP,
                                        .timeout_ns = 5000 * MILLISECOND};
        kvlift_context *contexts[] = {nixl_context(settings), nixl_context(settings)};
        fail_to_import(contexts[failing], contexts[!failing]);
        unsigned broken = 0;
        for (unsigned turn = 0; turn < RESETS; turn++) {
            CASE("side %d failed, turn %u", failing, turn);
            broken += pull_with_a_reset(contexts[0], contexts[1], turn);
        }
        CHECK(broken > 0);
        kvlift_context_release(contexts[0]);
        kvlift_context_release(contexts[1]);
    }
    with_ports_that_come_back();
    return 0;
}
