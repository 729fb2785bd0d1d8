/* Stops each thread that touches a range of system memory, until the test lets them go on. */
#pragma once

#include "mirror.h"

/* The trap covers the whole pages within the range. One can be set at a time. */
void trap_set(void *address, size_t size);
/* Returns once a thread has stopped in it. */
void trap_await(void);
void trap_open(void);

/* A request that keeps one of the context's workers in the trap, and succeeds once that is opened.
 */
kvlift_request *start_trapped_request(kvlift_context *context);
