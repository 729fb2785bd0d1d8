/* Short runs reach a direct file in a few long reads and writes, which undo no other writer's
 * bytes. */
#define _GNU_SOURCE
#include "support/files.h"
#include "support/forbid.h"
#include "support/hook.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>

enum { POOL_BLOCKS = 6, ROUNDS = 12 };

static _Atomic unsigned reads, writes, locks_refused;
static _Atomic bool refuse_locks;

ssize_t pread(int fd, void *bytes, size_t size, off_t offset) {
    reads += is_block_io(size);
    return syscall(SYS_pread64, fd, bytes, size, offset);
}
ALSO_HOOK_64(pread);

/* If set, this is called after the next write, and that write is undone. */
static void (*_Atomic on_undone_write)(void);

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    static _Alignas(4096) unsigned char before[4096];
    if (!is_block_io(size)) return syscall(SYS_pwrite64, fd, bytes, size, offset);
    void (*const call)(void) = atomic_exchange(&on_undone_write, NULL);
    writes++;
    CHECK(!call ||
          (size <= sizeof before && syscall(SYS_pread64, fd, before, size, offset) == (long)size));
    const ssize_t written = syscall(SYS_pwrite64, fd, bytes, size, offset);
    if (call) {
        CHECK(syscall(SYS_pwrite64, fd, before, size, offset) == (long)size);
        call();
    }
    return written;
}
ALSO_HOOK_64(pwrite);

/* POSIX lets a file system say EACCES for a lock that another holds. */
int fcntl(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    const int result = (int)syscall(SYS_fcntl, fd, command, argument);
    if (result < 0 && errno == EAGAIN && refuse_locks) {
        errno = EACCES;
        locks_refused++;
    }
    return result;
}
ALSO_HOOK_64(fcntl);

/* Blocks of 512 KiB: 8 layers, 16 tokens, and 8 heads of 256 bytes. */
static kvlift_layout_config config_in(int32_t head_order) {
    kvlift_layout_config config = default_config();
    config.num_blocks = POOL_BLOCKS;
    config.num_layers = 8;
    config.page_size = 16;
    config.num_heads = 8;
    config.inner_dim = 1024;
    config.head_order = head_order;
    return config;
}

static kvlift_context *context;
static mirror memory, file;

static void open_pools(int32_t head_order) {
    memory = mirror_open(context, config_in(head_order), KVLIFT_STORAGE_SYSTEM, 1);
    file = mirror_open(context, memory.config, KVLIFT_STORAGE_FILE, 2);
}

static void close_pools(void) {
    CHECK(mirror_matches(&file) && mirror_matches(&memory));
    mirror_close(&memory);
    mirror_close(&file);
}

static bool is_direct(void) {
    return route_of(BLOCKS(memory.pool, 0), BLOCKS(file.pool, 0), NULL).direct_io;
}

static kvlift_blocks heads_of(kvlift_blocks blocks, const kvlift_range *heads) {
    blocks.heads = heads;
    return blocks;
}

static void in_few_calls(const mirror *src, kvlift_blocks from, mirror *dst, kvlift_blocks to) {
    CHECK(route_of(from, to, NULL).method == KVLIFT_METHOD_IO_THREADS);
    reads = writes = 0;
    copy_and_wait(from, to, NULL);
    CHECK(dst == &file ? writes > 0 : reads > 0);
    CHECK(reads + writes <= 8);
    expect_copy(src, from, dst, to);
}

/* Each selection has over a hundred runs. */
static void short_runs(void) {
    open_pools(KVLIFT_HEAD_ORDER_NHD);
    const kvlift_range ranges[] = {{3, 4}, {0, 1}, {7, 8}, {2, 4}, {1, 8}};
    for (size_t i = 0; i < COUNT(ranges); i++) {
        CASE("range %zu of heads", i);
        in_few_calls(&memory, heads_of(BLOCKS(memory.pool, 0, 1, 2), &ranges[i]), &file,
                     heads_of(BLOCKS(file.pool, 4, 1, 3), &ranges[i]));
        in_few_calls(&file, heads_of(BLOCKS(file.pool, 0, 0, 5), &ranges[i]), &memory,
                     heads_of(BLOCKS(memory.pool, 3, 4, 5), &ranges[i]));
    }
    close_pools();
    CASE("one token, where heads come first");
    open_pools(KVLIFT_HEAD_ORDER_HND);
    kvlift_blocks from = BLOCKS(memory.pool, 0), to = BLOCKS(file.pool, 2);
    from.tokens = to.tokens = RANGE(5, 6);
    in_few_calls(&memory, from, &file, to);
    close_pools();
}

/* The route's engine is the one that runs. */
static void whole_blocks(void) {
    CASE("whole blocks");
    open_pools(KVLIFT_HEAD_ORDER_NHD);
    const kvlift_blocks from = BLOCKS(memory.pool, 0, 1), to = BLOCKS(file.pool, 4, 1);
    reads = writes = 0;
    copy_and_wait(from, to, NULL);
    CHECK((reads + writes == 0) == (route_of(from, to, NULL).method == KVLIFT_METHOD_IO_URING));
    expect_copy(&memory, from, &file, to);
    close_pools();
}

/* The heads that each writer takes. The first two ranges cover parts of sectors. The next two cover
 * whole sectors, which lie between the runs of the first two. The last writer has whole blocks,
 * between the blocks of the others. */
static const kvlift_range SHARES[] = {{0, 1}, {1, 2}, {2, 4}, {4, 8}, {0, 8}};

static void *write_share(void *argument) {
    const kvlift_range *heads = argument;
    const bool is_whole = heads == &SHARES[COUNT(SHARES) - 1];
    /* Descriptors of its own, as another process has. */
    kvlift_pool *own = pool_over(context, file.config, KVLIFT_STORAGE_FILE, file.memory + file.lead,
                                 file.geometry.sizes[0], 0);
    const kvlift_blocks to = heads_of(is_whole ? BLOCKS(own, 1, 4) : BLOCKS(own, 0, 2), heads);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        const kvlift_blocks from =
            heads_of(BLOCKS(memory.pool, round % POOL_BLOCKS, (round + 1) % POOL_BLOCKS), heads);
        kvlift_digest sent[2], stored[2];
        copy_and_wait(from, to, NULL);
        expect_copy(&memory, from, &file, to);
        CHECK(kvlift_checksum(&from, NULL, sent) == KVLIFT_OK &&
              kvlift_checksum(&to, NULL, stored) == KVLIFT_OK);
        CHECK(memcmp(sent, stored, sizeof sent) == 0);
    }
    kvlift_pool_release(own);
    return NULL;
}

static void writers_of_one_block(void) {
    CASE("writers of one block");
    open_pools(KVLIFT_HEAD_ORDER_NHD);
    pthread_t threads[COUNT(SHARES)];
    for (size_t i = 0; i < COUNT(SHARES); i++)
        CHECK(pthread_create(&threads[i], NULL, write_share, (void *)&SHARES[i]) == 0);
    for (size_t i = 0; i < COUNT(SHARES); i++) CHECK(pthread_join(threads[i], NULL) == 0);
    close_pools();
}

static void lock_file(short type, off_t start, off_t length) {
    CHECK(fcntl(raw_fd(file.memory), F_OFD_SETLK,
                &(struct flock){.l_type = type, .l_start = start, .l_len = length}) == 0);
}

static void with_locks_in_the_way(void) {
    CASE("a lock that is refused with EACCES");
    open_pools(KVLIFT_HEAD_ORDER_NHD);
    const kvlift_blocks from = BLOCKS(memory.pool, 0), to = BLOCKS(file.pool, 0);
    lock_file(F_WRLCK, (off_t)1 << 62, (off_t)file.size);
    refuse_locks = true;
    kvlift_request *request =
        start_copy(heads_of(from, &SHARES[1]), heads_of(to, &SHARES[1]), NULL);
    for (int waited = 0; locks_refused < 3; waited++) {
        CHECK(waited < 60000 && is_running(request));
        sleep_ms(1);
    }
    CHECK(mirror_matches(&file));
    lock_file(F_UNLCK, 0, 0);
    wait_and_release(request);
    expect_copy(&memory, heads_of(from, &SHARES[1]), &file, heads_of(to, &SHARES[1]));

    CASE("whole sectors, under a lock on the whole file");
    lock_file(F_WRLCK, 0, 0);
    const kvlift_range *half = &SHARES[3];
    request = start_copy(heads_of(from, half), heads_of(to, half), NULL);
    const kvlift_status status = kvlift_request_wait(request, PATIENCE);
    /* Where a sector is 4,096 bytes, these heads are only part of one, so the write needs a lock
     * and fails. */
    CHECK(status == KVLIFT_OK || strstr(kvlift_last_error(), "use flock"));
    if (status == KVLIFT_OK) expect_copy(&memory, heads_of(from, half), &file, heads_of(to, half));
    kvlift_request_release(request);
    close_pools();
}

static void unlock_file(void) { lock_file(F_UNLCK, 0, 0); }

static void lock_file_again(void) {
    unlock_file();
    lock_file(F_WRLCK, 0, 0);
}

/* Once the caller's lock is gone, a writer of other heads may read a span of sectors and write our
 * old bytes back. The hook imitates that by undoing our write. */
static void when_a_lock_on_the_whole_file_goes(void (*then)(void)) {
    CASE("a lock on the whole file goes, and comes back: %d", then == lock_file_again);
    open_pools(KVLIFT_HEAD_ORDER_NHD);
    const kvlift_blocks from = heads_of(BLOCKS(memory.pool, 0), &SHARES[3]),
                        to = heads_of(BLOCKS(file.pool, 0), &SHARES[3]);
    lock_file(F_WRLCK, 0, 0);
    on_undone_write = then;
    kvlift_request *request = start_copy(from, to, NULL);
    const kvlift_status status = kvlift_request_wait(request, PATIENCE);
    /* Where a sector is 4,096 bytes, nothing is written. */
    const bool was_written = !atomic_exchange(&on_undone_write, NULL);
    if (was_written && then == unlock_file) {
        CHECK_OK(status);
        expect_copy(&memory, from, &file, to);
    } else {
        CHECK_REFUSED(status, KVLIFT_ERR_IO, "use flock");
        expect_anything(&file, 0);
    }
    kvlift_request_release(request);
    close_pools();
}

/* F_OFD_GETLK, F_OFD_SETLK and F_OFD_SETLKW are 36 to 38, so they all have bit 32. */
static void with_no_locks(void) {
    CASE("a file system with no locks");
    forbid_with(SYS_fcntl, 1, 32, ENOLCK);
    context = new_context();
    open_pools(KVLIFT_HEAD_ORDER_NHD);
    CHECK(!is_direct());
    close_pools();
    writers_of_one_block();
}

int main(void) {
    in_a_child(with_no_locks);
    context = new_context();
    open_pools(KVLIFT_HEAD_ORDER_NHD);
    if (!is_direct()) skip("this file system has no direct I/O");
    close_pools();
    short_runs();
    whole_blocks();
    writers_of_one_block();
    with_locks_in_the_way();
    when_a_lock_on_the_whole_file_goes(unlock_file);
    when_a_lock_on_the_whole_file_goes(lock_file_again);
    kvlift_context_release(context);
    return 0;
}
