/* Builds the arrays of kvlift_transfer_spans, and makes each span in the models.
 *
 * A mirror here is only a range of registered bytes. Spans read its first half and write its
 * second. */
#pragma once

#include "mirror.h"

/* `size` is a multiple of 128. */
mirror open_bytes(kvlift_context *context, int32_t storage, uint32_t size, uint64_t seed);

typedef struct span_list {
    /* The pinned memory and the device memory, and how much of each one's second half is taken. */
    mirror *memories[2];
    size_t taken[2];
    void **to;
    const void **from;
    size_t *sizes, count;
} span_list;

/* Bit 0 says that the source is on the GPU, and bit 1 that the destination is. */
enum { PINNED_TO_PINNED, DEVICE_TO_PINNED, PINNED_TO_DEVICE, DEVICE_TO_DEVICE, DIRECTIONS };

span_list span_list_open(mirror *pinned, mirror *device, size_t most);
/* From a random place to the next free one. Each address is that far past a multiple of 16. */
void add_span(span_list *list, unsigned direction, size_t size, unsigned src_shift,
              unsigned dst_shift);
/* Submits the spans, which are in a random order, and frees the list. */
void submit_spans(span_list *list, const kvlift_context *context, kvlift_stream stream,
                  kvlift_request **request);
/* Also waits, and compares both memories with their models. */
void check_spans(span_list *list, const kvlift_context *context, kvlift_stream stream);
