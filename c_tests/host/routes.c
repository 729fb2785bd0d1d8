/* `kvlift_route` gives each pair of storages its strategy and moves nothing; transfers keep to it.
 */
#include "support/mirror.h"
#include "support/storages.h"

static const char *const STRATEGIES[2][4][4] = {
    {{"memcpy", "memcpy", "cuda_blocking_h2d", "file_write"},
     {"memcpy", "memcpy", "cuda_async_h2d", "file_write"},
     {"cuda_blocking_d2h", "cuda_async_d2h", "cuda_async_d2d", "file_write"},
     {"file_read", "file_read", "file_read", "file_write"}},
    /* With force_blocking. */
    {{"memcpy", "memcpy", "cuda_blocking_h2d", "file_write"},
     {"memcpy", "memcpy", "cuda_blocking_h2d", "file_write"},
     {"cuda_blocking_d2h", "cuda_blocking_d2h", "cuda_blocking_d2d", "file_write"},
     {"file_read", "file_read", "file_read", "file_write"}},
};

static void run(mirror *src, mirror *dst, uint32_t forced, const char *strategy) {
    CASE("storage %d to %d, force_blocking %u", src->storage, dst->storage, forced);
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    preferences.force_blocking = forced;
    options.preferences = &preferences;
    const kvlift_blocks from = BLOCKS(src->pool, 4 * forced, 4 * forced + 1, 3),
                        to = BLOCKS(dst->pool, 4, 5, 1);

    kvlift_route_info route = KVLIFT_ROUTE_INFO_INIT;
    CHECK_OK(kvlift_route(&from, &to, &options, &route));
    CHECK(strcmp(kvlift_strategy_name(route.strategy), strategy) == 0 && mirror_matches(dst));
    CHECK(route.blocking == (forced || strstr(strategy, "blocking")) && route.bytes == 3 << 21 &&
          route.runs == 2);
    const bool on_gpu =
        src->storage == KVLIFT_STORAGE_DEVICE || dst->storage == KVLIFT_STORAGE_DEVICE;
    const bool bounced =
        on_gpu && (src->storage == KVLIFT_STORAGE_SYSTEM || dst->storage == KVLIFT_STORAGE_SYSTEM);
    const char *method = !on_gpu                        ? "cpu"
                         : bounced                      ? "bounce"
                         : src->storage == dst->storage ? "kernel"
                                                        : "copy_engine";
    /* A file's method depends on the machine: file_fallbacks.c checks it. */
    if (strstr(strategy, "file"))
        CHECK(route.hops == 2 || !(on_gpu || src->storage == dst->storage));
    else
        CHECK(strcmp(kvlift_method_name(route.method), method) == 0 && route.hops == 1u + bounced &&
              !route.direct_io);

    kvlift_request *request = NULL;
    CHECK_OK(kvlift_transfer(&from, &to, &options, &request));
    CHECK(!route.blocking || !is_running(request));
    while (is_running(request)) sleep_ms(1);
    expect_copy(src, from, dst, to);
    CHECK(mirror_matches(dst));
    CHECK_OK(kvlift_request_wait(request, 0));
    kvlift_request_release(request);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    kvlift_context *context = new_context();
    kvlift_layout_config config = default_config();
    config.inner_dim = 1 << 16;
    for (size_t pair = 0; pair < kinds.count * kinds.count; pair++) {
        const size_t from = pair / kinds.count, to = pair % kinds.count;
        mirror src = mirror_open(context, config, kinds.kinds[from], 1),
               dst = mirror_open(context, config, kinds.kinds[to], 2);
        for (uint32_t forced = 0; forced < 2; forced++)
            run(&src, &dst, forced, STRATEGIES[forced][src.storage - 1][dst.storage - 1]);
        mirror_close(&src);
        mirror_close(&dst);
    }
    kvlift_context_release(context);
    return 0;
}
