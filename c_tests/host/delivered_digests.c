/* KVLIFT_FLAG_HASH_DESTINATION: digests go by the destination's blocks, and are of the bytes that
 * arrived. */
#include "support/cuda.h"
#include "support/peer.h"
#include "support/storages.h"

#include <pthread.h>
#include <stdatomic.h>

enum { SMALL_BLOCKS = 8, TIMES_WIDER = 4, BLOCK = 384 << 10 };

static kvlift_context *context, *owner;

typedef struct side {
    mirror mirror;
    kvlift_pool *imported;
    const kvlift_pool *pool;
} side;

static side open_side(int32_t storage, bool remote, uint32_t times_wider) {
    kvlift_layout_config config = sized_config(SMALL_BLOCKS / times_wider, BLOCK);
    config.page_size *= times_wider;
    side s = {.mirror = mirror_open(remote ? owner : context, config, storage, times_wider)};
    if (remote) s.imported = import_pool(context, owner, s.mirror.pool, NULL);
    s.pool = remote ? s.imported : s.mirror.pool;
    return s;
}

static void close_side(side *s) {
    kvlift_pool_release(s->imported);
    mirror_close(&s->mirror);
}

/* Small blocks are saved as wide ones. The save's digests check the load, and name the small block
 * that is damaged. */
static void across_page_sizes(int32_t small_storage, int32_t wide_storage, bool remote) {
    CASE("storage %d, saved to %d, remote %d", small_storage, wide_storage, remote);
    side small = open_side(small_storage, false, 1),
         wide = open_side(wide_storage, remote, TIMES_WIDER);
    const kvlift_blocks saved = BLOCKS(small.pool, 7, 1, 4, 2), stored = BLOCKS(wide.pool, 1),
                        loaded = BLOCKS(small.pool, 0, 6, 5, 3);
    kvlift_digest digests[TIMES_WIDER];
    kvlift_transfer_options save = KVLIFT_TRANSFER_OPTIONS_INIT,
                            load = KVLIFT_TRANSFER_OPTIONS_INIT;
    save.digests_out = digests;
    load.expected_digests = digests;
    load.flags = KVLIFT_FLAG_HASH_DESTINATION;
    copy_and_wait(saved, stored, &save);
    expect_copy(&small.mirror, saved, &wide.mirror, stored);
    copy_and_wait(stored, loaded, &load);
    expect_copy(&wide.mirror, stored, &small.mirror, loaded);
    CHECK(mirror_matches(&small.mirror) && mirror_matches(&wide.mirror));

    const size_t third_block =
        2 * small.mirror.geometry.page * plane_of(&wide.mirror.geometry, 1, 0)->token_stride;
    wide.mirror.expected[mirror_region(&wide.mirror, 1, 1, 0) + third_block] ^= 4;
    mirror_store(&wide.mirror);
    kvlift_request *request = start_copy(stored, loaded, &load);
    CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_DIGEST_MISMATCH,
                  "1 of 4 blocks");
    CHECK(strstr(kvlift_last_error(), "dst.ids[2]") && bad_blocks_are(request, IDS(2), 1));
    kvlift_request_release(request);
    close_side(&small);
    close_side(&wide);
}

static atomic_bool scribbling;

static void *scribble(void *source) {
    const mirror *m = source;
    for (unsigned char value = 0; scribbling; value++)
        for (size_t i = 0; i < m->size; i += 4096) ((volatile unsigned char *)m->memory)[i] = value;
    return NULL;
}

/* As another process can do to shared memory. The digests must match whatever arrived. */
static void while_the_source_is_written(int32_t from, int32_t to, bool remote) {
    CASE("storage %d is written, and copied to %d, remote %d", from, to, remote);
    side src = open_side(from, false, TIMES_WIDER), dst = open_side(to, remote, 1);
    const kvlift_blocks written = BLOCKS(dst.pool, 0, 1, 2, 3, 4, 5, 6, 7);
    kvlift_digest digests[SMALL_BLOCKS];
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.flags =
        KVLIFT_FLAG_HASH_DESTINATION | KVLIFT_FLAG_KEEP_DIGESTS | KVLIFT_FLAG_PEER_IN_PLACE;
    pthread_t thread;
    scribbling = true;
    CHECK(pthread_create(&thread, NULL, scribble, &src.mirror) == 0);
    for (int round = 0; round < 4; round++) {
        wait_for_digests(start_copy(BLOCKS(src.pool, 0, 1), written, &options), digests,
                         SMALL_BLOCKS);
        raw_copy(to, dst.mirror.expected, dst.mirror.memory, dst.mirror.size);
        CHECK(digests_match(&dst.mirror, written, digests));
    }
    scribbling = false;
    CHECK(pthread_join(thread, NULL) == 0);
    close_side(&src);
    close_side(&dst);
}

/* The kernel does not take this many planes, so the CPU hashes them, and the route says what that
 * takes. */
static void hashed_by_the_cpu(int32_t from, uint32_t flags, uint32_t hops) {
    CASE("many planes from storage %d, flags %u", from, flags);
    kvlift_context *fresh = new_context();
    kvlift_layout_config config = default_config();
    config.num_layers = 300;
    mirror src = mirror_open(fresh, config, from, 1),
           dst = mirror_open(fresh, config, KVLIFT_STORAGE_DEVICE, 2);
    const kvlift_blocks read = BLOCKS(src.pool, 3, 1), written = BLOCKS(dst.pool, 0, 5);
    kvlift_transfer_options options = on_stream(new_stream());
    CHECK(route_of(read, written, &options).hops == 1);
    options.flags |= flags | KVLIFT_FLAG_KEEP_DIGESTS;
    const kvlift_route_info route = route_of(read, written, &options);
    kvlift_digest digests[2];
    wait_for_digests(start_copy(read, written, &options), digests, COUNT(digests));
    expect_copy(&src, read, &dst, written);
    kvlift_context_info info = KVLIFT_CONTEXT_INFO_INIT;
    CHECK_OK(kvlift_context_get_info(fresh, &info));
    CHECK(route.hops == hops && !route.blocking && (info.host_staging_bytes > 0) == (hops == 2));
    CHECK(mirror_matches(&dst) && digests_match(&dst, written, digests));
    mirror_close(&src);
    mirror_close(&dst);
    kvlift_context_release(fresh);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    const bool peers = has_argument(argc, argv, "peers");
    if (peers) {
        require_nixl();
        owner = nixl_context((nixl_settings){0});
    }
    context = peers ? nixl_context((nixl_settings){0}) : new_context();
    for (size_t pair = 0; pair < kinds.count * kinds.count; pair++) {
        const int32_t first = kinds.kinds[pair / kinds.count],
                      second = kinds.kinds[pair % kinds.count];
        if (peers && second == KVLIFT_STORAGE_FILE) continue;
        across_page_sizes(first, second, peers);
        if (first == KVLIFT_STORAGE_SYSTEM || first == KVLIFT_STORAGE_PINNED)
            while_the_source_is_written(first, second, peers);
    }
    if (kinds.gpu && !peers) {
        hashed_by_the_cpu(KVLIFT_STORAGE_DEVICE, 0, 2);
        hashed_by_the_cpu(KVLIFT_STORAGE_DEVICE, KVLIFT_FLAG_HASH_DESTINATION, 2);
        hashed_by_the_cpu(KVLIFT_STORAGE_PINNED, 0, 1);
        hashed_by_the_cpu(KVLIFT_STORAGE_PINNED, KVLIFT_FLAG_HASH_DESTINATION, 2);
    }
    kvlift_context_release(context);
    kvlift_context_release(owner);
    return 0;
}
