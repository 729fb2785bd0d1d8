/* By-layer transfers that the GPU makes alone, with more layers and more blocks than one launch
 * carries. Each fits a held stream's queue, and a kernel that follows the wait for a layer sees
 * that layer's bytes. */
#include "support/batch.h"
#include "support/cuda.h"
#include "support/intercept.h"
#include "support/reader.h"
#include "support/storages.h"
#include "support/watch.h"

enum { PINNED = KVLIFT_STORAGE_PINNED, DEVICE = KVLIFT_STORAGE_DEVICE, MOST_MOVED = 1100 };

typedef struct job {
    uint32_t layers, blocks, region_bytes;
    /* Across the link. */
    int32_t method;
} job;

static const job JOBS[] = {
    {80, 24, 1024, KVLIFT_METHOD_KERNEL},         {300, 6, 1024, KVLIFT_METHOD_KERNEL},
    {32, 600, 64, KVLIFT_METHOD_KERNEL},          {3, MOST_MOVED, 1024, KVLIFT_METHOD_KERNEL},
    {3, 2, 256 << 10, KVLIFT_METHOD_COPY_ENGINE},
};

static kvlift_context *context;
static reader model;
static void *earlier_work;
static mirror src, dst;

/* The stream of the launch with this number, counted from 1, is held before it. */
static unsigned launches, held_launch;
static gate launch_gate;

static void before_launch(void *kernel, void *stream) {
    (void)kernel;
    if (++launches == held_launch) gate_hold(launch_gate, stream);
}

void *intercept(const char *name, void *real) { return watch_launches(name, real, before_launch); }

static void open_pools(const job *j, int32_t from, int32_t to) {
    kvlift_layout_config config = layered_config(2 * j->blocks, j->layers, j->region_bytes);
    dst = mirror_open(context, config, to, 1);
    config.kind = KVLIFT_LAYOUT_FULLY_CONTIGUOUS;
    src = mirror_open(context, config, from, 2);
}

static void close_pools(void) {
    mirror_close(&src);
    mirror_close(&dst);
}

/* From every second block to every second one, each time in another order. It is made in the model.
 */
static modelled_copy next_copy(uint32_t count) {
    static uint32_t ids[2][MOST_MOVED], calls;
    calls++;
    for (uint32_t i = 0; i < count; i++) {
        ids[0][i] = 2 * ((i + calls) % count);
        ids[1][i] = 2 * (count - 1 - i) + 1;
    }
    const modelled_copy c = {&src,
                             &dst,
                             {.pool = src.pool, .ids = ids[0], .count = count},
                             {.pool = dst.pool, .ids = ids[1], .count = count}};
    expect_batch(ONE_COPY(c));
    return c;
}

static kvlift_transfer_options by_layer(uint32_t flags) {
    return (kvlift_transfer_options){sizeof(kvlift_transfer_options), KVLIFT_FLAG_BY_LAYER | flags,
                                     .stream = earlier_work};
}

static void read_as_it_arrives(const job *j, uint32_t flags) {
    CASE("%u layers of %u blocks, storage %d to %d, flags 0x%x", j->layers, j->blocks, src.storage,
         dst.storage, flags);
    const modelled_copy c = next_copy(j->blocks);
    kvlift_transfer_options options = by_layer(KVLIFT_FLAG_START_AFTER | flags);
    CHECK(route_of(c.from, c.to, &options).method ==
          (src.storage == dst.storage ? KVLIFT_METHOD_KERNEL : j->method));
    const digest_list digests = flags ? digests_of_batch(ONE_COPY(c), flags) : (digest_list){0};
    options.expected_digests = digests.digests;

    const gate held = gate_new();
    gate_hold(held, earlier_work);
    kvlift_request *request = start_copy(c.from, c.to, &options);
    CHECK(kvlift_request_wait_layer(request, 0, 0) == KVLIFT_ERR_TIMEOUT);
    /* The reader's own work may fill its queue. */
    gate_open_soon(held);
    reader_queue(&model, request, j->layers, &dst);
    for (uint32_t layer = 0; layer < j->layers; layer++)
        CHECK_OK(kvlift_request_wait_layer(request, layer, PATIENCE));
    wait_and_release(request);
    CHECK(reader_saw(&model, &dst));
    CHECK(mirror_matches(&dst));
    free_digest_list(digests);
}

/* A kernel reports its own layers, so the last launch is what can be held back. */
static void last_launch_is_held(const job *j) {
    CASE("%s, storage %d to %d", __func__, src.storage, dst.storage);
    const kvlift_transfer_options options = by_layer(KVLIFT_FLAG_START_AFTER);
    modelled_copy c = next_copy(j->blocks);
    launches = 0;
    copy_and_wait(c.from, c.to, &options);
    CHECK(launches > 1 && launches < 10);

    c = next_copy(j->blocks);
    launch_gate = gate_new();
    held_launch = launches;
    launches = 0;
    kvlift_request *request = start_copy(c.from, c.to, &options);
    CHECK(launches == held_launch);
    held_launch = 0;
    CHECK_OK(kvlift_stream_wait_layer(model.stream, request, 10));
    CHECK_CUDA(cuStreamSynchronize(model.stream));
    CHECK_OK(kvlift_stream_wait_layer(model.stream, request, j->layers - 1));
    uint32_t arrived = 0;
    while (kvlift_request_wait_layer(request, arrived, 20 * MILLISECOND) == KVLIFT_OK)
        CHECK(layer_matches(ONE_COPY(c), arrived++));
    CHECK(arrived > 10 && arrived < j->layers && cuStreamQuery(model.stream) == CUDA_NOT_READY);
    gate_open(launch_gate);
    CHECK_CUDA(cuStreamSynchronize(model.stream));
    CHECK(mirror_matches(&dst));
    wait_and_release(request);
}

/* Staging and hashing have a stream each, beside the link's. Whichever kernel is late, no layer
 * arrives early, no digest is of old bytes, and the request does not end. */
static void each_staged_launch_is_held(const job *j, uint32_t flags) {
    kvlift_transfer_options options = by_layer(0);
    options.flags = flags | KVLIFT_FLAG_START_AFTER | KVLIFT_FLAG_LAYER_DIGESTS;
    options.preferences =
        &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = j->method};
    /* The first round holds none. */
    for (unsigned held = 0; held == 0 || held <= launches; held++) {
        CASE("launch %u is held, storage %d to %d, flags 0x%x", held, src.storage, dst.storage,
             flags);
        const modelled_copy c = next_copy(j->blocks);
        const digest_list digests = digests_of_batch(ONE_COPY(c), options.flags);
        options.expected_digests = digests.digests;
        launch_gate = gate_new();
        held_launch = held;
        launches = 0;
        kvlift_request *request = start_copy(c.from, c.to, &options);
        held_launch = 0;
        CHECK(launches > 5 && launches >= held);
        if (held > 0) CHECK(kvlift_request_wait(request, 10 * MILLISECOND) == KVLIFT_ERR_TIMEOUT);
        for (uint32_t layer = 0; flags & KVLIFT_FLAG_BY_LAYER && layer < j->layers; layer++) {
            const kvlift_status status = kvlift_request_wait_layer(request, layer, 0);
            CHECK(status == KVLIFT_ERR_TIMEOUT ||
                  (status == KVLIFT_OK && layer_matches(ONE_COPY(c), layer)));
        }
        gate_open(launch_gate);
        wait_and_release(request);
        CHECK(mirror_matches(&dst));
        free_digest_list(digests);
    }
}

static void late_kernels(void) {
    kvlift_context *usual = context;
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.staging_slot_bytes = 128 << 10;
    CHECK_OK(kvlift_context_new(&options, &context));
    const job j = {8, 24, 2048, KVLIFT_METHOD_STAGED};
    for (int is_load = 0; is_load < 2; is_load++) {
        open_pools(&j, is_load ? PINNED : DEVICE, is_load ? DEVICE : PINNED);
        each_staged_launch_is_held(&j, 0);
        each_staged_launch_is_held(&j, KVLIFT_FLAG_BY_LAYER);
        close_pools();
    }
    kvlift_context_release(context);
    context = usual;
}

/* Only 64 transfers in flight can have a kernel count their layers. */
static void many_in_flight(void) {
    enum { TRANSFERS = 70 };
    CASE("%s", __func__);
    open_pools(&(job){.layers = 3, .blocks = TRANSFERS, .region_bytes = 1024}, PINNED, DEVICE);
    kvlift_transfer_options options = by_layer(KVLIFT_FLAG_STREAM);
    options.preferences =
        &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = KVLIFT_METHOD_KERNEL};
    kvlift_request *requests[TRANSFERS];
    const gate held = gate_new();
    gate_hold(held, earlier_work);
    for (uint32_t i = 0; i < TRANSFERS; i++) {
        requests[i] = start_copy(BLOCKS(src.pool, i), BLOCKS(dst.pool, 2 * i), &options);
        expect_copy(&src, BLOCKS(NULL, i), &dst, BLOCKS(NULL, 2 * i));
    }
    /* Unlike a thread, a stream would never go on if only the request ended. */
    CHECK_OK(kvlift_stream_wait_layer(model.stream, requests[0], 2));
    CHECK_OK(kvlift_stream_wait_layer(model.stream, requests[TRANSFERS - 1], 2));
    CHECK(kvlift_request_wait_layer(requests[TRANSFERS - 1], 0, 0) == KVLIFT_ERR_TIMEOUT);
    gate_open(held);
    CHECK_CUDA(cuStreamSynchronize(model.stream));
    CHECK(mirror_matches(&dst));
    for (size_t i = 0; i < TRANSFERS; i++) wait_and_release(requests[i]);
    close_pools();
}

int main(void) {
    use_many_hardware_queues();
    require_gpu();
    context = new_context();
    kvlift_gpu_info gpu = KVLIFT_GPU_INFO_INIT;
    CHECK_OK(kvlift_context_get_gpu_info(context, &gpu));
    model = reader_open(16 << 20);
    earlier_work = new_stream();
    static const int32_t DIRECTIONS[][2] = {{PINNED, DEVICE}, {DEVICE, PINNED}, {DEVICE, DEVICE}};
    for (const job *j = JOBS; j < JOBS + COUNT(JOBS); j++) {
        /* Without that call, the copy engine needs longer runs. */
        if (j->method == KVLIFT_METHOD_COPY_ENGINE && !gpu.has_batch_copy) continue;
        for (size_t d = 0; d < COUNT(DIRECTIONS); d++) {
            open_pools(j, DIRECTIONS[d][0], DIRECTIONS[d][1]);
            read_as_it_arrives(j, 0);
            if (d == 0) read_as_it_arrives(j, KVLIFT_FLAG_LAYER_DIGESTS);
            if (j->layers == 300 && src.storage != dst.storage) last_launch_is_held(j);
            CHECK(mirror_matches(&src));
            close_pools();
        }
    }
    late_kernels();
    many_in_flight();
    reader_close(&model);
    kvlift_context_release(context);
    return 0;
}
