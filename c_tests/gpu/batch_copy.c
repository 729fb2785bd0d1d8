/* One binary copies exactly with either signature of cuMemcpyBatchAsync and of
 * cuMemcpy3DBatchAsync, or with neither. The driver has both, and older drivers are imitated by
 * hiding names. The legacy default stream (handle 0 or 1) is never passed to those calls, which
 * refuse it. */
#include "support/cuda.h"
#include "support/intercept.h"
#include "support/mirror.h"
#include "support/storages.h"

enum { EIGHT, NINE, NEITHER };

/* The newest signature, by its number of arguments, that kvlift is allowed to find. */
static int newest;
static unsigned calls[NEITHER];
static void *given_stream;
static bool runs_out_of_memory;

#define LISTS                                                                         \
    void *to, void *from, void *sizes, size_t count, void *attributes, void *indices, \
        size_t attribute_count
#define PASSED to, from, sizes, count, attributes, indices, attribute_count
static int (*real_eight)(LISTS, void *stream), (*real_nine)(LISTS, size_t *failed, void *stream);

static int eight(LISTS, void *stream) {
    CHECK(count == 2 && stream == given_stream);
    if (runs_out_of_memory) {
        CHECK_CUDA(real_eight(PASSED, stream));
        return 2;
    }
    calls[EIGHT]++;
    return real_eight(PASSED, stream);
}

static int nine(LISTS, size_t *failed, void *stream) {
    CHECK(count == 2 && stream == given_stream);
    calls[NINE]++;
    return real_nine(PASSED, failed, stream);
}

static unsigned rectangle_calls[NEITHER];
static int (*real_rectangles_13)(size_t, void *, unsigned long long, void *),
    (*real_rectangles_12)(size_t, void *, size_t *, unsigned long long, void *);

static int rectangles_13(size_t count, void *list, unsigned long long flags, void *stream) {
    CHECK(count == 2 && stream == given_stream);
    rectangle_calls[EIGHT]++;
    return real_rectangles_13(count, list, flags, stream);
}

static int rectangles_12(size_t count, void *list, size_t *failed, unsigned long long flags,
                         void *stream) {
    CHECK(count == 2 && stream == given_stream);
    rectangle_calls[NINE]++;
    return real_rectangles_12(count, list, failed, flags, stream);
}

void *intercept(const char *name, void *real) {
    if (strcmp(name, "cuMemcpy3DBatchAsync_v2") == 0) {
        real_rectangles_13 = real;
        return newest <= EIGHT ? rectangles_13 : NULL;
    }
    if (strcmp(name, "cuMemcpy3DBatchAsync") == 0) {
        real_rectangles_12 = real;
        return newest <= NINE ? rectangles_12 : NULL;
    }
    if (strcmp(name, "cuMemcpyBatchAsync_v2") == 0) {
        real_eight = real;
        return newest <= EIGHT ? eight : NULL;
    }
    if (strcmp(name, "cuMemcpyBatchAsync") == 0) {
        real_nine = real;
        return newest <= NINE ? nine : NULL;
    }
    return real;
}

static void copy(kvlift_context *context, int32_t from, int32_t to, void *stream) {
    CASE("form %d, storage %d to %d, stream %p", newest, from, to, stream);
    mirror src = mirror_open(context, default_config(), from, 1),
           dst = mirror_open(context, default_config(), to, 2);
    kvlift_transfer_options options = on_stream(given_stream = stream);
    options.preferences =
        &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = KVLIFT_METHOD_COPY_ENGINE};
    calls[EIGHT] = calls[NINE] = 0;
    copy_and_wait(BLOCKS(src.pool, 0, 2), BLOCKS(dst.pool, 1, 3), &options);
    expect_copy(&src, BLOCKS(src.pool, 0, 2), &dst, BLOCKS(dst.pool, 1, 3));

    /* One head of a block is a rectangle. The first goes to the driver alone. */
    const kvlift_blocks read = {src.pool, IDS(1, 4, 6), 3, .heads = RANGE(1, 2)},
                        written = {dst.pool, IDS(7, 0, 5), 3, .heads = RANGE(0, 1)};
    rectangle_calls[EIGHT] = rectangle_calls[NINE] = 0;
    copy_and_wait(read, written, &options);
    expect_copy(&src, read, &dst, written);
    CHECK(mirror_matches(&dst) && mirror_matches(&src));
    for (int form = EIGHT; form < NEITHER; form++) {
        const unsigned wanted = form == newest && (uintptr_t)stream > 1;
        CHECK(calls[form] == wanted && rectangle_calls[form] == wanted);
    }
    mirror_close(&src);
    mirror_close(&dst);
}

/* KVLIFT_ERR_OUT_OF_MEMORY would say that no byte has changed. */
static void fails_after_copying(kvlift_context *context, void *stream) {
    CASE("out of memory");
    mirror m = mirror_open(context, default_config(), KVLIFT_STORAGE_DEVICE, 1);
    kvlift_transfer_options options = on_stream(given_stream = stream);
    options.preferences =
        &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = KVLIFT_METHOD_COPY_ENGINE};
    runs_out_of_memory = true;
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(m.pool, 0, 2), &BLOCKS(m.pool, 5, 7), &options, NULL),
                  KVLIFT_ERR_CUDA, "OUT_OF_MEMORY");
    expect_copy(&m, BLOCKS(m.pool, 0, 2), &m, BLOCKS(m.pool, 5, 7));
    CHECK(mirror_matches(&m));
    mirror_close(&m);
}

static void run(void) {
    require_gpu();
    kvlift_context *context = new_context();
    kvlift_gpu_info gpu = KVLIFT_GPU_INFO_INIT;
    CHECK_OK(kvlift_context_get_gpu_info(context, &gpu));
    if (gpu.driver_version < 13000) skip("the driver is older than CUDA 13");
    CHECK(gpu.has_batch_copy == (newest != NEITHER));
    void *const streams[] = {new_stream(), (void *)0, (void *)1, (void *)2};
    for (size_t s = 0; s < COUNT(streams); s++) {
        copy(context, KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE, streams[s]);
        copy(context, KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED, streams[s]);
        copy(context, KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_DEVICE, streams[s]);
    }
    if (newest == EIGHT) fails_after_copying(context, streams[0]);
    kvlift_context_release(context);
}

int main(void) {
    for (newest = EIGHT; newest <= NEITHER; newest++) in_a_child(run);
    return 0;
}
