/* Every route works where the driver does not support cuMemHostRegister, as on a confidential GPU.
 * The real driver is made to say so when it is called, or with "attribute" when it is asked. */
#include "support/cuda.h"
#include "support/intercept.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <stdatomic.h>

enum { CUDA_NOT_SUPPORTED = 801, HOST_REGISTER_SUPPORTED = 99, BLOCK = 256 << 10 };

static bool by_attribute, out_of_memory;
static atomic_int registrations, live_allocations;
static int (*real_attribute)(int *, int, int), (*real_allocate)(void **, size_t, unsigned),
    (*real_free)(void *);

static int refuse(void *address, size_t size, unsigned flags) {
    (void)address;
    (void)size;
    (void)flags;
    registrations++;
    return CUDA_NOT_SUPPORTED;
}

static int attribute(int *value, int which, int device) {
    if (by_attribute && which == HOST_REGISTER_SUPPORTED) return *value = 0;
    return real_attribute(value, which, device);
}

/* The driver promises no zeros. */
static int allocate(void **address, size_t size, unsigned flags) {
    if (out_of_memory) return CUDA_OUT_OF_MEMORY;
    CHECK_CUDA(real_allocate(address, size, flags));
    memset(*address, 0xee, size);
    live_allocations++;
    return 0;
}

static int release(void *address) {
    CHECK_CUDA(real_free(address));
    live_allocations--;
    return 0;
}

void *intercept(const char *name, void *real) {
    if (strcmp(name, "cuDeviceGetAttribute") == 0) {
        real_attribute = real;
        return attribute;
    }
    if (strcmp(name, "cuMemHostAlloc") == 0) {
        real_allocate = real;
        return allocate;
    }
    if (strcmp(name, "cuMemFreeHost") == 0) {
        real_free = real;
        return release;
    }
    return strcmp(name, "cuMemHostRegister_v2") == 0 ? refuse : real;
}

static void every_route(kvlift_context *context) {
    enum { SIZE = 5 * BLOCK };
    kvlift_memory *memory = NULL;
    kvlift_memory_info info = KVLIFT_MEMORY_INFO_INIT;
    CHECK_OK(kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, SIZE, &memory));
    CHECK_OK(kvlift_memory_get_info(memory, &info));
    CHECK((uintptr_t)info.address % 256 == 0 && all_bytes_are(info.address, SIZE, 0));

    const kvlift_layout_config config = sized_config(4, BLOCK);
    mirror pools[] = {
        mirror_open_in(context, config, KVLIFT_STORAGE_PINNED, 1, info.address, SIZE, 0, 0),
        mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 2),
        mirror_open(context, config, KVLIFT_STORAGE_DEVICE, 3),
        mirror_open(context, config, KVLIFT_STORAGE_FILE, 4)};
    kvlift_digest digests[2];
    kvlift_transfer_options options = on_stream(new_stream());
    options.digests_out = digests;
    for (mirror *src = pools; src < pools + COUNT(pools); src++) {
        for (mirror *dst = pools; dst < pools + COUNT(pools); dst++) {
            CASE("storage %d to %d", src->storage, dst->storage);
            const kvlift_blocks read = BLOCKS(src->pool, 0, 2), written = BLOCKS(dst->pool, 3, 1);
            copy_and_wait(read, written, &options);
            expect_copy(src, read, dst, written);
            CHECK(mirror_matches(dst) && digests_match(src, read, digests));
        }
    }
    for (size_t i = 0; i < COUNT(pools); i++) mirror_close(&pools[i]);
    kvlift_memory_release(memory);
}

int main(int argc, char **argv) {
    by_attribute = has_argument(argc, argv, "attribute");
    require_gpu();
    kvlift_context *context = new_context();
    every_route(context);
    CHECK(registrations == !by_attribute && live_allocations > 0);

    CASE("out of memory");
    kvlift_memory *memory = NULL;
    out_of_memory = true;
    CHECK_REFUSED(kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, 12345, &memory),
                  KVLIFT_ERR_OUT_OF_MEMORY, "pin 12345 bytes");

    CASE("all of it is freed, perhaps in the background");
    kvlift_context_release(context);
    for (int naps = 0; live_allocations > 0; naps++) {
        CHECK(naps < 6000);
        sleep_ms(10);
    }
    return 0;
}
