#include "span_list.h"

#include "draw.h"

mirror open_bytes(kvlift_context *context, int32_t storage, uint32_t size, uint64_t seed) {
    return mirror_open(context, sized_config(2, size / 2), storage, seed);
}

span_list span_list_open(mirror *pinned, mirror *device, size_t most) {
    return (span_list){.memories = {pinned, device},
                       .to = malloc(most * sizeof(void *)),
                       .from = malloc(most * sizeof(void *)),
                       .sizes = malloc(most * sizeof(size_t))};
}

void add_span(span_list *list, unsigned direction, size_t size, unsigned src_shift,
              unsigned dst_shift) {
    mirror *src = list->memories[direction & 1], *dst = list->memories[direction >> 1];
    size_t *taken = &list->taken[direction >> 1];
    const size_t src_half = src->geometry.sizes[0] / 2, dst_half = dst->geometry.sizes[0] / 2;
    *taken += (dst_shift - *taken) % 16;
    CHECK(size + 32 <= src_half && *taken + size <= dst_half);
    const size_t from = src->lead + 16 * below((uint32_t)(src_half - size) / 16 - 1) + src_shift,
                 to = dst->lead + dst_half + *taken;
    *taken += size;
    memcpy(dst->expected + to, src->expected + from, size);

    /* It takes a random place in the list, and whatever was there goes to the end. */
    const size_t last = list->count++, place = below((uint32_t)list->count);
    if (place < last) {
        list->to[last] = list->to[place];
        list->from[last] = list->from[place];
        list->sizes[last] = list->sizes[place];
    }
    list->to[place] = dst->memory + to;
    list->from[place] = src->memory + from;
    list->sizes[place] = size;
}

void submit_spans(span_list *list, const kvlift_context *context, kvlift_stream stream,
                  kvlift_request **request) {
    CHECK_OK(kvlift_transfer_spans(context, list->to, list->from, list->sizes, list->count, stream,
                                   request));
    free(list->to);
    free(list->from);
    free(list->sizes);
}

void check_spans(span_list *list, const kvlift_context *context, kvlift_stream stream) {
    kvlift_request *request = NULL;
    submit_spans(list, context, stream, &request);
    wait_and_release(request);
    CHECK(mirror_matches(list->memories[0]));
    CHECK(mirror_matches(list->memories[1]));
}
