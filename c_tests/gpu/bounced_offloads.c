/* A large offload into short runs of pinned memory passes through pinned staging, and host threads
 * scatter it. It does not block, and it falls back to the kernel if no lane is free. With few
 * threads, the kernel makes it anyway. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

/* Each offload is 16 MiB, in runs of 4 KiB on the host. */
enum { MOVED = 256, LAYERS = 16, REGION = 2048 };

static mirror device, host;
static uint32_t src_ids[MOVED], dst_ids[2][MOVED];

static kvlift_context *open_pools(uint32_t host_threads) {
    const kvlift_context_options options = {sizeof options, .host_threads = host_threads,
                                            .staging_lanes = 1};
    kvlift_context *context = NULL;
    CHECK_OK(kvlift_context_new(&options, &context));
    kvlift_layout_config config = layered_config(2 * MOVED, LAYERS, REGION);
    host = mirror_open(context, config, KVLIFT_STORAGE_PINNED, 1);
    config.num_blocks = MOVED;
    config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST;
    device = mirror_open(context, config, KVLIFT_STORAGE_DEVICE, 2);
    return context;
}

static void close_pools(kvlift_context *context) {
    CHECK(mirror_matches(&device));
    mirror_close(&device);
    mirror_close(&host);
    kvlift_context_release(context);
}

static kvlift_blocks sources(void) {
    return (kvlift_blocks){.pool = device.pool, .ids = src_ids, .count = MOVED};
}

static kvlift_blocks targets(int odd) {
    return (kvlift_blocks){.pool = host.pool, .ids = dst_ids[odd], .count = MOVED};
}

/* Each takes the GPU's blocks in another order, so that it changes the host's. */
static kvlift_request *offload(int odd, const kvlift_transfer_options *options) {
    static uint32_t calls;
    calls++;
    for (uint32_t i = 0; i < MOVED; i++) src_ids[i] = (7 * i + calls) % MOVED;
    expect_copy(&device, sources(), &host, targets(odd));
    return start_copy(sources(), targets(odd), options);
}

static uint64_t host_staging(const kvlift_context *context) {
    kvlift_context_info info = KVLIFT_CONTEXT_INFO_INIT;
    CHECK_OK(kvlift_context_get_info(context, &info));
    return info.host_staging_bytes;
}

static void check_digests(kvlift_request *request) {
    kvlift_digest digests[MOVED];
    wait_for_digests(request, digests, MOVED);
    CHECK(digests_match(&device, sources(), digests));
}

static void through_staging(const kvlift_context *context, kvlift_transfer_options options) {
    CASE("%s", __func__);
    const kvlift_route_info route = route_of(sources(), targets(0), &options);
    CHECK(route.method == KVLIFT_METHOD_BOUNCE && route.hops == 2 && !route.blocking &&
          route.strategy == KVLIFT_STRATEGY_CUDA_ASYNC_D2H);
    CHECK(route_of(targets(0), sources(), &options).method == KVLIFT_METHOD_KERNEL);
    kvlift_request_release(offload(0, &options));
    CHECK_CUDA(cuStreamSynchronize(options.stream));
    CHECK(mirror_matches(&host) && host_staging(context) > 0);

    options.flags |= KVLIFT_FLAG_KEEP_DIGESTS;
    check_digests(offload(1, &options));
    CHECK(mirror_matches(&host));
}

/* An offload on a held stream keeps the only lane. */
static void with_no_lane(const kvlift_context *context, kvlift_transfer_options options) {
    CASE("%s", __func__);
    const uint64_t one_lane = host_staging(context);
    const gate held = gate_new();
    gate_hold(held, options.stream);
    kvlift_request *stuck = offload(0, &options);
    options.stream = new_stream();
    options.flags |= KVLIFT_FLAG_KEEP_DIGESTS;
    check_digests(offload(1, &options));
    CHECK(is_running(stuck) && host_staging(context) == one_lane);
    gate_open(held);
    wait_and_release(stuck);
    CHECK(mirror_matches(&host));
}

int main(void) {
    use_many_hardware_queues();
    require_gpu();
    for (uint32_t i = 0; i < MOVED; i++) {
        src_ids[i] = i;
        for (uint32_t odd = 0; odd < 2; odd++) dst_ids[odd][i] = 2 * (11 * i % MOVED) + odd;
    }
    const kvlift_transfer_options options = on_stream(new_stream());
    kvlift_context *context = open_pools(8);
    through_staging(context, options);
    with_no_lane(context, options);
    close_pools(context);

    CASE("with few threads");
    context = open_pools(2);
    CHECK(route_of(sources(), targets(0), &options).method == KVLIFT_METHOD_KERNEL);
    wait_and_release(offload(0, &options));
    CHECK(mirror_matches(&host) && host_staging(context) == 0);
    close_pools(context);
    return 0;
}
