/* Many threads share a context and two pools, each moving its own blocks; errors stay per thread.
 */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <pthread.h>

enum { THREADS = 8, BLOCKS_EACH = 4, ROUNDS = 50 };

static mirror src, dst;
static void *shared_stream;
static pthread_barrier_t all_have_failed;

static void *work(void *argument) {
    const uint32_t thread = (uint32_t)(uintptr_t)argument, first = thread * BLOCKS_EACH;
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    preferences.gpu_method = KVLIFT_METHOD_STAGED;
    /* A third share one stream, a third use their per-thread streams, and the rest none. */
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    if (shared_stream && thread % 3)
        options = on_stream(thread % 3 == 1 ? shared_stream : (void *)2);
    options.preferences = &preferences;

    char own_error[32];
    snprintf(own_error, sizeof own_error, "is %u,", 1000 + thread);
    CHECK(kvlift_fill(&BLOCKS(dst.pool, 1000 + thread), NULL, NULL) == KVLIFT_ERR_OUT_OF_RANGE);
    pthread_barrier_wait(&all_have_failed);
    CHECK(strstr(kvlift_last_error(), own_error));
    for (uint32_t round = 0; round < ROUNDS; round++) {
        const kvlift_blocks from = BLOCKS(src.pool, (round + thread) % 32, round % 32, thread);
        const kvlift_blocks to =
            BLOCKS(dst.pool, first + round % 4, first + (round + 1) % 4, first + (round + 2) % 4);
        kvlift_digest sent[3], arrived[3];
        kvlift_request *request = NULL;
        kvlift_status status;
        while ((status = kvlift_transfer(&from, &to, &options, &request)) == KVLIFT_ERR_BUSY)
            sleep_ms(1);
        CHECK_OK(status);
        wait_and_release(request);
        expect_copy(&src, from, &dst, to);
        CHECK_OK(kvlift_checksum(&from, NULL, sent));
        CHECK_OK(kvlift_checksum(&to, NULL, arrived));
        CHECK(memcmp(sent, arrived, sizeof sent) == 0);
    }
    return NULL;
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    shared_stream = kinds.gpu ? new_stream() : NULL;
    CHECK(pthread_barrier_init(&all_have_failed, NULL, THREADS) == 0);
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.staging_lanes = 2;
    options.staging_slot_bytes = 65536;
    kvlift_context *context = NULL;
    CHECK_OK(kvlift_context_new(&options, &context));
    kvlift_layout_config config = default_config();
    config.num_blocks = THREADS * BLOCKS_EACH;
    config.inner_dim = 4096;

    for (size_t pair = 0; pair < kinds.count * kinds.count; pair++) {
        src = mirror_open(context, config, kinds.kinds[pair / kinds.count], 1);
        dst = mirror_open(context, config, kinds.kinds[pair % kinds.count], 2);
        CASE("storage %d to %d", src.storage, dst.storage);
        pthread_t threads[THREADS];
        for (uintptr_t i = 0; i < THREADS; i++)
            CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
        for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        CHECK(mirror_matches(&dst) && mirror_matches(&src));
        mirror_close(&src);
        mirror_close(&dst);
    }
    kvlift_context_release(context);
    return 0;
}
