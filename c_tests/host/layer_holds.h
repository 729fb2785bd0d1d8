/* Ways to keep one layer of a transfer from arriving. Each pool has an allocation for each layer.
 */
#pragma once

#include "support/mirror.h"

/* Stops the threads that touch that layer of system memory. */
void hold_in_memory(const mirror *m, uint32_t layer);
/* Stops kvlift's threads when they read or write that layer of a file. The context has no io_uring.
 */
void hold_in_file(const mirror *m, uint32_t layer);
/* Holds the stream on which kvlift next reports layers, once it has reported those before `layer`.
 */
void hold_on_gpu(uint32_t layer);

/* Returns once the hold has stopped something. */
void hold_await(void);
void hold_open(void);

/* Until `hold_open`, reads of this region of a file fail. */
void fail_reads_of(const mirror *m, uint32_t block, uint32_t layer);
