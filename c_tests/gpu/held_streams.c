/* A held stream stops nothing but itself and those told to wait for it, and deadlocks nobody. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

static kvlift_context *context;

static kvlift_layout_config many_blocks(uint32_t blocks, uint32_t inner_dim) {
    kvlift_layout_config config = default_config();
    config.num_blocks = blocks;
    config.inner_dim = inner_dim;
    return config;
}

/* More held streams than lanes: the rest use the kernel, and a free stream still gets through. */
static void lanes_run_out(void) {
    enum { STREAMS = 5 };
    mirror host = mirror_open(context, many_blocks(16, 4096), KVLIFT_STORAGE_PINNED, 1);
    mirror device = mirror_open(context, many_blocks(16, 4096), KVLIFT_STORAGE_DEVICE, 2);
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    preferences.gpu_method = KVLIFT_METHOD_STAGED;
    const gate gate = gate_new();
    kvlift_request *requests[STREAMS + 1];
    for (uint32_t s = 0; s <= STREAMS; s++) {
        kvlift_transfer_options options = on_stream(new_stream());
        options.preferences = &preferences;
        if (s < STREAMS) gate_hold(gate, options.stream);
        const kvlift_blocks from = BLOCKS(device.pool, s, 15 - s),
                            to = BLOCKS(host.pool, 2 * s, 2 * s + 1);
        CHECK_OK(kvlift_transfer(&from, &to, &options, &requests[s]));
        expect_copy(&device, from, &host, to);
    }
    wait_and_release(requests[STREAMS]);
    for (uint32_t s = 0; s < STREAMS; s++) CHECK(is_running(requests[s]));
    gate_open(gate);
    for (uint32_t s = 0; s < STREAMS; s++) wait_and_release(requests[s]);
    CHECK(mirror_matches(&host));
    mirror_close(&host);
    mirror_close(&device);
}

/* kvlift has 256 tables for long lists of ids, of 16,384 pairs each. */
enum { IDS_IN_ALL_TABLES = 256 * 16384 };

static mirror one_byte_blocks(uint64_t seed) {
    kvlift_layout_config config = many_blocks(IDS_IN_ALL_TABLES, 1);
    config.num_layers = config.outer_dim = config.page_size = config.num_heads =
        config.dtype_width_bytes = 1;
    return mirror_open(context, config, KVLIFT_STORAGE_DEVICE, seed);
}

static void take_every_table(const mirror *src, mirror *dst,
                             const kvlift_transfer_options *options) {
    uint32_t *ids = malloc(2 * IDS_IN_ALL_TABLES * sizeof *ids);
    for (uint32_t i = 0; i < IDS_IN_ALL_TABLES; i++) {
        ids[i] = i;
        ids[IDS_IN_ALL_TABLES + i] = IDS_IN_ALL_TABLES - 1 - i;
    }
    const kvlift_blocks from = {.pool = src->pool, .ids = ids, .count = IDS_IN_ALL_TABLES},
                        to = {.pool = dst->pool,
                              .ids = ids + IDS_IN_ALL_TABLES,
                              .count = IDS_IN_ALL_TABLES};
    CHECK_OK(kvlift_transfer(&from, &to, options, NULL));
    expect_copy(src, from, dst, to);
    free(ids);
}

/* Long id lists are in flight, each in a table of its own, or after another transfer has taken all
 * the tables. */
static void long_id_lists(uint32_t transfers, bool tables_run_out) {
    enum { EACH = 600 };
    CASE("%u long lists, tables run out %d", transfers, tables_run_out);
    mirror m =
        mirror_open(context, many_blocks((transfers + 1) * EACH, 2), KVLIFT_STORAGE_DEVICE, 3);
    mirror src = one_byte_blocks(8), dst = one_byte_blocks(9);
    const kvlift_transfer_options options = on_stream(new_stream());
    const gate gate = gate_new();
    gate_hold(gate, options.stream);
    if (tables_run_out) take_every_table(&src, &dst, &options);
    for (uint32_t t = 0; t < transfers; t++) {
        uint32_t ids[2][EACH];
        for (uint32_t i = 0; i < EACH; i++) {
            ids[0][i] = t * EACH + i;
            ids[1][i] = (t + 1) * EACH + (7 * i + t) % EACH;
        }
        const kvlift_blocks from = {.pool = m.pool, .ids = ids[0], .count = EACH},
                            to = {.pool = m.pool, .ids = ids[1], .count = EACH};
        CHECK_OK(kvlift_transfer(&from, &to, &options, NULL));
        expect_copy(&m, from, &m, to);
    }
    gate_open(gate);
    CHECK_CUDA(cuStreamSynchronize(options.stream));
    CHECK(mirror_matches(&m) && mirror_matches(&dst));
    mirror_close(&m);
    mirror_close(&src);
    mirror_close(&dst);
}

/* A second stream waits for a request: one that a gate holds, or one that host threads are running.
 */
static void another_stream_waits(int32_t storage, bool held) {
    CASE("storage %d, held %d", storage, held);
    mirror m = mirror_open(context, many_blocks(4, 1 << 19), storage, 4);
    const size_t block = 16 << 20;
    unsigned char *seen = raw_allocate(KVLIFT_STORAGE_DEVICE, block), *found = malloc(block);
    raw_copy(KVLIFT_STORAGE_DEVICE, seen, m.memory, block);
    const kvlift_transfer_options options = on_stream(new_stream());
    void *reader = new_stream();
    const gate gate = gate_new();
    gate_hold(gate, options.stream);

    kvlift_request *request = NULL;
    CHECK_OK(kvlift_transfer(&BLOCKS(m.pool, 0, 1), &BLOCKS(m.pool, 2, 3), held ? &options : NULL,
                             &request));
    CHECK_OK(kvlift_stream_wait_request(reader, request));
    kvlift_request_release(request);
    CHECK_CUDA(cuMemcpyAsync(seen, m.memory + mirror_region(&m, 3, 0, 0), block, reader));
    sleep_ms(10);
    CHECK(!held || cuStreamQuery(reader) == CUDA_NOT_READY);
    gate_open(gate);
    CHECK_CUDA(cuStreamSynchronize(reader));
    raw_copy(KVLIFT_STORAGE_DEVICE, found, seen, block);
    CHECK(memcmp(found, m.expected + mirror_region(&m, 1, 0, 0), block) == 0);
    free(found);
    raw_free(KVLIFT_STORAGE_DEVICE, seen);
    mirror_close(&m);
}

/* These driver calls wait for a stream that waits for kvlift's threads, which must not need CUDA.
 * Those threads also drop the last use of a pinned pool here, and must not wait to free it. */
static void the_caller_blocks_in_the_driver(int call) {
    CASE("blocking call %d", call);
    mirror m = mirror_open(context, many_blocks(4, 1 << 16), KVLIFT_STORAGE_PINNED, 5);
    void *doomed = raw_allocate(KVLIFT_STORAGE_DEVICE, 64 << 20);
    kvlift_layout *layout = NULL;
    kvlift_pool *relay = NULL;
    CHECK_OK(kvlift_pool_get_layout(m.pool, &layout));
    CHECK_OK(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_PINNED, &relay));
    const kvlift_transfer_options options = on_stream(new_stream());
    const gate gate = gate_new();
    gate_hold(gate, options.stream);
    CHECK_OK(kvlift_transfer(&BLOCKS(m.pool, 0), &BLOCKS(relay, 1), &options, NULL));
    CHECK_OK(kvlift_transfer(&BLOCKS(relay, 1), &BLOCKS(m.pool, 2), &options, NULL));
    CHECK_OK(kvlift_transfer(&BLOCKS(m.pool, 2), &BLOCKS(m.pool, 3), &options, NULL));
    kvlift_pool_release(relay);
    kvlift_layout_release(layout);

    gate_open_soon(gate);
    if (call == 0) launch_fill(load_fill_kernel(), options.stream, doomed, 1, 0);
    if (call == 1) CHECK_CUDA(cuCtxSynchronize());
    raw_free(KVLIFT_STORAGE_DEVICE, doomed);
    CHECK_CUDA(cuStreamSynchronize(options.stream));
    expect_copy(&m, BLOCKS(m.pool, 0, 0), &m, BLOCKS(m.pool, 2, 3));
    CHECK(mirror_matches(&m));
    mirror_close(&m);
}

/* Every handle of a context that has staging to free goes, while its last transfer is held. */
static void everything_is_released(void) {
    kvlift_context *brief = new_context();
    mirror host = mirror_open(brief, default_config(), KVLIFT_STORAGE_SYSTEM, 6);
    mirror device = mirror_open(brief, default_config(), KVLIFT_STORAGE_DEVICE, 7);
    copy_and_wait(BLOCKS(host.pool, 0), BLOCKS(device.pool, 0), NULL);
    const kvlift_transfer_options options = on_stream(new_stream());
    const gate gate = gate_new();
    gate_hold(gate, options.stream);
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_transfer(&BLOCKS(host.pool, 0), &BLOCKS(host.pool, 1), &options, &request));
    expect_copy(&host, BLOCKS(host.pool, 0), &host, BLOCKS(host.pool, 1));
    kvlift_context_release(brief);
    kvlift_pool_release(host.pool);
    kvlift_pool_release(device.pool);
    kvlift_request_release(request);
    gate_open(gate);
    CHECK_CUDA(cuStreamSynchronize(options.stream));
    CHECK(mirror_matches(&host));
}

int main(void) {
    require_gpu();
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.staging_lanes = 2;
    options.staging_slot_bytes = 65536;
    CHECK_OK(kvlift_context_new(&options, &context));
    lanes_run_out();
    long_id_lists(16, true);
    long_id_lists(80, false);
    for (int n = 0; n < 4; n++)
        another_stream_waits(n / 2 ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_PINNED, n % 2);
    for (int call = 0; call < 3; call++) the_caller_blocks_in_the_driver(call);
    everything_is_released();
    kvlift_context_release(context);
    return 0;
}
