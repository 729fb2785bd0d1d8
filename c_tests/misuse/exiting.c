/* A process that ends while transfers are running. exits.sh runs it and judges it.
 * Usage: exiting [gpu.][tcp.]memory|file|peer WAY RUN [LIBRARY]
 *
 * With "gpu." the local pool is on the device, and "memory" is pinned. With "tcp." peers use UCX.
 *
 *   return   returns from main
 *   atexit   releases everything in an exit handler
 *   drain    as atexit, but first waits for the work, as a caller who then frees its memory does
 *   dlclose  closes LIBRARY; on odd runs it releases everything first
 *
 * On even runs the exit handler is registered before kvlift starts, so it runs after NIXL's and
 * CUDA's. Built with LOADED, the program does not link to kvlift. */
#include <kvlift.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef LOADED
static void *library;
#define KVLIFT(name) ((__typeof__(&kvlift_##name))dlsym(library, "kvlift_" #name))
#else
#define KVLIFT(name) kvlift_##name
#endif

#define CHECK(condition)                                                                      \
    ((condition)                                                                              \
         ? (void)0                                                                            \
         : (fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, KVLIFT(last_error)()), \
            _exit(1)))
#define CHECK_OK(call) CHECK((call) == KVLIFT_OK)

enum { REQUESTS = 8 };

static kvlift_context *context, *owner;
static kvlift_pool *local, *other, *owned;
static kvlift_peer *peer;
static kvlift_request *requests[REQUESTS];
static bool drain, after_nixl;

/* LeakSanitizer asks this. kvlift leaves NIXL's objects alone once the process is exiting. */
int __lsan_is_turned_off(void) { return peer != NULL; }

static void release_all(void) {
    const kvlift_status drained =
        drain ? KVLIFT(pool_unregister)(local, KVLIFT_FOREVER) : KVLIFT_OK;
    CHECK(drained == KVLIFT_OK || (drained == KVLIFT_ERR_TIMEOUT && peer && after_nixl));
    for (int i = 0; i < REQUESTS; i++) KVLIFT(request_release)(requests[i]);
    KVLIFT(pool_release)(local);
    KVLIFT(pool_release)(other);
    KVLIFT(peer_release)(peer);
    KVLIFT(context_release)(context);
    KVLIFT(pool_release)(owned);
    KVLIFT(context_release)(owner);
}

static void require_gpu(void) {
    const char *required = getenv("KVLIFT_REQUIRE_GPU");
    const kvlift_status status =
        KVLIFT(context_get_gpu_info)(context, &(kvlift_gpu_info)KVLIFT_GPU_INFO_INIT);
    if (status == KVLIFT_ERR_CUDA_UNAVAILABLE && !(required && strcmp(required, "1") == 0)) {
        fprintf(stderr, "skipped: %s\n", KVLIFT(last_error)());
        _exit(77);
    }
    CHECK_OK(status);
}

static void open_pools(const char *route) {
    const bool gpu = strncmp(route, "gpu.", 4) == 0;
    if (gpu) route += 4;
    const bool tcp = strncmp(route, "tcp.", 4) == 0;
    if (tcp) route += 4;
    /* The link to the GPU needs more bytes to be busy for as long. */
    const uint32_t block = gpu && strcmp(route, "memory") == 0 ? 16 << 20 : 2 << 20;
    const kvlift_layout_config config = {
        sizeof config,  .num_blocks = REQUESTS, .num_layers = 1,       .outer_dim = 1,
        .page_size = 1, .inner_dim = block,     .dtype_width_bytes = 1};
    const kvlift_nixl_options nixl = {sizeof nixl, .transport = tcp ? KVLIFT_TRANSPORT_TCP
                                                                    : KVLIFT_TRANSPORT_AUTOMATIC};
    const kvlift_context_options options = {sizeof options,
                                            .nixl = strcmp(route, "peer") == 0 ? &nixl : NULL};
    kvlift_layout *layout = NULL;
    CHECK_OK(KVLIFT(layout_new)(&config, &layout));
    CHECK_OK(KVLIFT(context_new)(&options, &context));
    if (gpu) require_gpu();
    CHECK_OK(KVLIFT(pool_allocate)(context, layout,
                                   gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM, &local));
    if (options.nixl) {
        kvlift_metadata metadata;
        CHECK_OK(KVLIFT(context_new)(&options, &owner));
        CHECK_OK(KVLIFT(pool_allocate)(owner, layout, KVLIFT_STORAGE_SYSTEM, &owned));
        CHECK_OK(KVLIFT(context_export)(owner, &owned, 1, &metadata));
        CHECK_OK(KVLIFT(peer_import)(context, metadata.data, metadata.size, &peer));
        CHECK_OK(KVLIFT(peer_get_pool)(peer, 0, &other));
        KVLIFT(metadata_release)(&metadata);
    } else if (strcmp(route, "file") == 0) {
        char path[] = "kvlift-test-XXXXXX";
        CHECK(close(mkstemp(path)) == 0);
        CHECK_OK(KVLIFT(pool_open_file)(context, layout, path, KVLIFT_OPEN_CREATE, &other));
        CHECK(unlink(path) == 0);
    } else {
        CHECK_OK(KVLIFT(pool_allocate)(
            context, layout, gpu ? KVLIFT_STORAGE_PINNED : KVLIFT_STORAGE_SYSTEM, &other));
    }
    KVLIFT(layout_release)(layout);
}

static void ignore_end(void *user_data, kvlift_status status) {
    (void)user_data;
    (void)status;
}

/* Starts transfers both ways, and says whether any is still running after the pause. */
static bool start_transfers(unsigned pause_us) {
    for (uint32_t i = 0; i < REQUESTS; i++) {
        const kvlift_blocks ends[] = {{.pool = local, .ids = &i, .count = 1},
                                      {.pool = other, .ids = &i, .count = 1}};
        KVLIFT(request_release)(requests[i]);
        CHECK_OK(KVLIFT(transfer)(&ends[i % 2], &ends[1 - i % 2], NULL, &requests[i]));
        CHECK_OK(KVLIFT(request_add_callback)(requests[i], ignore_end, NULL));
    }
    if (pause_us) usleep(pause_us);
    bool done = true;
    for (int i = 0; i < REQUESTS && done; i++) CHECK_OK(KVLIFT(request_poll)(requests[i], &done));
    return !done;
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
#ifdef LOADED
    if (argc < 5 || !(library = dlopen(argv[4], RTLD_NOW))) return 2;
#endif
    const unsigned run = (unsigned)atoi(argv[3]);
    drain = strcmp(argv[2], "drain") == 0;
    const bool handler = drain || strcmp(argv[2], "atexit") == 0;
    after_nixl = run % 2 == 0;
    if (handler && after_nixl) CHECK(atexit(release_all) == 0);
    open_pools(argv[1]);
    for (unsigned pause_us = run / 2 % 10 * 200; !start_transfers(pause_us);) pause_us /= 2;
    if (handler && !after_nixl) CHECK(atexit(release_all) == 0);
#ifdef LOADED
    if (run % 2 == 1) release_all();
    CHECK(dlclose(library) == 0);
    /* Threads whose code had been unmapped would crash by now. */
    usleep(5000);
#endif
    return 0;
}
