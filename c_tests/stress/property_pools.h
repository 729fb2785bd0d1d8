/* Draws the pools that one chain of the property test's batches works on. */
#pragma once

#include "support/draw.h"
#include "support/storages.h"

enum { MOST_SHAPES = 3, MOST_POOLS = 3 * MOST_SHAPES };

/* What stays the same for all the cases. */
typedef struct setup {
    storages kinds;
    bool nixl, direct;
    /* With NIXL, each is the other's peer. */
    kvlift_context *contexts[2];
    /* Two of ARENA bytes for each of the kinds. */
    void *arenas[2][4];
    kvlift_stream streams[2];
} setup;

typedef struct drawn_pool {
    /* A copy can join the selections of any two pools that have the same shape. */
    side side;
    const shape *shape;
    bool is_remote;
    /* It lies over the bytes of the pool before it, and shares that one's `expected` and `uses`. */
    bool is_alias;
    /* A byte of scratch space for each byte of its memory. */
    unsigned char *uses;
} drawn_pool;

typedef struct pool_set {
    kvlift_context *context;
    shape shapes[MOST_SHAPES];
    drawn_pool pools[MOST_POOLS];
    uint32_t count;
    /* The peer then calls CUDA in this process, and could queue behind a stream that waits for it.
     */
    bool peer_has_gpu;
} pool_set;

/* Each shape gets two or three pools, of which the first is local. */
void draw_pools(pool_set *set, const setup *the);
void close_pools(pool_set *set);
