/* The first launch of each kernel in a process returns while its stream is held. With "rectangles",
 * so does the first 2-D copy of each kind, for which the driver might load a kernel of its own. */
#include "support/cuda.h"
#include "support/draw.h"
#include "support/span_list.h"
#include "support/storages.h"

enum { WIDTHS = 5 };

static void copy_on(const mirror *src, kvlift_blocks from, mirror *dst, kvlift_blocks to,
                    void *stream, int32_t method) {
    kvlift_transfer_options options = on_stream(stream);
    options.preferences = &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = method};
    CHECK_OK(kvlift_transfer(&from, &to, &options, NULL));
    expect_copy(src, from, dst, to);
}

/* One head of a block is a rectangle, with rows of 3 bytes or of 256. Of three, the first goes to
 * the driver alone, and the others as a batch. */
static void rectangles(kvlift_context *context) {
    mirror host[2], device[2];
    for (uint32_t i = 0; i < 2; i++) {
        kvlift_layout_config config = default_config();
        config.dtype_width_bytes = 1;
        config.inner_dim = i ? 512 : 6;
        host[i] = mirror_open(context, config, KVLIFT_STORAGE_PINNED, i);
        device[i] = mirror_open(context, config, KVLIFT_STORAGE_DEVICE, 10 + i);
    }
    void *stream = new_stream();
    const gate gate = gate_new();
    gate_hold(gate, stream);
    for (uint32_t n = 0; n < 6; n++) {
        mirror *src = n % 3 == 0 ? &host[n / 3] : &device[n / 3],
               *dst = n % 3 == 2 ? &host[n / 3] : &device[n / 3];
        CASE("rows of %u bytes, storage %d to %d", src->config.inner_dim / 2, src->storage,
             dst->storage);
        copy_on(
            src, (kvlift_blocks){src->pool, IDS(0, 2, 4), 3, .heads = RANGE(1, 2)}, dst,
            (kvlift_blocks){dst->pool, IDS(1, 3, 5 + n % 3), 3, .heads = RANGE(n % 2, n % 2 + 1)},
            stream, KVLIFT_METHOD_COPY_ENGINE);
    }
    CHECK(cuStreamQuery(stream) == CUDA_NOT_READY);
    gate_open(gate);
    CHECK_CUDA(cuStreamSynchronize(stream));
    for (uint32_t i = 0; i < 2; i++) CHECK(mirror_matches(&device[i]) && mirror_matches(&host[i]));
}

static void kernels(kvlift_context *context) {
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
    mirror many = mirror_open(context, sized_config(400, 64), KVLIFT_STORAGE_PINNED, 21),
           as_many = mirror_open(context, many.config, KVLIFT_STORAGE_DEVICE, 22),
           host_bytes = open_bytes(context, KVLIFT_STORAGE_PINNED, 4096, 23),
           device_bytes = open_bytes(context, KVLIFT_STORAGE_DEVICE, 4096, 24);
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
    /* The widest kernel has two more builds, with room for more ids. */
    for (size_t count = 100; count <= 400; count *= 4)
        copy_on(&many, first_blocks(many.pool, count), &as_many, first_blocks(as_many.pool, count),
                stream, KVLIFT_METHOD_KERNEL);
    span_list list = span_list_open(&host_bytes, &device_bytes, DIRECTIONS);
    for (unsigned direction = 0; direction < DIRECTIONS; direction++)
        add_span(&list, direction, 100, 0, 0);
    submit_spans(&list, context, stream, NULL);
    CHECK_OK(kvlift_transfer(&BLOCKS(pageable.pool, 0), &BLOCKS(pageable.pool, 1), &options, NULL));
    CHECK(cuStreamQuery(stream) == CUDA_NOT_READY && mirror_matches(&pageable));
    expect_copy(&pageable, BLOCKS(pageable.pool, 0), &pageable, BLOCKS(pageable.pool, 1));

    gate_open(gate);
    CHECK_CUDA(cuStreamSynchronize(stream));
    CHECK(mirror_matches(&pageable) && mirror_matches(&as_many));
    CHECK(mirror_matches(&host_bytes) && mirror_matches(&device_bytes));
    for (uint32_t w = 0; w < WIDTHS; w++)
        CHECK(mirror_matches(&device[w]) && mirror_matches(&host[w]));
}

int main(int argc, char **argv) {
    setenv("CUDA_MODULE_LOADING", "LAZY", 1);
    require_gpu();
    draw_from(1);
    (has_argument(argc, argv, "rectangles") ? rectangles : kernels)(new_context());
    return 0;
}
