/* A stream that uses each layer of a transfer as it arrives, as a model does. */
#pragma once

#include "mirror.h"

typedef struct reader {
    void *stream, *copy_kernel, *fill_kernel;
    /* For each layer, whether the stream is past its wait. */
    volatile unsigned char *passed;
    /* On the GPU: what it saw of the pool. */
    unsigned char *seen;
    size_t capacity;
} reader;

/* For pools of up to `capacity` bytes. Call it before any stream is held. */
reader reader_open(size_t capacity);
void reader_close(reader *r);

/* Queues a wait for each of `layers`. After each, a kernel copies that layer's allocation of `dst`,
 * if the GPU can reach it and it has the layer. */
void reader_queue(reader *r, const kvlift_request *request, uint32_t layers, const mirror *dst);
/* Returns once the stream is past that layer. */
void reader_await(const reader *r, uint32_t layer);
/* Waits for the stream, and compares what it saw with the model. */
bool reader_saw(const reader *r, const mirror *dst);
