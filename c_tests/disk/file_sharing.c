/* Processes that write different bytes of the same sectors at once lose none of them. A lock that
 * keeps kvlift's own out fails the write, and no lock hangs it. */
#define _GNU_SOURCE
#include "support/check.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGES = 128, PAGE = 4096, FILE_BYTES = (PAGES + 1) * PAGE, ROUNDS = 8, FAILED = 2 };

/* With two heads each writer has one of them, and otherwise every other block. */
typedef struct sharing {
    kvlift_plane plane;
    uint32_t page_size, heads;
} sharing;

/* A lock that the caller holds, and the message that a write then fails with. */
typedef struct lock {
    off_t start, length;
    const char *cause;
} lock;

static size_t writer_of(const sharing *s, size_t byte) { return byte / s->plane.cell_bytes % 2; }

static void write_own_part(const sharing *s, int fd, uint32_t writer, const char *cause, int ready,
                           int go) {
    kvlift_planes_config config = KVLIFT_PLANES_CONFIG_INIT;
    config.num_blocks = PAGES;
    config.num_layers = config.num_roles = 1;
    config.page_size = s->page_size;
    config.num_heads = s->heads;
    config.planes = &s->plane;
    kvlift_layout *layout = NULL;
    kvlift_memory *memory = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_layout_from_planes(&config, &layout));
    CHECK_OK(kvlift_memory_register_file(new_context(), fd, 0, FILE_BYTES, &memory));
    CHECK_OK(kvlift_pool_new(layout, &memory, 1, &pool));
    uint32_t ids[PAGES];
    const kvlift_range head = {writer, writer + 1};
    const kvlift_blocks own = {.pool = pool,
                               .ids = ids,
                               .count = PAGES / 2 * s->heads,
                               .heads = s->heads > 1 ? &head : NULL};
    for (uint32_t i = 0; i < own.count; i++) ids[i] = s->heads > 1 ? i : 2 * i + writer;
    kvlift_fill_options options = KVLIFT_FILL_OPTIONS_INIT;
    options.value = 1 + writer;
    kvlift_request *request = NULL;
    CHECK(write(ready, "", 1) == 1 && read(go, &(char){0}, 1) == 1);
    CHECK_OK(kvlift_fill(&own, &options, &request));
    /* Writes through the page cache take no lock. */
    const bool fails =
        cause &&
        route_of((kvlift_blocks){.pool = pool}, (kvlift_blocks){.pool = pool}, NULL).direct_io;
    if (fails) CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_IO, cause);
    else wait_and_release(request);
    _exit(fails ? FAILED : 0);
}

static void run(const sharing *s, lock held) {
    static unsigned char bytes[FILE_BYTES];
    char name[] = "kvlift-test-XXXXXX";
    const int fd = mkstemp(name);
    int ready[2], go[2], status = -1;
    CHECK(fd >= 0 && unlink(name) == 0 && pipe(ready) == 0 && pipe(go) == 0);
    CHECK(write(fd, memset(bytes, 0, FILE_BYTES), FILE_BYTES) == FILE_BYTES && fsync(fd) == 0);
    const struct flock range = {.l_type = F_WRLCK, .l_start = held.start, .l_len = held.length};
    CHECK(held.start < 0 || fcntl(fd, F_OFD_SETLK, &range) == 0);
    for (uint32_t writer = 0; writer < 2; writer++) {
        if (fork() == 0) write_own_part(s, fd, writer, held.cause, ready[1], go[0]);
        CHECK(read(ready[0], bytes, 1) == 1);
    }
    CHECK(write(go[1], "go", 2) == 2);
    for (uint32_t writer = 0; writer < 2; writer++)
        CHECK(wait(&status) > 0 && WIFEXITED(status) && (WEXITSTATUS(status) & ~FAILED) == 0);

    CHECK(pread(fd, bytes, FILE_BYTES, 0) == FILE_BYTES);
    for (size_t at = 0; at < FILE_BYTES; at++) {
        const size_t byte = at - s->plane.offset;
        CHECK(bytes[at] == (byte < PAGES * PAGE ? 1 + writer_of(s, byte) : 0) ||
              (status && bytes[at] == 0));
    }
    CHECK(!close(fd) && !close(ready[0]) && !close(ready[1]) && !close(go[0]) && !close(go[1]));
}

int main(void) {
    const sharing cases[] = {
        {{.offset = 100, .cell_bytes = PAGE, .block_stride = PAGE}, 1, 1},
        {{.cell_bytes = 256, .block_stride = PAGE, .token_stride = 512, .head_stride = 256}, 8, 2},
    };
    for (size_t i = 0; i < COUNT(cases) * ROUNDS; i++) {
        CASE("case %zu, round %zu", i % COUNT(cases), i / COUNT(cases));
        run(&cases[i % COUNT(cases)], (lock){i < COUNT(cases) ? 0 : -1, 8 * PAGE, NULL});
    }
    CASE("a lock on the whole file");
    run(&cases[1], (lock){0, 0, "use flock"});
    CASE("a process that keeps a shared sector's lock");
    run(&cases[0], (lock){(off_t)1 << 62 | PAGE, 1, "has kept its lock"});
    return 0;
}
