/* When the caller's kernel faults, pending requests fail and do not hang, and host copies go on. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

#include <stdatomic.h>

static void count_errors(void *errors, int32_t level, const char *message) {
    if (level == KVLIFT_LOG_ERROR && strstr(message, "CUDA_ERROR_")) ++*(atomic_int *)errors;
}

int main(void) {
    require_gpu();
    static atomic_int errors;
    kvlift_context *context = new_context();
    CHECK_OK(kvlift_context_set_log_callback(context, count_errors, &errors));
    mirror host = mirror_open(context, default_config(), KVLIFT_STORAGE_SYSTEM, 1);
    mirror device = mirror_open(context, default_config(), KVLIFT_STORAGE_DEVICE, 2);

    const kvlift_transfer_options options = on_stream(new_stream());
    const gate gate = gate_new();
    void *kernel = load_fill_kernel();
    gate_hold(gate, options.stream);
    launch_fill(kernel, options.stream, (void *)8, 1, 0);
    kvlift_request *on_gpu = NULL, *on_host = NULL;
    CHECK_OK(kvlift_transfer(&BLOCKS(device.pool, 0), &BLOCKS(device.pool, 1), &options, &on_gpu));
    CHECK_OK(kvlift_transfer(&BLOCKS(host.pool, 0), &BLOCKS(host.pool, 1), &options, &on_host));
    CHECK_OK(kvlift_transfer(&BLOCKS(device.pool, 0), &BLOCKS(device.pool, 2), &options, NULL));
    gate_open(gate);

    bool done = false;
    CHECK_REFUSED(kvlift_request_wait(on_host, PATIENCE), KVLIFT_ERR_CUDA, "CUDA_ERROR_");
    CHECK_REFUSED(kvlift_request_wait(on_gpu, PATIENCE), KVLIFT_ERR_CUDA, "CUDA_ERROR_");
    CHECK_REFUSED(kvlift_request_poll(on_gpu, &done), KVLIFT_ERR_CUDA, "CUDA_ERROR_");
    for (int waited = 0; errors < 3 && waited < 60000; waited++) sleep_ms(1);
    CHECK(errors == 3 && done && mirror_matches(&host));
    CHECK(kvlift_transfer(&BLOCKS(device.pool, 0), &BLOCKS(device.pool, 1), NULL, NULL) ==
          KVLIFT_ERR_CUDA);

    copy_and_wait(BLOCKS(host.pool, 0), BLOCKS(host.pool, 2), NULL);
    expect_copy(&host, BLOCKS(host.pool, 0), &host, BLOCKS(host.pool, 2));
    CHECK(mirror_matches(&host));
    kvlift_request_release(on_gpu);
    kvlift_request_release(on_host);
    kvlift_pool_release(device.pool);
    mirror_close(&host);
    kvlift_context_release(context);
    return 0;
}
