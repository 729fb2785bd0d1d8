/* A large pin takes only what was asked for. One that the driver refuses is undone and names its
 * size, whether it is for the caller or for staging, and the context goes on.
 * With "pieces" the driver takes the first 64 GiB of a pin, and refuses the rest. */
#include "support/cuda.h"
#include "support/intercept.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <limits.h>
#include <unistd.h>

#define GIB (1L << 30)

static kvlift_context *context;
static mirror device;
static int (*real_pin)(void *, size_t, unsigned);
static int (*real_unpin)(void *);
static bool fail_next_pin, fail_second_pin;
static size_t pinned_bytes;
static void *last_pinned, *last_unpinned;

static int pin(void *address, size_t size, unsigned flags) {
    if (fail_next_pin) {
        fail_next_pin = false;
        return CUDA_OUT_OF_MEMORY;
    }
    fail_next_pin = fail_second_pin;
    fail_second_pin = false;
    CHECK_CUDA(real_pin(address, size, flags));
    pinned_bytes += size;
    last_pinned = address;
    return 0;
}

static int unpin(void *address) {
    const int status = real_unpin(address);
    if (status == 0) last_unpinned = address;
    return status;
}

void *intercept(const char *name, void *real) {
    if (strcmp(name, "cuMemHostUnregister") == 0) {
        real_unpin = real;
        return unpin;
    }
    if (strcmp(name, "cuMemHostRegister_v2") == 0) {
        real_pin = real;
        return pin;
    }
    return real;
}

static long resident_bytes(void) {
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%*d %ld", &pages) == 1 && fclose(statm) == 0);
    return pages * sysconf(_SC_PAGESIZE);
}

/* From the first line of the file that fits `format`. */
static long number_in(const char *folder, const char *name, const char *format, long otherwise) {
    char text[4200];
    snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "r");
    while (file && fgets(text, sizeof text, file) && sscanf(text, format, &otherwise) != 1)
        continue;
    if (file) fclose(file);
    return otherwise;
}

/* The least that the machine and each cgroup around this process leave it. Idle page cache counts
 * as free. */
static long available_bytes(void) {
    long least = number_in("/proc", "meminfo", "MemAvailable: %ld", 0) * 1024;
    char line[4000], folder[4096];
    FILE *groups = fopen("/proc/self/cgroup", "r");
    while (groups && fgets(line, sizeof line, groups)) {
        const bool v1 = strstr(line, ":memory:");
        if (!v1 && strncmp(line, "0::", 3) != 0) continue;
        snprintf(folder, sizeof folder, "/sys/fs/cgroup%s%s", v1 ? "/memory" : "",
                 strtok(strchr(line, '/'), "\n"));
        for (; *folder; *strrchr(folder, '/') = 0) {
            const long limit =
                number_in(folder, v1 ? "memory.limit_in_bytes" : "memory.max", "%ld", LONG_MAX);
            const long used =
                number_in(folder, v1 ? "memory.usage_in_bytes" : "memory.current", "%ld", 0) -
                number_in(folder, "memory.stat",
                          v1 ? "total_inactive_file %ld" : "inactive_file %ld", 0);
            if (limit < least + used) least = limit - used;
        }
    }
    if (groups) fclose(groups);
    return least;
}

static void second_piece_refused(void) {
    CASE("64 GiB and 2 MiB, with %ld GiB available", available_bytes() / GIB);
    if (available_bytes() < 100 * GIB) skip("less than 100 GiB of memory is available");
    const long before = resident_bytes();
    kvlift_memory *memory = NULL;
    pinned_bytes = 0;
    last_unpinned = NULL;
    fail_second_pin = true;
    CHECK_REFUSED(
        kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, 64 * GIB + (2 << 20), &memory),
        KVLIFT_ERR_OUT_OF_MEMORY, "pin 68721573888 bytes");
    CHECK(!memory && pinned_bytes == 64 * GIB && last_unpinned == last_pinned &&
          labs(resident_bytes() - before) < GIB / 4);
}

static void three_gibibytes(void) {
    const long before = resident_bytes();
    kvlift_memory *memory = NULL;
    CASE("3 GiB, refused");
    fail_next_pin = true;
    CHECK_REFUSED(kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, 3 * GIB, &memory),
                  KVLIFT_ERR_OUT_OF_MEMORY, "pin 3221225472 bytes");
    CHECK(!memory && labs(resident_bytes() - before) < GIB / 4);

    CASE("3 GiB");
    kvlift_memory_info info = KVLIFT_MEMORY_INFO_INIT;
    pinned_bytes = 0;
    CHECK_OK(kvlift_memory_allocate(context, KVLIFT_STORAGE_PINNED, 3 * GIB, &memory));
    CHECK_OK(kvlift_memory_get_info(memory, &info));
    CHECK(info.size == 3 * GIB && pinned_bytes == 3 * GIB &&
          labs(resident_bytes() - before - 3 * GIB) < GIB / 4);
    mirror far_end = mirror_open_in(context, device.config, KVLIFT_STORAGE_PINNED, 2,
                                    (char *)info.address + 3 * GIB - 8192, 8192, 0, 0);
    check_copy(&device, BLOCKS(device.pool, 0), &far_end, BLOCKS(far_end.pool, 7));
    check_copy(&far_end, BLOCKS(far_end.pool, 6), &device, BLOCKS(device.pool, 1));
    mirror_close(&far_end);
    kvlift_memory_release(memory);
    CHECK(labs(resident_bytes() - before) < GIB / 4);
}

/* Each of these storages has its own lanes, here of four slots of 64 KiB. */
static void staging(int32_t storage) {
    CASE("staging for storage %d", storage);
    mirror other = mirror_open(context, device.config, storage, 3);
    const kvlift_blocks from = BLOCKS(device.pool, 0), to = BLOCKS(other.pool, 1);
    kvlift_request *request = NULL;
    fail_next_pin = true;
    CHECK_REFUSED(kvlift_transfer(&from, &to, NULL, &request), KVLIFT_ERR_OUT_OF_MEMORY,
                  "pin 262144 bytes");
    CHECK(!request && mirror_matches(&other));
    check_copy(&device, from, &other, to);
    mirror_close(&other);
}

int main(int argc, char **argv) {
    require_gpu();
    context = new_context();
    device = mirror_open(context, default_config(), KVLIFT_STORAGE_DEVICE, 1);
    if (has_argument(argc, argv, "pieces")) second_piece_refused();
    else three_gibibytes();
    staging(KVLIFT_STORAGE_SYSTEM);
    staging(KVLIFT_STORAGE_FILE);
    mirror_close(&device);
    kvlift_context_release(context);
    return 0;
}
