/* Messages of many fragments arrive, however two contexts take turns to import and release each other. */
#include "support/peer.h"

enum { BLOCKS_IN_POOL = 12000, TURNS = 40 };

int main(void) {
    require_nixl();
    static uint32_t ids[BLOCKS_IN_POOL];
    for (uint32_t i = 0; i < BLOCKS_IN_POOL; i++) ids[i] = i * 7 % BLOCKS_IN_POOL;
    kvlift_context *contexts[2];
    for (size_t i = 0; i < 2; i++) contexts[i] = nixl_context((nixl_settings){.timeout_ns = 10000 * MILLISECOND});

    for (unsigned turn = 0; turn < TURNS; turn++) {
        CASE("turn %u", turn);
        kvlift_context *user = contexts[turn % 2], *owner = contexts[!(turn % 2)];
        mirror src = mirror_open(user, sized_config(BLOCKS_IN_POOL, 64), KVLIFT_STORAGE_SYSTEM, 2 * turn);
        mirror dst = mirror_open(owner, sized_config(BLOCKS_IN_POOL, 64), KVLIFT_STORAGE_SYSTEM, 2 * turn + 1);
        kvlift_pool *remote = import_pool(user, owner, dst.pool, NULL);
        const kvlift_blocks from = {.pool = src.pool, .ids = ids, .count = BLOCKS_IN_POOL};
        const kvlift_blocks to = {.pool = remote, .ids = ids, .count = BLOCKS_IN_POOL};
        copy_and_wait(from, to, NULL);
        expect_copy(&src, from, &dst, to);
        CHECK(mirror_matches(&dst));
        kvlift_pool_release(remote);
        mirror_close(&src);
        mirror_close(&dst);
        sleep_ms(turn / 2);
    }
    kvlift_context_release(contexts[0]);
    kvlift_context_release(contexts[1]);
    return 0;
}
