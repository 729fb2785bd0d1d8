/* Offloads two blocks from a runtime's cache, loads them back into other slots, and proves the
 * bytes. It uses the GPU if there is one, and host memory otherwise. */
#include <kvlift.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(kvlift_status status) {
    if (status == KVLIFT_OK) return;
    fprintf(stderr, "%s: %s\n", kvlift_status_name(status), kvlift_last_error());
    exit(1);
}

/* 16 blocks of Llama-3.1-8B. A runtime with buffers of its own would register them instead. */
static kvlift_pool *allocate_pool(kvlift_context *context, int32_t kind, int32_t storage) {
    kvlift_layout_config config = KVLIFT_LAYOUT_CONFIG_INIT;
    config.kind = kind;
    config.num_blocks = 16;
    config.num_layers = 32;
    config.outer_dim = 2;
    config.page_size = 16;
    config.num_heads = 8;
    config.inner_dim = 8 * 128;
    config.dtype_width_bytes = 2;

    kvlift_layout *layout = NULL;
    kvlift_pool *pool = NULL;
    check(kvlift_layout_new(&config, &layout));
    check(kvlift_pool_allocate(context, layout, storage, &pool));
    kvlift_layout_release(layout);
    return pool;
}

static void finish(kvlift_request *request) {
    check(kvlift_request_wait(request, KVLIFT_FOREVER));
    kvlift_request_release(request);
}

int main(void) {
    kvlift_context *context = NULL;
    check(kvlift_context_new(NULL, &context));
    kvlift_gpu_info info = KVLIFT_GPU_INFO_INIT;
    const bool gpu = kvlift_context_get_gpu_info(context, &info) == KVLIFT_OK;
    kvlift_pool *live = allocate_pool(context, KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST,
                                      gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM);
    kvlift_pool *cache = allocate_pool(context, KVLIFT_LAYOUT_FULLY_CONTIGUOUS,
                                       gpu ? KVLIFT_STORAGE_PINNED : KVLIFT_STORAGE_SYSTEM);

    const kvlift_blocks used = {.pool = live, .ids = (uint32_t[]){7, 2}, .count = 2};
    const kvlift_blocks stored = {.pool = cache, .ids = (uint32_t[]){0, 1}, .count = 2};
    const kvlift_blocks fresh = {.pool = live, .ids = (uint32_t[]){4, 9}, .count = 2};

    /* Stands in for the model. */
    kvlift_request *request = NULL;
    kvlift_fill_options fill = KVLIFT_FILL_OPTIONS_INIT;
    fill.pattern = KVLIFT_FILL_SEQUENCE;
    check(kvlift_fill(&used, &fill, &request));
    finish(request);

    /* On a stream, the load follows the offload with no wait in between. */
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.flags = gpu ? KVLIFT_FLAG_STREAM : 0;
    options.stream = NULL; /* your cudaStream_t; this is the default stream */
    check(kvlift_transfer(&used, &stored, &options, gpu ? NULL : &request));
    if (!gpu) finish(request);
    check(kvlift_transfer(&stored, &fresh, &options, &request));
    finish(request);

    kvlift_digest before[2], after[2];
    char hex[KVLIFT_DIGEST_HEX_SIZE];
    check(kvlift_checksum(&used, NULL, before));
    check(kvlift_checksum(&fresh, NULL, after));
    check(kvlift_digest_to_hex(&after[0], hex));
    const bool intact = memcmp(before, after, sizeof before) == 0;
    printf("%s on %s: %s\n", intact ? "intact" : "DAMAGED", gpu ? info.name : "the host", hex);

    kvlift_pool_release(live);
    kvlift_pool_release(cache);
    kvlift_context_release(context);
    return intact ? 0 : 1;
}
