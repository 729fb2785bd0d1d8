/* Where a layout's cells must lie, worked out without kvlift. */
#pragma once

#include "check.h"

enum { MOST_PLANES = 1024, MOST_ROLES = 8 };

typedef struct geometry {
    uint32_t blocks, layers, roles, page, heads, allocations;
    /* By layer and then role. An axis of one has stride 0, and `tokens_per_cell` is never 0. */
    kvlift_plane planes[MOST_PLANES];
    /* Where each allocation's last cell ends. */
    uint64_t sizes[MOST_PLANES];
    /* The planes that `add_tensor` is to leave absent. They take no room. */
    bool lacks[MOST_PLANES];
} geometry;

/* By the formulas of the named kinds. */
geometry geometry_of(kvlift_layout_config config);

typedef struct role_cells {
    uint32_t role, cell_bytes;
    /* 0 means 1. */
    uint32_t tokens_per_cell;
    int32_t dtype;
} role_cells;

/* Some roles of some layers, stored cell after cell. */
typedef struct tensor {
    /* Each of B, L, F, T and H, outermost first. Those before a bar number separate allocations. */
    const char *order;
    /* Along F, up to the first with no bytes. */
    role_cells roles[MOST_ROLES];
    /* Empty means all. */
    kvlift_range layers;
    /* Unused bytes: before the first cell, and after each step of the axis at that place in
     * `order`. */
    uint32_t lead, padding[6];
    /* A step along B takes at least this many bytes. */
    uint64_t block_stride;
    /* It goes on in the last allocation, and has no bar. */
    bool appended;
} tensor;

/* Finds the tensor's planes by walking through all of its cells in memory order. */
void add_tensor(geometry *g, const tensor *tensor);

/* As kvlift reports it. */
#define ABSENT_PLANE ((kvlift_plane){.tokens_per_cell = 1})

const kvlift_plane *plane_of(const geometry *g, uint32_t layer, uint32_t role);

/* It points into `g`. */
kvlift_planes_config planes_config_of(const geometry *g);
kvlift_layout *layout_of(const geometry *g);
/* The layout reports these dimensions, planes and sizes, and so does the one that its JSON makes.
 */
void check_layout(const kvlift_layout *layout, const geometry *g);
