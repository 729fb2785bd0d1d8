/* On every route and every kind of stream handle, a transfer starts after the stream's
 * earlier work and ends before its later work. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <pthread.h>

enum { BLOCK = 512 << 10 };

/* Device buffers that hold one value each, so that the stream itself can write any pool. */
static unsigned char *elevens, *twenty_twos, *zeros, *seen;

static unsigned char *device_block_of(unsigned char value) {
    static unsigned char bytes[BLOCK];
    unsigned char *block = raw_allocate(KVLIFT_STORAGE_DEVICE, BLOCK);
    raw_copy(KVLIFT_STORAGE_DEVICE, block, memset(bytes, value, BLOCK), BLOCK);
    return block;
}

/* "System" memory is really pinned here: a stream could not write pageable memory in order. */
static mirror open_pool(kvlift_context *context, int32_t storage, uint64_t seed) {
    static void *memories[2][KVLIFT_STORAGE_FILE + 1];
    void **memory = &memories[seed % 2][storage];
    if (!*memory)
        *memory = raw_allocate(storage == KVLIFT_STORAGE_SYSTEM ? KVLIFT_STORAGE_PINNED : storage,
                               9 * BLOCK);
    kvlift_layout_config config = default_config();
    config.inner_dim = BLOCK / 32;
    return mirror_open_in(context, config, storage, seed, *memory, 9 * BLOCK, 0, 0);
}

static void write_block(mirror *m, uint32_t block, const void *contents, unsigned char value,
                        void *stream) {
    CHECK_CUDA(cuMemcpyAsync(m->memory + mirror_region(m, block, 0, 0), contents, BLOCK, stream));
    memset(m->expected + mirror_region(m, block, 0, 0), value, BLOCK);
}

static void *wait_for(void *request) {
    CHECK_OK(kvlift_request_wait(request, PATIENCE));
    return NULL;
}

static void run(mirror *live, mirror *cache, void *stream, int32_t method) {
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    kvlift_transfer_options options = on_stream(stream);
    preferences.gpu_method = method;
    options.preferences = &preferences;
    /* Two runs each, so that the copy engine would take them as a batch. */
    const kvlift_blocks used = BLOCKS(live->pool, 0, 5), stored = BLOCKS(cache->pool, 2, 7),
                        fresh = BLOCKS(live->pool, 1, 3);
    kvlift_route_info route = KVLIFT_ROUTE_INFO_INIT;
    CHECK_OK(kvlift_route(&used, &stored, &options, &route));

    const gate gate = gate_new();
    gate_hold(gate, stream);
    if (route.blocking) gate_open_soon(gate);
    kvlift_request *offload = NULL, *load = NULL;
    write_block(live, 0, elevens, 0x11, stream);
    CHECK_OK(kvlift_transfer(&used, &stored, &options, &offload));
    expect_copy(live, used, cache, stored);
    write_block(live, 0, twenty_twos, 0x22, stream);
    write_block(live, 1, zeros, 0, stream);
    CHECK_OK(kvlift_transfer(&stored, &fresh, &options, &load));
    expect_copy(cache, stored, live, fresh);
    /* Through the device, since a copy between host buffers would not wait for the stream. */
    CHECK_CUDA(cuMemcpyAsync(seen, live->memory + mirror_region(live, 1, 0, 0), BLOCK, stream));

    kvlift_fill_options fill = {sizeof fill, KVLIFT_FLAG_STREAM, stream, KVLIFT_FILL_SEQUENCE, 0};
    CHECK_OK(kvlift_fill(&BLOCKS(live->pool, 1), &fill, NULL));
    expect_fill(live, BLOCKS(live->pool, 1), &fill);

    pthread_t waiter;
    CHECK(pthread_create(&waiter, NULL, wait_for, load) == 0);
    if (!route.blocking) {
        CHECK(kvlift_request_wait(offload, 5 * MILLISECOND) == KVLIFT_ERR_TIMEOUT &&
              is_running(load));
        gate_open(gate);
    }
    pthread_join(waiter, NULL);
    CHECK(!is_running(offload));
    CHECK_CUDA(cuStreamSynchronize(stream));

    static unsigned char read[BLOCK];
    raw_copy(KVLIFT_STORAGE_DEVICE, read, seen, BLOCK);
    CHECK(all_bytes_are(read, BLOCK, 0x11) && mirror_matches(cache) && mirror_matches(live));
    raw_copy(KVLIFT_STORAGE_DEVICE, seen, zeros, BLOCK);
    kvlift_request_release(offload);
    kvlift_request_release(load);
}

/* A checksum given a stream sees what was queued there. */
static void checksum_in_order(mirror *m, void *stream) {
    const kvlift_checksum_options options = {sizeof options, KVLIFT_FLAG_STREAM, stream};
    const gate gate = gate_new();
    gate_hold(gate, stream);
    write_block(m, 4, elevens, 0x11, stream);
    write_block(m, 6, elevens, 0x11, stream);
    gate_open_soon(gate);
    kvlift_digest digests[3];
    CHECK_OK(kvlift_checksum(&BLOCKS(m->pool, 4, 6, 5), &options, digests));
    CHECK(memcmp(&digests[0], &digests[1], 32) == 0 && memcmp(&digests[0], &digests[2], 32) != 0);
}

int main(void) {
    require_gpu();
    elevens = device_block_of(0x11);
    twenty_twos = device_block_of(0x22);
    zeros = device_block_of(0);
    seen = device_block_of(0);
    /* The driver may load a kernel for its first copy within the device. */
    raw_copy(KVLIFT_STORAGE_DEVICE, seen, zeros, BLOCK);
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.staging_slot_bytes = BLOCK / 2;
    kvlift_context *context = NULL;
    CHECK_OK(kvlift_context_new(&options, &context));

    void *const streams[] = {new_stream(), (void *)0, (void *)1, (void *)2};
    for (int32_t pair = 0; pair < 12; pair++)
        for (size_t s = 0; s < COUNT(streams); s++)
            for (int32_t method = KVLIFT_METHOD_COPY_ENGINE; method <= KVLIFT_METHOD_STAGED;
                 method++) {
                mirror live = open_pool(context, 1 + pair / 4, 1),
                       cache = open_pool(context, 1 + pair % 4, 2);
                CASE("storage %d and %d, stream %p, method %d", live.storage, cache.storage,
                     streams[s], method);
                run(&live, &cache, streams[s], method);
                if (pair / 4 == pair % 4) checksum_in_order(&live, streams[s]);
                mirror_close(&live);
                mirror_close(&cache);
            }
    kvlift_context_release(context);
    return 0;
}
