/* A batch with one bad copy is refused whole, wherever that stands. The message names the copy, and
 * no byte, digest or counter changes. Waits for layers that a request does not have are refused
 * too. With "gpu" the good copies have device memory, and with "peers" a peer. */
#include "support/cuda.h"
#include "support/ends.h"

enum { MOST_ROUTES = 8, UNWRITTEN = 0xee };

static testbed bed;
static pool_end ends[MOST_ROUTES][2];
static modelled_copy good[MOST_ROUTES];

static uint64_t requests_so_far(void) {
    uint64_t sum = 0;
    for (int32_t pair = 0; pair < 25; pair++) {
        kvlift_counters counters = KVLIFT_COUNTERS_INIT;
        CHECK_OK(kvlift_context_get_counters(bed.context, 1 + pair / 5, 1 + pair % 5, &counters));
        sum += counters.requests;
    }
    return sum;
}

/* The bad copy goes at each place among the good ones, from `first` on. `cause` has a %zu for that
 * place. */
static void refused_from(size_t first, kvlift_copy bad, kvlift_status status, const char *cause) {
    const uint64_t before = requests_so_far();
    for (size_t place = first; place <= bed.route_count; place++) {
        char text[160];
        snprintf(text, sizeof text, cause, place);
        CASE("%s", text);
        kvlift_copy copies[MOST_ROUTES + 1];
        for (size_t i = 0; i < bed.route_count; i++)
            copies[i + (i >= place)] = (kvlift_copy){good[i].from, good[i].to};
        copies[place] = bad;
        kvlift_digest digests[4 * MOST_ROUTES];
        const kvlift_transfer_options options = {
            sizeof options, .digests_out = memset(digests, UNWRITTEN, sizeof digests)};
        kvlift_request *request = NULL;
        CHECK_REFUSED(kvlift_transfer_batch(copies, bed.route_count + 1, &options, &request),
                      status, text);
        CHECK(!request && all_bytes_are(digests, sizeof digests, UNWRITTEN));
    }
    CHECK(batch_matches((batch){good, bed.route_count}) && requests_so_far() == before);
}

static void refused(kvlift_blocks from, kvlift_blocks to, kvlift_status status, const char *cause) {
    refused_from(0, (kvlift_copy){from, to}, status, cause);
}

static void bad_copies(void) {
    const kvlift_pool *src = ends[0][0].pool, *dst = ends[0][1].pool;
    refused(BLOCKS(src, 4, 8), BLOCKS(dst, 4, 5), KVLIFT_ERR_OUT_OF_RANGE,
            "copies[%zu]: src.ids[1] is 8");
    refused(
        BLOCKS(src, 4), BLOCKS(dst, KVLIFT_SKIPPED_ID), KVLIFT_ERR_OUT_OF_RANGE,
        "copies[%zu]: dst.ids[0] is 4294967295, but the pool has 8 blocks (0 to 7); KVLIFT_FLAG_SKIP_IDS");
    kvlift_blocks too_deep = BLOCKS(dst, 4);
    too_deep.layers = RANGE(1, 3);
    refused(BLOCKS(src, 4), too_deep, KVLIFT_ERR_OUT_OF_RANGE, "copies[%zu]: dst.layers is [1, 3)");
    refused(BLOCKS(src, 4), BLOCKS(dst, 4, 5), KVLIFT_ERR_SHAPE_MISMATCH,
            "copies[%zu]: src selects");
    refused(BLOCKS(src, 4, 5), BLOCKS(dst, 6, 6), KVLIFT_ERR_OVERLAP,
            "copies[%zu]: dst.ids[0] and dst.ids[1] are both 6");
    refused(BLOCKS(NULL, 4), BLOCKS(dst, 4), KVLIFT_ERR_INVALID_ARGUMENT,
            "copies[%zu]: src.pool is NULL");

    mirror gone = mirror_open(bed.context, default_config(), KVLIFT_STORAGE_SYSTEM, 40);
    CHECK_OK(kvlift_pool_unregister(gone.pool, PATIENCE));
    refused(BLOCKS(gone.pool, 0), BLOCKS(dst, 4), KVLIFT_ERR_INVALID_ARGUMENT,
            "copies[%zu]: src.pool");
    CHECK(strstr(kvlift_last_error(), "unregistered"));
    mirror_close(&gone);

    kvlift_context *another = new_context();
    mirror foreign = mirror_open(another, default_config(), KVLIFT_STORAGE_SYSTEM, 41);
    refused(BLOCKS(foreign.pool, 0), BLOCKS(dst, 4), KVLIFT_ERR_INVALID_ARGUMENT,
            "copies[%zu]: dst.pool belongs to another context");
    refused_from(1, (kvlift_copy){BLOCKS(foreign.pool, 0), BLOCKS(foreign.pool, 1)},
                 KVLIFT_ERR_INVALID_ARGUMENT,
                 "copies[%zu] has pools of another context than copies[0]");
    CHECK(mirror_matches(&foreign));
    mirror_close(&foreign);
    kvlift_context_release(another);
}

/* One cell of a block is enough. Each good copy reads blocks 0 and 1, and writes 2 and 3. */
static void overlaps(void) {
    mirror spare = mirror_open(bed.context, default_config(), KVLIFT_STORAGE_SYSTEM, 42);
    kvlift_blocks cell = {spare.pool,  IDS(0),      1,          RANGE(1, 2),
                          RANGE(1, 2), RANGE(3, 4), RANGE(1, 2)},
                  shared = cell;
    for (size_t r = 0; r < bed.route_count; r++) {
        shared.pool = ends[r][1].pool;
        shared.ids = IDS(3);
        refused(cell, shared, KVLIFT_ERR_OVERLAP, "copies[%zu].dst.ids[0] (block 3)");
        CHECK(strstr(kvlift_last_error(), ".dst.ids[1] (block 3)") &&
              strstr(kvlift_last_error(), "write a byte once"));
        refused(shared, cell, KVLIFT_ERR_OVERLAP, "overlaps copies[%zu].src.ids[0] (block 3)");
        CHECK(strstr(kvlift_last_error(), "may not write what it reads"));
    }
    CHECK(mirror_matches(&spare));
    mirror_close(&spare);
}

static void waits_for_layers(void) {
    CASE("%s", __func__);
    mirror m = mirror_open(bed.context, default_config(), KVLIFT_STORAGE_SYSTEM, 43);
    const kvlift_blocks from = BLOCKS(m.pool, 0), to = BLOCKS(m.pool, 1);
    const kvlift_transfer_options by_layer = {sizeof by_layer, .flags = KVLIFT_FLAG_BY_LAYER};
    CHECK_REFUSED(kvlift_transfer(&from, &to, &by_layer, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "KVLIFT_FLAG_BY_LAYER");
    CHECK_REFUSED(
        kvlift_fill(&to,
                    &(kvlift_fill_options){sizeof(kvlift_fill_options), .flags = by_layer.flags},
                    NULL),
        KVLIFT_ERR_UNSUPPORTED, "options.flags is 0x40");
    CHECK(mirror_matches(&m));

    kvlift_request *whole = start_copy(from, BLOCKS(m.pool, 2), NULL),
                   *layered = start_copy(from, to, &by_layer);
    CHECK_REFUSED(kvlift_request_wait_layer(whole, 0, 0), KVLIFT_ERR_UNSUPPORTED,
                  "KVLIFT_FLAG_BY_LAYER");
    CHECK_REFUSED(kvlift_stream_wait_layer(NULL, whole, 0), KVLIFT_ERR_UNSUPPORTED,
                  "KVLIFT_FLAG_BY_LAYER");
    CHECK_REFUSED(kvlift_request_wait_layer(layered, 2, 0), KVLIFT_ERR_OUT_OF_RANGE,
                  "layer is 2, but the request selects 2");
    CHECK(kvlift_request_wait_layer(layered, UINT32_MAX, KVLIFT_FOREVER) ==
          KVLIFT_ERR_OUT_OF_RANGE);
    if (bed.gpu)
        CHECK_REFUSED(kvlift_stream_wait_layer(NULL, layered, 2), KVLIFT_ERR_OUT_OF_RANGE,
                      "layer is 2");
    wait_and_release(whole);
    wait_and_release(layered);
    mirror_close(&m);
}

int main(int argc, char **argv) {
    static const uint32_t READ[] = {0, 1}, WRITTEN[] = {2, 3};
    bed = testbed_open(argc, argv);
    for (size_t r = 0; r < bed.route_count; r++) {
        ends[r][0] = end_open(&bed, default_config(), bed.routes[r].from, 2 * r);
        ends[r][1] = end_open(&bed, default_config(), bed.routes[r].to, 2 * r + 1);
        good[r] = (modelled_copy){&ends[r][0].mirror,
                                  &ends[r][1].mirror,
                                  {.pool = ends[r][0].pool, .ids = READ, .count = 2},
                                  {.pool = ends[r][1].pool, .ids = WRITTEN, .count = 2}};
    }
    bad_copies();
    overlaps();
    waits_for_layers();

    CASE("the good copies alone");
    const batch b = {good, bed.route_count};
    wait_and_release(start_batch(b, NULL));
    expect_batch(b);
    CHECK(batch_matches(b));
    for (size_t i = 0; i < 2 * bed.route_count; i++) end_close(&ends[i / 2][i % 2]);
    testbed_close(&bed);
    return 0;
}
