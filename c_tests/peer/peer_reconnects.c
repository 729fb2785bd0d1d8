/* Long messages arrive, however contexts take turns to import and release each other, and no
 * descriptors pile up. With "lo" they use UCX. With "outage" too, and one import fails first, in a
 * network namespace. */
#include "support/peer.h"

#include <pthread.h>
#include <unistd.h>

enum { BLOCKS_IN_POOL = 12000, TURNS = 40, CONTEXTS = 3 };

static kvlift_context *contexts[CONTEXTS];
static uint32_t ids[BLOCKS_IN_POOL];

/* Scattered, so that the list of ids makes a long message. */
static kvlift_blocks all_of(const kvlift_pool *pool) {
    return (kvlift_blocks){.pool = pool, .ids = ids, .count = BLOCKS_IN_POOL};
}

static void take_turn(kvlift_context *user, kvlift_context *owner, unsigned turn) {
    mirror near =
        mirror_open(user, sized_config(BLOCKS_IN_POOL, 64), KVLIFT_STORAGE_SYSTEM, 2 * turn);
    mirror far = mirror_open(owner, near.config, KVLIFT_STORAGE_SYSTEM, 2 * turn + 1);
    kvlift_pool *remote = import_pool(user, owner, far.pool, NULL);
    if (turn / 2 % 2) check_copy(&far, all_of(remote), &near, all_of(near.pool));
    else check_copy(&near, all_of(near.pool), &far, all_of(remote));
    kvlift_pool_release(remote);
    mirror_close(&near);
    mirror_close(&far);
    sleep_ms(turn / 2);
}

static void *use_the_others(void *own) {
    const uintptr_t index = (uintptr_t)own;
    uint64_t state = index + 1;
    for (unsigned turn = 0; turn < 3 * TURNS; turn++)
        take_turn(contexts[index],
                  contexts[(index + 1 + (next_random(&state) >> 20) % 2) % CONTEXTS], turn % TURNS);
    return NULL;
}

int main(int argc, char **argv) {
    require_nixl();
    const bool outage = has_argument(argc, argv, "outage");
    if (outage) make_two_machines();
    for (uint32_t i = 0; i < BLOCKS_IN_POOL; i++) ids[i] = i * 7 % BLOCKS_IN_POOL;
    nixl_settings settings = {.timeout_ns = 10000 * MILLISECOND};
    if (outage || has_argument(argc, argv, "lo")) strcpy(settings.devices, "lo");
    for (size_t i = 0; i < CONTEXTS; i++) contexts[i] = nixl_context(settings);
    if (outage) fail_to_import(contexts[0], contexts[1]);

    int lowest_free = 0;
    for (unsigned turn = 0; turn < TURNS; turn++) {
        CASE("turn %u", turn);
        const int fd = dup(STDERR_FILENO);
        if (turn == 2) lowest_free = fd;
        CHECK(close(fd) == 0 && (turn < 2 || fd < lowest_free + 4));
        take_turn(contexts[turn % 2], contexts[!(turn % 2)], turn);
    }
    CASE("all at once");
    pthread_t threads[CONTEXTS];
    for (uintptr_t i = 0; !outage && i < CONTEXTS; i++)
        CHECK(pthread_create(&threads[i], NULL, use_the_others, (void *)i) == 0);
    for (size_t i = 0; !outage && i < CONTEXTS; i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < CONTEXTS; i++) kvlift_context_release(contexts[i]);
    return 0;
}
