/* What `kvlift_route` reports is what then runs, for each pair of storages, with and without
 * digests.
 *
 * Each case has a new context, so any staging in it was allocated for that one transfer. The rest
 * of the evidence comes from outside the library: its calls of CUDA and libc, and the page cache.
 * No case says which route to expect; routes.c and strategies.c do that.
 *
 * With "gpu" the pairs are those with pinned or device memory. With "peers" one end is a peer's
 * system memory. Every mismatch is printed before the test fails. */
#define _GNU_SOURCE
#include "call_counts.h"
#include "support/cuda.h"
#include "support/files.h"
#include "support/forbid.h"
#include "support/peer.h"
#include "support/storages.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BLOCK = 1 << 20, POOL_BLOCKS = 7, MOVED = 5 };

/* Neither list has the last block, since the library reads a file's last byte through the page
 * cache. */
static const uint32_t SOURCE_IDS[MOVED] = {0, 1, 2, 4, 5};
static const uint32_t DESTINATION_IDS[MOVED] = {3, 4, 5, 0, 1};

static const char *const STORAGE_NAMES[] = {
    [KVLIFT_STORAGE_SYSTEM] = "system", [KVLIFT_STORAGE_PINNED] = "pinned",
    [KVLIFT_STORAGE_DEVICE] = "device", [KVLIFT_STORAGE_FILE] = "file",
    [KVLIFT_STORAGE_REMOTE] = "remote",
};

typedef struct hashing {
    const char *name;
    uint32_t flags;
} hashing;

static const hashing HASHINGS[] = {
    {"no digests", 0},
    {"source digests", KVLIFT_FLAG_KEEP_DIGESTS},
    {"destination digests", KVLIFT_FLAG_KEEP_DIGESTS | KVLIFT_FLAG_HASH_DESTINATION},
};

/* A change to the pools or the options that can lead to another route. */
typedef struct variant {
    const char *name;
    /* The destination has another head order, which cuts the blocks into runs of 32 KiB. */
    bool short_runs;
    /* Pools in files start in the middle of a sector. */
    bool unaligned_files;
    bool without_io_uring;
    bool force_blocking;
    bool peer_in_place;
    int32_t gpu_method;
} variant;

/* io_uring cannot be allowed again, so the variant without it comes last. */
static const variant VARIANTS[] = {
    {.name = "long runs"},
    {.name = "short runs", .short_runs = true},
    {.name = "force_blocking", .force_blocking = true},
    {.name = "peer in place", .peer_in_place = true},
    {.name = "copy engine wanted", .gpu_method = KVLIFT_METHOD_COPY_ENGINE},
    {.name = "copy engine wanted for short runs",
     .short_runs = true,
     .gpu_method = KVLIFT_METHOD_COPY_ENGINE},
    {.name = "kernel wanted", .gpu_method = KVLIFT_METHOD_KERNEL},
    {.name = "staged wanted", .gpu_method = KVLIFT_METHOD_STAGED},
    {.name = "unaligned files", .unaligned_files = true},
    {.name = "no io_uring", .without_io_uring = true},
};

typedef struct test_case {
    int32_t from;
    int32_t to;
    const hashing *hashing;
    const variant *variant;
} test_case;

static bool has_storage(const test_case *c, int32_t storage) {
    return c->from == storage || c->to == storage;
}

/* Whether most pages of these blocks of a file are in the page cache. Direct I/O puts none there.
 */
static bool is_cached(const mirror *file, const uint32_t *ids) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char *resident = calloc(file->size / page + 1, 1);
    void *mapping = mmap(NULL, file->size, PROT_READ, MAP_SHARED, raw_fd(file->memory), 0);
    CHECK(resident && mapping != MAP_FAILED && mincore(mapping, file->size, resident) == 0);
    size_t cached_bytes = 0;
    for (size_t i = 0; i < MOVED; i++) {
        const size_t start = mirror_region(file, ids[i], 0, 0);
        for (size_t at = start; at < start + BLOCK; at += page)
            if (resident[at / page] & 1) cached_bytes += page;
    }
    CHECK(munmap(mapping, file->size) == 0);
    free(resident);
    return cached_bytes > MOVED * BLOCK / 2;
}

/* For a file that the test has just written. Returns false where the page cache can tell nothing:
 * the file system does not use it, or keeps the pages as tmpfs does. */
static bool drop_from_cache(const mirror *m, const uint32_t *ids) {
    if (m->storage != KVLIFT_STORAGE_FILE) return true;
    if (!is_cached(m, ids)) return false;
    CHECK(fdatasync(raw_fd(m->memory)) == 0);
    return posix_fadvise(raw_fd(m->memory), 0, 0, POSIX_FADV_DONTNEED) == 0 && !is_cached(m, ids);
}

static bool is_a_cached_file(const mirror *m, const uint32_t *ids) {
    return m->storage == KVLIFT_STORAGE_FILE && is_cached(m, ids);
}

/* What one transfer was seen to do. */
typedef struct evidence {
    calls calls;
    /* In our context and the peer's together. */
    uint64_t host_staging;
    uint64_t device_staging;
    bool ended_on_return;
    /* The files were out of the page cache beforehand, so `filled_cache` means something. */
    bool cache_was_empty;
    bool filled_cache;
} evidence;

static void add_staging(evidence *e, const kvlift_context *context) {
    if (!context) return;
    kvlift_context_info info = KVLIFT_CONTEXT_INFO_INIT;
    CHECK_OK(kvlift_context_get_info(context, &info));
    e->host_staging += info.host_staging_bytes;
    e->device_staging += info.device_staging_bytes;
}

enum { NO_METHOD = -1 };

/* Between the GPU and memory. */
static int32_t gpu_method_that_ran(const test_case *c, const evidence *e) {
    const bool used_engine = e->calls.engine_copies > 0;
    const bool used_kernel = e->calls.copy_kernels > 0;
    const bool engine_joined_pools = e->calls.pool_to_pool_copies > 0;
    if (!used_engine && !used_kernel) return NO_METHOD;
    if (e->host_staging > 0 && c->from != c->to)
        return engine_joined_pools ? NO_METHOD : KVLIFT_METHOD_BOUNCE;
    /* After a copy within the GPU, the blocks were fetched by some method for the CPU to hash. */
    if (e->host_staging > 0)
        return engine_joined_pools ? KVLIFT_METHOD_COPY_ENGINE : KVLIFT_METHOD_KERNEL;
    if (e->device_staging > 0)
        return used_engine && used_kernel && !engine_joined_pools ? KVLIFT_METHOD_STAGED
                                                                  : NO_METHOD;
    if (!used_engine) return KVLIFT_METHOD_KERNEL;
    return engine_joined_pools && !used_kernel ? KVLIFT_METHOD_COPY_ENGINE : NO_METHOD;
}

/* NO_METHOD if the evidence fits none. */
static int32_t method_that_ran(const test_case *c, const evidence *e) {
    const bool used_gpu =
        e->calls.engine_copies + e->calls.copy_kernels > 0 || e->device_staging > 0;
    if (used_gpu != has_storage(c, KVLIFT_STORAGE_DEVICE)) return NO_METHOD;
    /* With a peer, the method only says which side writes. */
    if (c->to == KVLIFT_STORAGE_REMOTE) return KVLIFT_METHOD_UCX;
    if (c->from == KVLIFT_STORAGE_REMOTE) return KVLIFT_METHOD_OWNER_WRITES;
    if (e->calls.direct_io + e->calls.buffered_io > 0) return KVLIFT_METHOD_IO_THREADS;
    /* The context has no NIXL, so only io_uring can have moved a file's bytes without those calls.
     */
    if (has_storage(c, KVLIFT_STORAGE_FILE))
        return c->variant->without_io_uring ? NO_METHOD : KVLIFT_METHOD_IO_URING;
    return used_gpu ? gpu_method_that_ran(c, e) : KVLIFT_METHOD_CPU;
}

static char case_name[128];
static unsigned cases, mismatches;
static unsigned cases_by_method[KVLIFT_METHOD_OWNER_WRITES + 1];

static void compare(const char *what, long long reported, long long observed) {
    if (reported == observed) return;
    printf("%s: %s should be %lld, but was %lld\n", case_name, what, reported, observed);
    mismatches++;
}

static void compare_route(const test_case *c, const kvlift_route_info *route, const evidence *e) {
    const unsigned before = mismatches;
    const int32_t method = method_that_ran(c, e);
    if (method != NO_METHOD) cases_by_method[method]++;
    compare("method", route->method, method);
    compare("hops", route->hops, e->host_staging > 0 ? 2 : 1);
    compare("blocking", route->blocking, e->ended_on_return);
    compare("bytes", (long long)route->bytes, MOVED * BLOCK);
    if (!has_storage(c, KVLIFT_STORAGE_FILE))
        compare("direct_io, with no file,", route->direct_io, false);
    else if (e->cache_was_empty)
        compare("direct_io, by the page cache,", route->direct_io, !e->filled_cache);
    if (e->calls.direct_io + e->calls.buffered_io > 0)
        compare("direct_io, by the descriptors,", route->direct_io, e->calls.buffered_io == 0);
    if (mismatches == before) return;
    printf("  reported: %s by %s\n", kvlift_strategy_name(route->strategy),
           kvlift_method_name(route->method));
    printf("  staging: %llu bytes on the host, %llu on the GPU\n",
           (unsigned long long)e->host_staging, (unsigned long long)e->device_staging);
    printf("  pread and pwrite: %u direct, %u buffered\n", e->calls.direct_io,
           e->calls.buffered_io);
    printf("  CUDA: %u copy kernels, %u copies, %u of them from pool to pool\n",
           e->calls.copy_kernels, e->calls.engine_copies, e->calls.pool_to_pool_copies);
}

typedef struct transfer {
    kvlift_blocks from;
    kvlift_blocks to;
    kvlift_transfer_options options;
} transfer;

static gate stream_gate;

static void open_the_gate(int signal_number) {
    (void)signal_number;
    gate_open(stream_gate);
}

/* A transfer that does not block may still be so quick that it has ended on return. So this runs it
 * again: behind a gate if it has a stream, since the GPU is quicker than the call, and else many
 * times. */
static bool can_return_while_running(const transfer *t) {
    const bool has_stream = t->options.flags & KVLIFT_FLAG_STREAM;
    bool was_running = false;
    for (int tries = has_stream ? 2 : 200; tries > 0 && !was_running; tries--) {
        if (has_stream) {
            stream_gate = gate_new();
            gate_hold(stream_gate, t->options.stream);
            /* A call that does block would otherwise never return. */
            signal(SIGALRM, open_the_gate);
            alarm(1);
        }
        kvlift_request *request = start_copy(t->from, t->to, &t->options);
        was_running = is_running(request);
        if (has_stream) {
            alarm(0);
            gate_open(stream_gate);
        }
        wait_and_release(request);
    }
    return was_running;
}

static void check_result(const test_case *c, const transfer *t, const kvlift_request *request) {
    expect_copy(&src, t->from, &dst, t->to);
    compare("whether the bytes are right", true, mirror_matches(&dst));
    if (c->hashing->flags == 0) return;
    kvlift_digest digests[MOVED];
    copy_digests(request, digests, MOVED);
    /* Whole blocks are moved, so both ends have the same digests. */
    compare("whether the digests are right", true, digests_match(&src, t->from, digests));
}

static void run_and_compare(const test_case *c, const transfer *t, const kvlift_context *context,
                            const kvlift_context *owner) {
    kvlift_route_info route = KVLIFT_ROUTE_INFO_INIT;
    const kvlift_status route_status = kvlift_route(&t->from, &t->to, &t->options, &route);
    evidence e = {0};
    e.cache_was_empty = drop_from_cache(&src, SOURCE_IDS) && drop_from_cache(&dst, DESTINATION_IDS);

    take_calls();
    kvlift_request *request = NULL;
    kvlift_status status = kvlift_transfer(&t->from, &t->to, &t->options, &request);
    compare("the status of the call", route_status, status);
    if (status == KVLIFT_OK) {
        e.ended_on_return = kvlift_request_wait(request, 0) != KVLIFT_ERR_TIMEOUT;
        status = kvlift_request_wait(request, PATIENCE);
    }
    e.calls = take_calls();
    /* One end must be local. */
    const bool is_allowed = c->from != KVLIFT_STORAGE_REMOTE || c->to != KVLIFT_STORAGE_REMOTE;
    compare("whether the transfer succeeded", is_allowed, status == KVLIFT_OK);
    if (is_allowed && status != KVLIFT_OK) printf("  %s\n", kvlift_last_error());

    if (status == KVLIFT_OK) {
        add_staging(&e, context);
        add_staging(&e, owner);
        e.filled_cache =
            is_a_cached_file(&src, SOURCE_IDS) || is_a_cached_file(&dst, DESTINATION_IDS);
        check_result(c, t, request);
        if (e.ended_on_return && !route.blocking) e.ended_on_return = !can_return_while_running(t);
        compare_route(c, &route, &e);
    }
    kvlift_request_release(request);
}

/* Small slots keep the test from spending its time on pinning. */
static kvlift_context *context_for(const test_case *c) {
    if (has_storage(c, KVLIFT_STORAGE_REMOTE))
        return nixl_context((nixl_settings){.staging_slot_bytes = 2 * BLOCK});
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.staging_slot_bytes = 2 * BLOCK;
    kvlift_context *context = NULL;
    CHECK_OK(kvlift_context_new(&options, &context));
    return context;
}

static mirror open_end(const test_case *c, kvlift_context *context, kvlift_context *owner,
                       int32_t storage, kvlift_layout_config config, uint64_t seed) {
    if (storage == KVLIFT_STORAGE_REMOTE)
        return mirror_open(owner, config, KVLIFT_STORAGE_SYSTEM, seed);
    if (storage != KVLIFT_STORAGE_FILE || !c->variant->unaligned_files)
        return mirror_open(context, config, storage, seed);
    const size_t capacity = (POOL_BLOCKS + 1) * BLOCK;
    mirror m = mirror_open_in(context, config, storage, seed, raw_allocate(storage, capacity),
                              capacity, 64, 0);
    m.owns_memory = true;
    return m;
}

static void run_case(const test_case *c, void *stream) {
    snprintf(case_name, sizeof case_name, "%s to %s, %s, %s", STORAGE_NAMES[c->from],
             STORAGE_NAMES[c->to], c->hashing->name, c->variant->name);
    CASE("%s", case_name);
    cases++;
    copy_kernel_count = 0;
    kvlift_context *context = context_for(c);
    kvlift_context *owner = has_storage(c, KVLIFT_STORAGE_REMOTE) ? context_for(c) : NULL;
    kvlift_layout_config config = sized_config(POOL_BLOCKS, BLOCK);
    src = open_end(c, context, owner, c->from, config, 1);
    if (c->variant->short_runs) config.head_order = KVLIFT_HEAD_ORDER_HND;
    dst = open_end(c, context, owner, c->to, config, 2);
    kvlift_pool *remote_src =
        c->from == KVLIFT_STORAGE_REMOTE ? import_pool(context, owner, src.pool, NULL) : NULL;
    kvlift_pool *remote_dst =
        c->to == KVLIFT_STORAGE_REMOTE ? import_pool(context, owner, dst.pool, NULL) : NULL;

    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    preferences.gpu_method = c->variant->gpu_method;
    preferences.force_blocking = c->variant->force_blocking;
    transfer t = {
        .from = {.pool = remote_src ? remote_src : src.pool, .ids = SOURCE_IDS, .count = MOVED},
        .to = {.pool = remote_dst ? remote_dst : dst.pool, .ids = DESTINATION_IDS, .count = MOVED},
        .options = KVLIFT_TRANSFER_OPTIONS_INIT,
    };
    if (has_storage(c, KVLIFT_STORAGE_DEVICE)) t.options = on_stream(stream);
    t.options.preferences = &preferences;
    t.options.flags |= c->hashing->flags;
    if (c->variant->peer_in_place) t.options.flags |= KVLIFT_FLAG_PEER_IN_PLACE;
    run_and_compare(c, &t, context, owner);

    kvlift_pool_release(remote_src);
    kvlift_pool_release(remote_dst);
    mirror_close(&src);
    mirror_close(&dst);
    kvlift_context_release(context);
    kvlift_context_release(owner);
}

/* Leaves out the pairs of the other runs, and the variants that would change nothing for a pair. */
static bool is_wanted(const test_case *c, bool gpu, bool peers) {
    const bool has_device = has_storage(c, KVLIFT_STORAGE_DEVICE);
    const bool has_file = has_storage(c, KVLIFT_STORAGE_FILE);
    if (gpu != (has_device || has_storage(c, KVLIFT_STORAGE_PINNED))) return false;
    if (peers != has_storage(c, KVLIFT_STORAGE_REMOTE)) return false;
    if (c->variant->unaligned_files || c->variant->without_io_uring) return has_file;
    if (c->variant->peer_in_place) return peers;
    /* Between the GPU and system memory, a route blocks without being asked. */
    if (c->variant->force_blocking) return !gpu;
    if (c->variant->gpu_method != KVLIFT_METHOD_AUTOMATIC)
        return has_device && !has_file && !peers && !has_storage(c, KVLIFT_STORAGE_SYSTEM);
    return true;
}

/* Shows that the hooks ran, and that the cases reached each method. Not every machine has io_uring.
 */
static void check_coverage(bool gpu, bool peers) {
    CASE("coverage");
    for (int32_t method = 0; method < (int32_t)COUNT(cases_by_method); method++)
        if (cases_by_method[method])
            printf("%s: %u cases\n", kvlift_method_name(method), cases_by_method[method]);
    if (peers) {
        CHECK(cases_by_method[KVLIFT_METHOD_UCX] && cases_by_method[KVLIFT_METHOD_OWNER_WRITES]);
        return;
    }
    CHECK(cases_by_method[KVLIFT_METHOD_CPU] && cases_by_method[KVLIFT_METHOD_IO_THREADS]);
    if (!gpu) return;
    CHECK(cases_by_method[KVLIFT_METHOD_COPY_ENGINE] && cases_by_method[KVLIFT_METHOD_KERNEL]);
    CHECK(cases_by_method[KVLIFT_METHOD_STAGED] && cases_by_method[KVLIFT_METHOD_BOUNCE]);
    CHECK(rectangles > 0);
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    const bool gpu = storages_from(argc, argv).gpu;
    const bool peers = has_argument(argc, argv, "peers");
    if (peers) require_nixl();
    void *stream = gpu ? new_stream() : NULL;

    for (const variant *v = VARIANTS; v < VARIANTS + COUNT(VARIANTS); v++) {
        if (v->without_io_uring) forbid(SYS_io_uring_setup, EPERM);
        for (int32_t from = KVLIFT_STORAGE_SYSTEM; from <= KVLIFT_STORAGE_REMOTE; from++) {
            for (int32_t to = KVLIFT_STORAGE_SYSTEM; to <= KVLIFT_STORAGE_REMOTE; to++) {
                for (const hashing *h = HASHINGS; h < HASHINGS + COUNT(HASHINGS); h++) {
                    const test_case c = {from, to, h, v};
                    if (is_wanted(&c, gpu, peers)) run_case(&c, stream);
                }
            }
        }
    }
    printf("%u cases, %u mismatches\n", cases, mismatches);
    check_coverage(gpu, peers);
    CHECK(mismatches == 0);
    return 0;
}
