/* Processes create one pool file at once, on a disk with room for just one, and after a crash. */
#define _GNU_SOURCE
#include "support/files.h"
#include "support/forbid.h"
#include "support/hook.h"
#include "support/mirror.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { RANKS = 4, BLOCK = 4096, BLOCKS_IN_POOL = 256, ROUNDS = 20, REFUSED = 3 };
static const char PATH[] = "file_creation.kv";

static _Atomic unsigned space_queries, reservations;

/* Reports a disk with room for one and a half pools, and nothing else on it. */
int fstatvfs(int fd, struct statvfs *space) {
    struct stat file;
    space_queries++;
    CHECK(fstat(fd, &file) == 0);
    *space = (struct statvfs){.f_frsize = 512, .f_blocks = 3 * BLOCKS_IN_POOL * BLOCK / 1024};
    space->f_bavail = space->f_blocks - (fsblkcnt_t)file.st_blocks;
    return 0;
}
ALSO_HOOK_64(fstatvfs);

/* Reserves space slowly, so that the other processes arrive meanwhile. */
int fallocate(int fd, int mode, off_t offset, off_t size) {
    const int result = (int)syscall(SYS_fallocate, fd, mode, offset, size);
    const int error = errno;
    reservations++;
    sleep_ms(5);
    errno = error;
    return result;
}
ALSO_HOOK_64(fallocate);

static kvlift_status open_pool(uint32_t blocks, kvlift_pool **pool) {
    const kvlift_layout_config config = sized_config(blocks, BLOCK);
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    kvlift_context *context = new_context();
    const kvlift_status status =
        kvlift_pool_open_file(context, layout, PATH, KVLIFT_OPEN_CREATE, pool);
    kvlift_context_release(context);
    kvlift_layout_release(layout);
    return status;
}

typedef enum trouble { NONE, LAYOUTS_DIFFER, EVEN_RANKS_FAIL, NO_LOCKS, TROUBLES } trouble;

static void be_rank(uint32_t rank, trouble t, int go) {
    if (t == EVEN_RANKS_FAIL && rank % 2 == 0) forbid(SYS_fallocate, ENOSPC);
    /* F_OFD_GETLK, F_OFD_SETLK and F_OFD_SETLKW are 36 to 38, so they all have bit 32. */
    if (t == NO_LOCKS) forbid_with(SYS_fcntl, 1, 32, ENOLCK);
    CHECK(read(go, &(char){0}, 1) == 1);
    kvlift_pool *pool = NULL;
    const kvlift_status status =
        open_pool(BLOCKS_IN_POOL - (t == LAYOUTS_DIFFER ? rank : 0), &pool);
    if (status == (t == LAYOUTS_DIFFER ? KVLIFT_ERR_SHAPE_MISMATCH : KVLIFT_ERR_IO)) _exit(REFUSED);
    CHECK_OK(status);
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_fill(
        &BLOCKS(pool, rank),
        &(kvlift_fill_options){.struct_size = sizeof(kvlift_fill_options), .value = 1 + rank},
        &request));
    wait_and_release(request);
    _exit(0);
}

/* What each rank that succeeded wrote is in the file at the path. */
static void race(trouble t) {
    int go[2], winners = 0;
    pid_t ranks[RANKS];
    CHECK(pipe(go) == 0);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        if ((ranks[rank] = fork()) == 0) be_rank(rank, t, go[0]);
    CHECK(write(go[1], (char[RANKS]){0}, RANKS) == RANKS);
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        int status = -1;
        CHECK(waitpid(ranks[rank], &status, 0) == ranks[rank] && WIFEXITED(status));
        const bool may_be_refused = t == LAYOUTS_DIFFER || (t == EVEN_RANKS_FAIL && rank % 2 == 0);
        if (may_be_refused && WEXITSTATUS(status) == REFUSED) continue;
        unsigned char bytes[BLOCK];
        const int fd = open(PATH, O_RDONLY);
        CHECK(status == 0 && pread(fd, bytes, BLOCK, rank * BLOCK) == BLOCK &&
              all_bytes_are(bytes, BLOCK, (unsigned char)(1 + rank)));
        CHECK(lseek(fd, 0, SEEK_END) ==
                  BLOCK * (BLOCKS_IN_POOL - (t == LAYOUTS_DIFFER ? rank : 0)) + STAMP_BYTES &&
              close(fd) == 0);
        winners++;
    }
    CHECK((t != LAYOUTS_DIFFER || winners == 1) && unlink(PATH) == 0 && close(go[0]) == 0 &&
          close(go[1]) == 0);
}

/* The crash came between reserving the space and setting the size. The caller's own lock is no
 * obstacle. */
static void after_a_crash(void) {
    CASE("after a crash");
    const int fd = open(PATH, O_RDWR | O_CREAT, 0600);
    CHECK(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, BLOCKS_IN_POOL * BLOCK) == 0 ||
          errno == EOPNOTSUPP);
    CHECK(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    kvlift_pool *pool = NULL;
    space_queries = 0;
    CHECK_REFUSED(open_pool(2 * BLOCKS_IN_POOL, &pool), KVLIFT_ERR_IO, "No space left");
    CHECK(space_queries > 0);
    reservations = 0;
    CHECK_OK(open_pool(BLOCKS_IN_POOL, &pool));
    CHECK(reservations > 0);
    kvlift_pool_release(pool);
    CHECK(lseek(fd, 0, SEEK_END) == BLOCKS_IN_POOL * BLOCK + STAMP_BYTES && close(fd) == 0 &&
          unlink(PATH) == 0);
}

/* A pool on another machine has only the stamp to tell it that the file was emptied. */
static void made_again_under_a_lock(void) {
    CASE("made again under a lock on the whole file");
    const int fd = open(PATH, O_RDWR | O_CREAT, 0600);
    CHECK(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    unsigned char stamps[2][STAMP_BYTES];
    for (int life = 0; life < 2; life++) {
        kvlift_pool *pool = NULL;
        CHECK_OK(open_pool(BLOCKS_IN_POOL, &pool));
        kvlift_pool_release(pool);
        CHECK(pread(fd, stamps[life], STAMP_BYTES, BLOCKS_IN_POOL * BLOCK) == STAMP_BYTES &&
              ftruncate(fd, 0) == 0);
    }
    if (fgetxattr(fd, "user.kvlift.stamp", NULL, 0) > 0)
        CHECK(memcmp(stamps[0], stamps[1], STAMP_BYTES) != 0);
    CHECK(close(fd) == 0 && unlink(PATH) == 0);
}

int main(void) {
    unlink(PATH);
    for (int round = 0; round < TROUBLES * ROUNDS; round++) {
        CASE("trouble %d, round %d", round % TROUBLES, round / TROUBLES);
        race((trouble)(round % TROUBLES));
    }
    after_a_crash();
    made_again_under_a_lock();
    return 0;
}
