/* Registering a caller's file, and creating and reopening a pool at a path, also on a file system
 * that has no fallocate. */
#include "support/files.h"
#include "support/forbid.h"
#include "support/mirror.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/falloc.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

static const char PATH[] = "file pools.kv";

static kvlift_status open_pool(kvlift_context *context, kvlift_layout_config config, int32_t mode,
                               kvlift_pool **pool) {
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    const kvlift_status status = kvlift_pool_open_file(context, layout, PATH, mode, pool);
    kvlift_layout_release(layout);
    return status;
}

static void round_trip(kvlift_context *context, kvlift_layout_config config,
                       const kvlift_pool *pool) {
    mirror m = mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 1);
    copy_and_wait(BLOCKS(m.pool, 0, 1), BLOCKS(pool, 7, 2), NULL);
    copy_and_wait(BLOCKS(pool, 7, 2, 3), BLOCKS(m.pool, 4, 5, 6), NULL);
    expect_copy(&m, BLOCKS(m.pool, 0, 1), &m, BLOCKS(m.pool, 4, 5));
    expect_fill(&m, BLOCKS(m.pool, 6), &(kvlift_fill_options)KVLIFT_FILL_OPTIONS_INIT);
    CHECK(mirror_matches(&m));
    mirror_close(&m);
}

static void a_pool_at_a_path(void) {
    kvlift_context *context = new_context();
    kvlift_layout_config config = default_config();
    config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST;
    kvlift_pool *pool = NULL;
    CHECK_REFUSED(open_pool(context, config, KVLIFT_OPEN_EXISTING, &pool), KVLIFT_ERR_IO,
                  "file pools.kv: No such file");
    CHECK_REFUSED(open_pool(context, config, 3, &pool), KVLIFT_ERR_INVALID_ARGUMENT, "mode is 3");
    CHECK_OK(open_pool(context, config, KVLIFT_OPEN_CREATE, &pool));
    round_trip(context, config, pool);
    CHECK_OK(kvlift_pool_sync(pool));
    kvlift_pool_release(pool);

    /* The stored form: each layer's 2,048 bytes, padded to 4,096, and the stamp. */
    struct stat found;
    unsigned char stored[8192];
    const int fd = open(PATH, O_RDONLY);
    CHECK(fstat(fd, &found) == 0 && found.st_size == 8192 + STAMP_BYTES && found.st_blocks >= 16 &&
          (found.st_mode & 0777) == 0600);
    CHECK(read(fd, stored, sizeof stored) == 8192 && close(fd) == 0);
    mirror m = mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 1);
    for (uint32_t layer = 0; layer < 2; layer++) {
        CHECK(memcmp(stored + 4096 * layer + 7 * 256, m.expected + mirror_region(&m, 0, layer, 0),
                     256) == 0);
        CHECK(all_bytes_are(stored + 4096 * layer + 2048, 2048, 0));
    }

    pool = NULL;
    CHECK_REFUSED(open_pool(context, default_config(), KVLIFT_OPEN_CREATE, &pool),
                  KVLIFT_ERR_SHAPE_MISMATCH, "block_stride is 256 in the file, but 512 in layout");
    CHECK(pool == NULL);
    for (int32_t mode = KVLIFT_OPEN_CREATE; mode <= KVLIFT_OPEN_READ_ONLY; mode++) {
        CHECK_OK(open_pool(context, config, mode, &pool));
        copy_and_wait(BLOCKS(pool, 2), BLOCKS(m.pool, 2 + mode), NULL);
        expect_copy(&m, BLOCKS(m.pool, 1), &m, BLOCKS(m.pool, 2 + mode));
        CHECK(mirror_matches(&m));
        if (mode == KVLIFT_OPEN_READ_ONLY)
            CHECK_REFUSED(kvlift_fill(&BLOCKS(pool, 0), NULL, NULL), KVLIFT_ERR_IO,
                          "file pools.kv, which is not open for writing");
        kvlift_pool_release(pool);
    }
    CHECK_REFUSED(kvlift_pool_sync(m.pool), KVLIFT_ERR_UNSUPPORTED, "only a file");
    mirror_close(&m);
    CHECK(unlink(PATH) == 0);

    CHECK_REFUSED(open_pool(context, sized_config(1 << 30, 1 << 30), KVLIFT_OPEN_CREATE, &pool),
                  KVLIFT_ERR_IO, "No space left");
    CHECK(access(PATH, F_OK) != 0 && symlink("nowhere", PATH) == 0);
    CHECK_REFUSED(open_pool(context, config, KVLIFT_OPEN_CREATE, &pool), KVLIFT_ERR_IO,
                  "file pools.kv: No such file");
    CHECK(unlink(PATH) == 0);
    kvlift_context_release(context);
}

static void the_callers_descriptor(int flags) {
    CASE("flags %#x", flags);
    kvlift_context *context = new_context();
    const int fd = open(PATH, O_RDWR | O_CREAT | flags, 0600);
    CHECK(ftruncate(fd, 8192) == 0 && lseek(fd, 123, SEEK_SET) == 123 && unlink(PATH) == 0);
    const int witness = dup(fd), before = fcntl(fd, F_GETFL);
    kvlift_memory *memory = NULL;
    CHECK_REFUSED(kvlift_memory_register_file(context, fd, 4097, 4096, &memory),
                  KVLIFT_ERR_OUT_OF_RANGE, "has 8192 bytes");
    CHECK_REFUSED(kvlift_memory_register_file(context, fd, UINT64_MAX, 2, &memory),
                  KVLIFT_ERR_OUT_OF_RANGE, "size is 2");
    CHECK_REFUSED(kvlift_memory_register_file(context, fd, 0, 0, &memory),
                  KVLIFT_ERR_INVALID_ARGUMENT, "size is 0");
    CHECK_OK(kvlift_memory_register_file(context, fd, 4096, 4096, &memory));
    CHECK(close(fd) == 0);
    CHECK_REFUSED(kvlift_memory_register_file(context, fd, 0, 1, &memory), KVLIFT_ERR_IO,
                  "Bad file descriptor");

    kvlift_memory_info info = KVLIFT_MEMORY_INFO_INIT;
    CHECK_OK(kvlift_memory_get_info(memory, &info));
    CHECK(info.storage == KVLIFT_STORAGE_FILE && !info.address && info.file_offset == 4096 &&
          info.size == 4096);
    const kvlift_layout_config config = default_config();
    kvlift_layout *layout = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    CHECK_OK(kvlift_pool_new(layout, &memory, 1, &pool));
    round_trip(context, config, pool);
    CHECK(lseek(witness, 0, SEEK_CUR) == 123 && fcntl(witness, F_GETFL) == before &&
          lseek(witness, 0, SEEK_END) == 8192);
    kvlift_pool_release(pool);
    CHECK_REFUSED(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_FILE, &pool),
                  KVLIFT_ERR_INVALID_ARGUMENT, "kvlift_pool_open_file");
    kvlift_layout_release(layout);
    kvlift_memory_release(memory);

    int ends[2];
    CHECK(pipe(ends) == 0);
    CHECK_REFUSED(kvlift_memory_register_file(context, ends[0], 0, 1, &memory),
                  KVLIFT_ERR_INVALID_ARGUMENT, "not a regular file");
    kvlift_context_release(context);
}

static void with_no_fallocate(void) {
    forbid(SYS_fallocate, EOPNOTSUPP);
    kvlift_context *context = new_context();
    kvlift_pool *pool = NULL;
    CHECK_OK(open_pool(context, default_config(), KVLIFT_OPEN_CREATE, &pool));
    round_trip(context, default_config(), pool);
    CHECK(unlink(PATH) == 0);
}

/* NFS can reserve space, but only while it sets the size. */
static void with_no_fallocate_that_keeps_the_size(void) {
    forbid_with(SYS_fallocate, 1, FALLOC_FL_KEEP_SIZE, EOPNOTSUPP);
    const kvlift_layout_config config = sized_config(8, 1 << 20);
    kvlift_pool *pool = NULL;
    struct stat found;
    CHECK_OK(open_pool(new_context(), config, KVLIFT_OPEN_CREATE, &pool));
    CHECK(stat(PATH, &found) == 0 && found.st_blocks * 512 >= 8 << 20 && unlink(PATH) == 0);
    forbid(SYS_fallocate, ENOSPC);
    CHECK_REFUSED(open_pool(new_context(), config, KVLIFT_OPEN_CREATE, &pool), KVLIFT_ERR_IO,
                  "No space left");
    CHECK(access(PATH, F_OK) != 0);
}

static void with_no_space(void) {
    forbid(SYS_fallocate, ENOSPC);
    kvlift_pool *pool = NULL;
    CHECK_REFUSED(open_pool(new_context(), default_config(), KVLIFT_OPEN_CREATE, &pool),
                  KVLIFT_ERR_IO, "could not reserve 4096 bytes for file pools.kv: No space left");
    CHECK(pool == NULL && access(PATH, F_OK) != 0);
}

/* What a daemon then prints must not land in the pool. */
static void with_no_standard_descriptors(void) {
    const int fd = open(PATH, O_RDWR | O_CREAT, 0600), errors = dup(2);
    kvlift_context *context = new_context();
    kvlift_memory *memory = NULL;
    CHECK(ftruncate(fd, 4096) == 0 && close(0) == 0 && close(1) == 0 && close(2) == 0);
    const kvlift_status status = kvlift_memory_register_file(context, fd, 0, 4096, &memory);
    char bytes[4096];
    const bool still_closed =
        write(1, "log", 3) < 0 && write(2, "log", 3) < 0 && read(0, bytes, 1) < 0 && errno == EBADF;
    CHECK(dup2(errors, 2) == 2 && status == KVLIFT_OK && still_closed);
    CHECK(read(fd, bytes, sizeof bytes) == 4096 && all_bytes_are(bytes, sizeof bytes, 0) &&
          unlink(PATH) == 0);
}

/* The kernel closes an io_uring in the background, and interrupts the threads that have used it. */
static void closing_interrupts_no_call(void) {
    kvlift_context *context = new_context();
    mirror m = mirror_open(context, default_config(), KVLIFT_STORAGE_FILE, 1);
    mirror_close(&m);
    const int set = epoll_create1(0);
    kvlift_context_release(context);
    CHECK(epoll_wait(set, &(struct epoll_event){0}, 1, 300) == 0);
}

int main(void) {
    unlink(PATH);
    in_a_child(with_no_fallocate);
    in_a_child(with_no_fallocate_that_keeps_the_size);
    in_a_child(with_no_space);
    in_a_child(with_no_standard_descriptors);
    closing_interrupts_no_call();
    a_pool_at_a_path();
    the_callers_descriptor(0);
    the_callers_descriptor(O_APPEND);
    return 0;
}
