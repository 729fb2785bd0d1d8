/* Once a transfer is submitted, nothing that the caller frees or releases disturbs it. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

static void run(int32_t from_storage, int32_t to_storage, void *stream) {
    CASE("storage %d to %d", from_storage, to_storage);
    /* Large enough to be in flight after submit, even with no stream to hold it. */
    kvlift_layout_config config = default_config();
    config.inner_dim = 1 << 16;
    kvlift_context *context = new_context();
    mirror src = mirror_open(context, config, from_storage, 1),
           dst = mirror_open(context, config, to_storage, 2);
    kvlift_memory *memory = NULL;
    CHECK_OK(kvlift_pool_get_memory(dst.pool, 0, &memory));

    uint32_t *ids = malloc(4 * sizeof *ids);
    memcpy(ids, IDS(0, 1, 2, 3), 4 * sizeof *ids);
    const kvlift_blocks from = {.pool = src.pool, .ids = ids, .count = 2},
                        to = {.pool = dst.pool, .ids = ids + 2, .count = 2};
    expect_copy(&src, from, &dst, to);
    const kvlift_transfer_options ordered = on_stream(stream), *options = stream ? &ordered : NULL;
    kvlift_route_info route = KVLIFT_ROUTE_INFO_INIT;
    CHECK_OK(kvlift_route(&from, &to, options, &route));
    const bool held = stream && !route.blocking;
    const gate gate = held ? gate_new() : (struct gate){NULL};
    if (held) gate_hold(gate, stream);

    kvlift_request *request = NULL;
    CHECK_OK(kvlift_transfer(&from, &to, options, &request));
    for (int i = 0; i < 4; i++) ((volatile uint32_t *)ids)[i] = 7;
    free(ids);
    if (held) {
        CHECK_REFUSED(kvlift_request_wait(request, 5 * MILLISECOND), KVLIFT_ERR_TIMEOUT,
                      "still running");
        CHECK_REFUSED(kvlift_memory_unregister(memory, MILLISECOND), KVLIFT_ERR_TIMEOUT,
                      "still in use");
        CHECK_REFUSED(kvlift_transfer(&BLOCKS(src.pool, 0), &BLOCKS(dst.pool, 7), NULL, NULL),
                      KVLIFT_ERR_INVALID_ARGUMENT,
                      "dst.pool lies in memory that has been unregistered");
    }
    kvlift_request_release(request);
    kvlift_context_release(context);
    kvlift_pool_release(src.pool);
    kvlift_pool_release(dst.pool);
    src.pool = dst.pool = NULL;

    if (held) gate_open_soon(gate);
    CHECK_OK(kvlift_memory_unregister(memory, PATIENCE));
    CHECK(mirror_matches(&dst) && mirror_matches(&src));
    if (stream) CHECK_CUDA(cuStreamSynchronize(stream));
    kvlift_memory_release(memory);
    mirror_close(&src);
    mirror_close(&dst);
}

/* Memory that kvlift allocated outlives its last handle, for as long as a transfer reads it. */
static void with_an_allocated_source(int32_t storage) {
    CASE("allocated storage %d", storage);
    kvlift_layout_config config = default_config();
    config.inner_dim = 1 << 17;
    kvlift_context *context = new_context();
    mirror dst = mirror_open(context, config, storage, 3);
    kvlift_layout *layout = NULL;
    kvlift_pool *source = NULL;
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_pool_get_layout(dst.pool, &layout));
    CHECK_OK(kvlift_pool_allocate(context, layout, storage, &source));
    kvlift_layout_release(layout);
    kvlift_context_release(context);

    copy_and_wait(BLOCKS(dst.pool, 0, 1, 2), BLOCKS(source, 7, 6, 5), NULL);
    CHECK_OK(kvlift_transfer(&BLOCKS(source, 7, 6, 5), &BLOCKS(dst.pool, 3, 4, 5), NULL, &request));
    kvlift_pool_release(source);
    wait_and_release(request);
    expect_copy(&dst, BLOCKS(dst.pool, 0, 1, 2), &dst, BLOCKS(dst.pool, 3, 4, 5));
    CHECK(mirror_matches(&dst));
    mirror_close(&dst);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    void *stream = kinds.gpu ? new_stream() : NULL;
    for (size_t pair = 0; pair < kinds.count * kinds.count; pair++)
        run(kinds.kinds[pair / kinds.count], kinds.kinds[pair % kinds.count], stream);
    for (size_t k = 0; k < kinds.count; k++)
        if (kinds.kinds[k] != KVLIFT_STORAGE_FILE) with_an_allocated_source(kinds.kinds[k]);
    return 0;
}
