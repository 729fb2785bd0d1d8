/* A thread that is blocked on a full stream keeps CUDA from making events, streams and memory. That
 * stream may wait for a peer, so our device pools are served all the same, to more peers than there
 * are slots for. */
#include "support/cuda.h"
#include "support/peer.h"
#include "support/storages.h"

#include <pthread.h>
#include <stdatomic.h>

enum { PEERS = 8, EACH = 8, BLOCK = 2 << 20, LAUNCHES = 20000 };

static void *fill, *stream, *scratch;
static atomic_uint launched;
static void *_Atomic made;

static void *overfill(void *unused) {
    CHECK(cuda_start() == NULL);
    for (; launched < LAUNCHES; launched++) launch_fill(fill, stream, scratch, 1, 0);
    return unused;
}

/* It waits for the blocked thread, and must hold up nobody else meanwhile. */
static void *make_stream(void *unused) {
    CHECK(cuda_start() == NULL);
    made = new_stream();
    return unused;
}

static void ignore(void *user_data, kvlift_status status) {
    (void)user_data;
    (void)status;
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    require_nixl();
    require_gpu();
    process peers[PEERS];
    process_plan plans[PEERS];
    for (uint32_t i = 0; i < PEERS; i++) {
        plans[i] = (process_plan){
            {.worker_id = i}, sized_config(EACH, BLOCK), KVLIFT_STORAGE_SYSTEM, 10 + i, 0, NULL};
        /* These layouts make us serve the peers by one copy, by a batch of copies, and by a kernel.
         */
        if (i % 3 == 1) plans[i].config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST;
        plans[i].config.head_order = i % 3 == 2;
        peers[i] = process_start(plans[i]);
    }
    kvlift_context *context = nixl_context((nixl_settings){0});
    mirror own = mirror_open(context, sized_config(PEERS * EACH, BLOCK), KVLIFT_STORAGE_DEVICE, 1);
    mirror held = mirror_open(context, default_config(), KVLIFT_STORAGE_DEVICE, 2);
    kvlift_metadata metadata;
    CHECK_OK(kvlift_context_export(context, &own.pool, 1, &metadata));
    for (uint32_t i = 0; i < PEERS; i++) process_ready(&peers[i], context, plans[i]);

    fill = load_fill_kernel();
    stream = new_stream();
    scratch = raw_allocate(KVLIFT_STORAGE_DEVICE, 1);
    launch_fill(fill, stream, scratch, 1, 0);
    const gate gate = gate_new();
    gate_hold(gate, stream);
    const kvlift_transfer_options options = on_stream(stream);
    kvlift_request *request = start_copy(BLOCKS(held.pool, 0), BLOCKS(held.pool, 1), &options);
    CHECK_OK(kvlift_request_add_callback(request, ignore, NULL));
    expect_copy(&held, BLOCKS(held.pool, 0), &held, BLOCKS(held.pool, 1));
    pthread_t launcher, maker;
    CHECK(pthread_create(&launcher, NULL, overfill, NULL) == 0);
    for (unsigned seen = 0; seen == 0 || seen != launched; sleep_ms(300)) seen = launched;
    CHECK(pthread_create(&maker, NULL, make_stream, NULL) == 0);

    for (uint32_t round = 0; round < 3; round++) {
        CASE("round %u", round);
        for (uint32_t i = 0; i < PEERS; i++)
            process_send(&peers[i], metadata,
                         (errand){.push = (round + i) % 2,
                                  .other_first = (i + 2 * round) % PEERS * EACH,
                                  .count = EACH});
        for (uint32_t i = 0; i < PEERS; i++) {
            const kvlift_blocks theirs = blocks_from(NULL, 0, EACH),
                                ours = blocks_from(NULL, (i + 2 * round) % PEERS * EACH, EACH);
            if ((round + i) % 2) expect_copy(&peers[i].model, theirs, &own, ours);
            else expect_copy(&own, ours, &peers[i].model, theirs);
        }
        for (uint32_t i = 0; i < PEERS; i++) process_await(&peers[i]);
    }
    CHECK(launched < LAUNCHES && is_running(request));
    printf("CUDA %s a stream meanwhile\n", made ? "made" : "could not make");
    gate_open(gate);
    pthread_join(launcher, NULL);
    pthread_join(maker, NULL);
    wait_and_release(request);
    CHECK(mirror_matches(&own) && mirror_matches(&held));
    for (uint32_t i = 0; i < PEERS; i++) {
        CHECK(process_matches(&peers[i]));
        process_end(&peers[i], false);
    }
    kvlift_metadata_release(&metadata);
    raw_free(KVLIFT_STORAGE_DEVICE, scratch);
    mirror_close(&held);
    mirror_close(&own);
    kvlift_context_release(context);
    return 0;
}
