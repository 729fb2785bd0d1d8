/* Transfers that cannot go on keep their memory even if its handles are released, and waiting for
 * them costs no CPU time. Once they can go on, a higher priority goes first.
 *
 * With a GPU, a gate holds their stream. Without one, the context's only worker is stopped. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/stall.h"
#include "support/storages.h"

#include <semaphore.h>

enum { BLOCK = 1 << 20, POOL_BLOCKS = 16 };

static kvlift_context *context;
static kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
static gate stream_gate;
static sem_t ended;

static void stall(void) {
    if (options.flags) gate_hold(stream_gate = gate_new(), options.stream);
    else stall_worker(context);
}

static void resume(void) {
    if (options.flags) gate_open(stream_gate);
    else resume_worker();
}

static void memory_is_kept_and_no_cpu_is_used(int32_t storage) {
    /* The head orders differ, so each block needs a worker or the GPU on its way. */
    mirror src = mirror_open(context, sized_config(POOL_BLOCKS, BLOCK), storage, 1);
    kvlift_layout_config config = src.config;
    config.head_order = KVLIFT_HEAD_ORDER_HND;
    mirror file = mirror_open(context, config, KVLIFT_STORAGE_FILE, 2);
    const kvlift_blocks from = BLOCKS(src.pool, 0, 1), to = BLOCKS(file.pool, 2, 3);
    copy_and_wait(BLOCKS(src.pool, 4), BLOCKS(file.pool, 5), &options);
    expect_copy(&src, BLOCKS(src.pool, 4), &file, BLOCKS(file.pool, 5));
    check_idle_for_five_seconds(NULL);

    stall();
    kvlift_transfer_options hashed = options;
    hashed.flags |= KVLIFT_FLAG_KEEP_DIGESTS;
    kvlift_request *request = start_copy(from, to, &options),
                   *dropped = start_copy(from, BLOCKS(file.pool, 6, 7), &hashed);
    check_idle_for_five_seconds(request);
    CHECK_REFUSED(kvlift_request_get_digests(dropped, &(const kvlift_digest *){NULL}, &(size_t){0}),
                  KVLIFT_ERR_TIMEOUT, "running");
    kvlift_request_release(dropped);

    kvlift_memory *memory = NULL;
    CHECK_OK(kvlift_pool_get_memory(file.pool, 0, &memory));
    kvlift_request_release(request);
    kvlift_pool_release(file.pool);
    file.pool = NULL;
    CHECK_REFUSED(kvlift_memory_unregister(memory, MILLISECOND), KVLIFT_ERR_TIMEOUT,
                  "still in use");
    CHECK(mirror_matches(&file));
    resume();
    CHECK_OK(kvlift_memory_unregister(memory, PATIENCE));
    expect_copy(&src, from, &file, to);
    expect_copy(&src, from, &file, BLOCKS(NULL, 6, 7));
    CHECK(mirror_matches(&file));
    kvlift_memory_release(memory);
    mirror_close(&src);
    mirror_close(&file);
}

static char order_of_ends[4];

static void note_end(void *name, kvlift_status status) {
    CHECK_OK(status);
    strcat(order_of_ends, name);
    sem_post(&ended);
}

/* The lowest priority is submitted first and has the least to do. */
static void priorities(void) {
    mirror m = mirror_open(context, sized_config(POOL_BLOCKS, BLOCK), KVLIFT_STORAGE_SYSTEM, 3);
    const kvlift_blocks targets[] = {BLOCKS(m.pool, 15), BLOCKS(m.pool, 13, 14),
                                     BLOCKS(m.pool, 9, 10, 11, 12)};
    static char names[][2] = {"L", "N", "H"};
    stall();
    for (int i = 0; i < 3; i++) {
        options.priority = KVLIFT_PRIORITY_LOW + i;
        kvlift_request *request =
            start_copy(first_blocks(m.pool, targets[i].count), targets[i], &options);
        expect_copy(&m, first_blocks(m.pool, targets[i].count), &m, targets[i]);
        CHECK_OK(kvlift_request_add_callback(request, note_end, names[i]));
        kvlift_request_release(request);
    }
    resume();
    for (int i = 0; i < 3; i++) CHECK(sem_wait(&ended) == 0);
    CHECK(strcmp(order_of_ends, "HNL") == 0 && mirror_matches(&m));
    options.priority = 2;
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(m.pool, 0), &BLOCKS(m.pool, 1), &options, NULL),
                  KVLIFT_ERR_INVALID_ARGUMENT, "priority is 2");
    mirror_close(&m);
}

static void requests_in_flight_are_bounded(void) {
    static kvlift_digest digests[KVLIFT_MAX_REQUESTS_IN_FLIGHT];
    static kvlift_request *requests[KVLIFT_MAX_REQUESTS_IN_FLIGHT];
    mirror m = mirror_open(context, default_config(), KVLIFT_STORAGE_SYSTEM, 4);
    stall();
    /* The stalled transfer was submitted first. */
    for (size_t i = 1; i < COUNT(requests); i++)
        CHECK_OK(kvlift_checksum_async(&BLOCKS(m.pool, 3), NULL, &requests[i]));
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(m.pool, 0), &BLOCKS(m.pool, 1), NULL, NULL),
                  KVLIFT_ERR_BUSY, "65536 requests");
    resume();
    for (size_t i = 1; i < COUNT(requests); i++) wait_for_digests(requests[i], &digests[i], 1);
    CHECK_OK(kvlift_checksum(&BLOCKS(m.pool, 3), NULL, &digests[0]));
    CHECK(memcmp(digests, digests + 1, sizeof digests - sizeof *digests) == 0 &&
          mirror_matches(&m));
    mirror_close(&m);
}

int main(int argc, char **argv) {
    const bool gpu = storages_from(argc, argv).gpu;
    if (gpu) options = on_stream(new_stream());
    kvlift_context_options one_worker = KVLIFT_CONTEXT_OPTIONS_INIT;
    one_worker.host_threads = 1;
    CHECK_OK(kvlift_context_new(&one_worker, &context));
    CHECK(sem_init(&ended, 0, 0) == 0);
    memory_is_kept_and_no_cpu_is_used(gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM);
    if (!gpu) {
        priorities();
        requests_in_flight_are_bounded();
    }
    kvlift_context_release(context);
    return 0;
}
