/* A transfer that fails delivers nothing of an earlier one. On every route that has staging, that
 * is first filled with a marker, and then one leg is made to fail. Each selected byte of the
 * destination must hold its old value, zero or its own source byte, and every block that is not
 * named bad must be exact. KVLIFT_SEED and KVLIFT_CASES choose other rounds than the usual ones. */
#include "support/cuda.h"
#include "support/peer.h"
#include "support/storages.h"

#include <unistd.h>

enum { POOL_BLOCKS = 8, MOVED = 6, MARKER = 0x5e, OLD = 0x11, MOST_TRIES = 50 };

typedef enum failure { READ, WRITE, PEER_REFUSES, PEER_LOST, CANCEL, FAILURES } failure;
static const char *const NAMES[] = {"read", "write", "refusal", "lost peer", "cancel"};
static const kvlift_status STATUSES[] = {KVLIFT_ERR_IO, KVLIFT_ERR_IO, KVLIFT_ERR_PEER,
                                         KVLIFT_ERR_PEER, KVLIFT_ERR_CANCELLED};

typedef struct tier {
    int32_t storage;
    bool remote;
} tier;
/* The first three need no GPU. */
static const tier TIERS[] = {{KVLIFT_STORAGE_SYSTEM, false}, {KVLIFT_STORAGE_FILE, false},
                             {KVLIFT_STORAGE_SYSTEM, true},  {KVLIFT_STORAGE_PINNED, false},
                             {KVLIFT_STORAGE_DEVICE, false}, {KVLIFT_STORAGE_DEVICE, true}};

typedef struct side {
    mirror mirror;
    /* For a remote tier: the import, and the pool as the asking context sees it. */
    kvlift_peer *peer;
    kvlift_pool *imported;
    uint32_t ids[POOL_BLOCKS];
    kvlift_blocks blocks;
} side;

static kvlift_context *asker, *owner;
static void *stream;
static uint64_t state;

static uint32_t below(uint64_t limit) { return (uint32_t)(next_random(&state) % limit); }

static unsigned long setting(const char *name, unsigned long usual) {
    return getenv(name) ? strtoul(getenv(name), NULL, 10) : usual;
}

static void open_side(side *s, tier t, uint32_t block_bytes) {
    kvlift_layout_config config = sized_config(POOL_BLOCKS, block_bytes);
    config.head_order = (int32_t)below(2);
    *s = (side){.mirror = mirror_open(t.remote ? owner : asker, config, t.storage, 1)};
    if (t.remote) s->imported = import_pool(asker, owner, s->mirror.pool, &s->peer);
    for (uint32_t i = 0; i < POOL_BLOCKS; i++) {
        const uint32_t other = below(i + 1);
        s->ids[i] = s->ids[other];
        s->ids[other] = i;
    }
    s->blocks = (kvlift_blocks){
        .pool = t.remote ? s->imported : s->mirror.pool, .ids = s->ids, .count = MOVED};
}

static void close_side(side *s) {
    kvlift_peer_release(s->peer);
    kvlift_pool_release(s->imported);
    mirror_close(&s->mirror);
}

static void set_all(mirror *m, unsigned char value) {
    memset(m->expected, value, m->size);
    mirror_store(m);
}

/* Every byte gets its top bit, which the marker, the old value and zero all lack. */
static void set_random(mirror *m) {
    for (size_t i = 0; i < m->size; i += 8)
        memcpy(m->expected + i, &(uint64_t){next_random(&state) | 0x8080808080808080}, 8);
    mirror_store(m);
}

/* Several at once, so that they take as many slots as a single transfer ever does. */
static void mark_staging(side *src, side *dst, const kvlift_transfer_options *options) {
    kvlift_request *requests[3];
    set_all(&src->mirror, MARKER);
    for (size_t i = 0; i < COUNT(requests); i++)
        requests[i] = start_copy(src->blocks, dst->blocks, options);
    for (size_t i = 0; i < COUNT(requests); i++) wait_and_release(requests[i]);
}

/* Within or just before one of the selected blocks. Returns the file's new size. */
static size_t truncate_file(const side *s) {
    const size_t size = mirror_region(&s->mirror, s->ids[below(MOVED)], 0, 0) +
                        below(2) * below(s->mirror.geometry.planes[0].block_stride);
    CHECK(ftruncate(raw_fd(s->mirror.memory), (off_t)size) == 0);
    return size;
}

/* Only the first `size` bytes of the destination's memory are left to look at. */
static void check_destination(side *src, side *dst, const kvlift_request *request, size_t size) {
    const uint32_t *bad = NULL, *unsettled = NULL;
    size_t bad_count = 0, unsettled_count = 1;
    for (;;) {
        CHECK_OK(kvlift_request_get_unsettled_blocks(request, &unsettled, &unsettled_count));
        if (unsettled_count == 0) break;
        sleep_ms(1);
    }
    CHECK_OK(kvlift_request_get_bad_blocks(request, &bad, &bad_count));
    CHECK(bad_count > 0);

    mirror *m = &dst->mirror;
    unsigned char *found = malloc(m->size);
    bool *in_bad_block = calloc(m->size, sizeof *in_bad_block);
    raw_copy(m->storage, found, m->memory, size);
    expect_copy(&src->mirror, src->blocks, m, dst->blocks);
    for (size_t i = 0; i < bad_count; i++)
        memset(in_bad_block + mirror_region(m, dst->ids[bad[i]], 0, 0), true,
               m->geometry.planes[0].block_stride);
    for (size_t i = 0; i < size; i++) {
        CHECK(found[i] != MARKER);
        CHECK(found[i] == m->expected[i] ||
              (in_bad_block[i] && (found[i] == OLD || found[i] == 0)));
    }
    free(found);
    free(in_bad_block);
}

/* Returns false if the transfer ended before the failure could reach it. */
static bool try_failure(tier from, tier to, failure how) {
    static const uint32_t SIZES[] = {320, 96 << 10, 768 << 10, 1536 << 10};
    const bool is_a_race = how == PEER_LOST || how == CANCEL;
    const uint32_t block_bytes = is_a_race ? SIZES[2 + below(2)] : SIZES[below(COUNT(SIZES))];
    static side src, dst;
    open_side(&src, from, block_bytes);
    open_side(&dst, to, block_bytes);
    side *far = from.remote ? &src : &dst;
    kvlift_transfer_options options = stream && below(2)
                                          ? on_stream(stream)
                                          : (kvlift_transfer_options)KVLIFT_TRANSFER_OPTIONS_INIT;
    const bool on_a_stream = options.flags;
    options.flags |= IDS(0, KVLIFT_FLAG_KEEP_DIGESTS,
                         KVLIFT_FLAG_KEEP_DIGESTS | KVLIFT_FLAG_HASH_DESTINATION)[below(3)];
    mark_staging(&src, &dst, &options);
    set_random(&src.mirror);
    set_all(&dst.mirror, OLD);

    size_t size = dst.mirror.size;
    if (how == READ) truncate_file(&src);
    if (how == WRITE) size = truncate_file(&dst);
    if (how == PEER_REFUSES) CHECK_OK(kvlift_pool_unregister(far->mirror.pool, PATIENCE));
    /* With a held stream the failure comes before the first chunk, and else at any chunk. */
    const bool held = is_a_race && on_a_stream && below(2);
    const gate gate = held ? gate_new() : (struct gate){0};
    if (held) gate_hold(gate, stream);
    kvlift_request *request = start_copy(src.blocks, dst.blocks, &options);
    if (is_a_race && below(2)) usleep(below(2000));
    if (how == PEER_LOST) CHECK_OK(kvlift_peer_remove(far->peer));
    if (how == CANCEL) CHECK_OK(kvlift_request_cancel(request));
    if (held) gate_open(gate);

    const kvlift_status status = kvlift_request_wait(request, PATIENCE);
    CHECK(status == STATUSES[how] || (is_a_race && status == KVLIFT_OK));
    if (status != KVLIFT_OK) {
        bool done = false;
        CHECK(kvlift_request_poll(request, &done) == status && done);
        check_destination(&src, &dst, request, size);
    }
    kvlift_request_release(request);
    if (stream) CHECK_CUDA(cuStreamSynchronize(stream));
    /* A pull that was given up on may still be served. */
    if (far->peer) CHECK_OK(kvlift_pool_unregister(far->mirror.pool, PATIENCE));
    close_side(&src);
    close_side(&dst);
    return status != KVLIFT_OK;
}

static bool can_fail(tier from, tier to, failure how) {
    const bool has_peer = from.remote || to.remote;
    if ((from.remote && to.remote) || (has_peer && !owner)) return false;
    if (how == READ) return from.storage == KVLIFT_STORAGE_FILE;
    if (how == WRITE) return to.storage == KVLIFT_STORAGE_FILE;
    /* The other routes have ended when their call returns, or have no staging on the host. */
    if (how == CANCEL)
        return has_peer || from.storage == KVLIFT_STORAGE_FILE || to.storage == KVLIFT_STORAGE_FILE;
    return has_peer;
}

int main(int argc, char **argv) {
    const bool gpu = storages_from(argc, argv).gpu, peers = has_argument(argc, argv, "peers");
    if (peers) {
        require_nixl();
        owner = nixl_context((nixl_settings){0});
    }
    asker = peers ? nixl_context((nixl_settings){0}) : new_context();
    if (gpu) stream = new_stream();
    const size_t tiers = gpu ? COUNT(TIERS) : 3;
    const unsigned long first = setting("KVLIFT_SEED", 1),
                        rounds = setting("KVLIFT_CASES", peers ? 3 : 8);
    for (unsigned long seed = first; seed < first + rounds; seed++)
        for (size_t route = 0; route < tiers * tiers; route++)
            for (failure how = 0; how < FAILURES; how++) {
                const tier from = TIERS[route / tiers], to = TIERS[route % tiers];
                if (!can_fail(from, to, how) || peers != (from.remote || to.remote)) continue;
                CASE("seed %lu, tier %zu to %zu, %s", seed, route / tiers, route % tiers,
                     NAMES[how]);
                state = (seed * 1000 + route * FAILURES + how) * UINT64_C(0x9e3779b97f4a7c15) | 1;
                for (int tries = 1; !try_failure(from, to, how); tries++) CHECK(tries < MOST_TRIES);
            }
    kvlift_context_release(asker);
    kvlift_context_release(owner);
    return 0;
}
