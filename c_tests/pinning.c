/* H13: a large pin takes only what was asked for. One that the driver refuses is undone and names its
 * size, whether it is for the caller or for staging, and the context goes on. */
#include "support/cuda.h"
#include "support/intercept.h"
#include "support/mirror.h"

#include <unistd.h>

#define GIB (1L << 30)

static kvlift_context *context;
static mirror device;
static int (*real_pin)(void *, size_t, unsigned);
static bool fail_next_pin;
static size_t pinned_bytes;

static int pin(void *address, size_t size, unsigned flags) {
    if (fail_next_pin) return fail_next_pin = false, CUDA_OUT_OF_MEMORY;
    pinned_bytes += size;
    return real_pin(address, size, flags);
}

void *intercept(const char *name, void *real) { return strcmp(name, "cuMemHostRegister_v2") == 0 ? real_pin = real, pin : real; }

static long resident_bytes(void) {
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%*d %ld", &pages) == 1 && fclose(statm) == 0);
    return pages * sysconf(_SC_PAGESIZE);
}

static void three_gibibytes(void) {
    const long before = resident_bytes();
    kvlift_memory *memory = NULL;
    CASE("3 GiB, refused");
    fail_next_pin = true;
    CHECK_REFUSED(kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, 3 * GIB, &memory), KVLIFT_ERR_OUT_OF_MEMORY, "pin 3221225472 bytes");
    CHECK(!memory && labs(resident_bytes() - before) < GIB / 4);

    CASE("3 GiB");
    kvlift_memory_info info = KVLIFT_MEMORY_INFO_INIT;
    pinned_bytes = 0;
    CHECK_OK(kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, 3 * GIB, &memory));
    CHECK_OK(kvlift_memory_get_info(memory, &info));
    CHECK(info.size == 3 * GIB && pinned_bytes == 3 * GIB && labs(resident_bytes() - before - 3 * GIB) < GIB / 4);
    mirror far_end = mirror_open_in(context, device.config, KVLIFT_STORAGE_PINNED, 2, (char *)info.address + 3 * GIB - 8192, 8192, 0, 0);
    check_copy(&device, BLOCKS(device.pool, 0), &far_end, BLOCKS(far_end.pool, 7));
    check_copy(&far_end, BLOCKS(far_end.pool, 6), &device, BLOCKS(device.pool, 1));
    mirror_close(&far_end);
    kvlift_memory_release(memory);
    CHECK(labs(resident_bytes() - before) < GIB / 4);
}

/* Each of these storages has its own lanes, of four slots of 16 MiB. */
static void staging(int32_t storage) {
    CASE("staging for storage %d", storage);
    mirror other = mirror_open(context, device.config, storage, 3);
    const kvlift_blocks from = BLOCKS(device.pool, 0), to = BLOCKS(other.pool, 1);
    kvlift_request *request = NULL;
    fail_next_pin = true;
    CHECK_REFUSED(kvlift_transfer(&from, &to, NULL, &request), KVLIFT_ERR_OUT_OF_MEMORY, "pin 67108864 bytes");
    CHECK(!request && mirror_matches(&other));
    check_copy(&device, from, &other, to);
    mirror_close(&other);
}

int main(void) {
    require_gpu();
    context = new_context();
    device = mirror_open(context, default_config(), KVLIFT_STORAGE_DEVICE, 1);
    three_gibibytes();
    staging(KVLIFT_STORAGE_SYSTEM);
    staging(KVLIFT_STORAGE_FILE);
    mirror_close(&device);
    kvlift_context_release(context);
    return 0;
}
