/* Whatever cuts a file and grows it again, no pool reads the result as its blocks, or syncs it. */
#define _GNU_SOURCE
#include "support/files.h"
#include "support/hook.h"
#include "support/storages.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { BLOCK = 128 << 10, DATA = 8 * BLOCK };
static const char PATH[] = "pool.kv", OTHER[] = "other.kv";
static kvlift_context *context;
static mirror saved, loaded;

static void fails(kvlift_blocks from, kvlift_blocks to, const uint32_t *bad, size_t count) {
    kvlift_request *request = start_copy(from, to, NULL);
    CHECK(kvlift_request_wait(request, PATIENCE) == KVLIFT_ERR_IO &&
          bad_blocks_are(request, bad, count));
    kvlift_request_release(request);
}

/* It writes nothing either, and what it read does not arrive. */
static void is_lost(kvlift_pool *pool) {
    const off_t size = size_of_file(PATH);
    unsigned char *before = read_file(PATH);
    CHECK(kvlift_pool_sync(pool) == KVLIFT_ERR_IO);
    fails(BLOCKS(saved.pool, 1, 2), BLOCKS(pool, 0, 7), IDS(0, 1), 2);
    unsigned char *after = read_file(PATH);
    CHECK(size_of_file(PATH) == size && memcmp(before, after, (size_t)size) == 0);
    free(before);
    free(after);
    CHECK(kvlift_checksum(&BLOCKS(pool, 0), NULL, &(kvlift_digest){{0}}) == KVLIFT_ERR_IO);
    kvlift_pool_release(pool);
}

static void reads_nothing(kvlift_pool *pool) {
    fails(BLOCKS(pool, 0, 7), BLOCKS(loaded.pool, 2, 3), IDS(0, 1), 2);
    expect_fill(&loaded, BLOCKS(loaded.pool, 2, 3), &(kvlift_fill_options)KVLIFT_FILL_OPTIONS_INIT);
    CHECK(mirror_matches(&loaded));
    kvlift_pool_release(pool);
}

static kvlift_pool *full_pool(const char *path, bool stamped) {
    if (!stamped) write_file(path, saved.expected + saved.lead, DATA);
    kvlift_pool *pool = pool_at(context, saved.config, path, KVLIFT_OPEN_CREATE);
    if (stamped) copy_and_wait(first_blocks(saved.pool, 8), first_blocks(pool, 8), NULL);
    return pool;
}

static void write_last_block(void) {
    const int fd = open(PATH, O_WRONLY);
    CHECK(pwrite(fd, saved.expected + saved.lead + 7 * BLOCK, BLOCK, 7 * BLOCK) == BLOCK &&
          close(fd) == 0);
}

typedef enum regrowth {
    NONE,
    TO_OLD_SIZE,
    TO_DATA_SIZE,
    BY_WRITE,
    BY_OPENER,
    BY_OTHER_POOL,
    BY_OWN_COPY,
    WAYS
} regrowth;

static void cut_and_regrow(bool stamped, off_t length, regrowth way) {
    CASE("storage %d, stamped %d, cut to %ld, regrowth %d", saved.storage, stamped, (long)length,
         way);
    kvlift_pool *writer = full_pool(PATH, stamped),
                *reader = pool_at(context, saved.config, PATH, KVLIFT_OPEN_READ_ONLY);
    const off_t size = size_of_file(PATH);
    const bool is_remembered = getxattr(PATH, "user.kvlift.stamp", NULL, 0) > 0;
    if (way == BY_OWN_COPY) copy_file(PATH, OTHER);
    if (way == BY_OTHER_POOL) kvlift_pool_release(full_pool(OTHER, stamped));
    CHECK(truncate(PATH, length) == 0);
    if (way == TO_OLD_SIZE || way == TO_DATA_SIZE)
        CHECK(truncate(PATH, way == TO_OLD_SIZE ? size : DATA) == 0);
    if (way == BY_WRITE) write_last_block();
    if (way >= BY_OTHER_POOL) {
        copy_file(OTHER, PATH);
        CHECK(unlink(OTHER) == 0);
    }
    kvlift_pool *next = way >= BY_OPENER ? full_pool(PATH, true) : NULL;
    reads_nothing(reader);
    is_lost(writer);

    /* A later opener is refused, unless the stamp is all that was lost. */
    if (!next && stamped && (is_remembered || size_of_file(PATH) != DATA))
        CHECK(open_at(context, saved.config, PATH, KVLIFT_OPEN_EXISTING, &next) != KVLIFT_OK ||
              length >= (way == BY_WRITE ? 7 * BLOCK : DATA));
    if (next) {
        CHECK(same_digest(digest_of(BLOCKS(next, 7)),
                          expected_digest(&saved, BLOCKS(saved.pool, 7), 0)));
        CHECK_OK(kvlift_pool_sync(next));
    }
    kvlift_pool_release(next);
    CHECK(unlink(PATH) == 0);
}

static void cut_to_another_layouts_size(void) {
    CASE("cut to the size of a smaller pool");
    kvlift_pool_release(full_pool(PATH, true));
    kvlift_pool *pool = NULL;
    CHECK(truncate(PATH, DATA / 2) == 0);
    if (getxattr(PATH, "user.kvlift.stamp", NULL, 0) > 0)
        CHECK_REFUSED(open_at(context, sized_config(8, BLOCK / 2), PATH, KVLIFT_OPEN_CREATE, &pool),
                      KVLIFT_ERR_BAD_FORMAT, "lost its stamp");
    CHECK(unlink(PATH) == 0);
}

/* The blocks that were lost fail until they are written again. */
static void a_callers_file(off_t length, bool by_write) {
    CASE("storage %d, a caller's file cut to %ld, regrown by a write: %d", saved.storage,
         (long)length, by_write);
    mirror file = mirror_open(context, saved.config, KVLIFT_STORAGE_FILE, 3);
    const int fd = raw_fd(file.memory);
    const size_t last = mirror_region(&file, 7, 0, 0);
    CHECK(ftruncate(fd, (off_t)file.lead + length) == 0);
    if (by_write) CHECK(pwrite(fd, file.expected + last, BLOCK, (off_t)last) == BLOCK);
    else CHECK(ftruncate(fd, (off_t)file.size) == 0);
    const off_t size = lseek(fd, 0, SEEK_END);

    fails(BLOCKS(file.pool, 5, 3, 0), BLOCKS(loaded.pool, 0, 1, 2), IDS(0, 1, 2), 3);
    CHECK_REFUSED(kvlift_pool_sync(file.pool), KVLIFT_ERR_IO, "a truncation destroyed it");
    copy_and_wait(first_blocks(saved.pool, 4), first_blocks(file.pool, 4), NULL);
    fails(BLOCKS(file.pool, 5, 3, 0), BLOCKS(loaded.pool, 0, 1, 2), IDS(0), 1);
    expect_anything(&loaded, 0);
    expect_copy(&saved, BLOCKS(saved.pool, 3, 0), &loaded, BLOCKS(loaded.pool, 1, 2));
    CHECK(mirror_matches(&loaded));
    copy_and_wait(first_blocks(saved.pool, 8), first_blocks(file.pool, 8), NULL);
    CHECK_OK(kvlift_pool_sync(file.pool));
    CHECK(lseek(fd, 0, SEEK_END) == size);
    mirror_close(&file);
}

/* The lost range holds zeros but is not a hole: a writer of other heads has written the zeros back,
 * or it is reserved space that has been read. */
static void zeros_after_the_cut(bool are_written) {
    CASE("storage %d, zeros after the cut, written: %d", saved.storage, are_written);
    mirror file = mirror_open(context, saved.config, KVLIFT_STORAGE_FILE, 3);
    static unsigned char zeros[3 * BLOCK];
    const int fd = raw_fd(file.memory);
    const off_t cut = (off_t)mirror_region(&file, 2, 0, 0);
    CHECK(ftruncate(fd, cut) == 0 && posix_fallocate(fd, cut, sizeof zeros) == 0 &&
          ftruncate(fd, (off_t)file.size) == 0);
    CHECK((are_written ? pwrite(fd, zeros, sizeof zeros, cut)
                       : pread(fd, zeros, sizeof zeros, cut)) == sizeof zeros);
    fails(BLOCKS(file.pool, 2, 3), BLOCKS(loaded.pool, 0, 1), IDS(0, 1), 2);
    expect_anything(&loaded, 0);
    expect_anything(&loaded, 1);
    mirror_close(&file);
}

/* A pool that has seen the short file knows where the cut was. */
static void regrown_after_a_transfer(void) {
    CASE("storage %d, regrown after a transfer", saved.storage);
    mirror file = mirror_open(context, saved.config, KVLIFT_STORAGE_FILE, 3);
    CHECK(ftruncate(raw_fd(file.memory), (off_t)mirror_region(&file, 2, 0, 0)) == 0);
    copy_and_wait(BLOCKS(file.pool, 0), BLOCKS(loaded.pool, 0), NULL);
    CHECK(ftruncate(raw_fd(file.memory), (off_t)file.size) == 0);
    fails(BLOCKS(file.pool, 1, 2), BLOCKS(loaded.pool, 1, 2), IDS(1), 1);
    expect_copy(&file, BLOCKS(file.pool, 0, 1), &loaded, BLOCKS(loaded.pool, 0, 1));
    expect_anything(&loaded, 2);
    CHECK(mirror_matches(&loaded));
    mirror_close(&file);
}

static void (*_Atomic before_write)(void);

/* Without io_uring, kvlift's threads call this. */
ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    void (*const call)(void) = is_block_io(size) ? atomic_exchange(&before_write, NULL) : NULL;
    if (call) call();
    return syscall(SYS_pwrite64, fd, bytes, size, offset);
}
ALSO_HOOK_64(pwrite);

static kvlift_pool *successor;

static void empty_the_file(void) { CHECK(truncate(PATH, 0) == 0); }

/* The write then leaves no hole, and the file has the size of its blocks alone, without the
 * stamp. */
static void cut_just_before_the_write(void) { CHECK(truncate(PATH, 7 * BLOCK - 100) == 0); }

static void make_a_new_pool(void) {
    empty_the_file();
    successor = pool_at(context, saved.config, PATH, KVLIFT_OPEN_CREATE);
}

static void during_a_write(bool stamped, void (*harm)(void)) {
    CASE("during a write, stamped %d, a new pool %d", stamped, harm == make_a_new_pool);
    kvlift_pool *writer = full_pool(PATH, stamped),
                *reader = pool_at(context, saved.config, PATH, KVLIFT_OPEN_READ_ONLY);
    before_write = harm;
    fails(BLOCKS(saved.pool, 0), BLOCKS(writer, 7), IDS(0), 1);
    CHECK(before_write == NULL);
    reads_nothing(reader);
    is_lost(writer);
    /* The old pool's write landed in the new pool's file. */
    if (harm == make_a_new_pool) reads_nothing(successor);
    if (getxattr(PATH, "user.kvlift.stamp", NULL, 0) > 0)
        CHECK_REFUSED(open_at(context, saved.config, PATH, KVLIFT_OPEN_CREATE, &reader),
                      KVLIFT_ERR_BAD_FORMAT, "lost its stamp");
    CHECK(unlink(PATH) == 0);
}

static void run(int32_t storage, bool on_threads) {
    saved = mirror_open(context, sized_config(8, BLOCK), storage, 1);
    loaded = mirror_open(context, saved.config, storage, 2);
    const off_t lengths[] = {
        0, 100, 3 * BLOCK, 3 * BLOCK + 100, DATA - 100, DATA, DATA + STAMP_BYTES - 1};
    for (int stamped = 0; stamped < 2; stamped++) {
        for (regrowth way = NONE; way < WAYS; way++)
            for (size_t i = 0; i < (way >= BY_OPENER ? 1 : COUNT(lengths)); i++)
                if (stamped || lengths[i] < DATA / 2) cut_and_regrow(stamped, lengths[i], way);
        void (*const harms[])(void) = {empty_the_file, cut_just_before_the_write, make_a_new_pool};
        for (size_t i = 0; on_threads && i < COUNT(harms); i++) during_a_write(stamped, harms[i]);
    }
    for (size_t i = 0; lengths[i] < DATA / 2; i++) {
        a_callers_file(lengths[i], false);
        a_callers_file(lengths[i], true);
    }
    zeros_after_the_cut(false);
    zeros_after_the_cut(true);
    regrown_after_a_transfer();
    cut_to_another_layouts_size();
    mirror_close(&saved);
    mirror_close(&loaded);
}

int main(int argc, char **argv) {
    const bool gpu = storages_from(argc, argv).gpu;
    context = context_for_engine(argc, argv);
    enter_own_folder();
    run(gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM, has_argument(argc, argv, "threads"));
    kvlift_context_release(context);
    leave_own_folder();
    return 0;
}
