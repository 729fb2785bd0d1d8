/* From Hopper on, kvlift's own streams launch kernels only as graphs, since plain launches there
 * would slow the model's graphs. Launches that wait in a queue keep their own arguments. No
 * submit makes a graph, which can wait for a held stream: streams that find none left launch
 * plainly. With "refused", the driver has no room for a graph, and the bytes still arrive. */
#include "support/cuda.h"
#include "support/intercept.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { THREADS = 2, JOBS = 6, MOST_BLOCKS = 3, BLOCKS_IN_ALL = THREADS * JOBS * MOST_BLOCKS };
enum { HAS_CLUSTERS = 120 };

static bool refuses;
static atomic_uint plain_launches, graph_launches, instantiations;
static int (*real_launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                          unsigned, void *, void **, void **);
static int (*real_configured_launch)(void *, void *, void **, void **);
static int (*real_graph_launch)(void *, void *);
static int (*real_instantiate)(void **, void *, unsigned long long);

static int launch(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                  unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
                  void **arguments, void **extra) {
    plain_launches++;
    return real_launch(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                       stream, arguments, extra);
}

static int configured_launch(void *config, void *kernel, void **arguments, void **extra) {
    plain_launches++;
    return real_configured_launch(config, kernel, arguments, extra);
}

static int graph_launch(void *graph, void *stream) {
    graph_launches++;
    /* The other thread then has time to change the node, if nothing stops it. */
    usleep(200);
    return real_graph_launch(graph, stream);
}

static int instantiate(void **graph, void *template, unsigned long long flags) {
    instantiations++;
    return refuses ? CUDA_OUT_OF_MEMORY : real_instantiate(graph, template, flags);
}

void *intercept(const char *name, void *real) {
    if (strcmp(name, "cuLaunchKernel") == 0) {
        real_launch = real;
        return launch;
    }
    if (strcmp(name, "cuLaunchKernelEx") == 0) {
        real_configured_launch = real;
        return configured_launch;
    }
    if (strcmp(name, "cuGraphLaunch") == 0) {
        real_graph_launch = real;
        return graph_launch;
    }
    if (strcmp(name, "cuGraphInstantiateWithFlags") == 0) {
        real_instantiate = real;
        return instantiate;
    }
    return real;
}

typedef struct job {
    uint32_t ids[2][MOST_BLOCKS];
    kvlift_blocks from, to;
    kvlift_preferences preferences;
    kvlift_digest digests[MOST_BLOCKS];
    kvlift_request *request;
} job;

static mirror src, dst;
static void *held;
static job jobs[THREADS][JOBS];

/* Each has blocks of its own, so no two launches have the same arguments. */
static void plan(job *j, uint32_t number) {
    const uint32_t count = 1 + number % MOST_BLOCKS;
    for (uint32_t i = 0; i < count; i++) {
        j->ids[0][i] = number * MOST_BLOCKS + i;
        j->ids[1][i] = BLOCKS_IN_ALL - 1 - j->ids[0][i];
    }
    j->from = (kvlift_blocks){.pool = src.pool, .ids = j->ids[0], .count = count};
    j->to = (kvlift_blocks){.pool = dst.pool, .ids = j->ids[1], .count = count};
    j->preferences = (kvlift_preferences)KVLIFT_PREFERENCES_INIT;
    j->preferences.gpu_method = number % 2 ? KVLIFT_METHOD_KERNEL : KVLIFT_METHOD_STAGED;
    expect_copy(&src, j->from, &dst, j->to);
}

static void *submit_all(void *own_jobs) {
    for (job *j = own_jobs; j < (job *)own_jobs + JOBS; j++) {
        kvlift_transfer_options options = on_stream(held);
        options.flags = KVLIFT_FLAG_START_AFTER;
        options.preferences = &j->preferences;
        options.digests_out = j->digests;
        CHECK_OK(kvlift_transfer(&j->from, &j->to, &options, &j->request));
    }
    return NULL;
}

static void move_behind_a_gate(kvlift_context *context, int32_t from, int32_t to) {
    CASE("storage %d to %d", from, to);
    const kvlift_layout_config config = layered_config(BLOCKS_IN_ALL, 5, 64 << 10);
    src = mirror_open(context, config, from, 1);
    dst = mirror_open(context, config, to, 2);
    for (uint32_t n = 0; n < THREADS * JOBS; n++) plan(&jobs[n / JOBS][n % JOBS], n);

    const unsigned made_before = instantiations;
    const gate gate = gate_new();
    gate_hold(gate, held);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, submit_all, jobs[i]) == 0);
    for (size_t i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(kvlift_request_wait(jobs[0][0].request, 0) == KVLIFT_ERR_TIMEOUT);
    gate_open(gate);

    for (uint32_t n = 0; n < THREADS * JOBS; n++) {
        job *j = &jobs[n / JOBS][n % JOBS];
        CHECK_OK(kvlift_request_wait(j->request, PATIENCE));
        kvlift_request_release(j->request);
        CHECK(digests_match(&src, j->from, j->digests));
    }
    CHECK(mirror_matches(&dst) && mirror_matches(&src) && instantiations == made_before);
    mirror_close(&src);
    mirror_close(&dst);
}

/* Work that starts after different held streams takes a stream of kvlift's for each. */
static void move_behind_many_streams(kvlift_context *context) {
    enum { STREAMS = 20 };
    CASE("more streams than graphs");
    const kvlift_layout_config config = layered_config(STREAMS, 5, 4 << 10);
    src = mirror_open(context, config, KVLIFT_STORAGE_PINNED, 1);
    dst = mirror_open(context, config, KVLIFT_STORAGE_DEVICE, 2);
    void *streams[STREAMS];
    kvlift_request *requests[STREAMS];
    for (uint32_t i = 0; i < STREAMS; i++) streams[i] = new_stream();
    const kvlift_preferences by_kernel = {sizeof by_kernel, .gpu_method = KVLIFT_METHOD_KERNEL};
    const unsigned made_before = instantiations, plain_before = plain_launches;
    for (int round = 0; round < 100 && plain_launches == plain_before; round++) {
        const gate gate = gate_new();
        /* Making a stream can wait for the held ones, which then frees some for reuse. */
        gate_open_soon(gate);
        for (uint32_t i = 0; i < STREAMS; i++) {
            gate_hold(gate, streams[i]);
            kvlift_transfer_options options = on_stream(streams[i]);
            options.flags = KVLIFT_FLAG_START_AFTER;
            options.preferences = &by_kernel;
            const kvlift_blocks from = BLOCKS(src.pool, i), to = BLOCKS(dst.pool, STREAMS - 1 - i);
            requests[i] = start_copy(from, to, &options);
            expect_copy(&src, from, &dst, to);
        }
        for (uint32_t i = 0; i < STREAMS; i++) wait_and_release(requests[i]);
    }
    CHECK(mirror_matches(&dst) && mirror_matches(&src));
    CHECK(instantiations == made_before && plain_launches > plain_before);
    mirror_close(&src);
    mirror_close(&dst);
}

int main(int argc, char **argv) {
    setenv("CUDA_MODULE_LOADING", "LAZY", 1);
    refuses = has_argument(argc, argv, "refused");
    require_gpu();
    int has_clusters = 0;
    CHECK_CUDA(cuDeviceGetAttribute(&has_clusters, HAS_CLUSTERS, 0));
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    /* A staged job then has several slots, and its kernels run on the lane's stream. */
    options.staging_slot_bytes = 1 << 20;
    kvlift_context *context;
    CHECK_OK(kvlift_context_new(&options, &context));
    held = new_stream();

    move_behind_a_gate(context, KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE);
    move_behind_a_gate(context, KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED);
    move_behind_a_gate(context, KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_DEVICE);
    printf("%u plain launches, and %u of graphs\n", plain_launches, graph_launches);
    if (has_clusters && !refuses)
        CHECK(plain_launches == 0 && graph_launches >= 3 * THREADS * JOBS);
    else CHECK(graph_launches == 0 && plain_launches >= 3 * THREADS * JOBS);
    move_behind_many_streams(context);
    kvlift_context_release(context);
    return 0;
}
