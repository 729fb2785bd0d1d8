/* The streams of a green context, its default one included, order transfers on every route. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <dlfcn.h>

enum { BLOCK = 64 << 10 };

/* CUdevResource, which only the driver looks into. It has room to grow. */
typedef struct resource {
    uint64_t opaque[64];
} resource;

static kvlift_context *context;
static void *copy_kernel;

static void *entry_point(const char *name) {
    void *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!found) skip("the driver has no streams in green contexts");
    return found;
}

/* The green context has 16 multiprocessors. */
static void *new_green_context(void) {
    int (*const get)(int, resource *, int) = entry_point("cuDeviceGetDevResource");
    int (*const split)(resource *, unsigned *, const resource *, resource *, unsigned, unsigned) =
        entry_point("cuDevSmResourceSplitByCount");
    int (*const describe)(void **, resource *, unsigned) = entry_point("cuDevResourceGenerateDesc");
    int (*const create)(void **, void *, int, unsigned) = entry_point("cuGreenCtxCreate");
    resource all = {0}, share = {0};
    void *description = NULL, *green = NULL;
    CHECK_CUDA(get(0, &all, 1));
    CHECK_CUDA(split(&share, &(unsigned){1}, &all, NULL, 0, 16));
    CHECK_CUDA(describe(&description, &share, 1));
    CHECK_CUDA(create(&green, description, 0, 1));
    return green;
}

/* The transfer may not start while the stream is held, and a kernel after it must see its result.
 * `current` is the thread's context from the hold until the stream has ended. */
static void ordered_copy(void *current, void *stream, int32_t from, int32_t to, int32_t method) {
    CASE("stream %p, storage %d to %d, method %d", stream, from, to, method);
    mirror src = mirror_open(context, sized_config(4, BLOCK), from, 1),
           dst = mirror_open(context, src.config, to, 2);
    const kvlift_blocks read = BLOCKS(src.pool, 0, 2), written = BLOCKS(dst.pool, 1, 3);
    kvlift_transfer_options options = on_stream(stream);
    options.preferences = &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = method};
    const size_t first = mirror_region(&dst, 3, 0, 0);
    const bool kernel_can_look = to == KVLIFT_STORAGE_PINNED || to == KVLIFT_STORAGE_DEVICE;
    const bool blocks = (from == KVLIFT_STORAGE_SYSTEM && to == KVLIFT_STORAGE_DEVICE) ||
                        (from == KVLIFT_STORAGE_DEVICE && to == KVLIFT_STORAGE_SYSTEM);
    unsigned char *seen = raw_allocate(KVLIFT_STORAGE_PINNED, BLOCK);
    const gate held = gate_new();

    CHECK_CUDA(cuCtxSetCurrent(current));
    /* Making staging, or a kernel's first launch, could wait for a held stream. */
    launch_copy(copy_kernel, stream, seen, seen + 1, 1);
    copy_and_wait(BLOCKS(src.pool, 1, 3), written, &options);
    gate_hold(held, stream);
    if (blocks) gate_open_soon(held);
    kvlift_request *request = start_copy(read, written, &options);
    if (!blocks) CHECK(kvlift_request_wait(request, 20 * MILLISECOND) == KVLIFT_ERR_TIMEOUT);
    CHECK(*held.word == blocks);
    if (kernel_can_look) launch_copy(copy_kernel, stream, seen, dst.memory + first, BLOCK);
    if (!blocks) gate_open(held);
    CHECK_CUDA(cuStreamSynchronize(stream));
    wait_and_release(request);
    void *after = NULL;
    CHECK(cuCtxGetCurrent(&after) == 0 && after == current);
    CHECK(cuda_start() == NULL);

    expect_copy(&src, read, &dst, written);
    CHECK(mirror_matches(&dst) && mirror_matches(&src));
    CHECK(!kernel_can_look || memcmp(seen, dst.expected + first, BLOCK) == 0);
    raw_free(KVLIFT_STORAGE_PINNED, seen);
    mirror_close(&src);
    mirror_close(&dst);
}

static void every_route(void *current, void *stream) {
    for (int32_t from = KVLIFT_STORAGE_SYSTEM; from <= KVLIFT_STORAGE_FILE; from++)
        for (int32_t to = KVLIFT_STORAGE_SYSTEM; to <= KVLIFT_STORAGE_FILE; to++)
            ordered_copy(current, stream, from, to, 0);
    for (int32_t method = 1; method <= KVLIFT_METHOD_STAGED; method++) {
        ordered_copy(current, stream, KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE, method);
        ordered_copy(current, stream, KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED, method);
    }
}

/* Work of kvlift's own streams starts after the green one, which can in turn wait for it. */
static void beside_the_stream(void *stream) {
    CASE("%s", __func__);
    mirror src = mirror_open(context, sized_config(4, BLOCK), KVLIFT_STORAGE_DEVICE, 3);
    mirror dst = mirror_open(context, src.config, KVLIFT_STORAGE_PINNED, 4);
    kvlift_digest digest;
    kvlift_transfer_options options = on_stream(stream);
    options.flags = KVLIFT_FLAG_START_AFTER;
    options.digests_out = &digest;
    copy_and_wait(BLOCKS(src.pool, 0), BLOCKS(dst.pool, 1), &options);
    const gate held = gate_new();
    gate_hold(held, stream);
    kvlift_request *request = start_copy(BLOCKS(src.pool, 2), BLOCKS(dst.pool, 1), &options);
    CHECK(kvlift_request_wait(request, 20 * MILLISECOND) == KVLIFT_ERR_TIMEOUT);
    CHECK_OK(kvlift_stream_wait_request(stream, request));
    gate_open(held);
    CHECK_CUDA(cuStreamSynchronize(stream));
    expect_copy(&src, BLOCKS(src.pool, 2), &dst, BLOCKS(dst.pool, 1));
    CHECK(mirror_matches(&dst));
    wait_and_release(request);
    CHECK(digests_match(&src, BLOCKS(src.pool, 2), &digest));
    mirror_close(&src);
    mirror_close(&dst);
}

int main(void) {
    require_gpu();
    int (*const new_green_stream)(void **, void *, unsigned, int) =
        entry_point("cuGreenCtxStreamCreate");
    int (*const as_context)(void **, void *) = entry_point("cuCtxFromGreenCtx");
    void *green = new_green_context(), *primary = NULL, *converted = NULL, *stream = NULL;
    CHECK_CUDA(cuCtxGetCurrent(&primary));
    CHECK_CUDA(new_green_stream(&stream, green, 1, 0));
    context = new_context();
    copy_kernel = load_copy_kernel();

    every_route(primary, stream);
    beside_the_stream(stream);
    CHECK_CUDA(as_context(&converted, green));
    every_route(converted, stream);
    every_route(converted, NULL);
    kvlift_context_release(context);
    return 0;
}
