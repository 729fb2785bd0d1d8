/* The first launch of each kernel in a process returns while its stream is held. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

enum { WIDTHS = 5 };

int main(void) {
    setenv("CUDA_MODULE_LOADING", "LAZY", 1);
    require_gpu();
    kvlift_context *context = new_context();
    mirror host[WIDTHS], device[WIDTHS];
    for (uint32_t w = 0; w < WIDTHS; w++) {
        /* Regions of 3, 6, 12, 24 and 48 bytes each need a kernel of their own. */
        kvlift_layout_config config = default_config();
        config.page_size = config.num_heads = config.dtype_width_bytes = config.num_layers =
            config.outer_dim = 1;
        config.inner_dim = 3u << w;
        host[w] = mirror_open(context, config, KVLIFT_STORAGE_PINNED, w);
        device[w] = mirror_open(context, config, KVLIFT_STORAGE_DEVICE, 10 + w);
    }
    /* Another context's first use of CUDA comes while the stream is held. */
    kvlift_context *late = new_context();
    mirror pageable = mirror_open(late, default_config(), KVLIFT_STORAGE_SYSTEM, 20);

    void *stream = new_stream();
    const gate gate = gate_new();
    gate_hold(gate, stream);
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    kvlift_transfer_options options = on_stream(stream);
    options.preferences = &preferences;
    for (uint32_t w = 0; w < WIDTHS; w++)
        for (uint32_t method = KVLIFT_METHOD_STAGED; method >= KVLIFT_METHOD_COPY_ENGINE;
             method--) {
            preferences.gpu_method = (int32_t)method;
            const kvlift_blocks from = BLOCKS(host[w].pool, method, 7),
                                to = BLOCKS(device[w].pool, method, 0);
            const kvlift_blocks beside = BLOCKS(device[w].pool, 3 + method, 7);
            CHECK_OK(kvlift_transfer(&from, &to, &options, NULL));
            CHECK_OK(kvlift_transfer(&to, &beside, &options, NULL));
            expect_copy(&host[w], from, &device[w], to);
            expect_copy(&device[w], to, &device[w], beside);
        }
    CHECK_OK(kvlift_transfer(&BLOCKS(pageable.pool, 0), &BLOCKS(pageable.pool, 1), &options, NULL));
    CHECK(cuStreamQuery(stream) == CUDA_NOT_READY && mirror_matches(&pageable));
    expect_copy(&pageable, BLOCKS(pageable.pool, 0), &pageable, BLOCKS(pageable.pool, 1));

    gate_open(gate);
    CHECK_CUDA(cuStreamSynchronize(stream));
    CHECK(mirror_matches(&pageable));
    for (uint32_t w = 0; w < WIDTHS; w++)
        CHECK(mirror_matches(&device[w]) && mirror_matches(&host[w]));
    return 0;
}
