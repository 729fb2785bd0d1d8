/* Registering refuses host memory that a transfer would die on, and costs little: it neither faults
 * the range in, nor reads the process's list of mappings once for each layer. */
#define _GNU_SOURCE
#include "support/hosts.h"
#include "support/mirror.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* A whole page on every system. */
enum { PAGE = 64 << 10, READ_WRITE = PROT_READ | PROT_WRITE };

static kvlift_context *context;

static unsigned char *map(void *address, size_t size, int protection, int flags, int fd,
                          off_t offset) {
    void *bytes = mmap(address, size, protection, flags | (address ? MAP_FIXED : 0), fd, offset);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

static unsigned char *anonymous(size_t size, int protection) {
    return map(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static int sized(int fd, off_t size) {
    CHECK(fd >= 0 && ftruncate(fd, size) == 0);
    return fd;
}

static kvlift_status try_to_register(void *address, size_t size) {
    kvlift_memory *memory = NULL;
    const kvlift_status status =
        kvlift_memory_register(context, KVLIFT_STORAGE_SYSTEM, address, size, &memory);
    kvlift_memory_release(memory);
    return status;
}

static void only_this_much(unsigned char *address, size_t good, size_t size) {
    char cause[64];
    snprintf(cause, sizeof cause, "byte %zu is", good);
    CHECK_REFUSED(try_to_register(address, size), KVLIFT_ERR_INVALID_ARGUMENT, cause);
    CHECK_REFUSED(try_to_register(address, good + 1), KVLIFT_ERR_INVALID_ARGUMENT, cause);
    if (good) CHECK_OK(try_to_register(address, good));
}

/* Takes a file of 5 pages, and closes it before anything is registered. */
static void past_the_end_of(int fd) {
    unsigned char *shared = map(NULL, 8 * PAGE, READ_WRITE, MAP_SHARED, fd, 0);
    unsigned char *private = map(NULL, 8 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 0);
    unsigned char *shifted = map(NULL, 4 * PAGE, PROT_READ, MAP_SHARED, fd, 2 * PAGE);
    unsigned char *beyond = map(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 6 * PAGE);
    CHECK(close(fd) == 0);
    only_this_much(shared, 5 * PAGE, 8 * PAGE);
    only_this_much(shared + 3, 5 * PAGE - 3, 6 * PAGE);
    only_this_much(private, 5 * PAGE, 8 * PAGE);
    only_this_much(shifted, 3 * PAGE, 4 * PAGE);
    only_this_much(beyond, 0, PAGE);
}

static void short_files(void) {
    char name[64];
    snprintf(name, sizeof name, "kvlift-test-%d", getpid());
    CASE("a memfd");
    past_the_end_of(sized(memfd_create("pool", 0), 5 * PAGE));
    CASE("a file");
    past_the_end_of(sized(open(name, O_RDWR | O_CREAT | O_EXCL, 0600), 5 * PAGE));
    CASE("an unlinked file");
    const int fd = open(name, O_RDWR);
    CHECK(unlink(name) == 0);
    past_the_end_of(fd);
}

static void a_huge_file_stays_empty(void) {
    CASE("%s", __func__);
    const size_t size = (size_t)64 << 30;
    const int fd = sized(memfd_create("pool", 0), (off_t)size);
    CHECK_OK(try_to_register(map(NULL, size, READ_WRITE, MAP_SHARED, fd, 0), size));
    /* Only a page at either end may have data, and it may be a huge one. */
    const off_t data = lseek(fd, 2 << 20, SEEK_DATA);
    CHECK(data < 0 || (size_t)data >= size - (2 << 20));
}

/* As in a container, whose /dev/shm has 64 MiB unless it is told otherwise. */
static void more_than_the_file_system_holds(void) {
    CASE("%s", __func__);
    char name[64];
    struct statvfs system;
    snprintf(name, sizeof name, "/kvlift-test-%d", getpid());
    const int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(fd >= 0 && shm_unlink(name) == 0 && fstatvfs(fd, &system) == 0);
    const size_t size = system.f_blocks * system.f_frsize + PAGE;
    unsigned char *bytes = map(NULL, size, READ_WRITE, MAP_SHARED, sized(fd, (off_t)size), 0);
    if (system.f_blocks)
        CHECK_REFUSED(try_to_register(bytes, size), KVLIFT_ERR_OUT_OF_MEMORY, "has room for only");
    CHECK_OK(try_to_register(bytes, PAGE));
}

static void holes_and_protections(void) {
    CASE("%s", __func__);
    unsigned char *bytes = anonymous(8 * PAGE, READ_WRITE);
    memset(bytes, 7, 8 * PAGE);
    CHECK(mprotect(bytes + 7 * PAGE, PAGE, PROT_NONE) == 0);
    only_this_much(bytes, 7 * PAGE, 8 * PAGE);
    CHECK(all_bytes_are(bytes, 7 * PAGE, 7));

    CHECK(mprotect(bytes + PAGE, PAGE, PROT_READ) == 0);
    kvlift_pool *writable =
        pool_over(context, sized_config(1, PAGE), KVLIFT_STORAGE_SYSTEM, bytes, PAGE, 0);
    kvlift_pool *partly =
        pool_over(context, sized_config(2, PAGE), KVLIFT_STORAGE_SYSTEM, bytes, 2 * PAGE, 0);
    CHECK_REFUSED(kvlift_fill(&BLOCKS(partly, 1), NULL, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "read-only memory");
    memset(bytes, 0, PAGE);
    copy_and_wait(BLOCKS(partly, 1), BLOCKS(writable, 0), NULL);
    CHECK(all_bytes_are(bytes, PAGE, 7));
    kvlift_pool_release(writable);
    kvlift_pool_release(partly);

    CHECK(munmap(bytes + 3 * PAGE, PAGE) == 0);
    only_this_much(bytes, 3 * PAGE, 7 * PAGE);
}

static void with_or_without_proc(void) {
    context = new_context();
    short_files();
    a_huge_file_stays_empty();
    holes_and_protections();
}

static void with_proc(void) {
    with_or_without_proc();
    more_than_the_file_system_holds();
    CASE("a short mapping in the middle of a range");
    unsigned char *bytes = anonymous(4 * PAGE, READ_WRITE);
    map(bytes + PAGE, 2 * PAGE, READ_WRITE, MAP_SHARED, sized(memfd_create("pool", 0), PAGE), 0);
    only_this_much(bytes, 2 * PAGE, 4 * PAGE);
    CHECK(try_to_register(bytes, 4 * PAGE) &&
          strstr(kvlift_last_error(), "past the end of the file"));

    CASE("the rest of a file's last page, which the kernel would not keep");
    char name[] = "kvlift-test-XXXXXX";
    only_this_much(map(NULL, PAGE, READ_WRITE, MAP_SHARED, sized(mkstemp(name), PAGE - 100), 0),
                   PAGE - 100, PAGE);
    CHECK(unlink(name) == 0);
}

static void without_proc(void) {
    if (lose_proc()) {
        with_or_without_proc();
    } else {
        puts("left out: this process may not hide /proc");
        fflush(stdout);
    }
}

static size_t bytes_read(void) {
    size_t count = 0;
    FILE *file = fopen("/proc/self/io", "r");
    if (!file) skip("this kernel does not count what a process reads");
    CHECK(fscanf(file, "rchar: %zu", &count) == 1 && fclose(file) == 0);
    return count;
}

static void many_mappings(void) {
    enum { LAYERS = 80, MAPPINGS = 10000, LONGEST_LINE = 128 };
    CASE("%s", __func__);
    lose_address_queries();
    unsigned char *bytes = anonymous((size_t)MAPPINGS * PAGE, PROT_READ);
    for (size_t i = 1; i < MAPPINGS; i += 2)
        CHECK(mprotect(bytes + i * PAGE, PAGE, READ_WRITE) == 0);
    kvlift_view views[LAYERS];
    for (size_t i = 0; i < LAYERS; i++)
        views[i] = (kvlift_view){bytes + (MAPPINGS - 1 - 2 * i) * PAGE, PAGE};
    kvlift_layout_config config = default_config();
    config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST;
    config.num_layers = LAYERS;
    kvlift_layout *layout = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    context = new_context();
    const size_t before = bytes_read();
    CHECK_OK(kvlift_pool_register(context, layout, KVLIFT_STORAGE_SYSTEM, views, LAYERS, &pool));
    CHECK(bytes_read() - before < MAPPINGS * LONGEST_LINE);
}

int main(void) {
    on_every_host(with_proc);
    in_a_child(without_proc);
    in_a_child(many_mappings);
    return 0;
}
