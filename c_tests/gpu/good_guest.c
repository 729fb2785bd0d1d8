/* kvlift leaves the caller's CUDA state alone: its current context, its graph captures, and after
 * the last release, its GPU's memory. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <pthread.h>

static kvlift_context *context;
static mirror host, device;

/* Pins, allocates staging and copies, with `wanted` as the thread's current context. */
static void *work_under(void *wanted) {
    static uint32_t round;
    void *current = NULL;
    kvlift_memory *pinned = NULL;
    kvlift_digest digest;
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    preferences.gpu_method = KVLIFT_METHOD_STAGED;
    options.preferences = &preferences;
    CHECK_CUDA(cuCtxSetCurrent(wanted));
    CHECK_OK(kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, 1 << 20, &pinned));
    const kvlift_blocks from = BLOCKS(host.pool, round), to = BLOCKS(device.pool, 7 - round);
    round++;
    copy_and_wait(from, to, &options);
    expect_copy(&host, from, &device, to);
    CHECK_OK(kvlift_checksum(&to, NULL, &digest));
    CHECK(cuCtxGetCurrent(&current) == 0 && current == wanted);
    return pinned;
}

static kvlift_memory *on_a_new_thread(void *wanted) {
    pthread_t thread;
    void *pinned = NULL;
    CHECK(pthread_create(&thread, NULL, work_under, wanted) == 0 &&
          pthread_join(thread, &pinned) == 0);
    return pinned;
}

static void graph_capture(void) {
    const kvlift_transfer_options options = on_stream(new_stream());
    void *graph = NULL;
    CHECK_CUDA(cuStreamBeginCapture_v2(options.stream, 0 /* CU_STREAM_CAPTURE_MODE_GLOBAL */));
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(host.pool, 0), &BLOCKS(device.pool, 0), &options, NULL),
                  KVLIFT_ERR_UNSUPPORTED, "capture");
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(host.pool, 0), &BLOCKS(host.pool, 1), &options, NULL),
                  KVLIFT_ERR_UNSUPPORTED, "capture");
    kvlift_route_info route = KVLIFT_ROUTE_INFO_INIT;
    CHECK_REFUSED(kvlift_route(&BLOCKS(host.pool, 0), &BLOCKS(host.pool, 1), &options, &route),
                  KVLIFT_ERR_UNSUPPORTED, "capture");
    kvlift_memory *pinned = on_a_new_thread(NULL);
    CHECK(cuStreamEndCapture(options.stream, &graph) == 0 && graph);
    kvlift_memory_release(pinned);
}

static void foreign_context(void) {
    void *foreign = NULL;
    CHECK_CUDA(cuCtxCreate_v2(&foreign, 0, 0));
    const kvlift_transfer_options options = on_stream(new_stream());
    CHECK(cuda_start() == NULL);
    kvlift_memory_release(on_a_new_thread(foreign));
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(host.pool, 0), &BLOCKS(device.pool, 0), &options, NULL),
                  KVLIFT_ERR_INVALID_ARGUMENT, "not in the primary context of GPU 0");
}

/* Each pool takes most of the GPU, so the next fits only if the release has freed the last. */
static void release_frees_at_once(void) {
    kvlift_gpu_info gpu = KVLIFT_GPU_INFO_INIT;
    CHECK_OK(kvlift_context_get_gpu_info(context, &gpu));
    CHECK(strlen(gpu.name) > 0 && gpu.driver_version >= 12000 && gpu.free_bytes <= gpu.total_bytes);
    kvlift_layout_config config = default_config();
    config.num_blocks = (uint32_t)(gpu.free_bytes / 512 * 6 / 10);
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    const kvlift_transfer_options options = on_stream(NULL);
    for (int round = 0; round < 3; round++) {
        kvlift_pool *pool = NULL;
        CHECK_OK(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_DEVICE, &pool));
        CHECK_OK(kvlift_transfer(&BLOCKS(host.pool, 0), &BLOCKS(pool, config.num_blocks - 1),
                                 &options, NULL));
        CHECK_CUDA(cuStreamSynchronize(NULL));
        kvlift_pool_release(pool);
    }
    kvlift_layout_release(layout);
}

int main(void) {
    require_gpu();
    context = new_context();
    host = mirror_open(context, default_config(), KVLIFT_STORAGE_PINNED, 1);
    device = mirror_open(context, default_config(), KVLIFT_STORAGE_DEVICE, 2);
    graph_capture();
    foreign_context();
    release_frees_at_once();
    CHECK(mirror_matches(&device) && mirror_matches(&host));
    mirror_close(&host);
    mirror_close(&device);
    kvlift_context_release(context);

    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    kvlift_gpu_info gpu = KVLIFT_GPU_INFO_INIT;
    options.device = 1000;
    CHECK_OK(kvlift_context_new(&options, &context));
    CHECK_REFUSED(kvlift_context_get_gpu_info(context, &gpu), KVLIFT_ERR_CUDA_UNAVAILABLE,
                  "options.device is 1000");
    kvlift_context_release(context);
    return 0;
}
