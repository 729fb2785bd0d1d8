/* A transfer needs no more lanes of staging, and no more of a stream's queue, than its bytes do,
 * and is held up only by what it follows. */
#include "support/batch.h"
#include "support/cuda.h"
#include "support/storages.h"

enum { BLOCKS_IN_POOL = 8, BLOCK_BYTES = 1 << 20 };

static kvlift_context *context;
static mirror file, pinned, device;

static kvlift_transfer_options on(void *stream, uint32_t flags) {
    return (kvlift_transfer_options){sizeof(kvlift_transfer_options), .flags = flags,
                                     .stream = stream};
}

static void both_directions_in_one_lane(void) {
    CASE("both directions in one lane");
    const modelled_copy copies[] = {
        {&file, &device, BLOCKS(file.pool, 0, 1, 2, 3), BLOCKS(device.pool, 3, 2, 1, 0)},
        {&device, &file, BLOCKS(device.pool, 4, 5, 6, 7), BLOCKS(file.pool, 7, 6, 5, 4)},
    };
    const kvlift_transfer_options options = on(new_stream(), KVLIFT_FLAG_STREAM);
    const gate held = gate_new();
    gate_hold(held, options.stream);
    kvlift_request *request = start_batch(BATCH_OF(copies), &options);
    gate_open(held);
    wait_and_release(request);
    expect_batch(BATCH_OF(copies));
    CHECK(batch_matches(BATCH_OF(copies)));
}

static void a_long_list_of_skipped_ids(void) {
    CASE("a long list of skipped ids");
    enum { COUNT_OF_IDS = 50000 };
    static uint32_t ids[COUNT_OF_IDS];
    memset(ids, 0xff, sizeof ids);
    ids[0] = 1;
    ids[COUNT_OF_IDS - 1] = 2;
    const kvlift_transfer_options options =
        on(new_stream(), KVLIFT_FLAG_STREAM | KVLIFT_FLAG_SKIP_IDS);
    const gate held = gate_new();
    gate_hold(held, options.stream);
    kvlift_request *request =
        start_copy((kvlift_blocks){.pool = file.pool, .ids = ids, .count = COUNT(ids)},
                   (kvlift_blocks){.pool = device.pool, .ids = ids, .count = COUNT(ids)}, &options);
    gate_open(held);
    wait_and_release(request);
    expect_copy(&file, BLOCKS(NULL, 1, 2), &device, BLOCKS(NULL, 1, 2));
    CHECK(mirror_matches(&device));
}

static kvlift_request *load(uint32_t id, void *stream, kvlift_request *after) {
    kvlift_transfer_options options = on(stream, stream ? KVLIFT_FLAG_STREAM : 0);
    options.after = after;
    expect_copy(&pinned, BLOCKS(NULL, id), &device, BLOCKS(NULL, id));
    return start_copy(BLOCKS(pinned.pool, id), BLOCKS(device.pool, id), &options);
}

/* Both chains end with a transfer that follows one after `brief`, but only one began after `slow`.
 */
static void chains_that_wait_for_different_streams(void) {
    CASE("chains that wait for different streams");
    void *slow = new_stream(), *brief = new_stream();
    const gate slow_gate = gate_new(), brief_gate = gate_new();
    gate_hold(slow_gate, slow);
    gate_hold(brief_gate, brief);
    kvlift_request *requests[5];
    requests[0] = load(0, brief, NULL);
    requests[1] = load(1, slow, NULL);
    requests[2] = load(2, brief, requests[1]);
    requests[3] = load(3, NULL, requests[2]);
    requests[4] = load(4, NULL, requests[0]);
    gate_open(brief_gate);
    CHECK_OK(kvlift_request_wait(requests[4], PATIENCE));
    CHECK(is_running(requests[3]));
    gate_open(slow_gate);
    for (size_t i = 0; i < COUNT(requests); i++) wait_and_release(requests[i]);
    CHECK(mirror_matches(&device));
}

int main(void) {
    use_many_hardware_queues();
    require_gpu();
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.staging_lanes = 1;
    CHECK_OK(kvlift_context_new(&options, &context));
    const kvlift_layout_config config = sized_config(BLOCKS_IN_POOL, BLOCK_BYTES);
    file = mirror_open(context, config, KVLIFT_STORAGE_FILE, 1);
    pinned = mirror_open(context, config, KVLIFT_STORAGE_PINNED, 2);
    device = mirror_open(context, config, KVLIFT_STORAGE_DEVICE, 3);
    /* The first one makes the lane, which may wait for the GPU. */
    check_copy(&file, BLOCKS(file.pool, 5), &device, BLOCKS(device.pool, 5));
    both_directions_in_one_lane();
    a_long_list_of_skipped_ids();
    chains_that_wait_for_different_streams();
    mirror_close(&file);
    mirror_close(&pinned);
    mirror_close(&device);
    kvlift_context_release(context);
    return 0;
}
