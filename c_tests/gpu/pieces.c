/* Copies are exact where a pool spans several pinned registrations or virtual-memory mappings, and
 * in managed memory. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

static kvlift_context *context;

static void round_trip(mirror *m, uint32_t block, mirror *other, const kvlift_range *heads,
                       int32_t method) {
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.preferences = &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = method};
    const kvlift_blocks own = {m->pool, &block, 1, .heads = heads},
                        out = {other->pool, IDS(0), 1, .heads = heads},
                        in = {other->pool, IDS(1), 1, .heads = heads};
    copy_and_wait(own, out, &options);
    copy_and_wait(in, own, &options);
    expect_copy(m, own, other, out);
    expect_copy(other, in, m, own);
}

static void copy_as_span(const mirror *src, uint32_t from, mirror *dst, uint32_t to) {
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_transfer_spans(context, (void *[]){dst->memory + mirror_region(dst, to, 0, 0)},
                                   (const void *[]){src->memory + mirror_region(src, from, 0, 0)},
                                   &(size_t){512}, 1, NULL, &request));
    wait_and_release(request);
    expect_copy(src, BLOCKS(NULL, from), dst, BLOCKS(NULL, to));
}

/* Moves `block` out to `storage` and back by every method: whole, and then one of its heads, which
 * would be a 2-D copy within one piece. Last, it goes as a span. */
static void round_trips(mirror *m, uint32_t block, int32_t storage) {
    for (int32_t n = 0; n < 2 * (KVLIFT_METHOD_STAGED + 1); n++) {
        CASE("storage %d and %d, method %d, one head %d", m->storage, storage, n / 2, n % 2);
        mirror other = mirror_open(context, m->config, storage, 7 + (uint64_t)n);
        round_trip(m, block, &other, n % 2 ? RANGE(1, 2) : NULL, n / 2);
        CHECK(mirror_matches(m) && mirror_matches(&other));
        mirror_close(&other);
    }
    if (storage == KVLIFT_STORAGE_SYSTEM) return;
    CASE("storage %d and %d, as a span", m->storage, storage);
    mirror other = mirror_open(context, m->config, storage, 6);
    copy_as_span(m, block, &other, 0);
    copy_as_span(&other, 1, m, block);
    CHECK(mirror_matches(m) && mirror_matches(&other));
    mirror_close(&other);
}

static void two_pins(void) {
    unsigned char *pages = raw_allocate(KVLIFT_STORAGE_SYSTEM, 8192);
    kvlift_memory *memory = NULL;
    CHECK_CUDA(cuMemHostRegister_v2(pages, 4096, 0));
    CHECK_REFUSED(kvlift_memory_register(context, KVLIFT_STORAGE_PINNED, pages, 8192, &memory),
                  KVLIFT_ERR_INVALID_ARGUMENT, "byte 4096 is unknown to CUDA");
    CHECK_CUDA(cuMemHostRegister_v2(pages + 4096, 4096, 0));
    /* The pool starts at byte 256, so block 7 straddles byte 4,096. */
    mirror m =
        mirror_open_in(context, default_config(), KVLIFT_STORAGE_PINNED, 1, pages, 8192, 0, 0);
    round_trips(&m, 7, KVLIFT_STORAGE_DEVICE);
    mirror_close(&m);
    CHECK_CUDA(cuMemHostUnregister(pages));
    CHECK_CUDA(cuMemHostUnregister(pages + 4096));
    free(pages);
}

static void two_mappings(void) {
    enum { HALF = 2 << 20 };
    void *reserved = NULL;
    kvlift_memory *memory = NULL;
    CHECK_CUDA(cuMemAddressReserve(&reserved, 3 * HALF, 0, NULL, 0));
    unsigned char *base = reserved;
    map_device_memory(base, HALF, CUDA_READ_WRITE);
    CHECK_REFUSED(kvlift_memory_register(context, KVLIFT_STORAGE_DEVICE, base, 2 * HALF, &memory),
                  KVLIFT_ERR_INVALID_ARGUMENT, "byte 2097152 is");
    map_device_memory(base + HALF, HALF, CUDA_READ_WRITE);
    map_device_memory(base + 2 * HALF, HALF, CUDA_READ);
    mirror m = mirror_open_in(context, default_config(), KVLIFT_STORAGE_DEVICE, 2,
                              base + HALF - 4096, 8192, 0, 0);
    for (int32_t storage = KVLIFT_STORAGE_SYSTEM; storage <= KVLIFT_STORAGE_DEVICE; storage++)
        round_trips(&m, 7, storage);
    mirror_close(&m);

    /* Writing this would fault, and take the caller's whole CUDA context down. */
    kvlift_pool *partly_read_only =
        pool_over(context, m.config, KVLIFT_STORAGE_DEVICE, base + 2 * HALF - 512, 4096, 0);
    CHECK_REFUSED(kvlift_fill(&BLOCKS(partly_read_only, 1), NULL, NULL),
                  KVLIFT_ERR_INVALID_ARGUMENT, "read-only memory");
    kvlift_pool_release(partly_read_only);
}

static void managed(void) {
    void *base = NULL;
    CHECK_CUDA(cuMemAllocManaged(&base, 8192, 1));
    mirror m =
        mirror_open_in(context, default_config(), KVLIFT_STORAGE_DEVICE, 3, base, 8192, 0, 0);
    for (int32_t storage = KVLIFT_STORAGE_SYSTEM; storage <= KVLIFT_STORAGE_DEVICE; storage++)
        round_trips(&m, 7, storage);
    mirror_close(&m);
    CHECK_CUDA(cuMemFree_v2(base));
}

int main(void) {
    require_gpu();
    context = new_context();
    two_pins();
    two_mappings();
    managed();
    kvlift_context_release(context);
    return 0;
}
