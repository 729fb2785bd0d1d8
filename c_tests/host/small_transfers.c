/* Staging follows the bytes in flight: many small transfers at once take little, on every route. */
#include "support/cuda.h"
#include "support/peer.h"
#include "support/storages.h"

enum { BLOCK = 32 << 10, REQUESTS = 96, STREAMS = 4, MOST_STAGING = 8 << 20 };

static void *streams[STREAMS];

static uint64_t staging_of(const kvlift_context *context) {
    kvlift_context_info info = KVLIFT_CONTEXT_INFO_INIT;
    CHECK_OK(kvlift_context_get_info(context, &info));
    return info.host_staging_bytes + info.device_staging_bytes;
}

/* The head orders differ, so that the blocks are staged. `far` is the end that a peer has, if
 * either. */
static void move_all(int32_t from, int32_t to, int far) {
    CASE("storage %d to %d, far end %d", from, to, far);
    kvlift_context *context = far < 0 ? new_context() : nixl_context((nixl_settings){0});
    kvlift_context *owner = far < 0 ? NULL : nixl_context((nixl_settings){0});
    kvlift_layout_config config = sized_config(REQUESTS, BLOCK);
    mirror ends[2];
    ends[0] = mirror_open(far == 0 ? owner : context, config, from, 1);
    config.head_order = KVLIFT_HEAD_ORDER_HND;
    ends[1] = mirror_open(far == 1 ? owner : context, config, to, 2);
    kvlift_pool *remote = far < 0 ? NULL : import_pool(context, owner, ends[far].pool, NULL);

    kvlift_request *requests[REQUESTS];
    for (uint32_t i = 0; i < REQUESTS; i++) {
        const kvlift_blocks src = BLOCKS(far == 0 ? remote : ends[0].pool, i),
                            dst = BLOCKS(far == 1 ? remote : ends[1].pool, REQUESTS - 1 - i);
        const kvlift_transfer_options options = on_stream(streams[i % STREAMS]);
        requests[i] = start_copy(src, dst, streams[0] ? &options : NULL);
        expect_copy(&ends[0], src, &ends[1], dst);
    }
    for (size_t i = 0; i < REQUESTS; i++) wait_and_release(requests[i]);
    CHECK(mirror_matches(&ends[1]));
    CHECK(staging_of(context) + (owner ? staging_of(owner) : 0) <= MOST_STAGING);
    kvlift_pool_release(remote);
    for (size_t i = 0; i < COUNT(ends); i++) mirror_close(&ends[i]);
    kvlift_context_release(context);
    kvlift_context_release(owner);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    const bool peers = has_argument(argc, argv, "peers");
    if (peers) require_nixl();
    for (size_t i = 0; i < STREAMS && kinds.gpu; i++) streams[i] = new_stream();
    for (size_t k = 0; k < kinds.count; k++) {
        if (peers) {
            move_all(KVLIFT_STORAGE_SYSTEM, kinds.kinds[k], 0);
            move_all(kinds.kinds[k], KVLIFT_STORAGE_SYSTEM, 1);
        } else {
            for (size_t other = 0; other < kinds.count; other++)
                move_all(kinds.kinds[k], kinds.kinds[other], -1);
        }
    }
    return 0;
}
