/* Draws a batch between some pools, and finds out byte by byte whether its copies overlap. */
#pragma once

#include "property_pools.h"
#include "support/batch.h"

enum { MOST_GROUPS = 5, MOST_PIECES = 3, MOST_COPIES = MOST_GROUPS * MOST_PIECES };

/* Each pair has the source's, and then the destination's. */
typedef struct drawn_batch {
    modelled_copy copies[MOST_COPIES];
    size_t count;
    /* A byte is written twice, or both read and written. */
    bool overlaps;
    /* What the copies point to. A group is some copies that have the same ids. */
    drawn_pool *pools[MOST_COPIES][2];
    kvlift_range ranges[MOST_COPIES][2][4];
    uint32_t *ids[MOST_GROUPS][2];
} drawn_batch;

void draw_batch(drawn_batch *out, pool_set *set, bool may_skip);
void free_batch(drawn_batch *b);
void print_batch(const drawn_batch *b, const pool_set *set);
