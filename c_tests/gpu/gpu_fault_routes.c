/* When the caller's kernel faults, the requests behind it fail on every route and spare other
 * blocks. Callbacks and descriptors hear of it, and all can be released. "peers" adds a peer's
 * pools. With "spill" or "load" the fault comes from another stream, midway between the device and
 * a file. */
#include "support/cuda.h"
#include "support/files.h"
#include "support/forbid.h"
#include "support/hook.h"
#include "support/peer.h"
#include "support/storages.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <unistd.h>

typedef struct route {
    /* A checksum has no destination. */
    mirror *src, *dst;
    bool verified;
} route;

typedef struct job {
    kvlift_request *request;
    kvlift_digest digests[2];
    int end;
    atomic_int failures;
} job;

static mirror device, pinned, pageable, file, far_host, far_device;
static kvlift_pool *remote_host, *remote_device;
static const route ROUTES[] = {
    {&device, &file, false},     {&file, &device, false},     {&device, &file, true},
    {&file, &device, true},      {&device, &pinned, true},    {&pinned, &device, true},
    {&device, &device, true},    {&device, NULL, true},       {&file, NULL, true},
    {&device, &far_host, false}, {&far_host, &device, false}, {&device, &far_host, true},
    {&far_host, &device, true}};
enum { LOCAL_ROUTES = 9 };

static kvlift_pool *pool_of(const mirror *m) { return m == &far_host ? remote_host : m->pool; }

/* Copies blocks 0 and 1 to blocks `first` and `first` + 1. */
static kvlift_status submit(route r, uint32_t first, kvlift_transfer_options options, job *j) {
    const kvlift_blocks from = BLOCKS(pool_of(r.src), 0, 1);
    const kvlift_checksum_options order = {sizeof order, options.flags, options.stream};
    if (!r.dst) return kvlift_checksum_async(&from, &order, &j->request);
    if (r.verified) options.digests_out = memset(j->digests, 0xee, sizeof j->digests);
    return kvlift_transfer(&from, &BLOCKS(pool_of(r.dst), first, first + 1), &options, &j->request);
}

static void works(route r, kvlift_transfer_options options) {
    job j = {0};
    CHECK_OK(submit(r, 2, options, &j));
    if (r.dst) wait_and_release(j.request);
    else wait_for_digests(j.request, j.digests, 2);
    if (r.dst) expect_copy(r.src, BLOCKS(NULL, 0, 1), r.dst, BLOCKS(NULL, 2, 3));
    CHECK((!r.dst || mirror_matches(r.dst)) &&
          (!r.verified || digests_match(r.src, BLOCKS(NULL, 0, 1), j.digests)));
}

static void note_failure(void *j, kvlift_status status) {
    CHECK_REFUSED(status, KVLIFT_ERR_CUDA, "CUDA_ERROR_");
    ((job *)j)->failures++;
}

static void start(route r, kvlift_transfer_options options, job *j) {
    CHECK_OK(submit(r, 4, options, j));
    CHECK_OK(kvlift_request_add_callback(j->request, note_failure, j));
    CHECK_OK(kvlift_request_get_fd(j->request, &j->end));
    CHECK(poll(&(struct pollfd){j->end, POLLIN, 0}, 1, 0) == 0);
}

/* Waits for the request to announce its end before asking it, since asking could be what ends
 * it. */
static void has_failed(route r, job *j) {
    struct pollfd end = {j->end, POLLIN, 0};
    while (poll(&end, 1, PATIENCE / MILLISECOND) < 0) CHECK(errno == EINTR);
    CHECK(end.revents == POLLIN);
    for (int waited = 0; !j->failures && waited < 60000; waited++) sleep_ms(1);
    CHECK_REFUSED(kvlift_request_wait(j->request, 0), KVLIFT_ERR_CUDA, "CUDA_ERROR_");
    CHECK(j->failures == 1 && bad_blocks_are(j->request, IDS(0, 1), 2));
    if (!r.dst) copy_digests(j->request, memset(j->digests, 0xee, sizeof j->digests), 2);
    CHECK(!r.verified || all_bytes_are(j->digests, sizeof j->digests, 0));
    kvlift_request_release(j->request);
}

static void fails_afterwards(route r, kvlift_transfer_options options) {
    job j = {0};
    kvlift_status status = submit(r, 4, options, &j);
    if (status == KVLIFT_OK) status = kvlift_request_wait(j.request, PATIENCE);
    CHECK_REFUSED(status, KVLIFT_ERR_CUDA, "CUDA_ERROR_");
    kvlift_request_release(j.request);
}

/* A slow disk: while `slow_from` is set, the second chunk from that offset does not move. The fifth
 * reuses the slot of the first, so once it comes the first has passed both the GPU and the file. */
enum { CHUNK = 1 << 20 };
static _Atomic off_t slow_from;
static atomic_bool second_is_stuck, fifth_has_come;

static void linger(size_t size, off_t offset) {
    if (!is_block_io(size)) return;
    if (slow_from && offset == slow_from + 4 * CHUNK) fifth_has_come = true;
    for (; slow_from && offset == slow_from + CHUNK; sleep_ms(1)) second_is_stuck = true;
}

/* Without io_uring, kvlift's threads call these. */
ssize_t pread(int fd, void *bytes, size_t size, off_t offset) {
    linger(size, offset);
    return syscall(SYS_pread64, fd, bytes, size, offset);
}
ALSO_HOOK_64(pread);

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    linger(size, offset);
    return syscall(SYS_pwrite64, fd, bytes, size, offset);
}
ALSO_HOOK_64(pwrite);

static void fault_midway(route r) {
    CASE("before the fault");
    forbid(SYS_io_uring_setup, EPERM);
    kvlift_context *context = new_context();
    /* Two blocks are eight chunks, so some still need the GPU when it faults. */
    device = mirror_open(context, sized_config(8, 4 * CHUNK), KVLIFT_STORAGE_DEVICE, 1);
    file = mirror_open(context, device.config, KVLIFT_STORAGE_FILE, 2);
    const kvlift_transfer_options options = on_stream(new_stream());
    void *other = new_stream(), *kernel = load_fill_kernel();
    /* A kernel's first launch could wait for the held stream. */
    launch_fill(kernel, other, device.memory, 1, device.expected[0]);
    CHECK_CUDA(cuStreamSynchronize(other));
    works(r, options);

    CASE("midway");
    static job j;
    const size_t first = mirror_region(&file, r.dst == &file ? 4 : 0, 0, 0);
    slow_from = (off_t)first;
    start(r, options, &j);
    for (int waited = 0; !second_is_stuck || !fifth_has_come; waited++) {
        CHECK(waited < 60000);
        sleep_ms(1);
    }
    if (r.dst == &file) {
        static unsigned char seen[CHUNK];
        raw_copy(KVLIFT_STORAGE_FILE, seen, file.memory + first, CHUNK);
        CHECK(memcmp(seen, device.expected + mirror_region(&device, 0, 0, 0), CHUNK) == 0);
    }

    CASE("the fault");
    launch_fill(kernel, other, (void *)8, 1, 0);
    CHECK(cuStreamSynchronize(other) != 0);
    /* The request must not end while a read or write of its own is under way. */
    sleep_ms(50);
    CHECK(is_running(j.request));
    slow_from = 0;
    has_failed(r, &j);

    CASE("releasing");
    CHECK_OK(kvlift_pool_unregister(device.pool, PATIENCE));
    CHECK_OK(kvlift_pool_unregister(file.pool, PATIENCE));
    if (r.dst == &file) {
        expect_anything(&file, 4);
        expect_anything(&file, 5);
    }
    CHECK(mirror_matches(&file));
    kvlift_pool_release(device.pool);
    mirror_close(&file);
    kvlift_context_release(context);
}

int main(int argc, char **argv) {
    const bool peers = has_argument(argc, argv, "peers");
    if (peers) require_nixl();
    require_gpu();
    if (has_argument(argc, argv, "spill")) {
        fault_midway((route){&device, &file, false});
        return 0;
    }
    if (has_argument(argc, argv, "load")) {
        fault_midway((route){&file, &device, true});
        return 0;
    }
    kvlift_context *context = peers ? nixl_context((nixl_settings){0}) : new_context();
    kvlift_context *owner = peers ? nixl_context((nixl_settings){0}) : NULL;
    /* Two blocks are four chunks. */
    const kvlift_layout_config config = sized_config(8, 2 << 20);
    mirror *const all[] = {&device, &pinned, &pageable, &file, &far_host, &far_device};
    const int32_t kinds[] = {KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_SYSTEM,
                             KVLIFT_STORAGE_FILE,   KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_DEVICE};
    const size_t pools = peers ? 6 : 4, routes = peers ? COUNT(ROUTES) : LOCAL_ROUTES;
    for (size_t i = 0; i < pools; i++)
        *all[i] = mirror_open(i < 4 ? context : owner, config, kinds[i], i + 1);
    if (peers) {
        remote_host = import_pool(context, owner, far_host.pool, NULL);
        remote_device = import_pool(context, owner, far_device.pool, NULL);
    }

    /* Each route runs with KVLIFT_FLAG_STREAM, and then with KVLIFT_FLAG_START_AFTER. */
    void *stream = new_stream();
    kvlift_transfer_options orders[] = {on_stream(stream), on_stream(stream)};
    orders[1].flags = KVLIFT_FLAG_START_AFTER;
    static job jobs[2 * COUNT(ROUTES)];
    for (size_t n = 0; n < 2 * routes; n++) {
        CASE("job %zu, before", n);
        works(ROUTES[n / 2], orders[n % 2]);
    }
    const gate gate = gate_new();
    void *kernel = load_fill_kernel();
    gate_hold(gate, stream);
    launch_fill(kernel, stream, (void *)8, 1, 0);
    for (size_t n = 0; n < 2 * routes; n++) {
        CASE("job %zu, held", n);
        start(ROUTES[n / 2], orders[n % 2], &jobs[n]);
    }

    CASE("a route that blocks");
    gate_open_soon(gate);
    CHECK_REFUSED(
        kvlift_transfer(&BLOCKS(device.pool, 0), &BLOCKS(pageable.pool, 4), &orders[0], NULL),
        KVLIFT_ERR_CUDA, "CUDA_ERROR_");
    for (size_t n = 0; n < 2 * routes; n++) {
        CASE("job %zu, pending", n);
        has_failed(ROUTES[n / 2], &jobs[n]);
    }
    for (size_t n = 0; n < 2 * routes; n++) {
        CASE("job %zu, after", n);
        fails_afterwards(ROUTES[n / 2], orders[n % 2]);
    }

    CASE("without the GPU");
    for (size_t i = 0; i < pools; i++)
        for (uint32_t block = 4; block < 6 && kinds[i] != KVLIFT_STORAGE_DEVICE; block++)
            expect_anything(all[i], block);
    check_copy(&pageable, BLOCKS(pageable.pool, 0), &file, BLOCKS(file.pool, 1));
    if (peers) {
        /* The owner is in this process, so its GPU has faulted too. */
        kvlift_request *pull = start_copy(BLOCKS(remote_device, 0), BLOCKS(pageable.pool, 2), NULL);
        CHECK_REFUSED(kvlift_request_wait(pull, PATIENCE), KVLIFT_ERR_PEER, "CUDA_ERROR_");
        kvlift_request_release(pull);
        check_copy(&far_host, BLOCKS(remote_host, 0), &pageable, BLOCKS(pageable.pool, 2));
    }

    /* The driver no longer reads or frees the test's own memory. */
    kvlift_pool_release(remote_host);
    kvlift_pool_release(remote_device);
    for (size_t i = 0; i < pools; i++) {
        CASE("releasing pool %zu", i);
        CHECK_OK(kvlift_pool_unregister(all[i]->pool, PATIENCE));
        CHECK(kinds[i] == KVLIFT_STORAGE_DEVICE || mirror_matches(all[i]));
        kvlift_pool_release(all[i]->pool);
    }
    kvlift_context_release(context);
    kvlift_context_release(owner);
    return 0;
}
