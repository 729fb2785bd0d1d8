/* Tensors, with the shapes and strides that runtimes hold, give the layouts that their memory has.
 */
#include "support/mirror.h"
#include "support/storages.h"

enum { B = 5, L = 3, F = 2, T = 8, H = 4, D = 32 };

#define SIZES(...) ((const int64_t[]){__VA_ARGS__})
#define VIEW(...) {.struct_size = sizeof(kvlift_tensor), __VA_ARGS__}
#define BF16(...) VIEW(.element_bytes = 2, .dtype = KVLIFT_DTYPE_BF16, __VA_ARGS__)
#define BYTES(...) VIEW(.element_bytes = 1, __VA_ARGS__)
#define K_AND_V                                                              \
    {                                                                        \
        {0, 2 * D, 1, KVLIFT_DTYPE_BF16}, { 1, 2 * D, 1, KVLIFT_DTYPE_BF16 } \
    }

typedef struct example {
    const char *name;
    kvlift_tensor views[4];
    tensor in_memory[2];
} example;

static const example EXAMPLES[] = {
    {"TensorRT-LLM's pool",
     {BF16(.axes = "BLFHTD", .shape = SIZES(B, L, F, H, T, D))},
     {{.order = "BLFHT", .roles = K_AND_V}}},
    {"TensorRT-LLM's FP4 pool, with V's scales interleaved",
     {BYTES(.axes = "BLFHTD", .shape = SIZES(B, L, F, H, T, D / 2), .dtype = KVLIFT_DTYPE_F4_E2M1),
      BYTES(.axes = "BLHTD", .shape = SIZES(B, L, H, T, 2),
            .strides = SIZES(L * F * H * T * 2, F * H * T * 2, T * 2, 2, 1), .allocation = 1),
      BYTES(.axes = "BLHTD", .shape = SIZES(B, L, H, T / 4, 8),
            .strides = SIZES(L * F * H * T * 2, F * H * T * 2, T * 2, 8, 1), .allocation = 1,
            .offset = H * T * 2, .tokens_per_cell = 4)},
     {{.order = "BLFHT",
       .roles = {{0, D / 2, 1, KVLIFT_DTYPE_F4_E2M1}, {1, D / 2, 1, KVLIFT_DTYPE_F4_E2M1}}},
      {.order = "BLFHT", .roles = {{2, 2, 1, 0}, {3, 8, 4, 0}}}}},
    {"vLLM in NHD",
     {BF16(.axes = "L|FBTHD", .shape = SIZES(L, F, B, T, H, D))},
     {{.order = "L|FBTH", .roles = K_AND_V}}},
    {"vLLM in HND, which only the strides show",
     {BF16(.axes = "L|FBTHD", .shape = SIZES(L, F, B, T, H, D),
           .strides = SIZES(-1, B * H * T * D, H * T * D, D, T *D, 1))},
     {{.order = "L|FBHT", .roles = K_AND_V}}},
    {"vLLM with padded pages, at an offset",
     {BF16(.axes = "L|BFTHD", .shape = SIZES(L, B, F, T, H, D),
           .strides = SIZES(0, 2100, T * H * D, H *D, D, 1), .offset = 96)},
     {{.order = "L|BFTH", .roles = K_AND_V, .lead = 96, .block_stride = 4200}}},
    {"vLLM's packed rows, with a narrower V",
     {BF16(.axes = "LBHTD", .shape = SIZES(L, B, H, T, D),
           .strides = SIZES(B * H * T * 48, H * T * 48, T * 48, 48, 1)),
      BF16(.axes = "LBHTD", .shape = SIZES(L, B, H, T, 16),
           .strides = SIZES(B * H * T * 48, H * T * 48, T * 48, 48, 1), .offset = 2 * D)},
     {{.order = "LBHTF",
       .roles = {{0, 2 * D, 1, KVLIFT_DTYPE_BF16}, {1, 32, 1, KVLIFT_DTYPE_BF16}}}}},
    {"SGLang's 2L tensors",
     {BF16(.axes = "FL|BTHD", .shape = SIZES(F, L, B, T, H, D))},
     {{.order = "FL|BTH", .roles = K_AND_V}}},
};

static const example MLA = {"vLLM's MLA",
                            {BF16(.axes = "L|BTD", .shape = SIZES(L, B, T, 576))},
                            {{.order = "L|BFTH", .roles = {{0, 1152, 1, KVLIFT_DTYPE_BF16}}}}};

static void check_example(kvlift_context *context, const example *e, uint32_t heads,
                          int32_t storage) {
    CASE("%s, storage %d", e->name, storage);
    geometry g = {.blocks = B, .layers = L, .page = T, .heads = heads};
    for (size_t i = 0; i < COUNT(e->in_memory) * MOST_ROLES; i++)
        g.roles += e->in_memory[i / MOST_ROLES].roles[i % MOST_ROLES].cell_bytes > 0;
    for (size_t i = 0; i < COUNT(e->in_memory) && e->in_memory[i].order; i++)
        add_tensor(&g, &e->in_memory[i]);
    size_t count = 0;
    while (e->views[count].axes) count++;
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_from_tensors(e->views, count, &layout));
    check_layout(layout, &g);

    mirror m = mirror_of(context, &g, layout, storage, 1, NULL),
           host = mirror_of(context, &g, NULL, KVLIFT_STORAGE_SYSTEM, 2, NULL);
    check_copy(&host, BLOCKS(host.pool, 0, 3), &m, BLOCKS(m.pool, 4, 1));
    check_copy(&m, BLOCKS(m.pool, 2, 4), &host, BLOCKS(host.pool, 1, 2));
    mirror_close(&m);
    mirror_close(&host);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    kvlift_context *context = new_context();
    for (size_t k = 0; k < kinds.count; k++) {
        for (size_t i = 0; i < COUNT(EXAMPLES); i++)
            check_example(context, &EXAMPLES[i], H, kinds.kinds[k]);
        check_example(context, &MLA, 1, kinds.kinds[k]);
    }
    kvlift_context_release(context);
    return 0;
}
