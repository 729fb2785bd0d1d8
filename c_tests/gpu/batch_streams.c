/* A batch on several routes is ordered on its stream as a whole. And a stream that waits for a
 * transfer with `options.after` goes on even while the caller is blocked in cudaFree, since no call
 * of CUDA is needed to start that transfer. */
#include "support/batch.h"
#include "support/cuda.h"
#include "support/storages.h"

enum {
    PINNED = KVLIFT_STORAGE_PINNED,
    DEVICE = KVLIFT_STORAGE_DEVICE,
    IN_FILE = KVLIFT_STORAGE_FILE
};

static kvlift_context *contexts[2];
static void *streams[2];

/* All of one memory goes to another of the same size, one of which is on the GPU. */
static void overwrite(mirror *m, const mirror *contents, void *stream) {
    CHECK_CUDA(cuMemcpyAsync(m->memory, contents->memory, m->size, stream));
    memcpy(m->expected, contents->expected, m->size);
}

#define BETWEEN(src, from, dst, to) \
    {&(src), &(dst), BLOCKS((src).pool, from), BLOCKS((dst).pool, to)}

/* The parts of a small batch run one after another on the stream, and the others side by side. */
static void in_stream_order(void *stream, uint32_t block_bytes, uint32_t flags) {
    CASE("stream %p, blocks of %u bytes, flags 0x%x", stream, block_bytes, flags);
    static mirror sources[2], targets[2], contents[2], seen[2], file;
    const kvlift_layout_config config = sized_config(3, block_bytes);
    for (int i = 0; i < 2; i++) {
        sources[i] = mirror_open(contexts[0], config, i ? DEVICE : PINNED, 1 + (uint64_t)i);
        targets[i] = mirror_open(contexts[0], config, i ? DEVICE : PINNED, 3 + (uint64_t)i);
        contents[i] = mirror_open(contexts[0], config, DEVICE, 5 + (uint64_t)i);
        seen[i] = mirror_open(contexts[0], config, DEVICE, 7 + (uint64_t)i);
    }
    file = mirror_open(contexts[0], config, IN_FILE, 9);
    const modelled_copy copies[] = {
        BETWEEN(sources[0], 0, targets[0], 1), BETWEEN(sources[0], 1, targets[1], 0),
        BETWEEN(sources[1], 0, targets[0], 2), BETWEEN(sources[1], 1, targets[1], 2),
        BETWEEN(sources[1], 2, file, 0),       BETWEEN(file, 1, targets[1], 1)};
    const batch b = BATCH_OF(copies);
    kvlift_transfer_options options = on_stream(stream);
    options.flags |= flags;
    /* Making staging, or the driver's first copy of a kind, could wait for a held stream. */
    overwrite(&seen[0], &contents[0], stream);
    wait_and_release(start_batch(b, &options));
    mirror_store(&targets[1]);

    const gate held = gate_new();
    gate_hold(held, stream);
    for (int i = 0; i < 2; i++) overwrite(&sources[i], &contents[i], stream);
    kvlift_request *request = start_batch(b, &options);
    expect_batch(b);
    for (int i = 0; i < 2; i++) {
        overwrite(&seen[i], &targets[i], stream);
        overwrite(&sources[i], &contents[1 - i], stream);
    }
    CHECK(kvlift_request_wait(request, 5 * MILLISECOND) == KVLIFT_ERR_TIMEOUT);
    gate_open(held);
    CHECK_CUDA(cuStreamSynchronize(stream));
    CHECK_OK(kvlift_request_wait(request, 0));
    kvlift_request_release(request);
    CHECK(batch_matches(b));
    for (int i = 0; i < 2; i++) {
        CHECK(mirror_matches(&seen[i]));
        mirror *const used[] = {&sources[i], &targets[i], &contents[i], &seen[i]};
        for (size_t n = 0; n < COUNT(used); n++) mirror_close(used[n]);
    }
    mirror_close(&file);
}

typedef enum leader { PLAIN, FOREIGN, FAILING, LEADERS } leader;
typedef enum waiter { IN_ORDER, FOR_REQUEST, FOR_LAYER, WAITERS } waiter;

/* The leader is the GPU's work on one stream. Another stream waits for the follower, which this
 * thread never asks after before cudaFree returns. */
static void the_caller_frees(int32_t from, int32_t to, leader l, waiter w) {
    CASE("storage %d to %d, leader %d, waiter %d", from, to, l, w);
    const kvlift_layout_config config = sized_config(4, 256 << 10);
    static mirror first, src, dst;
    first = mirror_open(contexts[l == FOREIGN], config, DEVICE, 1);
    src = mirror_open(contexts[0], config, from, 2);
    dst = mirror_open(contexts[0], config, to, 3);
    void *doomed = raw_allocate(DEVICE, 64 << 20);

    const gate held = gate_new();
    gate_hold(held, streams[0]);
    kvlift_transfer_options options = on_stream(streams[0]);
    options.expected_digests = l == FAILING ? (const kvlift_digest[2]){{{1}}} : NULL;
    kvlift_request *followed =
        start_copy(BLOCKS(first.pool, 0, 2), BLOCKS(first.pool, 1, 3), &options);
    options = w == IN_ORDER ? on_stream(streams[1])
                            : (kvlift_transfer_options)KVLIFT_TRANSFER_OPTIONS_INIT;
    if (w == FOR_LAYER) options.flags = KVLIFT_FLAG_BY_LAYER;
    options.after = followed;
    const modelled_copy c = {&src, &dst, BLOCKS(src.pool, 3, 1), BLOCKS(dst.pool, 0, 2)};
    kvlift_request *request = start_batch(ONE_COPY(c), &options);
    kvlift_request_release(followed);
    if (w == FOR_REQUEST) CHECK_OK(kvlift_stream_wait_request(streams[1], request));
    if (w == FOR_LAYER) CHECK_OK(kvlift_stream_wait_layer(streams[1], request, 1));
    CHECK(cuStreamQuery(streams[1]) == CUDA_NOT_READY);

    gate_open_soon(held);
    raw_free(DEVICE, doomed);
    CHECK_CUDA(cuStreamSynchronize(streams[1]));
    (l == FAILING ? expect_abandoned_batch : expect_batch)(ONE_COPY(c));
    CHECK(batch_matches(ONE_COPY(c)));
    CHECK(kvlift_request_wait(request, PATIENCE) ==
          (l == FAILING ? KVLIFT_ERR_DIGEST_MISMATCH : KVLIFT_OK));
    kvlift_request_release(request);
    mirror_close(&first);
    mirror_close(&src);
    mirror_close(&dst);
}

int main(void) {
    require_gpu();
    for (size_t i = 0; i < 2; i++) {
        contexts[i] = new_context();
        streams[i] = new_stream();
    }
    for (int legacy = 0; legacy < 2; legacy++) {
        in_stream_order(legacy ? NULL : streams[0], 64 << 10, 0);
        in_stream_order(legacy ? NULL : streams[0], 64 << 10, KVLIFT_FLAG_BY_LAYER);
        in_stream_order(legacy ? NULL : streams[0], 1 << 20, 0);
    }
    static const int32_t ROUTES[][2] = {
        {PINNED, PINNED}, {PINNED, DEVICE}, {IN_FILE, DEVICE}, {DEVICE, IN_FILE}};
    for (size_t r = 0; r < COUNT(ROUTES); r++)
        for (int n = 0; n < LEADERS * WAITERS; n++)
            the_caller_frees(ROUTES[r][0], ROUTES[r][1], n / WAITERS, n % WAITERS);
    for (size_t i = 0; i < 2; i++) kvlift_context_release(contexts[i]);
    return 0;
}
