/* Notifications carry any bytes, come only after the data, and let the receiver verify it. With
 * "mapped" the peer is local, and its pools are mapped. */
#include "support/peer.h"
#include "support/storages.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

enum { POOL_BLOCKS = 24 };

static kvlift_context *sender, *receiver;
static nixl_settings settings;

static kvlift_notification *next_notification(void) {
    kvlift_notification *notification = NULL;
    CHECK_OK(kvlift_context_wait_notification(receiver, PATIENCE, &notification));
    CHECK(notification->struct_size == sizeof *notification && notification->worker_id == 5);
    return notification;
}

static void check_none_came(void) {
    int fd = -1;
    CHECK_OK(kvlift_context_get_notification_fd(receiver, &fd));
    CHECK(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 0);
    CHECK_REFUSED(
        kvlift_context_wait_notification(receiver, MILLISECOND, &(kvlift_notification *){0}),
        KVLIFT_ERR_TIMEOUT, "no notification");
}

static void any_bytes_arrive_in_order(kvlift_peer *peer) {
    static unsigned char bytes[KVLIFT_MAX_NOTIFICATION_SIZE];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (unsigned char)(255 - i % 256);
    const size_t sizes[] = {0, 1, 256, sizeof bytes, 100000, 3};
    for (size_t i = 0; i < COUNT(sizes); i++)
        CHECK_OK(kvlift_peer_notify(peer, bytes, sizes[i], NULL));
    int fd = -1;
    CHECK_OK(kvlift_context_get_notification_fd(receiver, &fd));
    for (size_t i = 0; i < COUNT(sizes); i++) {
        kvlift_notification *got = NULL;
        CHECK(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 60000) == 1);
        CHECK_OK(kvlift_context_wait_notification(receiver, 0, &got));
        CHECK(got->size == sizes[i] && memcmp(got->data, bytes, got->size) == 0 &&
              got->digest_count == 0);
        kvlift_notification_release(got);
    }
    CHECK_REFUSED(kvlift_peer_notify(peer, bytes, sizeof bytes + 1, NULL), KVLIFT_ERR_OUT_OF_RANGE,
                  "the limit is 16777216");
    check_none_came();
}

enum { SENDERS = 3, BURSTS = 100, BURST_LENGTH = 3 };

typedef struct {
    kvlift_peer *peer;
    pthread_barrier_t *between_bursts;
    uint32_t number;
} burst_sender;

/* The pauses straddle the moment at which the context falls idle. Some bursts start with a long
 * one. */
static void *send_bursts(void *argument) {
    const burst_sender *own = argument;
    uint32_t message[32768] = {own->number};
    for (uint32_t burst = 0; burst < BURSTS; burst++) {
        pthread_barrier_wait(own->between_bursts);
        usleep(500 + 20 * burst);
        kvlift_request *requests[BURST_LENGTH];
        for (size_t i = 0; i < BURST_LENGTH; i++, message[1]++) {
            const size_t size = i == 0 && burst % 2 ? sizeof message : 2 * sizeof *message;
            CHECK_OK(kvlift_peer_notify(own->peer, message, size, &requests[i]));
        }
        for (size_t i = 0; i < BURST_LENGTH; i++) wait_and_release(requests[i]);
    }
    return NULL;
}

static void each_threads_order_holds_after_pauses(kvlift_peer *peer) {
    pthread_barrier_t between_bursts;
    CHECK(pthread_barrier_init(&between_bursts, NULL, SENDERS) == 0);
    burst_sender senders[SENDERS];
    pthread_t threads[SENDERS];
    for (uint32_t i = 0; i < SENDERS; i++) {
        senders[i] = (burst_sender){peer, &between_bursts, i};
        CHECK(pthread_create(&threads[i], NULL, send_bursts, &senders[i]) == 0);
    }
    uint32_t next[SENDERS] = {0};
    for (size_t i = 0; i < SENDERS * BURSTS * BURST_LENGTH; i++) {
        kvlift_notification *got = next_notification();
        uint32_t message[2];
        memcpy(message, got->data, sizeof message);
        CHECK(message[0] < SENDERS && message[1] == next[message[0]]++);
        kvlift_notification_release(got);
    }
    for (size_t i = 0; i < SENDERS; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    pthread_barrier_destroy(&between_bursts);
    check_none_came();
}

static void after_the_data(int32_t from_storage, int32_t to_storage, int32_t kind) {
    CASE("storage %d to %d, kind %d", from_storage, to_storage, kind);
    kvlift_layout_config config = sized_config(POOL_BLOCKS, 256 << 10);
    mirror src = mirror_open(sender, config, from_storage, 1);
    config.kind = kind;
    config.head_order = kind != KVLIFT_LAYOUT_FULLY_CONTIGUOUS;
    mirror dst = mirror_to_export(receiver, settings, config, to_storage, 2);
    kvlift_peer *peer = NULL;
    kvlift_pool *remote = import_pool(sender, receiver, dst.pool, &peer);
    CHECK(is_mapped(remote, &src) == settings.local_peers);

    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.flags = KVLIFT_FLAG_SEND_DIGESTS;
    options.notification = "prompt\0007";
    options.notification_size = 8;
    const kvlift_blocks from = blocks_from(src.pool, 0, 20), to = blocks_from(remote, 3, 20),
                        landed = blocks_from(dst.pool, 3, 20);
    expect_copy(&src, from, &dst, to);
    kvlift_request *request = start_copy(from, to, &options);
    kvlift_notification *got = next_notification();
    CHECK(mirror_matches(&dst) && got->size == 8 &&
          memcmp(got->data, options.notification, 8) == 0);
    kvlift_digest found[20];
    CHECK_OK(kvlift_checksum(&landed, NULL, found));
    CHECK(got->digest_count == 20 && memcmp(found, got->digests, sizeof found) == 0);
    kvlift_notification_release(got);
    wait_and_release(request);

    /* A pull tells the owner that its blocks are free; one that failed tells it nothing. */
    options.flags = 0;
    options.expected_digests = found;
    copy_and_wait(to, from, &options);
    kvlift_notification_release(next_notification());
    found[9].bytes[0] ^= 1;
    request = start_copy(to, from, &options);
    CHECK(kvlift_request_wait(request, PATIENCE) == KVLIFT_ERR_DIGEST_MISMATCH &&
          bad_blocks_are(request, IDS(9), 1));
    kvlift_request_release(request);
    check_none_came();
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(src.pool, 0), &BLOCKS(src.pool, 1), &options, NULL),
                  KVLIFT_ERR_INVALID_ARGUMENT, "neither pool is remote");
    CHECK(mirror_matches(&src));

    if (from_storage == KVLIFT_STORAGE_SYSTEM && to_storage == from_storage) {
        any_bytes_arrive_in_order(peer);
        each_threads_order_holds_after_pauses(peer);
    }
    kvlift_peer_release(peer);
    kvlift_pool_release(remote);
    mirror_close(&src);
    mirror_close(&dst);
}

int main(int argc, char **argv) {
    settings = settings_from(argc, argv);
    const storages kinds = storages_from(argc, argv);
    for (settings.transport = settings.without_nixl ? KVLIFT_TRANSPORT_SHARED_MEMORY
                                                    : KVLIFT_TRANSPORT_TCP;
         settings.transport <= KVLIFT_TRANSPORT_SHARED_MEMORY; settings.transport++) {
        settings.worker_id = 5;
        sender = nixl_context(settings);
        settings.worker_id = 0;
        receiver = nixl_context(settings);
        /* A context maps device memory only once it uses the GPU itself. */
        if (kinds.gpu)
            CHECK_OK(kvlift_context_get_gpu_info(sender, &(kvlift_gpu_info)KVLIFT_GPU_INFO_INIT));
        for (size_t n = 0; n < 2 * kinds.count * kinds.count; n++) {
            const int32_t from = kinds.kinds[n / 2 / kinds.count],
                          to = kinds.kinds[n / 2 % kinds.count];
            if (to != KVLIFT_STORAGE_FILE)
                after_the_data(from, to,
                               n % 2 ? KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST
                                     : KVLIFT_LAYOUT_FULLY_CONTIGUOUS);
        }
        kvlift_context_release(sender);
        kvlift_context_release(receiver);
    }
    return 0;
}
