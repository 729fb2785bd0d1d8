#include "reader.h"

#include "cuda.h"

static bool gpu_can_reach(const mirror *m) {
    return m->storage == KVLIFT_STORAGE_DEVICE || m->storage == KVLIFT_STORAGE_PINNED;
}

reader reader_open(size_t capacity) {
    reader r = {.stream = new_stream(),
                .copy_kernel = load_copy_kernel(),
                .fill_kernel = load_fill_kernel(),
                .passed = raw_allocate(KVLIFT_STORAGE_PINNED, MOST_PLANES),
                .seen = raw_allocate(KVLIFT_STORAGE_DEVICE, capacity),
                .capacity = capacity};
    /* A kernel's first launch could wait for a held stream. */
    launch_fill(r.fill_kernel, r.stream, r.seen, 1, 0);
    launch_copy(r.copy_kernel, r.stream, r.seen + 1, r.seen, 1);
    CHECK_CUDA(cuStreamSynchronize(r.stream));
    return r;
}

void reader_close(reader *r) {
    raw_free(KVLIFT_STORAGE_PINNED, (void *)r->passed);
    raw_free(KVLIFT_STORAGE_DEVICE, r->seen);
}

void reader_queue(reader *r, const kvlift_request *request, uint32_t layers, const mirror *dst) {
    CHECK(dst->geometry.allocations == dst->geometry.layers && dst->size <= r->capacity);
    for (uint32_t layer = 0; layer < layers; layer++) {
        r->passed[layer] = 0;
        CHECK_OK(kvlift_stream_wait_layer(r->stream, request, layer));
        if (gpu_can_reach(dst) && layer < dst->geometry.layers)
            launch_copy(r->copy_kernel, r->stream, r->seen + dst->starts[layer],
                        dst->memory + dst->starts[layer], (unsigned)dst->geometry.sizes[layer]);
        launch_fill(r->fill_kernel, r->stream, (void *)&r->passed[layer], 1, 1);
    }
}

void reader_await(const reader *r, uint32_t layer) {
    for (uint64_t waited = 0; !r->passed[layer]; waited += MILLISECOND) {
        CHECK(waited < PATIENCE);
        sleep_ms(1);
    }
}

bool reader_saw(const reader *r, const mirror *dst) {
    CHECK_CUDA(cuStreamSynchronize(r->stream));
    if (!gpu_can_reach(dst)) return true;
    unsigned char *seen = malloc(dst->size);
    raw_copy(KVLIFT_STORAGE_DEVICE, seen, r->seen, dst->size);
    uint32_t wrong = 0;
    for (uint32_t layer = 0; layer < dst->geometry.layers; layer++) {
        const size_t start = dst->starts[layer];
        if (memcmp(seen + start, dst->expected + start, dst->geometry.sizes[layer]) != 0 &&
            wrong++ == 0)
            fprintf(stderr, "the stream saw wrong bytes in layer %u\n", layer);
    }
    free(seen);
    return wrong == 0;
}
