/* A thread that is blocked on a full stream keeps CUDA from making events, streams and memory. That stream
 * may wait for a peer, so our device pools are served all the same, to more peers than there are slots for. */
#include "support/cuda.h"
#include "support/peer.h"

#include <pthread.h>
#include <stdatomic.h>

enum { PEERS = 8, EACH = 32, BLOCK = 512 << 10, LAUNCHES = 20000 };

static void *fill, *stream, *scratch;
static atomic_uint launched;

static void *overfill(void *unused) {
    CHECK(cuda_start() == NULL);
    for (; launched < LAUNCHES; launched++) launch_fill(fill, stream, scratch, 1, 0);
    return unused;
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    require_nixl();
    require_gpu();
    process peers[PEERS];
    process_plan plans[PEERS];
    for (uint32_t i = 0; i < PEERS; i++) {
        plans[i] = (process_plan){{.worker_id = i}, sized_config(EACH, BLOCK), KVLIFT_STORAGE_SYSTEM, 10 + i, 0, NULL};
        peers[i] = process_start(plans[i]);
    }
    kvlift_context *context = nixl_context((nixl_settings){0});
    mirror own = mirror_open(context, sized_config(PEERS * EACH, BLOCK), KVLIFT_STORAGE_DEVICE, 1);
    kvlift_metadata metadata;
    CHECK_OK(kvlift_context_export(context, &own.pool, 1, &metadata));
    for (uint32_t i = 0; i < PEERS; i++) process_ready(&peers[i], context, plans[i]);

    fill = load_fill_kernel(), stream = new_stream(), scratch = raw_allocate(KVLIFT_STORAGE_DEVICE, 1);
    launch_fill(fill, stream, scratch, 1, 0);
    const gate gate = gate_new();
    gate_hold(gate, stream);
    pthread_t launcher;
    CHECK(pthread_create(&launcher, NULL, overfill, NULL) == 0);
    for (unsigned seen = 0; seen == 0 || seen != launched; sleep_ms(300)) seen = launched;

    for (uint32_t round = 0; round < 3; round++) {
        CASE("round %u", round);
        for (uint32_t i = 0; i < PEERS; i++)
            process_send(&peers[i], metadata, (errand){.push = (round + i) % 2, .other_first = (i + round) % PEERS * EACH, .count = EACH});
        for (uint32_t i = 0; i < PEERS; i++) {
            const kvlift_blocks theirs = blocks_from(NULL, 0, EACH), ours = blocks_from(NULL, (i + round) % PEERS * EACH, EACH);
            if ((round + i) % 2) expect_copy(&peers[i].model, theirs, &own, ours);
            else expect_copy(&own, ours, &peers[i].model, theirs);
        }
        for (uint32_t i = 0; i < PEERS; i++) process_await(&peers[i]);
    }
    CHECK(launched < LAUNCHES);
    gate_open(gate);
    pthread_join(launcher, NULL);
    CHECK(mirror_matches(&own));
    for (uint32_t i = 0; i < PEERS; i++) {
        CHECK(process_matches(&peers[i]));
        process_end(&peers[i], false);
    }
    kvlift_metadata_release(&metadata);
    raw_free(KVLIFT_STORAGE_DEVICE, scratch);
    mirror_close(&own);
    kvlift_context_release(context);
    return 0;
}
