/* Where a pool is not aligned for direct I/O, or the machine lacks io_uring or O_DIRECT, another
 * kind of I/O runs. The route names it, and each kind is exact and leaves neighbouring bytes
 * alone. */
#define _GNU_SOURCE
#include "support/forbid.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <unistd.h>

enum { WRITERS = 4, ROUNDS = 40, CAPACITY = 1 << 20 };

static bool has_direct_io(void) {
    char name[] = "kvlift-test-XXXXXX";
    const int fd = mkstemp(name), direct = open(name, O_RDWR | O_DIRECT);
    CHECK(unlink(name) == 0 && close(fd) == 0);
    return close(direct) == 0;
}

static bool has_io_uring(void) {
    const int ring = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
    return syscall(SYS_io_uring_enter, ring, 0, 0, 0, NULL, 0) == 0 && close(ring) == 0;
}

static mirror memory, file;
static bool by_layer;

/* Each writer has a block of its own, or one layer's keys or values in a shared one. */
static void *write_own_part(void *argument) {
    const uint32_t writer = (uint32_t)(uintptr_t)argument;
    const kvlift_range layer = {writer / 2, writer / 2 + 1}, role = {writer % 2, writer % 2 + 1};
    for (uint32_t round = 0; round < ROUNDS; round++) {
        kvlift_blocks from = BLOCKS(memory.pool, (round + writer) % 8),
                      to = BLOCKS(file.pool, by_layer ? 5 : 1 + writer);
        if (by_layer) {
            from.layers = to.layers = &layer;
            from.roles = to.roles = &role;
        }
        kvlift_digest sent, stored;
        copy_and_wait(from, to, NULL);
        expect_copy(&memory, from, &file, to);
        CHECK_OK(kvlift_checksum(&from, NULL, &sent));
        CHECK_OK(kvlift_checksum(&to, NULL, &stored));
        CHECK(memcmp(&sent, &stored, sizeof sent) == 0);
    }
    return NULL;
}

static void run(kvlift_context *context, int32_t storage, uint32_t block_bytes, uint32_t alignment,
                size_t shift) {
    CASE("storage %d, blocks of %u aligned to %u, memory shifted by %zu", storage, block_bytes,
         alignment, shift);
    kvlift_layout_config config = sized_config(8, block_bytes);
    void *raw = raw_allocate(storage, CAPACITY);
    memory = mirror_open_in(context, config, storage, 1, raw, CAPACITY, 4096 - 256 + shift, 0);
    config.alignment = alignment;
    file = mirror_open(context, config, KVLIFT_STORAGE_FILE, 2);
    if (alignment) {
        /* Direct I/O needs the last block's padding too. */
        kvlift_pool_release(file.pool);
        file.pool = pool_over(context, config, KVLIFT_STORAGE_FILE, file.memory + file.lead,
                              8 * alignment, 0);
    }

    const kvlift_blocks from = BLOCKS(file.pool, 0), to = BLOCKS(memory.pool, 1);
    const kvlift_route_info route = route_of(from, to, NULL);
    const bool sectors = block_bytes % 4096 == 0,
               direct = has_direct_io() && (sectors || alignment);
    CHECK(route.strategy == KVLIFT_STRATEGY_FILE_READ && route.direct_io == direct);
    CHECK(route.method == (direct && sectors && has_io_uring() ? KVLIFT_METHOD_IO_URING
                                                               : KVLIFT_METHOD_IO_THREADS));
    CHECK(route.hops == 1u + (storage == KVLIFT_STORAGE_DEVICE || (direct && (shift || !sectors))));
    copy_and_wait(from, to, NULL);
    expect_copy(&file, from, &memory, to);

    for (int pass = 0; pass < 2; pass++) {
        by_layer = pass;
        pthread_t threads[WRITERS];
        for (uintptr_t i = 0; i < WRITERS; i++)
            CHECK(pthread_create(&threads[i], NULL, write_own_part, (void *)i) == 0);
        for (size_t i = 0; i < WRITERS; i++) pthread_join(threads[i], NULL);
    }
    CHECK(mirror_matches(&file) && mirror_matches(&memory));
    mirror_close(&file);
    mirror_close(&memory);
    raw_free(storage, raw);
}

static void hear(void *heard, int32_t level, const char *message) {
    *(bool *)heard |= level == KVLIFT_LOG_WARNING && strstr(message, "io_uring is unavailable");
}

static void run_all(int32_t storage) {
    kvlift_context *context = new_context();
    bool warned = false;
    CHECK_OK(kvlift_context_set_log_callback(context, hear, &warned));
    for (size_t shift = 0; shift < 2; shift++) {
        run(context, storage, 320, 0, shift);
        run(context, storage, 320, 4096, shift);
        run(context, storage, 16384, 0, shift);
    }
    CHECK(warned == !has_io_uring());
    kvlift_context_release(context);
}

static void with_no_ring(void) {
    forbid(SYS_io_uring_setup, EPERM);
    run_all(KVLIFT_STORAGE_SYSTEM);
}

static void with_a_ring_that_cannot_be_entered(void) {
    forbid(SYS_io_uring_enter, EPERM);
    run_all(KVLIFT_STORAGE_SYSTEM);
}

static void with_no_direct_io(void) {
    forbid_with(SYS_openat, 2, O_DIRECT, EINVAL);
    CHECK(!has_direct_io());
    run_all(KVLIFT_STORAGE_SYSTEM);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    if (kinds.gpu) {
        run_all(KVLIFT_STORAGE_PINNED);
        run_all(KVLIFT_STORAGE_DEVICE);
        return 0;
    }
    in_a_child(with_no_ring);
    in_a_child(with_a_ring_that_cannot_be_entered);
    in_a_child(with_no_direct_io);
    run_all(KVLIFT_STORAGE_SYSTEM);
    printf("direct I/O: %d, io_uring: %d\n", has_direct_io(), has_io_uring());
    return 0;
}
