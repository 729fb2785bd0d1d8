/* In a long chain, each transfer starts after the one before, whose handle is released at once, and
 * moves the block that it wrote. A failure at the head reaches the end, and nothing moves. With
 * "gpu" the chains are on the GPU, and to and from it. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"
#include "support/trap.h"

enum { LINKS = 10000, BLOCK = 64 };

static kvlift_context *context;

/* The block goes round the pools. `head` may be NULL, and is taken. Returns the last request. */
static kvlift_request *start_chain(mirror *pools, size_t count, uint32_t links,
                                   kvlift_request *head, bool moves) {
    kvlift_request *last = head;
    for (uint32_t i = 0; i < links; i++) {
        mirror *src = &pools[i % count], *dst = &pools[(i + 1) % count];
        const kvlift_blocks from = BLOCKS(src->pool, i), to = BLOCKS(dst->pool, i + 1);
        const kvlift_transfer_options options = {sizeof options, .after = last};
        kvlift_request *next = start_copy(from, to, &options);
        kvlift_request_release(last);
        last = next;
        if (moves) expect_copy(src, from, dst, to);
    }
    return last;
}

/* The whole chain is submitted before its head is let go. */
static void on_the_host(const int32_t *kinds, size_t count, uint32_t links, bool fails) {
    CASE("%u links over %zu pools, fails %d", links, count, fails);
    static mirror pools[2];
    for (size_t i = 0; i < count; i++)
        pools[i] = mirror_open(context, sized_config(links + 1, BLOCK), kinds[i], i);
    kvlift_request *head = start_trapped_request(context);
    if (fails) {
        const kvlift_transfer_options options = {
            sizeof options, .expected_digests = &(kvlift_digest){{1}}, .after = head};
        kvlift_request *failing =
            start_copy(BLOCKS(pools->pool, 1), BLOCKS(pools->pool, 0), &options);
        expect_copy(pools, BLOCKS(NULL, 1), pools, BLOCKS(NULL, 0));
        kvlift_request_release(head);
        head = failing;
    }
    kvlift_request *last = start_chain(pools, count, links, head, !fails);
    CHECK(is_running(last));
    trap_open();
    CHECK(kvlift_request_wait(last, PATIENCE) == (fails ? KVLIFT_ERR_DIGEST_MISMATCH : KVLIFT_OK));
    CHECK(bad_blocks_are(last, IDS(0), fails));
    CHECK(!fails || strstr(kvlift_last_error(), "do not match expected_digests"));
    CHECK(!fails || strlen(kvlift_last_error()) < 500);
    kvlift_request_release(last);
    for (size_t i = 0; i < count; i++) {
        CHECK(mirror_matches(&pools[i]));
        mirror_close(&pools[i]);
    }
}

/* A stream that waits for such a layer may need what the earlier request writes. */
static void a_layer_with_no_bytes_waits_too(int32_t storage, bool fails) {
    CASE("a layer with no bytes, storage %d, fails %d", storage, fails);
    mirror m = mirror_open(context, sized_config(2, BLOCK), storage, 1);
    kvlift_request *trapped = start_trapped_request(context);
    kvlift_transfer_options options = {sizeof options, .after = trapped};
    kvlift_request *head = start_copy(BLOCKS(m.pool, 0), BLOCKS(m.pool, 1), &options);
    if (fails) CHECK_OK(kvlift_request_cancel(head));
    options.after = head;
    options.flags = KVLIFT_FLAG_BY_LAYER | KVLIFT_FLAG_SKIP_IDS;
    kvlift_request *last =
        start_copy(BLOCKS(m.pool, KVLIFT_SKIPPED_ID), BLOCKS(m.pool, 0), &options);
    CHECK(kvlift_request_wait_layer(last, 0, 0) == KVLIFT_ERR_TIMEOUT);
    trap_open();
    CHECK(kvlift_request_wait_layer(last, 0, PATIENCE) ==
          (fails ? KVLIFT_ERR_CANCELLED : KVLIFT_OK));
    CHECK(kvlift_request_wait(head, 0) != KVLIFT_ERR_TIMEOUT);
    kvlift_request_wait(last, PATIENCE);
    kvlift_request_release(last);
    kvlift_request_release(head);
    kvlift_request_release(trapped);
    mirror_close(&m);
}

/* Nothing holds these back, since a stream queues only so much. */
static void with_the_gpu(const int32_t *kinds, size_t count, uint32_t links) {
    CASE("%u links over %zu pools, with the GPU", links, count);
    static mirror pools[4];
    for (size_t i = 0; i < count; i++)
        pools[i] = mirror_open(context, sized_config(links + 1, BLOCK), kinds[i], i);
    wait_and_release(start_chain(pools, count, links, NULL, true));
    for (size_t i = 0; i < count; i++) {
        CHECK(mirror_matches(&pools[i]));
        mirror_close(&pools[i]);
    }
}

int main(int argc, char **argv) {
    enum {
        SYSTEM = KVLIFT_STORAGE_SYSTEM,
        PINNED = KVLIFT_STORAGE_PINNED,
        DEVICE = KVLIFT_STORAGE_DEVICE,
        IN_FILE = KVLIFT_STORAGE_FILE
    };
    const bool gpu = storages_from(argc, argv).gpu;
    context = new_context();
    if (gpu) {
        with_the_gpu((int32_t[]){DEVICE, DEVICE, PINNED}, 3, LINKS);
        with_the_gpu((int32_t[]){PINNED, PINNED, DEVICE, IN_FILE}, 4, 400);
    }
    for (int fails = 0; fails < 2 && !gpu; fails++) {
        on_the_host((int32_t[]){SYSTEM}, 1, LINKS, fails);
        on_the_host((int32_t[]){SYSTEM, IN_FILE}, 2, LINKS / 10, fails);
        a_layer_with_no_bytes_waits_too(SYSTEM, fails);
        a_layer_with_no_bytes_waits_too(IN_FILE, fails);
    }
    kvlift_context_release(context);
    return 0;
}
