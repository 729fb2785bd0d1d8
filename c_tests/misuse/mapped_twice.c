/* Bytes that are mapped at two addresses overlap as if they had one, and bytes that only look alike
 * do not. */
#define _GNU_SOURCE
#include "support/cuda.h"
#include "support/hosts.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

/* A block is a whole page on every system. */
enum {
    BLOCK = 64 << 10,
    POOL_BLOCKS = 32,
    SIZE = POOL_BLOCKS * BLOCK,
    SYSTEM = KVLIFT_STORAGE_SYSTEM
};

static kvlift_context *context;

static unsigned char *map(void *address, int fd, int flags, size_t first_block, size_t blocks) {
    void *bytes = mmap(address, blocks * BLOCK, PROT_READ | PROT_WRITE,
                       flags | (address ? MAP_FIXED : 0), fd, (off_t)first_block * BLOCK);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

static unsigned char *map_whole(int fd) { return map(NULL, fd, MAP_SHARED, 0, POOL_BLOCKS); }

static int sized(int fd) {
    CHECK(fd >= 0 && ftruncate(fd, SIZE) == 0);
    return fd;
}

static kvlift_pool *pool_at(int32_t storage, void *address, uint32_t blocks) {
    return pool_over(context, sized_config(blocks, BLOCK), storage, address, (size_t)blocks * BLOCK,
                     0);
}

static void number_the_blocks(int32_t storage, unsigned char *memory) {
    static unsigned char numbered[SIZE];
    for (int block = 0; block < POOL_BLOCKS; block++)
        memset(numbered + block * BLOCK, block, BLOCK);
    raw_copy(storage, memory, numbered, SIZE);
}

/* Each block holds its own number, but `written` holds that of `read`. */
static void check_blocks(int32_t storage, const unsigned char *memory, int read, int written) {
    static unsigned char found[SIZE];
    raw_copy(storage, found, memory, SIZE);
    for (int block = 0; block < POOL_BLOCKS; block++)
        CHECK(all_bytes_are(found + block * BLOCK, BLOCK,
                            (unsigned char)(block == written ? read : block)));
}

static void refused(kvlift_blocks from, kvlift_blocks to, const char *cause) {
    CHECK_REFUSED(kvlift_transfer(&from, &to, NULL, NULL), KVLIFT_ERR_OVERLAP, cause);
}

/* Block b of `other`, which this takes, is block b + `shift` of `memory`. */
static void check_alias(int32_t storage, unsigned char *memory, kvlift_pool *other,
                        uint32_t shift) {
    kvlift_pool *whole = pool_at(storage, memory, POOL_BLOCKS);
    number_the_blocks(storage, memory);
    refused(BLOCKS(whole, shift, shift + 2), BLOCKS(other, 2, 3),
            "dst.ids[0] (block 2) overlaps src.ids[1]");
    refused(BLOCKS(other, 1), BLOCKS(whole, shift + 1), "overlaps");
    check_blocks(storage, memory, 0, 0);
    copy_and_wait(BLOCKS(whole, shift + 1), BLOCKS(other, 2), NULL);
    check_blocks(storage, memory, (int)shift + 1, (int)shift + 2);
    kvlift_pool_release(whole);
    kvlift_pool_release(other);
}

static void check_two_addresses(int32_t storage, unsigned char *first, unsigned char *second) {
    check_alias(storage, first, pool_at(storage, second, POOL_BLOCKS), 0);
    check_alias(storage, first, pool_at(storage, second + BLOCK, 4), 1);
}

static void check_apart(int32_t storage, unsigned char *first, unsigned char *second) {
    kvlift_pool *from = pool_at(storage, first, POOL_BLOCKS),
                *to = pool_at(storage, second, POOL_BLOCKS);
    number_the_blocks(storage, first);
    number_the_blocks(storage, second);
    copy_and_wait(BLOCKS(from, 1, 2), BLOCKS(to, 2, 3), NULL);
    copy_and_wait(BLOCKS(from, 3), BLOCKS(to, 3), NULL);
    check_blocks(storage, first, 0, 0);
    check_blocks(storage, second, 1, 2);
    kvlift_pool_release(from);
    kvlift_pool_release(to);
}

/* A pool with an allocation for each of two layers, each of a block's size. */
static kvlift_status register_layers(int32_t storage, void *first, void *second) {
    kvlift_layout_config config = sized_config(2, BLOCK);
    config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST;
    kvlift_layout *layout = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    const kvlift_status status = kvlift_pool_register(
        context, layout, storage, (kvlift_view[]){{first, BLOCK}, {second, BLOCK}}, 2, &pool);
    kvlift_pool_release(pool);
    kvlift_layout_release(layout);
    return status;
}

static void mappings_of(int fd) {
    unsigned char *first = map_whole(fd), *second = map_whole(fd),
                  *copy = map(NULL, fd, MAP_PRIVATE, 0, POOL_BLOCKS);
    check_two_addresses(SYSTEM, first, second);
    check_alias(SYSTEM, first, pool_at(SYSTEM, map(NULL, fd, MAP_SHARED, 5, 4), 4), 5);

    /* A private mapping shows what is written to the file, but writes only to itself. */
    kvlift_pool *shared = pool_at(SYSTEM, first, POOL_BLOCKS),
                *private = pool_at(SYSTEM, copy, POOL_BLOCKS);
    refused(BLOCKS(private, 0, 1), BLOCKS(shared, 1, 2), "overlaps");
    check_apart(SYSTEM, first, copy);
    check_apart(SYSTEM, map(NULL, fd, MAP_PRIVATE, 0, POOL_BLOCKS), copy);
    CHECK_OK(register_layers(SYSTEM, copy, map(NULL, fd, MAP_PRIVATE, 0, 1)));
    CHECK_REFUSED(register_layers(SYSTEM, copy, first), KVLIFT_ERR_OVERLAP,
                  "mappings of the same bytes");

    CHECK_OK(register_layers(SYSTEM, first, second + BLOCK));
    CHECK_REFUSED(register_layers(SYSTEM, first, second + BLOCK - 1), KVLIFT_ERR_OVERLAP,
                  "memories[0] at address");

    /* One range of two mappings: blocks 8 and 9 of the file, and then blocks 2 and 3. */
    map(second, fd, MAP_SHARED, 8, 2);
    kvlift_pool *pieced = pool_at(SYSTEM, second, 4);
    refused(BLOCKS(pieced, 1), BLOCKS(shared, 9), "overlaps");
    refused(BLOCKS(shared, 3), BLOCKS(pieced, 3), "overlaps");
    number_the_blocks(SYSTEM, first);
    copy_and_wait(BLOCKS(shared, 1), BLOCKS(pieced, 1), NULL);
    check_blocks(SYSTEM, first, 1, 9);

    /* That range goes on to block 8 again. */
    kvlift_layout *layout = NULL;
    kvlift_pool *none = NULL;
    CHECK_OK(kvlift_pool_get_layout(shared, &layout));
    CHECK_REFUSED(
        kvlift_pool_register(context, layout, SYSTEM, &(kvlift_view){second, SIZE}, 1, &none),
        KVLIFT_ERR_OVERLAP, "same bytes");

    kvlift_memory *range = NULL;
    kvlift_pool *file = NULL;
    CHECK_OK(kvlift_memory_register_file(context, fd, 0, SIZE, &range));
    CHECK_OK(kvlift_pool_new(layout, &range, 1, &file));
    refused(BLOCKS(pieced, 0), BLOCKS(file, 8), "overlaps");
    check_alias(SYSTEM, first, file, 0);
    kvlift_memory_release(range);
    kvlift_layout_release(layout);
    kvlift_pool_release(pieced);
    kvlift_pool_release(shared);
    kvlift_pool_release(private);
}

static void files(void) {
    CASE("memfd");
    mappings_of(sized(memfd_create("pool", 0)));
    check_apart(SYSTEM, map_whole(sized(memfd_create("pool", 0))),
                map_whole(sized(memfd_create("pool", 0))));

    char name[64];
    snprintf(name, sizeof name, "/kvlift test %d", getpid());
    CASE("POSIX shared memory");
    const int shared = sized(shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600));
    CHECK(shm_unlink(name) == 0);
    mappings_of(shared);

    CASE("a file");
    const int fd = sized(open(name + 1, O_RDWR | O_CREAT | O_EXCL, 0600));
    mappings_of(fd);
    CASE("a file that is closed and unlinked between two registrations");
    unsigned char *first = map_whole(fd);
    kvlift_pool *earlier = pool_at(SYSTEM, map_whole(fd), POOL_BLOCKS);
    CHECK(close(fd) == 0 && unlink(name + 1) == 0);
    check_alias(SYSTEM, first, earlier, 0);
}

static void without_a_descriptor(void) {
    CASE("System V");
    unsigned char *attached[2][2];
    for (int segment = 0; segment < 2; segment++) {
        const int id = shmget(IPC_PRIVATE, SIZE, 0600);
        for (int i = 0; i < 2; i++)
            CHECK((attached[segment][i] = shmat(id, NULL, 0)) != (void *)-1);
        CHECK(shmctl(id, IPC_RMID, NULL) == 0);
    }
    check_two_addresses(SYSTEM, attached[0][0], attached[0][1]);
    check_apart(SYSTEM, attached[0][0], attached[1][0]);

    CASE("shared anonymous memory");
    unsigned char *anonymous = map(NULL, -1, MAP_SHARED | MAP_ANONYMOUS, 0, POOL_BLOCKS);
    check_two_addresses(SYSTEM, anonymous, mremap(anonymous, 0, SIZE, MREMAP_MAYMOVE));

    CASE("/dev/zero, each mapping of which is new memory");
    const int zero = open("/dev/zero", O_RDWR);
    check_apart(SYSTEM, map_whole(zero), map_whole(zero));
}

static void huge_pages(void) {
    CASE("huge pages");
    const int fd = memfd_create("pool", MFD_HUGETLB);
    void *first = ftruncate(fd, SIZE) ? MAP_FAILED
                                      : mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (first != MAP_FAILED) return check_two_addresses(SYSTEM, first, map_whole(fd));

    /* With no page to give, a mapping can still be made, but not touched. */
    first = mmap(NULL, SIZE, PROT_READ, MAP_SHARED | MAP_NORESERVE, fd, 0);
    const kvlift_status status = register_layers(
        SYSTEM, first, mmap(NULL, SIZE, PROT_READ, MAP_SHARED | MAP_NORESERVE, fd, 0));
    CHECK(status == KVLIFT_ERR_OVERLAP || status == KVLIFT_ERR_INVALID_ARGUMENT);
    printf("no huge page of 2 MiB is free, so none was copied: %s\n", kvlift_last_error());
}

static void host_memory(void) {
    context = new_context();
    files();
    without_a_descriptor();
    huge_pages();
}

static void pinned_memory(void) {
    CASE("pinned mappings");
    const int fd = sized(memfd_create("pool", 0));
    unsigned char *first = map_whole(fd), *second = map_whole(fd);
    CHECK_CUDA(cuMemHostRegister_v2(first, SIZE, 0));
    check_alias(KVLIFT_STORAGE_PINNED, first, pool_at(SYSTEM, second, POOL_BLOCKS), 0);
    CHECK_CUDA(cuMemHostRegister_v2(second, SIZE, 0));
    check_two_addresses(KVLIFT_STORAGE_PINNED, first, second);

    CASE("two allocations of the driver's");
    void *own[2];
    for (int i = 0; i < 2; i++) CHECK_CUDA(cuMemHostAlloc(&own[i], SIZE, 0));
    check_apart(KVLIFT_STORAGE_PINNED, own[0], own[1]);

    CASE("the GPU's address of write-combined memory");
    void *combined = NULL, *on_device = NULL;
    kvlift_memory *memory = NULL;
    CHECK_CUDA(cuMemHostAlloc(&combined, SIZE, 2 | 4));
    CHECK_CUDA(cuMemHostGetDevicePointer_v2(&on_device, combined, 0));
    CHECK(kvlift_memory_register(context, KVLIFT_STORAGE_DEVICE, on_device, SIZE, &memory) ==
          KVLIFT_ERR_INVALID_ARGUMENT);
    if (on_device != combined)
        CHECK(kvlift_memory_register(context, KVLIFT_STORAGE_PINNED, on_device, SIZE, &memory) ==
              KVLIFT_ERR_INVALID_ARGUMENT);
}

static void device_memory(void) {
    CASE("one allocation of the GPU's at two addresses");
    void *reserved = NULL;
    CHECK_CUDA(cuMemAddressReserve(&reserved, 3 * SIZE, 0, NULL, 0));
    unsigned char *first = reserved, *second = first + SIZE, *apart = second + SIZE;
    map_device_handle(second, SIZE, CUDA_READ_WRITE,
                      map_device_memory(first, SIZE, CUDA_READ_WRITE));
    map_device_memory(apart, SIZE, CUDA_READ_WRITE);
    check_two_addresses(KVLIFT_STORAGE_DEVICE, first, second);
    check_apart(KVLIFT_STORAGE_DEVICE, second, apart);
    CHECK_REFUSED(register_layers(KVLIFT_STORAGE_DEVICE, first, second), KVLIFT_ERR_OVERLAP,
                  "same bytes");

    CASE("two allocations of one stream-ordered pool");
    void *pooled[2];
    for (int i = 0; i < 2; i++) CHECK_CUDA(cuMemAllocAsync(&pooled[i], SIZE, NULL));
    CHECK_CUDA(cuCtxSynchronize());
    check_apart(KVLIFT_STORAGE_DEVICE, pooled[0], pooled[1]);
}

int main(int argc, char **argv) {
    if (!has_argument(argc, argv, "gpu")) {
        on_every_host(host_memory);
        return 0;
    }
    require_gpu();
    context = new_context();
    pinned_memory();
    device_memory();
    kvlift_context_release(context);
    return 0;
}
