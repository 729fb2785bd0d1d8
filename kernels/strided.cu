// One strided copy or fill: [block][plane][outer][inner] runs of bytes, on either side of PCIe.
//
// The same code gathers, scatters and converts, because each side brings its own ids, plane
// addresses and strides. src/transfer/gpu/launch.rs builds a `Job` and must agree on its layout.
// Run scripts/generate after a change here: the library embeds strided.ptx.

#include "divisor.h"

enum { SOURCE_MEMORY = 0, SOURCE_CONSTANT = 1, SOURCE_ADDRESS = 2 };

// The most blocks that one span may touch.
constexpr u32 WINDOW = 512;
// Loads that each thread has in flight before its first store.
constexpr u32 DEPTH = 4;

// Counts are in units: the widest access, up to 16 bytes, that every address allows.
template <u32 WORDS> struct Job {
    Strides src, dst;
    const u64 *ids;  // one word a block, the source id in its low half; null if they are in `table`
    Divisor run, inner, outer, planes, block;
    u32 total;
    u32 span;  // units that a CTA takes at a time
    u16 source, constant;
    u64 table[WORDS];  // each plane's source and destination address, then perhaps the ids
};
static_assert(sizeof(Job<496>) == 4096, "launch.rs mirrors this layout");

// A fill reads nothing: each byte is a constant, or the low byte of its source address.
template <typename Unit, typename Job> __device__ Unit pattern(const Job &job, u64 address) {
    union {
        Unit unit;
        u8 bytes[sizeof(Unit)];
    } made;
#pragma unroll
    for (u32 i = 0; i < sizeof(Unit); i++) made.bytes[i] = job.source == SOURCE_CONSTANT ? job.constant : address + i;
    return made.unit;
}

template <typename Unit, bool STRIDED, bool FILL, typename Job>
__device__ void move_span(const Job &job, const u64 *window, u32 first_block, u32 first, u32 end) {
    for (u32 base = first + threadIdx.x; base < end; base += DEPTH * blockDim.x) {
        Unit values[DEPTH];
        Unit *targets[DEPTH];
#pragma unroll
        for (u32 k = 0; k < DEPTH; k++) {
            u32 index = base + k * blockDim.x;
            if (index >= end) break;
            const u64 byte = (u64)job.run.take(index) * sizeof(Unit);
            u64 from = byte, to = byte;
            if (STRIDED) {
                const u32 inner = job.inner.take(index), outer = job.outer.take(index);
                from += inner * job.src.inner + outer * job.src.outer;
                to += inner * job.dst.inner + outer * job.dst.outer;
            }
            const u32 plane = job.planes.take(index);
            const u64 ids = window[index - first_block];
            from += job.table[2 * plane] + (u32)ids * job.src.block;
            to += job.table[2 * plane + 1] + (ids >> 32) * job.dst.block;
            // Streaming loads and stores spare the model's lines in L2.
            values[k] = FILL ? pattern<Unit>(job, from) : __ldcs((const Unit *)from);
            targets[k] = (Unit *)to;
        }
#pragma unroll
        for (u32 k = 0; k < DEPTH; k++)
            if (base + k * blockDim.x < end) __stcs(targets[k], values[k]);
    }
}

template <typename Unit, typename Job> __device__ void run_job(const Job &job) {
    // A span's ids are fetched once, since they may lie across PCIe.
    __shared__ u64 window[WINDOW];
    for (u64 next = (u64)blockIdx.x * job.span; next < job.total; next += (u64)gridDim.x * job.span) {
        const u32 first = (u32)next, end = first + min(job.span, job.total - first);
        const u32 first_block = job.block.divide(first), last_block = job.block.divide(end - 1);
        for (u32 block = first_block + threadIdx.x; block <= last_block; block += blockDim.x)
            window[block - first_block] = job.ids ? job.ids[block] : job.table[2 * job.planes.value + block];
        __syncthreads();
        if (job.source != SOURCE_MEMORY)
            move_span<Unit, true, true>(job, window, first_block, first, end);
        else if (job.inner.value > 1 || job.outer.value > 1)
            move_span<Unit, true, false>(job, window, first_block, first, end);
        else
            move_span<Unit, false, false>(job, window, first_block, first, end);
        __syncthreads();
    }
}

#define KERNEL(width, Unit, WORDS)                                                                                  \
    extern "C" __global__ void __launch_bounds__(512, 2) strided_##width##_##WORDS(const __grid_constant__ Job<WORDS> job) { \
        run_job<Unit>(job);                                                                                         \
    }

// 496 words fill the 4 KiB that a launch can carry. A job with fewer ends 2 us sooner.
KERNEL(1, u8, 496)
KERNEL(2, u16, 496)
KERNEL(4, u32, 496)
KERNEL(8, uint2, 496)
KERNEL(16, uint4, 48)
KERNEL(16, uint4, 176)
KERNEL(16, uint4, 496)
