/* What cannot be prepared or launched is refused with its cause, and moves nothing. */
#include "support/cuda.h"
#include "support/launches.h"
#include "support/storages.h"

#define INVALID KVLIFT_ERR_INVALID_ARGUMENT

static kvlift_context *context;
static mirror host, device;

static void not_prepared(kvlift_blocks from, kvlift_blocks to, uint32_t flags, kvlift_status status,
                         const char *cause) {
    CASE("%s", cause);
    const kvlift_prepare_options options = {sizeof options, .flags = flags};
    kvlift_prepared *prepared = NULL;
    CHECK_REFUSED(kvlift_transfer_prepare(&from, &to, &options, &prepared), status, cause);
    CHECK(!prepared);
}

static void preparing(void) {
    const kvlift_blocks pinned = {.pool = host.pool}, on_gpu = {.pool = device.pool};
    mirror pageable = mirror_open(context, default_config(), KVLIFT_STORAGE_SYSTEM, 3);
    not_prepared((kvlift_blocks){.pool = pageable.pool}, on_gpu, 0, KVLIFT_ERR_UNSUPPORTED,
                 "needs device memory at one end");
    not_prepared(pinned, pinned, 0, KVLIFT_ERR_UNSUPPORTED, "needs device memory at one end");
    not_prepared(pinned, BLOCKS(device.pool, 1), 0, INVALID, "dst.count is 1, but must be 0");
    not_prepared(pinned, on_gpu, KVLIFT_FLAG_BY_LAYER, KVLIFT_ERR_UNSUPPORTED,
                 "options.flags is 0x40");
    not_prepared((kvlift_blocks){host.pool, .tokens = RANGE(2, 6)}, on_gpu, 0,
                 KVLIFT_ERR_OUT_OF_RANGE, "src.tokens is [2, 6)");
    not_prepared((kvlift_blocks){host.pool, .heads = RANGE(0, 1)}, on_gpu, 0,
                 KVLIFT_ERR_SHAPE_MISMATCH, "1 heads");

    kvlift_layout_config config = default_config();
    config.head_order = KVLIFT_HEAD_ORDER_HND;
    kvlift_pool *alias =
        pool_over(context, config, KVLIFT_STORAGE_DEVICE, device.memory + device.lead, 4096, 0);
    not_prepared((kvlift_blocks){.pool = alias}, on_gpu, 0, KVLIFT_ERR_UNSUPPORTED,
                 "different layouts over shared bytes");
    kvlift_pool_release(alias);
    mirror_close(&pageable);
}

static void not_launched(const prepared_copy *p, kvlift_launch launch, kvlift_status status,
                         const char *cause) {
    CASE("%s", cause);
    kvlift_request *request = NULL;
    launch.struct_size = sizeof launch;
    CHECK_REFUSED(kvlift_prepared_launch(p->handle, &launch, &request), status, cause);
    CHECK_CUDA(cuCtxSynchronize());
    CHECK(!request && mirror_matches(&device));
    CHECK_OK(kvlift_prepared_check(p->handle));
}

static kvlift_launch three(const void *from, const void *to) {
    return (kvlift_launch){.src_ids = from, .dst_ids = to, .count = 3};
}

static void launching(void) {
    const prepared_copy load = prepare(any_blocks(&host, &device), 0, 0),
                        within = prepare(any_blocks(&device, &device), KVLIFT_FLAG_SKIP_IDS, 0);
    const uint32_t *good = IDS(0, 1, 2);
    void *on_gpu = raw_allocate(KVLIFT_STORAGE_DEVICE, 12);
    raw_copy(KVLIFT_STORAGE_DEVICE, on_gpu, good, 12);

    not_launched(&load, three(IDS(0, 1, 8), good), KVLIFT_ERR_OUT_OF_RANGE,
                 "launch.src_ids[2] is 8");
    not_launched(&load, three(on_gpu, IDS(0, KVLIFT_SKIPPED_ID, 2)), KVLIFT_ERR_OUT_OF_RANGE,
                 "launch.dst_ids[1] is 4294967295");
    not_launched(&load, three(good, IDS(5, 6, 5)), KVLIFT_ERR_OVERLAP,
                 "launch.dst_ids[0] and launch.dst_ids[2] are both 5");
    not_launched(&load, three(on_gpu, IDS(5, 6, 6)), KVLIFT_ERR_OVERLAP, "are both 6");
    not_launched(&within, three(good, IDS(5, 6, 1)), KVLIFT_ERR_OVERLAP, "launch.src_ids[1] is 1");
    not_launched(&load, three(good, (const char *)good + 1), INVALID, "must be aligned to 4 bytes");

    kvlift_launch launch = three((const uint64_t[]){0, UINT32_MAX, 2}, (const uint64_t[]){3, 4, 5});
    launch.id_bytes = 8;
    not_launched(&within, launch, KVLIFT_ERR_OUT_OF_RANGE, "launch.src_ids[1] is 4294967295");
    launch.id_bytes = 2;
    not_launched(&load, launch, INVALID, "launch.id_bytes is 2");

    launch = three(on_gpu, on_gpu);
    launch.layers = RANGE(1, 3);
    not_launched(&load, launch, KVLIFT_ERR_OUT_OF_RANGE,
                 "launch.layers is [1, 3), but 2 layers were prepared");
    launch.layers = RANGE(2, 1);
    not_launched(&load, launch, INVALID, "ends before it starts");
    launch.layers = NULL;
    launch.count = KVLIFT_MAX_BLOCK_COUNT + 1;
    not_launched(&load, launch, KVLIFT_ERR_OUT_OF_RANGE, "the limit is 16777216");
    /* A kernel that read so far would fault, and take the caller's whole CUDA context down. */
    launch.count = KVLIFT_MAX_BLOCK_COUNT;
    not_launched(&load, launch, KVLIFT_ERR_OUT_OF_RANGE,
                 "the allocation of launch.src_ids ends after");

    CASE("a pair that is skipped overlaps nothing");
    launch = three(IDS(0, KVLIFT_SKIPPED_ID, 5), IDS(5, 5, KVLIFT_SKIPPED_ID));
    launch.struct_size = sizeof launch;
    CHECK_OK(kvlift_prepared_launch(within.handle, &launch, NULL));
    CHECK_CUDA(cuCtxSynchronize());
    expect_copy(&device, BLOCKS(NULL, 0), &device, BLOCKS(NULL, 5));
    CHECK(mirror_matches(&device));
    kvlift_prepared_release(load.handle);
    kvlift_prepared_release(within.handle);
    raw_free(KVLIFT_STORAGE_DEVICE, on_gpu);
}

int main(void) {
    require_gpu();
    context = new_context();
    host = mirror_open(context, default_config(), KVLIFT_STORAGE_PINNED, 1);
    device = mirror_open(context, default_config(), KVLIFT_STORAGE_DEVICE, 2);
    preparing();
    launching();
    mirror_close(&host);
    mirror_close(&device);
    kvlift_context_release(context);
    return 0;
}
