/* What kvlift_layout_like must give, worked out by listing a block's cells. */
#pragma once

#include "mirror.h"

typedef struct packing {
    geometry geometry;
    /* How many ranges of one block are contiguous both in the source and when packed. */
    uint64_t runs;
} packing;

packing packing_of(const geometry *source, uint32_t blocks);

/* A pool whose layout kvlift_layout_like has made from that of `source`, and is as modelled. */
mirror mirror_like(kvlift_context *context, const mirror *source, uint32_t blocks, int32_t storage,
                   uint64_t seed);
