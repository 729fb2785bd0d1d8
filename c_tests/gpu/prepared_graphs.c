/* A CUDA graph captures launches of prepared transfers. Each replay reads the ids on the GPU anew,
 * and keeps the ids that were on the host. No other call can be captured, and none that is refused
 * harms the capture. */
#include "support/cuda.h"
#include "support/draw.h"
#include "support/launches.h"
#include "support/storages.h"

enum {
    SYSTEM = KVLIFT_STORAGE_SYSTEM,
    PINNED = KVLIFT_STORAGE_PINNED,
    DEVICE = KVLIFT_STORAGE_DEVICE
};
enum { LAYERS = 3, REPLAYS = 6, GLOBAL_CAPTURE = 0 };

static kvlift_context *context;
static void *stream;

static void *end_capture(void) {
    void *graph = NULL, *executable = NULL;
    CHECK_CUDA(cuStreamEndCapture(stream, &graph));
    CHECK_CUDA(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK_CUDA(cuGraphDestroy(graph));
    return executable;
}

static void replay(void *graph) {
    CHECK_CUDA(cuGraphLaunch(graph, stream));
    CHECK_CUDA(cuStreamSynchronize(stream));
}

static void capture(const prepared_copy *p, const launch_ids *ids, const kvlift_range *layers) {
    const kvlift_launch launch = launch_of(ids, layers, stream);
    CHECK_OK(kvlift_prepared_launch(p->handle, &launch, NULL));
}

/* One graph loads blocks layer by layer, copies within the GPU, and offloads. Each step reads
 * blocks that the one before may have written. */
static void with_new_ids(uint32_t id_bytes) {
    CASE("the capture, with ids of %u bytes", id_bytes);
    kvlift_layout_config config = layered_config(200, LAYERS, 656 * 4);
    mirror device = mirror_open(context, config, DEVICE, 1);
    config.kind = KVLIFT_LAYOUT_FULLY_CONTIGUOUS;
    mirror host = mirror_open(context, config, PINNED, 2);
    const prepared_copy steps[] = {prepare(any_blocks(&host, &device), KVLIFT_FLAG_SKIP_IDS, 0),
                                   prepare(any_blocks(&device, &device), KVLIFT_FLAG_SKIP_IDS, 0),
                                   prepare(any_blocks(&device, &host), KVLIFT_FLAG_SKIP_IDS, 0)};
    launch_ids ids[COUNT(steps)];
    for (size_t i = 0; i < COUNT(steps); i++) {
        ids[i] = ids_open(70, id_bytes, DEVICE, DEVICE);
        ids_draw(&ids[i], &steps[i], false);
    }
    CHECK_CUDA(cuStreamBeginCapture_v2(stream, GLOBAL_CAPTURE));
    for (uint32_t layer = 0; layer < LAYERS; layer++)
        capture(&steps[0], &ids[0], RANGE(layer, layer + 1));
    capture(&steps[1], &ids[1], NULL);
    capture(&steps[2], &ids[2], NULL);
    void *graph = end_capture();
    CHECK_CUDA(cuCtxSynchronize());
    CHECK(mirror_matches(&device) && mirror_matches(&host));

    /* In every second replay, one of the steps has an id outside its pool. */
    for (size_t round = 0; round < REPLAYS; round++) {
        CASE("replay %zu, with ids of %u bytes", round, id_bytes);
        const size_t bad_step = round % 2 ? SIZE_MAX : round / 2;
        for (size_t i = 0; i < COUNT(steps); i++) {
            ids_draw(&ids[i], &steps[i], round > 0);
            if (i == bad_step) {
                ids[i].values[i % 2][69] = config.num_blocks;
                ids[i].values[1 - i % 2][69] = 0;
                ids_store(&ids[i]);
            }
            expect_launch(&steps[i], &ids[i], NULL);
        }
        replay(graph);
        CHECK(mirror_matches(&device));
        CHECK(mirror_matches(&host));
        for (size_t i = 0; i < COUNT(steps); i++)
            CHECK(kvlift_prepared_check(steps[i].handle) ==
                  (i == bad_step ? KVLIFT_ERR_OUT_OF_RANGE : KVLIFT_OK));
    }

    CASE("unregistering while a graph may run");
    CHECK_REFUSED(kvlift_pool_unregister(host.pool, MILLISECOND), KVLIFT_ERR_TIMEOUT,
                  "still in use");
    CHECK_CUDA(cuGraphExecDestroy(graph));
    for (size_t i = 0; i < COUNT(steps); i++) {
        kvlift_prepared_release(steps[i].handle);
        ids_close(&ids[i]);
    }
    CHECK_OK(kvlift_pool_unregister(host.pool, PATIENCE));
    CHECK_OK(kvlift_pool_unregister(device.pool, PATIENCE));
    mirror_close(&host);
    mirror_close(&device);
}

/* Too many for one launch, and there is no table to keep them in. Staging is wanted, but cannot be
 * used either. */
static void with_fixed_ids(int32_t src_ids_in, int32_t dst_ids_in) {
    CASE("ids in storage %d and %d", src_ids_in, dst_ids_in);
    mirror host = mirror_open(context, sized_config(2000, 64), PINNED, 3),
           device = mirror_open(context, host.config, DEVICE, 4);
    const prepared_copy p =
        prepare(any_blocks(&host, &device), KVLIFT_FLAG_SKIP_IDS, KVLIFT_METHOD_STAGED);
    launch_ids ids = ids_open(1500, 4, src_ids_in, dst_ids_in);
    ids_draw(&ids, &p, true);
    CHECK_CUDA(cuStreamBeginCapture_v2(stream, GLOBAL_CAPTURE));
    capture(&p, &ids, NULL);
    void *graph = end_capture();

    for (int round = 0; round < 2; round++) {
        /* The lists get new ids, but the model keeps those that were on the host. */
        launch_ids drawn = ids;
        uint64_t unused[2][1500];
        for (int end = 0; end < 2; end++)
            if (ids.storages[end] != DEVICE) drawn.values[end] = unused[end];
        ids_draw(&drawn, &p, true);
        for (size_t i = 0; i < host.size; i++) host.expected[i]++;
        mirror_store(&host);
        replay(graph);
        expect_launch(&p, &ids, NULL);
        CHECK(mirror_matches(&device) && mirror_matches(&host));
    }
    CHECK_OK(kvlift_prepared_check(p.handle));
    CHECK_CUDA(cuGraphExecDestroy(graph));
    kvlift_prepared_release(p.handle);
    ids_close(&ids);
    mirror_close(&host);
    mirror_close(&device);
}

static void what_cannot_be_captured(void) {
    CASE("%s", __func__);
    mirror m = mirror_open(context, default_config(), DEVICE, 5);
    const prepared_copy p = prepare(any_blocks(&m, &m), 0, 0);
    launch_ids ids = ids_open(2, 4, SYSTEM, SYSTEM);
    const kvlift_copy copy = {BLOCKS(m.pool, 0), BLOCKS(m.pool, 1)};
    kvlift_transfer_options options = {sizeof options, .flags = KVLIFT_FLAG_BY_LAYER};
    kvlift_request *by_layer = start_copy(copy.src, copy.dst, &options), *request = NULL;
    CHECK_OK(kvlift_request_wait(by_layer, PATIENCE));
    expect_copy(&m, copy.src, &m, copy.dst);
    ids_draw(&ids, &p, false);
    const kvlift_launch launch = launch_of(&ids, NULL, stream);
    options = on_stream(stream);

    CHECK_CUDA(cuStreamBeginCapture_v2(stream, GLOBAL_CAPTURE));
    CHECK_REFUSED(kvlift_prepared_launch(p.handle, &launch, &request), KVLIFT_ERR_UNSUPPORTED,
                  "capture");
    CHECK_REFUSED(kvlift_transfer_batch(&copy, 1, &options, NULL), KVLIFT_ERR_UNSUPPORTED,
                  "capture");
    CHECK_REFUSED(kvlift_stream_wait_layer(stream, by_layer, 0), KVLIFT_ERR_UNSUPPORTED, "capture");
    CHECK_REFUSED(kvlift_transfer_spans(context, (void *[]){m.memory + m.lead},
                                        (const void *[]){m.memory + m.lead + 64}, &(size_t){16}, 1,
                                        stream, NULL),
                  KVLIFT_ERR_UNSUPPORTED, "capture");
    capture(&p, &ids, NULL);
    void *graph = end_capture();
    CHECK(!request && mirror_matches(&m));
    replay(graph);
    expect_launch(&p, &ids, NULL);
    CHECK(mirror_matches(&m));

    CHECK_CUDA(cuGraphExecDestroy(graph));
    kvlift_request_release(by_layer);
    kvlift_prepared_release(p.handle);
    ids_close(&ids);
    mirror_close(&m);
}

int main(void) {
    require_gpu();
    context = new_context();
    stream = new_stream();
    draw_from(1);
    with_new_ids(4);
    with_new_ids(8);
    with_fixed_ids(SYSTEM, PINNED);
    with_fixed_ids(SYSTEM, DEVICE);
    with_fixed_ids(DEVICE, PINNED);
    what_cannot_be_captured();
    kvlift_context_release(context);
    return 0;
}
