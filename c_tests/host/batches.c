/* One batch with copies on every route, each of its own geometry. Its digests and bad blocks are
 * numbered through the copies' ids, a failure in one copy spares the others, each route counts it
 * once, and it can be cancelled. With "gpu" the routes have device memory, and with "peers" a peer.
 */
#include "support/cuda.h"
#include "support/ends.h"
#include "support/trap.h"

#include <unistd.h>

enum { MOST_ROUTES = 8, MOST_COPIES = 2 * MOST_ROUTES, MOST_DIGESTS = 512, POOL_BLOCKS = 16 };

static testbed bed;
static size_t route_count;
static storage_pair routes[MOST_ROUTES];
static pool_end ends[MOST_ROUTES][2];
static modelled_copy copies[MOST_COPIES];
static batch all = {copies, 0};

/* Each route has two copies, which are not neighbours in the batch. A source's page holds two of
 * its destination's. */
static void open_batch(bool may_block) {
    static const uint32_t FROM[2][3] = {{7, 2, 4}, {0, 7, 9}},
                          TO[2][6] = {{1, 3, 5, 7, 9, 11}, {14, 2, 4, 6, 0, 8}};
    route_count = 0;
    for (size_t i = 0; i < bed.route_count; i++)
        if (may_block || !is_blocking(bed.routes[i])) routes[route_count++] = bed.routes[i];
    all.count = 2 * route_count;
    for (uint32_t r = 0; r < route_count; r++) {
        kvlift_layout_config config = layered_config(POOL_BLOCKS, 2 + r % 3, 1024 * (1 + r));
        ends[r][1] = end_open(&bed, config, routes[r].to, 2 * r);
        config.page_size *= 2;
        config.kind = (int32_t)r % 3;
        ends[r][0] = end_open(&bed, config, routes[r].from, 2 * r + 1);
        for (size_t n = 0; n < 2; n++) {
            const size_t count = 1 + (r + n) % 3;
            copies[n * route_count + r] =
                (modelled_copy){&ends[r][0].mirror,
                                &ends[r][1].mirror,
                                {.pool = ends[r][0].pool, .ids = FROM[n], .count = count},
                                {.pool = ends[r][1].pool, .ids = TO[n], .count = 2 * count}};
        }
    }
}

static void close_batch(void) {
    for (size_t i = 0; i < 2 * route_count; i++) end_close(&ends[i / 2][i % 2]);
}

/* The number of a copy's first source block. */
static uint32_t first_block_of(size_t copy) {
    return copy ? first_block_of(copy - 1) + (uint32_t)copies[copy - 1].from.count : 0;
}

typedef struct totals {
    kvlift_counters of[MOST_ROUTES];
} totals;

static totals counted(void) {
    totals t;
    for (size_t r = 0; r < route_count; r++) {
        t.of[r] = (kvlift_counters)KVLIFT_COUNTERS_INIT;
        CHECK_OK(kvlift_context_get_counters(bed.context, routes[r].from, routes[r].to, &t.of[r]));
    }
    return t;
}

/* Each route has one more request, and the batch's result. */
static void check_counted(totals before, kvlift_status status) {
    const totals now = counted();
    for (size_t r = 0; r < route_count; r++) {
        kvlift_counters *wanted = &before.of[r];
        wanted->requests++;
        for (size_t i = r; i < all.count && status == KVLIFT_OK; i += route_count)
            wanted->bytes += selected_bytes(copies[i].src, copies[i].from);
        wanted->cancellations += status == KVLIFT_ERR_CANCELLED;
        wanted->failures += status != KVLIFT_OK && status != KVLIFT_ERR_CANCELLED;
        CHECK(memcmp(&now.of[r], wanted, sizeof *wanted) == 0);
    }
}

/* The last digest of each odd copy is expected wrongly. */
static void numbering(uint32_t flags, bool may_block) {
    CASE("numbering with flags 0x%x, may block %d", flags, may_block);
    open_batch(may_block);
    expect_batch(all);
    const bool of_destination = flags & KVLIFT_FLAG_HASH_DESTINATION,
               of_layers = flags & KVLIFT_FLAG_LAYER_DIGESTS;
    kvlift_digest right[MOST_DIGESTS], expected[MOST_DIGESTS], found[MOST_DIGESTS];
    uint32_t bad[MOST_COPIES], blocks = 0;
    size_t count = 0;
    for (size_t i = 0; i < all.count; i++) {
        const mirror *m = of_destination ? copies[i].dst : copies[i].src;
        kvlift_blocks listed = of_destination ? copies[i].to : copies[i].from;
        for (size_t entry = 0; entry < listed.count; entry++, blocks++) {
            for (uint32_t layer = 0; layer < (of_layers ? m->geometry.layers : 1);
                 layer++, count++) {
                listed.layers = of_layers ? RANGE(layer, layer + 1) : NULL;
                expected[count] = right[count] = expected_digest(m, listed, entry);
            }
        }
        if (i % 2 == 0) continue;
        expected[count - 1].bytes[0] ^= 1;
        bad[i / 2] = blocks - 1;
    }

    kvlift_transfer_options options = {sizeof options, flags, .digests_out = found,
                                       .expected_digests = expected};
    totals before = counted();
    kvlift_request *request = start_batch(all, &options);
    char cause[128];
    snprintf(cause, sizeof cause,
             "%zu of %u blocks do not match expected_digests; %sthe block at copies[1].%s",
             route_count, blocks, of_layers ? "layer 2 of " : "",
             of_destination ? "dst.ids[3]" : "src.ids[1]");
    CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_DIGEST_MISMATCH, cause);
    CHECK(bad_blocks_are(request, bad, route_count) &&
          memcmp(found, right, count * sizeof *found) == 0);
    CHECK(batch_matches(all));
    check_counted(before, KVLIFT_ERR_DIGEST_MISMATCH);
    kvlift_request_release(request);

    options = (kvlift_transfer_options){sizeof options, flags | KVLIFT_FLAG_KEEP_DIGESTS,
                                        .expected_digests = right};
    before = counted();
    wait_for_digests(start_batch(all, &options), memset(found, 0, sizeof found), count);
    CHECK(memcmp(found, right, count * sizeof *found) == 0);
    check_counted(before, KVLIFT_OK);
    close_batch();
}

static void a_file_is_lost(void) {
    CASE("%s", __func__);
    open_batch(true);
    size_t lost = 0;
    while (lost < route_count && routes[lost].from != KVLIFT_STORAGE_FILE) lost++;
    CHECK(lost < route_count);
    CHECK(ftruncate(raw_fd(ends[lost][0].mirror.memory), 4096) == 0);
    const totals before = counted();
    kvlift_request *request = start_batch(all, NULL);
    CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_IO, "the file ends early");
    uint32_t bad[6];
    size_t count = 0;
    for (size_t i = 0; i < all.count; i++) {
        const modelled_copy *c = &copies[i];
        const bool is_lost = i % route_count == lost;
        (is_lost ? expect_failed_copy : expect_copy)(c->src, c->from, c->dst, c->to);
        for (uint32_t entry = 0; is_lost && entry < c->from.count; entry++)
            bad[count++] = first_block_of(i) + entry;
    }
    CHECK(bad_blocks_are(request, bad, count));
    for (size_t r = 0; r < route_count; r++) CHECK(mirror_matches(&ends[r][1].mirror));
    check_counted(before, KVLIFT_ERR_IO);
    kvlift_request_release(request);
    close_batch();
}

static bool is_gpu_alone(storage_pair route) {
    return bed.gpu && route.from < KVLIFT_STORAGE_FILE && route.to < KVLIFT_STORAGE_FILE;
}

/* Only the copies that the GPU makes alone cannot be stopped. */
static void cancel_before_it_starts(uint32_t flags) {
    CASE("a cancel with flags 0x%x", flags);
    open_batch(false);
    kvlift_request *head = start_trapped_request(bed.context);
    const totals before = counted();
    const kvlift_transfer_options options = {sizeof options, flags, .after = head};
    kvlift_request *request = start_batch(all, &options);
    for (size_t r = 0; r < route_count; r++)
        CHECK(counted().of[r].in_flight == before.of[r].in_flight + 1);
    CHECK_OK(kvlift_request_cancel(request));
    trap_open();
    wait_and_release(head);
    if (flags)
        CHECK(kvlift_request_wait_layer(request, layers_of_batch(all) - 1, PATIENCE) ==
              KVLIFT_ERR_CANCELLED);
    CHECK(kvlift_request_wait(request, PATIENCE) == KVLIFT_ERR_CANCELLED);

    uint32_t bad[3 * MOST_COPIES];
    size_t count = 0;
    for (size_t i = 0; i < all.count; i++) {
        if (is_gpu_alone(routes[i % route_count])) {
            expect_batch(ONE_COPY(copies[i]));
            continue;
        }
        expect_abandoned_batch(ONE_COPY(copies[i]));
        for (uint32_t entry = 0; entry < copies[i].from.count; entry++)
            bad[count++] = first_block_of(i) + entry;
    }
    CHECK(bad_blocks_are(request, bad, count) && batch_matches(all));
    const totals now = counted();
    for (size_t r = 0; r < route_count; r++)
        CHECK(now.of[r].cancellations == before.of[r].cancellations + 1 &&
              now.of[r].in_flight == 0);
    kvlift_request_release(request);
    close_batch();
}

int main(int argc, char **argv) {
    bed = testbed_open(argc, argv);
    for (uint32_t n = 0; n < (bed.gpu && !bed.owner ? 16 : 8); n++)
        numbering((n & 1 ? KVLIFT_FLAG_HASH_DESTINATION : 0) |
                      (n & 2 ? KVLIFT_FLAG_LAYER_DIGESTS : 0) | (n & 4 ? KVLIFT_FLAG_BY_LAYER : 0),
                  n & 8);
    /* Device memory and a peer leave no end for a file. */
    if (!(bed.gpu && bed.owner)) a_file_is_lost();
    cancel_before_it_starts(0);
    cancel_before_it_starts(KVLIFT_FLAG_BY_LAYER);
    testbed_close(&bed);
    return 0;
}
