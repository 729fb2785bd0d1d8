/* Transfers between the GPU and a file keep their place on a stream, and never deadlock it. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <unistd.h>

enum { BLOCK = 1 << 20, POOL_BLOCKS = 8, LANES = 2 };

static kvlift_context *context;
static void *fill_kernel;
static mirror device, file;

static void open_pools(void) {
    device = mirror_open(context, sized_config(POOL_BLOCKS, BLOCK), KVLIFT_STORAGE_DEVICE, 1);
    file = mirror_open(context, device.config, KVLIFT_STORAGE_FILE, 2);
}

static void check_and_close_pools(void) {
    CHECK(mirror_matches(&device) && mirror_matches(&file));
    mirror_close(&device);
    mirror_close(&file);
}

static unsigned char *block_at(uint32_t block) {
    return device.memory + mirror_region(&device, block, 0, 0);
}

static void write_by_kernel(uint32_t block, unsigned char value, void *stream) {
    launch_fill(fill_kernel, stream, block_at(block), BLOCK, value);
    memset(device.expected + mirror_region(&device, block, 0, 0), value, BLOCK);
}

static kvlift_request *move(mirror *src, uint32_t from, mirror *dst, uint32_t to,
                            const kvlift_transfer_options *options) {
    expect_copy(src, BLOCKS(src->pool, from), dst, BLOCKS(dst->pool, to));
    return start_copy(BLOCKS(src->pool, from), BLOCKS(dst->pool, to), options);
}

enum { JUST_WAITS, FREES, LAUNCHES_A_NEW_KERNEL, WAYS };

static void spill_and_load(void *stream, int caller, bool hashed) {
    CASE("stream %p, caller %d, hashed %d", stream, caller, hashed);
    open_pools();
    void *copy_kernel = load_copy_kernel(), *doomed = raw_allocate(KVLIFT_STORAGE_DEVICE, 64 << 20);
    launch_copy(copy_kernel, stream, doomed, block_at(0), 1);
    kvlift_digest digests[2];
    kvlift_transfer_options options = on_stream(stream);
    const gate gate = gate_new();
    gate_hold(gate, stream);

    write_by_kernel(0, 0x11, stream);
    options.digests_out = hashed ? &digests[0] : NULL;
    kvlift_request *spill = move(&device, 0, &file, 5, &options);
    write_by_kernel(0, 0x22, stream);
    options.digests_out = hashed ? &digests[1] : NULL;
    kvlift_request *load = move(&file, 5, &device, 0, &options);
    launch_copy(copy_kernel, stream, block_at(3), block_at(0), BLOCK);
    expect_copy(&device, BLOCKS(device.pool, 0), &device, BLOCKS(device.pool, 3));
    CHECK(is_running(spill) && is_running(load));

    gate_open_soon(gate);
    if (caller == LAUNCHES_A_NEW_KERNEL) launch_fill(load_fill_kernel(), stream, doomed, 1, 0);
    if (caller == JUST_WAITS) CHECK_CUDA(cuStreamSynchronize(stream));
    raw_free(KVLIFT_STORAGE_DEVICE, doomed);
    CHECK_CUDA(cuStreamSynchronize(stream));
    wait_and_release(spill);
    wait_and_release(load);
    CHECK(device.expected[mirror_region(&device, 3, 1, 1)] == 0x11 &&
          (!hashed || memcmp(&digests[0], &digests[1], 32) == 0));
    check_and_close_pools();
}

static void a_failed_or_cancelled_read_releases_the_stream(bool cancel) {
    CASE("cancel %d", cancel);
    open_pools();
    const kvlift_transfer_options options = on_stream(new_stream());
    if (!cancel)
        CHECK(ftruncate(raw_fd(file.memory), (off_t)(file.size = mirror_region(&file, 7, 1, 0))) ==
              0);
    const gate gate = gate_new();
    gate_hold(gate, options.stream);
    kvlift_request *request =
        start_copy(BLOCKS(file.pool, 7, 1), BLOCKS(device.pool, 2, 4), &options);
    write_by_kernel(2, 0x33, options.stream);
    if (cancel) CHECK_OK(kvlift_request_cancel(request));
    gate_open(gate);
    CHECK_CUDA(cuStreamSynchronize(options.stream));
    CHECK(kvlift_request_wait(request, 0) == (cancel ? KVLIFT_ERR_CANCELLED : KVLIFT_ERR_IO));
    CHECK(bad_blocks_are(request, IDS(0, 1), cancel ? 2 : 1));
    if (cancel) expect_anything(&device, 4);
    else expect_copy(&file, BLOCKS(file.pool, 1), &device, BLOCKS(device.pool, 4));
    kvlift_request_release(request);
    check_and_close_pools();
}

/* The work waits for the stream, and the stream does not wait for the work. */
static void start_after(void) {
    CASE("start after");
    open_pools();
    kvlift_transfer_options options = on_stream(new_stream());
    options.flags = KVLIFT_FLAG_START_AFTER;
    const gate gate = gate_new();
    gate_hold(gate, options.stream);
    write_by_kernel(0, 0x44, options.stream);
    kvlift_request *requests[] = {move(&device, 0, &file, 1, &options),
                                  move(&device, 0, &device, 6, &options),
                                  move(&file, 2, &file, 3, &options)};
    sleep_ms(10);
    for (size_t i = 0; i < COUNT(requests); i++) CHECK(is_running(requests[i]));
    gate_open(gate);
    for (size_t i = 0; i < COUNT(requests); i++) wait_and_release(requests[i]);

    /* Moving 128 chunks through a slot takes far longer than a stream that did not wait for them
     * would need. */
    bool overlapped = false;
    for (int tries = 0; !overlapped; tries++) {
        kvlift_request *spill = start_copy(first_blocks(device.pool, POOL_BLOCKS),
                                           first_blocks(file.pool, POOL_BLOCKS), &options);
        CHECK_CUDA(cuStreamSynchronize(options.stream));
        overlapped = is_running(spill);
        wait_and_release(spill);
        CHECK(tries < 20);
    }
    expect_copy(&device, first_blocks(device.pool, POOL_BLOCKS), &file,
                first_blocks(file.pool, POOL_BLOCKS));
    check_and_close_pools();
}

/* A spill that is stuck keeps its own lane and no other. With none left, submit says so at once. */
static void lanes(void) {
    CASE("lanes");
    open_pools();
    const kvlift_transfer_options first = on_stream(new_stream()), second = on_stream(new_stream()),
                                  third = on_stream(new_stream());
    const gate gate = gate_new();
    gate_hold(gate, first.stream);
    kvlift_request *stuck[] = {move(&device, 0, &file, 0, &first),
                               move(&device, 1, &file, 1, &first), NULL};
    wait_and_release(move(&file, 4, &device, 4, &second));
    gate_hold(gate, second.stream);
    stuck[2] = move(&device, 2, &file, 2, &second);
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(file.pool, 5), &BLOCKS(device.pool, 5), &third, NULL),
                  KVLIFT_ERR_BUSY, "all 2 staging lanes");
    /* A refused transfer leaves nothing behind that waits for its stream. */
    kvlift_transfer_options after = first;
    after.flags = KVLIFT_FLAG_START_AFTER;
    CHECK(kvlift_transfer(&BLOCKS(file.pool, 5), &BLOCKS(device.pool, 5), &after, NULL) ==
          KVLIFT_ERR_BUSY);
    wait_and_release(move(&device, 7, &device, 3, NULL));
    kvlift_digest digest;
    CHECK_OK(kvlift_checksum(&BLOCKS(device.pool, 7), NULL, &digest));
    gate_open(gate);
    for (size_t i = 0; i < COUNT(stuck); i++) wait_and_release(stuck[i]);
    wait_and_release(move(&file, 6, &device, 6, &third));
    check_and_close_pools();
}

/* Far more operations than a stream queues: submit blocks, and nothing else does. */
static void a_full_queue(void) {
    CASE("a full queue");
    open_pools();
    const kvlift_transfer_options options = on_stream(new_stream());
    const gate gate = gate_new();
    gate_hold(gate, options.stream);
    gate_open_soon(gate);
    for (uint32_t round = 0; round < 48; round++) {
        write_by_kernel(round % 4, (unsigned char)round, options.stream);
        kvlift_request_release(move(&device, round % 4, &file, round % 8, &options));
        kvlift_request_release(move(&file, round % 8, &device, 4 + round % 3, &options));
    }
    CHECK_CUDA(cuStreamSynchronize(options.stream));
    check_and_close_pools();
}

int main(void) {
    setenv("CUDA_MODULE_LOADING", "LAZY", 1);
    require_gpu();
    fill_kernel = load_fill_kernel();
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.staging_lanes = LANES;
    options.staging_slot_bytes = BLOCK / 16;
    CHECK_OK(kvlift_context_new(&options, &context));
    void *const streams[] = {new_stream(), (void *)0, (void *)2};
    for (size_t s = 0; s < COUNT(streams); s++)
        for (int way = 0; way < 2 * WAYS; way++) spill_and_load(streams[s], way % WAYS, way / WAYS);
    for (int cancel = 0; cancel < 2; cancel++)
        a_failed_or_cancelled_read_releases_the_stream(cancel);
    lanes();
    start_after();
    a_full_queue();
    kvlift_context_release(context);
    return 0;
}
