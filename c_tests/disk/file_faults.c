/* A failed read or write names the file, the OS's reason and exactly the blocks that it harmed,
 * and the context goes on working. */
#include "support/files.h"
#include "support/forbid.h"
#include "support/hook.h"
#include "support/peer.h"
#include "support/storages.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

static kvlift_context *context;

static void fails(kvlift_blocks from, kvlift_blocks to, const char *reason, const uint32_t *bad,
                  size_t count) {
    kvlift_digest sent[8], got[8], kept[8];
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    for (int hashed = 0; hashed < 2; hashed++) {
        options.digests_out = hashed ? memset(got, 0xee, sizeof got) : NULL;
        options.flags = hashed ? KVLIFT_FLAG_KEEP_DIGESTS : 0;
        kvlift_request *request = start_copy(from, to, &options);
        CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_IO, reason);
        CHECK(strstr(kvlift_last_error(), "kvlift-test-") && bad_blocks_are(request, bad, count));
        if (hashed) copy_digests(request, kept, from.count);
        kvlift_request_release(request);
    }
    CHECK(memcmp(got, kept, from.count * sizeof *got) == 0);
    for (size_t entry = 0, next = 0; entry < from.count; entry++) {
        const bool is_bad = next < count && bad[next] == entry;
        next += is_bad;
        if (!is_bad) CHECK_OK(kvlift_checksum(&BLOCKS(from.pool, from.ids[entry]), NULL, sent));
        CHECK(is_bad ? all_bytes_are(&got[entry], 32, 0) : memcmp(&got[entry], sent, 32) == 0);
    }
}

/* SIGXFSZ keeps its default action, which would end the process. */
static void past_the_size_limit(int32_t storage, uint32_t block_bytes) {
    CASE("storage %d, blocks of %u", storage, block_bytes);
    mirror src = mirror_open(context, sized_config(8, block_bytes), storage, 1);
    mirror file = mirror_open(context, src.config, KVLIFT_STORAGE_FILE, 2);
    struct rlimit usual, small;
    CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    small = (struct rlimit){file.lead + block_bytes * 5 / 2, usual.rlim_max};
    const kvlift_blocks from = BLOCKS(src.pool, 4, 5, 6, 7), to = BLOCKS(file.pool, 1, 2, 6, 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &small) == 0);
    fails(from, to, "File too large", IDS(1, 2), 2);
    CHECK(setrlimit(RLIMIT_FSIZE, &usual) == 0);

    expect_copy(&src, BLOCKS(src.pool, 4, 7), &file, BLOCKS(file.pool, 1, 0));
    expect_anything(&file, 2);
    CHECK(mirror_matches(&file));
    copy_and_wait(from, to, NULL);
    expect_copy(&src, from, &file, to);
    CHECK(mirror_matches(&file));
    mirror_close(&src);
    mirror_close(&file);
}

static void past_the_end(int32_t storage, uint32_t block_bytes) {
    CASE("storage %d, blocks of %u", storage, block_bytes);
    mirror file = mirror_open(context, sized_config(8, block_bytes), KVLIFT_STORAGE_FILE, 3);
    mirror dst = mirror_open(context, file.config, storage, 4);
    CHECK(ftruncate(raw_fd(file.memory), (off_t)mirror_region(&file, 5, 0, 0) - 1) == 0);
    fails(BLOCKS(file.pool, 2, 3, 4, 5, 0, 4), BLOCKS(dst.pool, 0, 1, 2, 3, 4, 5),
          "the file ends early", IDS(2, 3, 5), 3);
    /* A write that grew the file again would turn the lost blocks into zeros. */
    fails(BLOCKS(dst.pool, 6, 7), BLOCKS(file.pool, 7, 1), "the file ends early", IDS(0), 1);
    /* Neighbours are written as one, and the first still arrives. */
    fails(BLOCKS(dst.pool, 6, 7), BLOCKS(file.pool, 3, 4), "the file ends early", IDS(1), 1);
    CHECK(same_digest(digest_of(BLOCKS(file.pool, 3)),
                      expected_digest(&dst, BLOCKS(dst.pool, 6), 0)));
    kvlift_digest digest = {{7}};
    CHECK_REFUSED(kvlift_checksum(&BLOCKS(file.pool, 4), NULL, &digest), KVLIFT_ERR_IO,
                  "the file ends early");
    CHECK(digest.bytes[0] == 7);

    expect_copy(&file, BLOCKS(file.pool, 2, 3, 0), &dst, BLOCKS(dst.pool, 0, 1, 4));
    for (size_t i = 0; i < 3; i++) expect_anything(&dst, IDS(2, 3, 5)[i]);
    CHECK(mirror_matches(&dst));
    mirror_close(&file);
    mirror_close(&dst);
}

static void hear(void *heard, int32_t level, const char *message) {
    if (level == KVLIFT_LOG_ERROR && strstr(message, "No space left"))
        *(_Atomic bool *)heard = true;
}

static int32_t source;
static _Atomic int cut_before_write = -1;

/* Without io_uring, kvlift's threads call this. */
ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    const int cut = is_block_io(size) ? atomic_exchange(&cut_before_write, -1) : -1;
    CHECK(cut < 0 || ftruncate(cut, 0) == 0);
    return syscall(SYS_pwrite64, fd, bytes, size, offset);
}
ALSO_HOOK_64(pwrite);

/* The write grows the file again, with zeros for the blocks before it. */
static void truncated_during_a_write(void) {
    CASE("truncated during a write, storage %d", source);
    if (source == KVLIFT_STORAGE_DEVICE) require_gpu();
    forbid(SYS_io_uring_setup, EPERM);
    context = new_context();
    mirror other = mirror_open(context, sized_config(8, 4096), source, 7),
           file = mirror_open(context, other.config, KVLIFT_STORAGE_FILE, 8);
    cut_before_write = raw_fd(file.memory);
    fails(BLOCKS(other.pool, 0), BLOCKS(file.pool, 5), "truncated during a write", IDS(0), 1);
    CHECK(cut_before_write == -1);
    CHECK(lseek(raw_fd(file.memory), 0, SEEK_END) == (off_t)mirror_region(&file, 6, 0, 0));
    fails(BLOCKS(file.pool, 0, 5), BLOCKS(other.pool, 1, 2), "truncated during a write", IDS(0, 1),
          2);
    CHECK_REFUSED(kvlift_checksum(&BLOCKS(file.pool, 0), NULL, &(kvlift_digest){{0}}),
                  KVLIFT_ERR_IO, "truncated during a write");
}

static void on_a_full_disk(void) {
    CASE("a full disk, storage %d", source);
    if (source == KVLIFT_STORAGE_DEVICE) require_gpu();
    forbid(SYS_io_uring_setup, EPERM);
    context = new_context();
    mirror src = mirror_open(context, default_config(), source, 5);
    mirror file = mirror_open(context, default_config(), KVLIFT_STORAGE_FILE, 6);
    forbid(SYS_pwrite64, ENOSPC);

    /* With no request, a failure goes to the log and the counters, or to a caller who blocks. */
    static _Atomic bool heard;
    CHECK_OK(kvlift_context_set_log_callback(context, hear, &heard));
    CHECK_OK(kvlift_transfer(&BLOCKS(src.pool, 0), &BLOCKS(file.pool, 1), NULL, NULL));
    while (!heard) sleep_ms(1);
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    preferences.force_blocking = 1;
    options.preferences = &preferences;
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(src.pool, 0), &BLOCKS(file.pool, 1), &options, NULL),
                  KVLIFT_ERR_IO, "No space left");
    fails(BLOCKS(src.pool, 0, 1), BLOCKS(file.pool, 2, 5), "No space left", IDS(0, 1), 2);
    kvlift_counters counters = KVLIFT_COUNTERS_INIT;
    CHECK_OK(kvlift_context_get_counters(context, source, KVLIFT_STORAGE_FILE, &counters));
    CHECK(counters.requests == 4 && counters.failures == 4 && counters.bytes == 0);

    copy_and_wait(BLOCKS(file.pool, 3), BLOCKS(src.pool, 3), NULL);
    expect_copy(&file, BLOCKS(file.pool, 3), &src, BLOCKS(src.pool, 3));
    CHECK(mirror_matches(&src) && mirror_matches(&file));

    forbid(SYS_fdatasync, EIO);
    CHECK_REFUSED(kvlift_pool_sync(file.pool), KVLIFT_ERR_IO, "durable: Input/output error");
}

int main(int argc, char **argv) {
    source = has_argument(argc, argv, "gpu") ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM;
    const bool nixl = has_argument(argc, argv, "nixl");
    if (nixl) {
        require_nixl();
    } else {
        in_a_child(on_a_full_disk);
        in_a_child(truncated_during_a_write);
    }
    /* This starts CUDA, which a child could not then use. */
    const storages kinds = storages_from(argc, argv);
    context = nixl ? nixl_context((nixl_settings){.preferences.policy = KVLIFT_POLICY_PREFER_NIXL})
                   : new_context();
    const uint32_t sizes[] = {320, 512, 4096, 3 << 20};
    for (size_t k = 0; k < kinds.count; k++)
        for (size_t s = 0; s < COUNT(sizes); s++) {
            past_the_size_limit(kinds.kinds[k], sizes[s]);
            past_the_end(kinds.kinds[k], sizes[s]);
        }
    kvlift_context_release(context);
    return 0;
}
