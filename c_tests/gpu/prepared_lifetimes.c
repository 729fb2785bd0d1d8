/* What a prepared transfer's launch needs, and for how long: ids on the host only during the call,
 * ids on the GPU when it runs, and no handle at all. Unregistering waits for launches in flight. */
#include "support/cuda.h"
#include "support/draw.h"
#include "support/launches.h"
#include "support/storages.h"

enum {
    SYSTEM = KVLIFT_STORAGE_SYSTEM,
    PINNED = KVLIFT_STORAGE_PINNED,
    DEVICE = KVLIFT_STORAGE_DEVICE
};
enum { PAIRS = 600 };

static kvlift_context *context;
static void *stream;
static mirror host, device;

static prepared_copy open_load(void) {
    host = mirror_open(context, sized_config(2 * PAIRS, 256), PINNED, 1);
    device = mirror_open(context, host.config, DEVICE, 2);
    return prepare(any_blocks(&host, &device), 0, 0);
}

static gate hold_stream(void) {
    const gate held = gate_new();
    gate_hold(held, stream);
    return held;
}

static kvlift_counters loads_so_far(void) {
    kvlift_counters counters = KVLIFT_COUNTERS_INIT;
    CHECK_OK(kvlift_context_get_counters(context, PINNED, DEVICE, &counters));
    return counters;
}

static void released_with_launches_in_flight(void) {
    CASE("%s", __func__);
    const prepared_copy p = open_load();
    launch_ids on_host = ids_open(PAIRS, 8, SYSTEM, PINNED),
               on_gpu = ids_open(PAIRS, 4, DEVICE, DEVICE),
               later = ids_open(PAIRS, 4, PINNED, PINNED);
    ids_draw(&on_host, &p, false);
    ids_draw(&on_gpu, &p, false);
    ids_draw(&later, &p, false);

    const gate held = hold_stream();
    kvlift_launch launch = launch_of(&on_host, NULL, stream);
    CHECK_OK(kvlift_prepared_launch(p.handle, &launch, NULL));
    expect_launch(&p, &on_host, NULL);
    ids_draw(&on_host, &p, false);

    /* The stream itself writes the ids that count. */
    for (int end = 0; end < 2; end++)
        CHECK_CUDA(cuMemcpyAsync(on_gpu.lists[end], later.lists[end], 4 * PAIRS, stream));
    launch = launch_of(&on_gpu, NULL, stream);
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_prepared_launch(p.handle, &launch, &request));
    expect_launch(&p, &later, NULL);

    kvlift_prepared_release(p.handle);
    kvlift_pool_release(host.pool);
    kvlift_pool_release(device.pool);
    host.pool = device.pool = NULL;
    CHECK(kvlift_request_wait(request, 5 * MILLISECOND) == KVLIFT_ERR_TIMEOUT &&
          loads_so_far().in_flight == 2);
    gate_open(held);
    wait_and_release(request);
    CHECK(mirror_matches(&device) && mirror_matches(&host));
    /* A launch with no request is counted when kvlift notices its end. */
    while (loads_so_far().in_flight) sleep_ms(1);
    CHECK(loads_so_far().requests == 2 && loads_so_far().bytes == 2 * PAIRS * 256);

    ids_close(&on_host);
    ids_close(&on_gpu);
    ids_close(&later);
    mirror_close(&host);
    mirror_close(&device);
}

static void unregistered(const mirror *m) {
    const prepared_copy p = open_load();
    CASE("storage %d is unregistered", m->storage);
    launch_ids ids = ids_open(PAIRS, 4, DEVICE, DEVICE);
    ids_draw(&ids, &p, false);
    const kvlift_launch launch = launch_of(&ids, NULL, stream);
    const gate held = hold_stream();
    CHECK_OK(kvlift_prepared_launch(p.handle, &launch, NULL));
    expect_launch(&p, &ids, NULL);
    CHECK_REFUSED(kvlift_pool_unregister(m->pool, MILLISECOND), KVLIFT_ERR_TIMEOUT, "still in use");
    gate_open(held);
    /* No graph has it, so the handle alone keeps nothing in use. */
    CHECK_OK(kvlift_pool_unregister(m->pool, PATIENCE));
    CHECK(mirror_matches(&device));

    ids_draw(&ids, &p, false);
    CHECK_REFUSED(kvlift_prepared_launch(p.handle, &launch, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "unregistered");
    CHECK_CUDA(cuStreamSynchronize(stream));
    CHECK(mirror_matches(&device));
    kvlift_prepared_release(p.handle);
    ids_close(&ids);
    mirror_close(&host);
    mirror_close(&device);
}

static void outliving_every_other_handle(void) {
    CASE("%s", __func__);
    const prepared_copy p = open_load();
    kvlift_pool_release(host.pool);
    kvlift_pool_release(device.pool);
    kvlift_context_release(context);
    host.pool = device.pool = NULL;
    launch_ids ids = ids_open(PAIRS, 4, SYSTEM, DEVICE);
    ids_draw(&ids, &p, false);
    check_launch(&p, &ids, NULL, stream);
    kvlift_prepared_release(p.handle);
    ids_close(&ids);
    mirror_close(&host);
    mirror_close(&device);
}

int main(void) {
    require_gpu();
    context = new_context();
    stream = new_stream();
    draw_from(1);
    released_with_launches_in_flight();
    unregistered(&host);
    unregistered(&device);
    outliving_every_other_handle();
    return 0;
}
