// A series of strided copies or fills, on either side of PCIe. Each step of the series moves
// [block][plane][outer][inner] runs of bytes.
//
// The same code gathers, scatters and converts, because each side brings its own ids, plane
// addresses and strides. src/gpu/argument.rs builds a `Series` and must agree on its layout.
// Run scripts/generate after a change here: the library embeds strided.ptx.

#include "divisor.h"

enum { SOURCE_MEMORY = 0, SOURCE_CONSTANT = 1, SOURCE_ADDRESS = 2 };
enum { LINES_OF_NEITHER = 0, LINES_OF_SOURCE = 1 };

// The most blocks that one span may touch.
constexpr u32 WINDOW = 512;
// Loads that each thread has in flight before its first store.
constexpr u32 DEPTH = 4;
// The bytes that one request across PCIe can carry.
constexpr u32 LINE = 128;
constexpr u32 WARP = 32;
constexpr u32 SKIPPED = ~0u;
constexpr u32 COUNTER_SETS = 64, COUNTERS = 256;

// For each step that signals, the warps that have passed it. They are all zero between launches.
__device__ u32 counters[COUNTER_SETS][COUNTERS];

// Counts are in units: the widest access, up to 16 bytes, that every address allows.
struct Shape {
    Strides src, dst;
    Divisor run, inner, outer, planes, block;
    u32 total;
    u32 span;  // units that a CTA takes at a time
    // With `lines`, `run` counts whole lines of one side's memory, and a run has only this many units.
    u32 run_units;
    u8 source, constant, lines, unused;
    u32 spans;
};
static_assert(sizeof(Shape) == 128, "argument.rs mirrors this layout");

// Its numbers are places in the table.
struct Step {
    u16 next, shape;
    u16 planes;  // each plane's source and destination address
    u16 signal;  // what to raise the signal to after this step, or 0
    u64 pairs;   // a word for each block, with the source id in its low half: a place, or an address
};

// Ids that the caller keeps on the GPU. They stand in for one half of the pairs.
struct Ids {
    u64 address;  // 0 if there are none
    u32 blocks;   // in the pool
    u16 bytes;    // of one id
    u16 may_skip;
};

template <u32 WORDS> struct Series {
    u16 end;          // of the steps in the table
    u8 counter_set;
    u8 paced;         // a thread's stores must have arrived before it makes more
    u32 signal_zero;  // what the signal counts from
    volatile u32 *signal;
    Ids ids[2];
    u32 *bad_ids[2];  // each that is not null is set to 1 by an id outside its pool
    u64 table[WORDS];
};
static_assert(sizeof(Series<504>) == 4096, "argument.rs mirrors this layout");

// A fill reads nothing: each byte is a constant, or the low byte of its source address.
template <typename Unit> __device__ Unit pattern(const Shape &shape, u64 address) {
    union {
        Unit unit;
        u8 bytes[sizeof(Unit)];
    } made;
#pragma unroll
    for (u32 i = 0; i < sizeof(Unit); i++) made.bytes[i] = shape.source == SOURCE_CONSTANT ? shape.constant : address + i;
    return made.unit;
}

// What a CTA takes at a time.
struct Span {
    const Shape &shape;
    const u64 *planes, *window;
    u32 first_block, first, end;
    bool paced;
};

enum Kind { PLAIN, STRIDED, GENERAL };

template <typename Unit, Kind KIND> __device__ void move_span(const Span &span, bool &has_stored) {
    const Shape &shape = span.shape;
    for (u32 base = span.first + threadIdx.x; base < span.end; base += DEPTH * blockDim.x) {
        Unit values[DEPTH];
        Unit *targets[DEPTH];
#pragma unroll
        for (u32 k = 0; k < DEPTH; k++) {
            targets[k] = nullptr;
            u32 index = base + k * blockDim.x;
            if (index >= span.end) continue;
            u32 unit = shape.run.take(index);
            u64 from = 0, to = 0;
            if (KIND != PLAIN) {
                const u32 inner = shape.inner.take(index), outer = shape.outer.take(index);
                from = inner * shape.src.inner + outer * shape.src.outer;
                to = inner * shape.dst.inner + outer * shape.dst.outer;
            }
            const u32 plane = shape.planes.take(index);
            const u64 ids = span.window[index - span.first_block];
            if ((u32)ids == SKIPPED) continue;
            from += span.planes[2 * plane] + (u32)ids * shape.src.block;
            to += span.planes[2 * plane + 1] + (ids >> 32) * shape.dst.block;
            if (KIND == GENERAL && shape.lines != LINES_OF_NEITHER) {
                // No line of the host's is then shared by two warps, which would each ask for it.
                unit -= (u32)(shape.lines == LINES_OF_SOURCE ? from : to) % LINE / sizeof(Unit);
                if (unit >= shape.run_units) continue;
            }
            from += (u64)unit * sizeof(Unit);
            // Streaming loads and stores spare the model's lines in L2.
            values[k] = KIND == GENERAL && shape.source != SOURCE_MEMORY ? pattern<Unit>(shape, from) : __ldcs((const Unit *)from);
            targets[k] = (Unit *)to + unit;
        }
        // Stores that queue for the link also hold up the model's accesses to GPU memory.
        if (span.paced && has_stored) __threadfence_system();
        has_stored = true;
#pragma unroll
        for (u32 k = 0; k < DEPTH; k++)
            if (targets[k]) __stcs(targets[k], values[k]);
    }
}

// A block's two ids, with SKIPPED in the low half if nothing is to move.
template <typename Series> __device__ u64 read_pair(const Series &series, u64 pairs, u32 block) {
    u64 pair = 0;
    if (pairs) pair = pairs < sizeof series.table / 8 ? series.table[pairs + block] : ((const u64 *)pairs)[block];
    bool is_skipped = (u32)pair == SKIPPED, is_bad = false;
#pragma unroll
    for (u32 end = 0; end < 2; end++) {
        const Ids &ids = series.ids[end];
        if (!ids.address) continue;
        const u64 id = ids.bytes == 8 ? ((const u64 *)ids.address)[block] : ((const u32 *)ids.address)[block];
        if (ids.may_skip && id == (ids.bytes == 8 ? ~0ull : SKIPPED))
            is_skipped = true;
        else if (id >= ids.blocks)
            is_bad = true;
        else
            pair |= id << 32 * end;
    }
    if (is_bad) {
#pragma unroll
        for (u32 i = 0; i < 2; i++)
            if (series.bad_ids[i]) *series.bad_ids[i] = 1;
    }
    return is_skipped || is_bad ? SKIPPED : pair;
}

// The last warp to get here raises the signal. It does so before it counts for a later one. No warp waits
// for another, which would leave the link idle.
template <typename Series> __device__ void pass_signal(const Series &series, u32 counter, u32 count) {
    const u32 last = gridDim.x * blockDim.x / WARP - 1;
    __syncwarp();
    if (threadIdx.x % WARP == 0) {
        __threadfence_system();
        if (atomicInc(&counters[series.counter_set][counter], last) == last) {
            __threadfence_system();
            *series.signal = series.signal_zero + count;
        }
    }
    __syncwarp();
}

template <typename Unit, typename Series> __device__ void run_series(const Series &series) {
    // A span's ids are fetched once, since they may lie across PCIe. The next layer may have the same.
    __shared__ u64 window[WINDOW];
    u64 window_pairs = 0;
    u32 window_first = 0, window_end = 0;
    // The CTAs take the spans of all steps in turn.
    u32 turn = blockIdx.x, signals = 0;
    bool has_stored = false;
    for (u32 place = 0; place < series.end;) {
        const Step &step = *(const Step *)(series.table + place);
        const Shape &shape = *(const Shape *)(series.table + step.shape);
        for (; turn < shape.spans; turn += gridDim.x) {
            const u32 first = turn * shape.span, end = first + min(shape.span, shape.total - first);
            const u32 first_block = shape.block.divide(first), end_block = shape.block.divide(end - 1) + 1;
            if (step.pairs != window_pairs || first_block != window_first || end_block != window_end) {
                if (window_end) __syncthreads();
                for (u32 block = first_block + threadIdx.x; block < end_block; block += blockDim.x)
                    window[block - first_block] = read_pair(series, step.pairs, block);
                window_pairs = step.pairs, window_first = first_block, window_end = end_block;
                __syncthreads();
            }
            const Span span = {shape, series.table + step.planes, window, first_block, first, end, series.paced != 0};
            if (shape.source != SOURCE_MEMORY || shape.lines != LINES_OF_NEITHER)
                move_span<Unit, GENERAL>(span, has_stored);
            else if (shape.inner.value > 1 || shape.outer.value > 1)
                move_span<Unit, STRIDED>(span, has_stored);
            else
                move_span<Unit, PLAIN>(span, has_stored);
        }
        turn -= shape.spans;
        if (step.signal) pass_signal(series, signals++, step.signal);
        place = step.next;
    }
}

#define KERNEL(width, Unit, WORDS)                                                                                         \
    extern "C" __global__ void __launch_bounds__(1024, 1) strided_##width##_##WORDS(const __grid_constant__ Series<WORDS> series) { \
        run_series<Unit>(series);                                                                                          \
    }

// 504 words fill the 4 KiB that a launch can carry. A series with fewer ends 2 us sooner.
KERNEL(1, u8, 504)
KERNEL(2, u16, 504)
KERNEL(4, u32, 504)
KERNEL(8, uint2, 504)
KERNEL(16, uint4, 56)
KERNEL(16, uint4, 184)
KERNEL(16, uint4, 504)
