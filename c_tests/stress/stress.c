/* 16 threads submit, wait, cancel, unregister and release on the pools and requests of one context,
 * and every block holds what the model says. With "nixl", some of the pools are a peer's; with
 * "gpu", some are pinned or on the device, and half of the jobs have a stream. KVLIFT_SEED and
 * KVLIFT_CASES choose other cases than the usual ones. A seed fixes the pools and each thread's
 * dice but not the threads' order, so repeat a failing one. */
#include "stress_dice.h"
#include "stress_settle.h"
#include "stress_sites.h"
#include "stress_tally.h"
#include "stress_visit.h"
#include "support/cuda.h"
#include "support/peer.h"
#include "support/storages.h"

#include <unistd.h>

enum { THREADS = 16, SECONDS_FOR_A_CASE = 150 };

static uint32_t steps;
static pthread_barrier_t all_have_started;

static void *work(void *seed) {
    roll_from((uintptr_t)seed);
    if (the.gpu) CHECK(cuda_start() == NULL);
    pthread_barrier_wait(&all_have_started);
    for (uint32_t i = 0; i < steps; i++) {
        const uint32_t action = roll(100);
        if (action == 0) site_renew(&the.sites[roll(the.site_count)]);
        else if (action < 55) start_job();
        else visit_job();
    }
    return NULL;
}

static kvlift_context *tight_context(bool nixl, uint32_t cell_bytes, int32_t transport) {
    kvlift_nixl_options nixl_options = KVLIFT_NIXL_OPTIONS_INIT;
    nixl_options.transport = transport;
    nixl_options.timeout_ns = PATIENCE;
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.host_threads = 1 + roll(4);
    options.staging_lanes = 1 + roll(2);
    /* From a fraction of a block to a few. */
    options.staging_slot_bytes = 4096 * (1 + cell_bytes / 128) << roll(4);
    options.nixl = nixl ? &nixl_options : NULL;
    kvlift_context *context = NULL;
    CHECK_OK(kvlift_context_new(&options, &context));
    return context;
}

static void run_threads(void) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, (void *)(uintptr_t)roll(UINT32_MAX)) == 0);
    for (size_t i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static void run_case(unsigned long seed, storages kinds, bool nixl) {
    /* The sizes give runs that are parts of sectors, whole sectors, and so long that peers access
     * the pools directly. */
    const uint32_t cell_bytes = IDS(24, 128, 256, 1024)[seed % 4];
    const int32_t transport = (int32_t)(seed % 3);
    steps = cell_bytes < 1024 ? 200 : 60;
    roll_from(seed);
    the.context = tight_context(nixl, cell_bytes, transport);
    /* Device pools have an owner of their own, so that no chunk queues behind theirs; see
     * `is_served_by_gpu`. */
    kvlift_context *host_owner = nixl ? tight_context(true, cell_bytes, transport) : NULL;
    kvlift_context *device_owner =
        nixl && the.gpu ? tight_context(true, cell_bytes, transport) : NULL;
    the.site_count = 0;
    for (size_t i = 0; i < 2 * kinds.count; i++) {
        const int32_t storage = kinds.kinds[i / 2];
        kvlift_context *owner = storage == KVLIFT_STORAGE_DEVICE ? device_owner : host_owner;
        site_open(&the.sites[the.site_count++], storage, NULL, cell_bytes);
        if (owner && storage != KVLIFT_STORAGE_FILE)
            site_open(&the.sites[the.site_count++], storage, owner, cell_bytes);
    }
    forget_counters();
    run_threads();

    /* Work is still in flight as the handles go. */
    const bool keep_context = roll(2);
    if (!keep_context) kvlift_context_release(the.context);
    kvlift_context_release(host_owner);
    kvlift_context_release(device_owner);
    for (uint32_t i = 0; i < the.site_count; i++) site_release(&the.sites[i]);
    if (roll(2)) finish_jobs(false);
    for (uint32_t i = 0; i < the.site_count; i++) site_unregister(&the.sites[i]);
    finish_jobs(true);
    if (keep_context) {
        check_counters();
        kvlift_context_release(the.context);
    }
    for (uint32_t i = 0; i < the.site_count; i++) site_close(&the.sites[i]);
}

static unsigned long setting(const char *name, unsigned long usual) {
    return getenv(name) ? strtoul(getenv(name), NULL, 10) : usual;
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    const bool nixl = has_argument(argc, argv, "nixl");
    if (nixl) require_nixl();
    the.gpu = kinds.gpu;
    for (size_t i = 0; the.gpu && i < COUNT(the.streams); i++) the.streams[i] = new_stream();
    CHECK(pthread_barrier_init(&all_have_started, NULL, THREADS) == 0);

    const unsigned long first = setting("KVLIFT_SEED", 1),
                        cases = setting("KVLIFT_CASES", nixl ? 4 : 8);
    for (unsigned long seed = first; seed < first + cases; seed++) {
        CASE("seed %lu", seed);
        /* A late touch of unregistered memory is a crash, which prints no case. */
        printf("seed %lu\n", seed);
        fflush(stdout);
        alarm(SECONDS_FOR_A_CASE);
        run_case(seed, kinds, nixl);
    }
#define PRINT(name) printf("%s: %lu\n", #name, tally.name);
    EVENTS(PRINT)
    /* The threads did meet work in flight. */
    CHECK(cases < 4 || (tally.found_running && tally.timeouts && tally.cancelled &&
                        tally.mismatched && tally.refusals));
    CHECK(cases < 4 || (tally.batches && tally.followers && tally.layer_waits));
    CHECK(cases < 4 || (tally.slow_unregisters && (!nixl || tally.peer_failures)));
    return 0;
}
