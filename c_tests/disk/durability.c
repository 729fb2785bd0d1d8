/* A pool outlives the process that was killed after writing it, and one flipped bit is pinned on
 * its block. */
#include "support/mirror.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POOL_BLOCKS = 64, DAMAGED = 41 };

static const char PATH[] = "durability.kv";

static kvlift_pool *open_pool(kvlift_context *context, const mirror *like, int32_t mode) {
    kvlift_layout *layout = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_pool_get_layout(like->pool, &layout));
    CHECK_OK(kvlift_pool_open_file(context, layout, PATH, mode, &pool));
    kvlift_layout_release(layout);
    return pool;
}

static void write_and_linger(kvlift_layout_config config, int to_reader) {
    kvlift_context *context = new_context();
    const mirror written = mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 1);
    kvlift_pool *pool = open_pool(context, &written, KVLIFT_OPEN_CREATE);
    kvlift_digest digests[POOL_BLOCKS];
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.digests_out = digests;
    copy_and_wait(first_blocks(written.pool, POOL_BLOCKS), first_blocks(pool, POOL_BLOCKS),
                  &options);
    CHECK_OK(kvlift_pool_sync(pool));
    CHECK(write(to_reader, digests, sizeof digests) == sizeof digests);
    pause();
}

static uint32_t block_bytes;

static void run(void) {
    CASE("blocks of %u", block_bytes);
    const kvlift_layout_config config = sized_config(POOL_BLOCKS, block_bytes);
    int ends[2], status = 0;
    unlink(PATH);
    CHECK(pipe(ends) == 0);
    const pid_t writer = fork();
    if (writer == 0) write_and_linger(config, ends[1]);
    kvlift_digest digests[POOL_BLOCKS];
    CHECK(close(ends[1]) == 0 && read(ends[0], digests, sizeof digests) == sizeof digests);
    CHECK(kill(writer, SIGKILL) == 0 && waitpid(writer, &status, 0) == writer &&
          WIFSIGNALED(status));

    /* What is read from here on comes from the disk: only pages that were written back are dropped.
     */
    const int fd = open(PATH, O_RDWR);
    CHECK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
    kvlift_context *context = new_context();
    mirror written = mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 1),
           loaded = mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 2);
    kvlift_pool *pool = open_pool(context, &loaded, KVLIFT_OPEN_READ_ONLY);
    const kvlift_blocks from = first_blocks(pool, POOL_BLOCKS),
                        to = first_blocks(loaded.pool, POOL_BLOCKS);
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.expected_digests = digests;
    copy_and_wait(from, to, &options);
    expect_copy(&written, from, &loaded, to);
    CHECK(mirror_matches(&loaded));

    const size_t offset = (size_t)(DAMAGED + 1) * block_bytes - 1;
    loaded.expected[loaded.lead + offset] ^= 0x10;
    CHECK(pwrite(fd, loaded.expected + loaded.lead + offset, 1, (off_t)offset) == 1 &&
          unlink(PATH) == 0);
    kvlift_request *request = start_copy(from, to, &options);
    CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_DIGEST_MISMATCH,
                  "1 of 64 blocks");
    CHECK(strstr(kvlift_last_error(), "src.ids[41]") && bad_blocks_are(request, IDS(DAMAGED), 1) &&
          mirror_matches(&loaded));
    kvlift_request_release(request);
    kvlift_pool_release(pool);
    mirror_close(&written);
    mirror_close(&loaded);
    kvlift_context_release(context);
}

int main(void) {
    const uint32_t sizes[] = {320, 256 << 10};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        block_bytes = sizes[i];
        in_a_child(run);
    }
    return 0;
}
