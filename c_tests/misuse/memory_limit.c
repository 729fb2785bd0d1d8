/* Memory that the process's cgroup or the machine cannot give is refused, and nothing is killed.
 * The test makes two cgroups, one inside the other, below its own. Only the outer has a limit. */
#define _GNU_SOURCE
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static char outer[4200], inner[4300];
static bool version_one, gpu;
static size_t limit = 256 * MIB;
static kvlift_context *context;

static bool write_number(const char *folder, const char *name, size_t number) {
    char path[4400];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    const int fd = open(path, O_WRONLY);
    const bool written = fd >= 0 && dprintf(fd, "%zu", number) > 0;
    close(fd);
    return written;
}

static bool make_cgroups(void) {
    char line[4000];
    FILE *memberships = fopen("/proc/self/cgroup", "r");
    while (memberships && !version_one && fgets(line, sizeof line, memberships)) {
        version_one = strstr(line, ":memory:");
        if (version_one || strncmp(line, "0::", 3) == 0)
            snprintf(outer, sizeof outer, "/sys/fs/cgroup%s%s/kvlift-test-%d",
                     version_one ? "/memory" : "", strtok(strchr(line, '/'), "\n"), getpid());
    }
    if (memberships) fclose(memberships);
    snprintf(inner, sizeof inner, "%s/inner", outer);
    if (mkdir(outer, 0700) != 0) return false;
    if (write_number(outer, version_one ? "memory.limit_in_bytes" : "memory.max", limit) &&
        mkdir(inner, 0700) == 0)
        return true;
    CHECK(rmdir(outer) == 0);
    return false;
}

static kvlift_status allocate(int32_t storage, size_t size, kvlift_memory **memory) {
    return kvlift_memory_allocate(context, storage, size, memory);
}

static void fits(int32_t storage, size_t size) {
    kvlift_memory *memory = NULL;
    CHECK_OK(allocate(storage, size, &memory));
    kvlift_memory_release(memory);
}

static void refused(int32_t storage, size_t size) {
    char cause[64];
    kvlift_memory *memory = NULL;
    snprintf(cause, sizeof cause, "of its limit of %zu", limit);
    CHECK_REFUSED(allocate(storage, size, &memory), KVLIFT_ERR_OUT_OF_MEMORY, cause);
    CHECK(!memory);
}

static void what_is_in_use_counts(int32_t storage) {
    CASE("%s, storage %d", __func__, storage);
    kvlift_memory *held = NULL;
    refused(storage, 2 * limit);
    CHECK_OK(allocate(storage, limit / 8 * 5, &held));
    refused(storage, limit / 8 * 5);
    kvlift_memory_release(held);
    fits(storage, limit / 8 * 5);
}

static void fill_file(int fd, size_t size) {
    static const char bytes[MIB];
    for (size_t done = 0; done < size; done += MIB) CHECK(write(fd, bytes, MIB) == MIB);
    CHECK(fsync(fd) == 0);
}

static void only_cache_that_can_be_dropped_is_free(void) {
    CASE("shared memory");
    const int shared = memfd_create("ballast", 0);
    fill_file(shared, limit / 4 * 3);
    refused(KVLIFT_STORAGE_SYSTEM, limit / 2);
    CHECK(close(shared) == 0);

    CASE("the page cache");
    char name[] = "kvlift-test-XXXXXX";
    struct statfs system;
    const int fd = mkstemp(name);
    CHECK(unlink(name) == 0 && fstatfs(fd, &system) == 0);
    if (system.f_type != TMPFS_MAGIC) fill_file(fd, limit / 4 * 3);
    fits(KVLIFT_STORAGE_SYSTEM, limit / 4 * 3);
    CHECK(close(fd) == 0);
}

static void *allocate_most(void *memory) {
    const kvlift_status status = allocate(KVLIFT_STORAGE_SYSTEM, limit / 8 * 5, memory);
    CHECK(status == KVLIFT_OK || status == KVLIFT_ERR_OUT_OF_MEMORY);
    return NULL;
}

/* Each allocation alone would fit at the moment that it begins. */
static void allocations_at_once(void) {
    CASE("%s", __func__);
    pthread_t threads[4];
    kvlift_memory *memories[COUNT(threads)] = {0};
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, allocate_most, &memories[i]) == 0);
    for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_join(threads[i], NULL) == 0);
    for (size_t i = 0; i < COUNT(threads); i++) kvlift_memory_release(memories[i]);
}

/* The file's heads lie in another order, so the copy is staged. */
static void staging(void) {
    CASE("%s", __func__);
    kvlift_layout_config config = sized_config(1, 8 * MIB);
    mirror src = mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 1);
    config.head_order = KVLIFT_HEAD_ORDER_HND;
    mirror file = mirror_open(context, config, KVLIFT_STORAGE_FILE, 2);
    kvlift_memory *ballast[256] = {0};
    for (size_t i = 0; allocate(KVLIFT_STORAGE_SYSTEM, 2 * MIB, &ballast[i]) == KVLIFT_OK;)
        CHECK(++i < COUNT(ballast));
    kvlift_request *request = NULL;
    kvlift_status status =
        kvlift_transfer(&BLOCKS(src.pool, 0), &BLOCKS(file.pool, 0), NULL, &request);
    if (request) status = kvlift_request_wait(request, PATIENCE);
    CHECK_REFUSED(status, KVLIFT_ERR_OUT_OF_MEMORY, "cgroup");
    for (size_t i = 0; i < COUNT(ballast); i++) kvlift_memory_release(ballast[i]);
    check_copy(&src, BLOCKS(src.pool, 0), &file, BLOCKS(file.pool, 0));
}

static void inside_the_cgroups(void) {
    if (gpu) require_gpu();
    context = new_context();
    /* What CUDA takes to start stays charged to the first cgroup. */
    if (gpu) fits(KVLIFT_STORAGE_PINNED, MIB);
    if (!write_number(inner, "cgroup.procs", (size_t)getpid()))
        skip("this process may not change its cgroup");
    if (gpu) return what_is_in_use_counts(KVLIFT_STORAGE_PINNED);
    what_is_in_use_counts(KVLIFT_STORAGE_SYSTEM);
    only_cache_that_can_be_dropped_is_free();
    allocations_at_once();
    staging();
}

/* The kernel maps this much without complaint, though it is never all available. */
static void all_of_the_machine(void) {
    CASE("%s", __func__);
    CHECK(write_number("/proc/self", "oom_score_adj", 1000));
    context = new_context();
    kvlift_memory *memory = NULL;
    const size_t size = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize() - 16 * MIB;
    CHECK_REFUSED(allocate(KVLIFT_STORAGE_SYSTEM, size, &memory), KVLIFT_ERR_OUT_OF_MEMORY,
                  "could not allocate");
}

int main(int argc, char **argv) {
    if (has_argument(argc, argv, "machine")) {
        in_a_child(all_of_the_machine);
        return 0;
    }
    gpu = has_argument(argc, argv, "gpu");
    if (!make_cgroups()) skip("this process may not make a cgroup with a memory limit");
    const pid_t child = fork();
    if (child == 0) {
        inside_the_cgroups();
        _exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && rmdir(inner) == 0 && rmdir(outer) == 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 77) return 77;
    CHECK(status == 0);
    return 0;
}
