/* While a late layer is held back, the earlier ones arrive and their waiters go on, and nobody who
 * waits for it or a later one does. That also holds beside a copy with fewer layers or with more,
 * and after a block has gone bad.
 *
 * With "gpu" a stream waits for each layer too, and a kernel then reads it. With "peers" one end is
 * a peer's. */
#include "layer_holds.h"
#include "support/cuda.h"
#include "support/ends.h"
#include "support/forbid.h"
#include "support/reader.h"

#include <errno.h>

/* With fewer than eight layers, files and peers deliver one at a time too. */
enum { LAYERS = 6, HELD = 4, BAD_LAYER = 1, BAD_ENTRY = 2, MOVED = 8, REGION = 16 << 10 };

/* No two are neighbours, so a peer's pool is not accessed in place, but copied by its owner's
 * threads. */
static const uint32_t ODD[MOVED] = {15, 1, 13, 3, 11, 5, 9, 7},
                      EVEN[MOVED] = {0, 4, 8, 12, 2, 6, 10, 14};

typedef struct scenario {
    const char *name;
    /* Of a second copy, if there is one. It takes the same route, or one within system memory. */
    uint32_t other_layers;
    bool other_is_on_host;
    /* What a block of BAD_LAYER causes. */
    kvlift_status failure;
} scenario;

static const scenario SCENARIOS[] = {
    {.name = "alone"},
    {"beside a shorter copy", .other_layers = 2},
    {"beside a longer copy", .other_layers = 7},
    {"beside a longer copy on the host", .other_layers = 7, .other_is_on_host = true},
    {"after a wrong digest", .failure = KVLIFT_ERR_DIGEST_MISMATCH},
    {"after a failed read", .failure = KVLIFT_ERR_IO},
};

static testbed bed;
static reader model;
static void *earlier_work;
static bool has_io_uring = true;

static bool has(storage_pair route, int32_t storage) {
    return route.from == storage || route.to == storage;
}

static modelled_copy open_copy(pool_end ends[2], storage_pair route, uint32_t layers) {
    kvlift_layout_config config = layered_config(2 * MOVED, layers, REGION);
    ends[0] = end_open(&bed, config, route.from, layers);
    /* The CPU then reorders the cells between a file and memory, where it can be stopped. */
    if (has(route, KVLIFT_STORAGE_FILE) && has_io_uring) config.head_order = KVLIFT_HEAD_ORDER_HND;
    ends[1] = end_open(&bed, config, route.to, 10 + layers);
    return (modelled_copy){&ends[0].mirror,
                           &ends[1].mirror,
                           {.pool = ends[0].pool, .ids = ODD, .count = MOVED},
                           {.pool = ends[1].pool, .ids = EVEN, .count = MOVED}};
}

static void hold(storage_pair route, const modelled_copy *c) {
    if (has(route, KVLIFT_STORAGE_FILE) && !has_io_uring)
        hold_in_file(route.from == KVLIFT_STORAGE_FILE ? c->src : c->dst, HELD);
    else if (has(route, KVLIFT_STORAGE_REMOTE))
        hold_in_memory(route.from == KVLIFT_STORAGE_REMOTE ? c->src : c->dst, HELD);
    else if (has(route, KVLIFT_STORAGE_SYSTEM))
        hold_in_memory(route.from == KVLIFT_STORAGE_SYSTEM ? c->src : c->dst, HELD);
    else hold_on_gpu(HELD);
}

/* The stream's waits are all queued before any layer can arrive. */
static kvlift_request *start(batch b, kvlift_transfer_options options) {
    if (!bed.gpu) return start_batch(b, &options);
    const gate earlier = gate_new();
    gate_hold(earlier, earlier_work);
    kvlift_request *request = start_batch(b, &options);
    reader_queue(&model, request, layers_of_batch(b), b.copies[0].dst);
    CHECK(kvlift_request_wait_layer(request, 0, MILLISECOND) == KVLIFT_ERR_TIMEOUT &&
          !model.passed[0]);
    gate_open(earlier);
    return request;
}

static void check_while_held(const kvlift_request *request, batch intact, kvlift_status failure) {
    for (uint32_t layer = 0; layer < HELD; layer++) {
        const kvlift_status status = kvlift_request_wait_layer(request, layer, PATIENCE);
        /* A failed read is known as soon as it happens, and a wrong digest only with its layer. */
        if (layer >= BAD_LAYER) CHECK(status == failure);
        else CHECK(status == KVLIFT_OK || (failure == KVLIFT_ERR_IO && status == failure));
        CHECK(layer_matches(intact, layer));
    }
    if (bed.gpu) reader_await(&model, HELD - 1);
    hold_await();
    CHECK_REFUSED(kvlift_request_wait_layer(request, HELD, 10 * MILLISECOND), KVLIFT_ERR_TIMEOUT,
                  "layer 4 has not arrived");
    for (uint32_t layer = HELD; layer < layers_of_batch(intact); layer++) {
        CHECK(kvlift_request_wait_layer(request, layer, 0) == KVLIFT_ERR_TIMEOUT);
        CHECK(!bed.gpu || !model.passed[layer]);
    }
    CHECK(kvlift_request_wait(request, 0) == KVLIFT_ERR_TIMEOUT);
}

static void run(storage_pair route, int32_t method, const scenario *s) {
    CASE("storage %d to %d, method %d, io_uring %d, %s", route.from, route.to, method, has_io_uring,
         s->name);
    static pool_end ends[4];
    const storage_pair on_host = {KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_SYSTEM};
    modelled_copy copies[2] = {open_copy(ends, route, LAYERS)};
    if (s->other_layers)
        copies[1] = open_copy(ends + 2, s->other_is_on_host ? on_host : route, s->other_layers);
    const batch b = {copies, s->other_layers ? 2 : 1};

    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.flags = KVLIFT_FLAG_BY_LAYER | (bed.gpu ? KVLIFT_FLAG_START_AFTER : 0);
    options.stream = earlier_work;
    options.preferences = &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = method};
    /* Making staging, or the driver's first use of a kind of copy, could wait for a held stream. */
    wait_and_release(start_batch(b, &options));
    expect_batch(b);
    for (size_t i = 0; i < b.count; i++) copies[i].to.ids = ODD;

    digest_list digests = {0};
    if (s->failure == KVLIFT_ERR_DIGEST_MISMATCH) {
        options.flags |= KVLIFT_FLAG_LAYER_DIGESTS;
        digests = digests_of_batch(b, options.flags);
        digests.digests[BAD_ENTRY * LAYERS + BAD_LAYER].bytes[9] ^= 1;
        options.expected_digests = digests.digests;
    }
    /* A block that cannot be read is left out of the model until the end. */
    uint32_t readable[MOVED];
    memcpy(readable, ODD, sizeof readable);
    if (s->failure == KVLIFT_ERR_IO) {
        fail_reads_of(copies[0].src, ODD[BAD_ENTRY], BAD_LAYER);
        readable[BAD_ENTRY] = KVLIFT_SKIPPED_ID;
    }
    copies[0].from.ids = readable;
    expect_batch(b);

    copies[0].from.ids = ODD;
    hold(route, &copies[0]);
    kvlift_request *request = start(b, options);
    copies[0].from.ids = readable;
    check_while_held(request, b, s->failure);

    hold_open();
    CHECK(kvlift_request_wait_layer(request, layers_of_batch(b) - 1, PATIENCE) == s->failure);
    CHECK(layer_matches(b, HELD) && layer_matches(b, layers_of_batch(b) - 1));
    CHECK(kvlift_request_wait(request, PATIENCE) == s->failure);
    CHECK(bad_blocks_are(request, IDS(BAD_ENTRY), s->failure != KVLIFT_OK));
    if (s->failure == KVLIFT_ERR_IO)
        expect_failed_copy(copies[0].src, BLOCKS(NULL, ODD[BAD_ENTRY]), copies[0].dst,
                           BLOCKS(NULL, ODD[BAD_ENTRY]));
    CHECK(batch_matches(b) && (!bed.gpu || reader_saw(&model, copies[0].dst)));
    kvlift_request_release(request);
    free_digest_list(digests);
    for (size_t i = 0; i < 2 * b.count; i++) end_close(&ends[i]);
}

static void run_route(storage_pair route) {
    const bool is_gpu_alone =
        bed.gpu && !has(route, KVLIFT_STORAGE_FILE) && !has(route, KVLIFT_STORAGE_REMOTE);
    for (const scenario *s = SCENARIOS; s < SCENARIOS + COUNT(SCENARIOS); s++) {
        if (s->failure == KVLIFT_ERR_IO && (route.from != KVLIFT_STORAGE_FILE || has_io_uring))
            continue;
        if (!is_gpu_alone) {
            run(route, KVLIFT_METHOD_AUTOMATIC, s);
            continue;
        }
        run(route, KVLIFT_METHOD_COPY_ENGINE, s);
        run(route, KVLIFT_METHOD_STAGED, s);
        /* Otherwise one kernel makes all the layers, and gpu/layer_loads.c holds that. */
        if (s->failure) run(route, KVLIFT_METHOD_KERNEL, s);
    }
}

int main(int argc, char **argv) {
    for (int round = 0; round < 2; round++) {
        has_io_uring = round == 0;
        if (!has_io_uring) forbid(SYS_io_uring_setup, EPERM);
        bed = testbed_open(argc, argv);
        if (bed.gpu && round == 0) {
            model = reader_open(4 << 20);
            earlier_work = new_stream();
        }
        for (const storage_pair *r = bed.routes; r < bed.routes + bed.route_count; r++) {
            const bool has_file = has(*r, KVLIFT_STORAGE_FILE),
                       has_memory =
                           has(*r, KVLIFT_STORAGE_SYSTEM) || has(*r, KVLIFT_STORAGE_REMOTE);
            if (!is_blocking(*r) && (has_io_uring ? !has_file || has_memory : has_file))
                run_route(*r);
        }
        testbed_close(&bed);
    }
    if (bed.gpu) reader_close(&model);
    return 0;
}
