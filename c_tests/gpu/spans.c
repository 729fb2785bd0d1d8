/* Spans move exactly their bytes, in all directions in one call, at any alignment and of any size,
 * on every kind of stream and in its order. */
#include "support/cuda.h"
#include "support/draw.h"
#include "support/span_list.h"
#include "support/storages.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

static kvlift_context *context;
static mirror host, device;

static void open_memories(uint32_t size) {
    host = open_bytes(context, KVLIFT_STORAGE_PINNED, size, 1);
    device = open_bytes(context, KVLIFT_STORAGE_DEVICE, size, 2);
}

static void close_memories(void) {
    mirror_close(&host);
    mirror_close(&device);
}

/* The sizes are either side of an access, a line, a warp's turn and a piece. */
static void every_alignment(void *stream) {
    CASE("%s, stream %p", __func__, stream);
    static const size_t SIZES[] = {0,  1,   2,   3,   4,   5,   15,   16,   17,  31,
                                   33, 127, 128, 129, 511, 513, 2047, 2049, 4100};
    span_list list = span_list_open(&host, &device, DIRECTIONS * 256 * COUNT(SIZES));
    for (unsigned n = 0; n < DIRECTIONS * 256; n++)
        for (size_t s = 0; s < COUNT(SIZES); s++)
            add_span(&list, n / 256, SIZES[s], n % 16, n / 16 % 16);
    check_spans(&list, context, stream);
}

/* Across the link, the copy engine takes a span from 512 KiB on, or from 2 MiB on the legacy
 * stream. */
static void long_spans(void *stream) {
    CASE("%s, stream %p", __func__, stream);
    static const size_t SIZES[] = {100, 512 * KIB - 1, 512 * KIB, 2 * MIB - 1, 2 * MIB + 3};
    span_list list = span_list_open(&host, &device, DIRECTIONS * COUNT(SIZES));
    for (unsigned direction = 0; direction < DIRECTIONS; direction++)
        for (size_t s = 0; s < COUNT(SIZES); s++)
            add_span(&list, direction, SIZES[s], below(16), below(16));
    check_spans(&list, context, stream);
}

/* A launch carries 63 pieces, and a table 5,461. Each of these spans is one. */
static void one_direction(void *stream, size_t count) {
    for (unsigned direction = 0; direction < DIRECTIONS; direction++) {
        CASE("%zu spans in direction %u, stream %p", count, direction, stream);
        span_list list = span_list_open(&host, &device, count);
        for (size_t i = 0; i < count; i++)
            add_span(&list, direction, between(1, count < 100 ? 2000 : 100), below(16), below(16));
        check_spans(&list, context, stream);
    }
}

static uint64_t bytes_so_far(unsigned direction) {
    const int32_t storages[] = {KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE};
    kvlift_counters counters = KVLIFT_COUNTERS_INIT;
    CHECK_OK(kvlift_context_get_counters(context, storages[direction & 1], storages[direction >> 1],
                                         &counters));
    return counters.bytes;
}

static void counted_by_direction(void *stream) {
    CASE("%s", __func__);
    uint64_t before[DIRECTIONS];
    span_list list = span_list_open(&host, &device, 2 * DIRECTIONS);
    for (unsigned n = 0; n < 2 * DIRECTIONS; n++) {
        before[n / 2] = bytes_so_far(n / 2);
        add_span(&list, n / 2, 100 + n / 2, 0, 0);
    }
    check_spans(&list, context, stream);
    for (unsigned direction = 0; direction < DIRECTIONS; direction++)
        CHECK(bytes_so_far(direction) == before[direction] + 2 * (100 + direction));

    kvlift_request *request = NULL;
    CHECK_OK(kvlift_transfer_spans(context, NULL, NULL, NULL, 0, stream, &request));
    wait_and_release(request);
}

/* The stream writes the sources before the spans, and copies the destinations and overwrites the
 * sources after them. */
static void in_stream_order(void *stream) {
    CASE("%s, stream %p", __func__, stream);
    mirror fresh = open_bytes(context, KVLIFT_STORAGE_DEVICE, (uint32_t)host.geometry.sizes[0],
                              3 + (uintptr_t)stream);
    mirror *const both[] = {&host, &device};
    mirror seen[] = {mirror_open(context, host.config, KVLIFT_STORAGE_DEVICE, 4),
                     mirror_open(context, host.config, KVLIFT_STORAGE_DEVICE, 5)};
    const size_t half = host.geometry.sizes[0] / 2;
    /* The driver may load a kernel for its first copy within the device. */
    raw_copy(KVLIFT_STORAGE_DEVICE, seen[0].memory, fresh.memory, fresh.size);

    const gate held = gate_new();
    gate_hold(held, stream);
    for (size_t i = 0; i < 2; i++) {
        CHECK_CUDA(cuMemcpyAsync(both[i]->memory + host.lead, fresh.memory + fresh.lead + i * half,
                                 half, stream));
        memcpy(both[i]->expected + host.lead, fresh.expected + fresh.lead + i * half, half);
    }
    span_list list = span_list_open(&host, &device, 200);
    for (unsigned n = 0; n < 200; n++)
        add_span(&list, n % DIRECTIONS, n < DIRECTIONS ? 512 * KIB : 3000, below(16), below(16));
    submit_spans(&list, context, stream, NULL);
    for (size_t i = 0; i < 2; i++) {
        CHECK_CUDA(cuMemcpyAsync(seen[i].memory, both[i]->memory, host.size, stream));
        memcpy(seen[i].expected, both[i]->expected, host.size);
        CHECK_CUDA(cuMemcpyAsync(both[i]->memory + host.lead,
                                 fresh.memory + fresh.lead + (1 - i) * half, half, stream));
        memcpy(both[i]->expected + host.lead, fresh.expected + fresh.lead + (1 - i) * half, half);
    }
    gate_open(held);
    CHECK_CUDA(cuStreamSynchronize(stream));
    for (size_t i = 0; i < 2; i++) {
        CHECK(mirror_matches(&seen[i]));
        CHECK(mirror_matches(both[i]));
        mirror_close(&seen[i]);
    }
    mirror_close(&fresh);
}

int main(void) {
    require_gpu();
    context = new_context();
    draw_from(1);
    void *const streams[] = {new_stream(), (void *)0, (void *)1, (void *)2};

    open_memories(22 * MIB);
    for (size_t s = 0; s < 2; s++) {
        every_alignment(streams[s]);
        long_spans(streams[s]);
    }
    close_memories();

    open_memories(3 * MIB);
    const size_t counts[] = {1, 2, 3, 63, 64, 5461, 5462, 12000};
    for (size_t n = 0; n < COUNT(counts); n++)
        one_direction(streams[n % COUNT(streams)], counts[n]);
    counted_by_direction(streams[0]);
    for (size_t s = 0; s < COUNT(streams); s++) in_stream_order(streams[s]);
    close_memories();
    kvlift_context_release(context);
    return 0;
}
