/* Counts the library's calls of CUDA and libc that move a transfer's bytes. */
#pragma once

#include "support/mirror.h"

#include <stdatomic.h>

typedef struct calls {
    unsigned direct_io;
    unsigned buffered_io;
    unsigned copy_kernels;
    unsigned engine_copies;
    /* Those of `engine_copies` that went straight from the source pool to the destination pool. */
    unsigned pool_to_pool_copies;
} calls;

/* Returns the calls since the last time. */
calls take_calls(void);

/* The pools of the transfer that is watched. */
extern mirror src, dst;
/* The 2-D copies so far. */
extern atomic_uint rectangles;
/* The copy kernels that the present context has loaded. Clear it before making another. */
extern atomic_size_t copy_kernel_count;
