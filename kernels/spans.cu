// Copies a list of byte ranges, on either side of PCIe. A warp copies one piece at a time.
//
// src/gpu/spans.rs builds a `List` and must agree on its layout. Run scripts/generate after a change
// here: the library embeds spans.ptx.

#include "divisor.h"

constexpr u32 WARP = 32, ALL_LANES = ~0u;
// Loads that each thread has in flight before its first store.
constexpr u32 DEPTH = 4;
// The bytes that one request across PCIe can carry.
constexpr u32 LINE = 128;
// As many as keep the argument within 1.5 KiB. A longer one takes longer to launch.
constexpr u32 INLINE_PIECES = 63;

struct Piece {
    u64 from, to, size;
};

struct List {
    const Piece *pieces;  // null if they are in `inline_pieces`
    u32 count;
    u32 to_host;
    u64 unused;
    Piece inline_pieces[INLINE_PIECES];
};
static_assert(sizeof(List) == 1536, "spans.rs mirrors this layout");

// Both addresses are equally far from a multiple of the unit.
template <typename Unit> __device__ void copy(u64 from, u64 to, u32 size, bool to_host, bool &has_stored) {
    const u32 lane = threadIdx.x % WARP;
    const u32 head = min(size, (u32)-from % (u32)sizeof(Unit)), units = (size - head) / sizeof(Unit);
    const u32 tail = head + units * sizeof(Unit);
    if (lane < size - units * sizeof(Unit)) {
        const u32 byte = lane < head ? lane : tail + lane - head;
        ((u8 *)to)[byte] = ((const u8 *)from)[byte];
    }
    const Unit *source = (const Unit *)(from + head);
    Unit *target = (Unit *)(to + head);
    // The warp starts at a line of the host's, so that it asks for none twice.
    const u32 lead = (u32)((to_host ? to : from) + head) % LINE / sizeof(Unit);
    for (u32 base = lane; base < lead + units; base += DEPTH * WARP) {
        Unit values[DEPTH];
#pragma unroll
        for (u32 k = 0; k < DEPTH; k++)
            if (base + k * WARP - lead < units) values[k] = __ldcs(source + (base + k * WARP - lead));
        // Stores that queue for the link also hold up the model's accesses to GPU memory.
        if (to_host && has_stored) __threadfence_system();
        has_stored = true;
#pragma unroll
        for (u32 k = 0; k < DEPTH; k++)
            if (base + k * WARP - lead < units) __stcs(target + (base + k * WARP - lead), values[k]);
    }
}

extern "C" __global__ void __launch_bounds__(1024, 1) spans(const __grid_constant__ List list) {
    const u64 warp = (blockIdx.x * blockDim.x + threadIdx.x) / WARP, warps = gridDim.x * blockDim.x / WARP;
    const u32 end = list.count * (warp + 1) / warps;
    bool has_stored = false;
    for (u32 first = list.count * warp / warps; first < end; first += WARP) {
        // Each lane fetches one piece, since the list may lie across PCIe.
        const u32 index = first + threadIdx.x % WARP;
        Piece own = {};
        if (index < end) own = list.pieces ? list.pieces[index] : list.inline_pieces[index];
        for (u32 lane = 0; lane < min(WARP, end - first); lane++) {
            const u64 from = __shfl_sync(ALL_LANES, own.from, lane), to = __shfl_sync(ALL_LANES, own.to, lane);
            const u32 size = __shfl_sync(ALL_LANES, (u32)own.size, lane);
            if ((from ^ to) % 16 == 0)
                copy<uint4>(from, to, size, list.to_host, has_stored);
            else if ((from ^ to) % 4 == 0)
                copy<u32>(from, to, size, list.to_host, has_stored);
            else
                copy<u8>(from, to, size, list.to_host, has_stored);
        }
    }
}
