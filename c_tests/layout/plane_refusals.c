/* Planes, tensors, presets and stored planes that make no layout are refused, naming the argument.
 */
#include "support/mirror.h"
#include "support/storages.h"

#define INVALID KVLIFT_ERR_INVALID_ARGUMENT

static kvlift_layout *layout;

/* 8 blocks of 2 layers, 4 tokens and 2 heads. Role 1's cells span two tokens. A block has 320
 * bytes. */
static geometry two_roles(void) {
    geometry g = {.blocks = 8, .layers = 2, .roles = 2, .page = 4, .heads = 2};
    add_tensor(&g,
               &(tensor){.order = "BLFTH",
                         .roles = {{0, 16, 1, KVLIFT_DTYPE_F16}, {1, 8, 2, KVLIFT_DTYPE_UNNAMED}}});
    return g;
}

/* Each of these makes a sound description, spoils it with `edit`, and expects no layout. */
#define BAD_PLANES(edit, status, cause)                                            \
    do {                                                                           \
        geometry g = two_roles();                                                  \
        kvlift_planes_config config = planes_config_of(&g);                        \
        edit;                                                                      \
        CHECK_REFUSED(kvlift_layout_from_planes(&config, &layout), status, cause); \
    } while (0)

#define BAD_TENSOR(edit, status, cause)                                                         \
    do {                                                                                        \
        int64_t shape[] = {8, 2, 4, 2, 8}, strides[] = {128, 64, 16, 8, 1},                     \
                first[] = {8, 2, 4, 2};                                                         \
        kvlift_tensor views[] = {                                                               \
            {.struct_size = sizeof *views, .element_bytes = 1, .axes = "BLTH", .shape = first}, \
            {sizeof *views, 2, "BLTHD", shape, strides, 0, 1, .dtype = KVLIFT_DTYPE_F16}};      \
        edit;                                                                                   \
        CHECK_REFUSED(kvlift_layout_from_tensors(views, 2, &layout), status, cause);            \
    } while (0)

#define BAD_PRESET(edit, status, cause)                                                  \
    do {                                                                                 \
        const char *name = "trtllm.hnd";                                                 \
        kvlift_preset_config config = {sizeof config,    8, 2, 2, 4, 2, 16, 0,           \
                                       KVLIFT_DTYPE_F16, 0, 0, 0, 0, 0};                 \
        edit;                                                                            \
        CHECK_REFUSED(kvlift_layout_from_preset(name, &config, &layout), status, cause); \
    } while (0)

static void planes(void) {
    BAD_PLANES(g.planes[1].offset--, KVLIFT_ERR_OVERLAP,
               "planes[1] (layer 0, role 1) overlaps planes[0]");
    BAD_PLANES(g.planes[2].head_stride--, KVLIFT_ERR_OVERLAP,
               "planes[2] (layer 1, role 0) overlaps itself");
    BAD_PLANES(g.planes[0].block_stride = 0, KVLIFT_ERR_OVERLAP, "planes[0]");
    BAD_PLANES(g.planes[3].block_stride--, KVLIFT_ERR_OVERLAP, "planes[3]");
    BAD_PLANES(g.sizes[0]--, KVLIFT_ERR_OUT_OF_RANGE,
               "planes[3] (layer 1, role 1) ends at byte 2560, but allocation 0 has 2559");
    BAD_PLANES(g.planes[2].allocation = 1, KVLIFT_ERR_OUT_OF_RANGE,
               "planes[2] (layer 1, role 0) is in allocation 1");
    BAD_PLANES(config.num_allocations = 2, INVALID, "allocation 1 has no plane");
    BAD_PLANES(config.num_allocations = 5, INVALID, "num_allocations is 5");
    BAD_PLANES(memset(g.planes, 0, sizeof g.planes), INVALID, "all 4 planes have cell_bytes 0");
    BAD_PLANES((g.planes[1] = (kvlift_plane){.allocation = 1}, config.num_allocations = 2), INVALID,
               "allocation 1 has no plane");
    BAD_PLANES(g.planes[1] = (kvlift_plane){.reserved = 1}, KVLIFT_ERR_UNSUPPORTED,
               "planes[1].reserved is 1");
    BAD_PLANES(g.planes[1].tokens_per_cell = 3, INVALID,
               "tokens_per_cell 3, which must divide page_size, 4");
    BAD_PLANES(g.planes[1].dtype = 10, INVALID, "planes[1].dtype is 10");
    BAD_PLANES(g.planes[1].reserved = 1, KVLIFT_ERR_UNSUPPORTED, "planes[1].reserved is 1");
    BAD_PLANES(g.planes[1].offset = UINT64_MAX, INVALID, "planes[1] (layer 0, role 1) overflows");
    BAD_PLANES(g.planes[0].cell_bytes = UINT64_MAX, INVALID,
               "planes[0] (layer 0, role 0) overflows");
    /* Seven times this value wraps around to 5. */
    BAD_PLANES(g.planes[0].block_stride = UINT64_MAX / 7 + 1, INVALID,
               "planes[0] (layer 0, role 0) overflows");
    BAD_PLANES((config.allocation_sizes = NULL, config.num_allocations = 0,
                g.planes[1].allocation = 1,
                g.planes[0].offset = g.planes[1].offset = UINT64_C(1) << 62),
               INVALID, "together overflow");
    BAD_PLANES(config.num_blocks = 0, INVALID, "num_blocks is 0");
    BAD_PLANES(config.num_layers = 16385, INVALID, "num_layers is 16385");
    BAD_PLANES(config.num_roles = 9, INVALID, "num_roles is 9, but the limit is 8");
    BAD_PLANES(config.page_size = 0, INVALID, "page_size is 0");
    BAD_PLANES(config.num_heads = 0, INVALID, "num_heads is 0");
    BAD_PLANES(config.alignment = 48, INVALID, "alignment is 48");
    BAD_PLANES(config.planes = NULL, INVALID, "planes is NULL");
    BAD_PLANES(config.struct_size = 0, INVALID, "config.struct_size is 0");
    CHECK_REFUSED(kvlift_layout_from_planes(NULL, &layout), INVALID, "config is NULL");
}

static void tensors(void) {
    BAD_TENSOR(views[1].axes = "BLTHX", INVALID, "tensors[1].axes is \"BLTHX\"");
    BAD_TENSOR(views[1].axes = "BLTHH", INVALID, "tensors[1].axes is \"BLTHH\"");
    BAD_TENSOR(views[1].axes = "B|LTHD", INVALID, "tensors[1].axes is \"B|LTHD\"");
    BAD_TENSOR(views[1].axes = "L|B|THD", INVALID, "tensors[1].axes is \"L|B|THD\"");
    BAD_TENSOR(views[1].axes = "", INVALID, "tensors[1].axes is \"\"");
    BAD_TENSOR(views[1].axes = NULL, INVALID, "tensors[1].axes is NULL");
    BAD_TENSOR(views[1].shape = NULL, INVALID, "tensors[1].shape is NULL");
    BAD_TENSOR(views[1].element_bytes = 4, INVALID, "tensors[1].element_bytes is 4");
    BAD_TENSOR(views[0].element_bytes = 0, INVALID, "tensors[0].element_bytes is 0");
    BAD_TENSOR(views[1].dtype = -1, INVALID, "tensors[1].dtype is -1");
    BAD_TENSOR(shape[2] = 0, INVALID, "tensors[1].shape[2] is 0");
    BAD_TENSOR(shape[0] = INT64_C(1) << 32, INVALID, "tensors[1].shape[0] is 4294967296");
    BAD_TENSOR(strides[0] = -128, INVALID, "tensors[1].strides[0] is -128");
    BAD_TENSOR(strides[0] = INT64_MAX, INVALID, "overflows");
    BAD_TENSOR(views[1].offset = UINT64_MAX, INVALID, "overflows");
    BAD_TENSOR(strides[4] = 2, KVLIFT_ERR_UNSUPPORTED, "tensors[1] has stride 2 on axis D");
    BAD_TENSOR(shape[3] = 1, KVLIFT_ERR_SHAPE_MISMATCH, "tensors[1] has [8, 2, 4, 1]");
    BAD_TENSOR(views[1].tokens_per_cell = 2, KVLIFT_ERR_SHAPE_MISMATCH,
               "tensors[1] has [8, 2, 8, 2]");
    BAD_TENSOR(strides[3] = 0, KVLIFT_ERR_OVERLAP, "overlaps itself");
    BAD_TENSOR(views[1].allocation = 0, KVLIFT_ERR_OVERLAP, "overlaps");
    BAD_TENSOR(views[1].allocation = 2, INVALID, "allocation 1 has no plane");
    static const uint8_t mask[] = {1, 0, 1};
    BAD_TENSOR(shape[1] = 0, INVALID, "tensors[1].shape[1] is 0, but must be 1 to");
    BAD_TENSOR(views[1].layer_mask = mask, INVALID, "tensors[1].layer_mask_size is 0");
    BAD_TENSOR((views[1].layer_mask = mask, views[1].layer_mask_size = 16385), INVALID,
               "tensors[1].layer_mask_size is 16385, but must be 1 to 16384");
    BAD_TENSOR((views[1].layer_mask = mask, views[1].layer_mask_size = 2), INVALID,
               "tensors[1].layer_mask marks 1 layers, but its axis L has 2");
    BAD_TENSOR((views[1].layer_mask = mask, views[1].layer_mask_size = 3),
               KVLIFT_ERR_SHAPE_MISMATCH, "tensors[1] has [8, 3, 4, 2]");
    CHECK_REFUSED(kvlift_layout_from_tensors(NULL, 1, &layout), INVALID, "tensors[0] is NULL");
    CHECK_REFUSED(kvlift_layout_from_tensors(NULL, 0, &layout), INVALID, "count is 0");
}

static void presets(void) {
    for (size_t i = 0; kvlift_preset_name(i); i++)
        BAD_PRESET(name = "vllm", INVALID, kvlift_preset_name(i));
    BAD_PRESET(name = "vllm", INVALID, "preset is \"vllm\"");
    BAD_PRESET(name = NULL, INVALID, "preset is NULL");
    BAD_PRESET(config.num_blocks = 0, INVALID, "num_blocks is 0");
    BAD_PRESET(config.page_size = 0, INVALID, "page_size is 0");
    BAD_PRESET(config.num_heads = 0, INVALID, "num_heads is 0");
    BAD_PRESET(config.num_roles = 3, INVALID, "num_roles is 3");
    BAD_PRESET(config.head_size = 0, INVALID, "head_size is 0");
    BAD_PRESET(config.dtype = KVLIFT_DTYPE_UNNAMED, INVALID, "dtype is KVLIFT_DTYPE_UNNAMED");
    BAD_PRESET((config.dtype = KVLIFT_DTYPE_F4_E2M1, config.value_head_size = 24), INVALID,
               "value_head_size is 24");
    BAD_PRESET((name = "vllm.fp4.hnd", config.dtype = KVLIFT_DTYPE_F4_E2M1, config.page_size = 6),
               INVALID, "page_size, 6");
    BAD_PRESET((name = "vllm.fp4.nhd", config.dtype = KVLIFT_DTYPE_U8, config.head_size = 72),
               INVALID, "give KVLIFT_DTYPE_F4_E2M1");
    BAD_PRESET((name = "sglang.gpu.mxfp8", config.dtype = KVLIFT_DTYPE_F8_E4M3), INVALID,
               "head_size is 16, but must be a multiple of 32");
    BAD_PRESET(config.scale_dtype = 10, INVALID, "scale_dtype is 10");
    BAD_PRESET(config.scale_dtype = KVLIFT_DTYPE_F32, INVALID,
               "scale_bytes is 0, but scale_dtype f32 needs a multiple of 4");
    BAD_PRESET((config.scale_dtype = KVLIFT_DTYPE_F32, config.scale_bytes = 6), INVALID,
               "scale_bytes is 6");
    BAD_PRESET(config.layer_stride = 511, INVALID, "layer_stride is 511, but must be at least 512");
    BAD_PRESET(config.layer_stride = UINT64_MAX, INVALID, "overflows");
    BAD_PRESET((name = "vllm.packed.nhd", config.layer_stride = 4096), INVALID,
               "layer_stride is 4096, but must be 0");
    BAD_PRESET(config.block_stride = 1023, INVALID,
               "block_stride is 1023, but must be at least 1024");
    BAD_PRESET(config.block_stride = UINT64_MAX, INVALID, "overflows");
    BAD_PRESET(config.num_blocks = config.page_size = config.num_heads = UINT32_MAX, INVALID,
               "overflows");
    BAD_PRESET(config.alignment = 3, INVALID, "alignment is 3");
    CHECK_REFUSED(kvlift_layout_from_preset("trtllm.hnd", NULL, &layout), INVALID,
                  "config is NULL");
}

static void queries(void) {
    geometry g = {.blocks = 8, .layers = 2, .roles = 1, .page = 4, .heads = 2};
    add_tensor(&g, &(tensor){.order = "BTLFH", .roles = {{.cell_bytes = 16}}});
    const kvlift_planes_config planes = planes_config_of(&g);
    kvlift_layout *interleaved = layout_of(&g);
    kvlift_layout_config config = KVLIFT_LAYOUT_CONFIG_INIT;
    kvlift_location region;
    kvlift_plane plane;
    CHECK_REFUSED(kvlift_layout_from_planes(&planes, NULL), INVALID, "layout is NULL");
    CHECK_REFUSED(kvlift_layout_get_plane(interleaved, 2, 0, &plane), KVLIFT_ERR_OUT_OF_RANGE,
                  "layer is 2");
    CHECK_REFUSED(kvlift_layout_get_plane(interleaved, 0, 1, &plane), KVLIFT_ERR_OUT_OF_RANGE,
                  "role is 1");
    CHECK_REFUSED(kvlift_layout_get_plane(interleaved, 0, 0, NULL), INVALID, "plane is NULL");
    CHECK_REFUSED(kvlift_layout_get_plane(NULL, 0, 0, &plane), INVALID, "layout is NULL");
    CHECK_REFUSED(kvlift_layout_get_region(interleaved, 0, 1, 0, &region), KVLIFT_ERR_UNSUPPORTED,
                  "layer 1, role 0 has gaps");
    CHECK_REFUSED(kvlift_layout_get_config(interleaved, &config), KVLIFT_ERR_UNSUPPORTED, "layout");
    kvlift_layout_release(interleaved);
}

/* Format version 1, as stored. Every later release must read this text. */
#define STORED(second_offset, last_field)                                                                                \
    "{\"format\":\"kvlift.layout\",\"version\":1,\"kind\":\"planes\",\"num_blocks\":8,\"num_layers\":1,\"num_roles\":2," \
    "\"page_size\":4,\"num_heads\":2,\"alignment\":64,\"planes\":["                                                      \
    "{\"allocation\":0,\"offset\":0,\"cell_bytes\":16,\"block_stride\":160,\"token_stride\":32,\"head_stride\":16,"      \
    "\"tokens_per_cell\":1,\"dtype\":\"f16\"},"                                                                          \
    "{\"allocation\":0,\"offset\":" #second_offset                                                                       \
    ",\"cell_bytes\":8,\"block_stride\":160,\"token_stride\":16,"                                                        \
    "\"head_stride\":8,\"" #last_field "\":2,\"dtype\":\"unnamed\"}]}"

static void stored_planes(void) {
    geometry g = {.blocks = 8, .layers = 1, .roles = 2, .page = 4, .heads = 2};
    add_tensor(&g,
               &(tensor){.order = "BLFTH",
                         .roles = {{0, 16, 1, KVLIFT_DTYPE_F16}, {1, 8, 2, KVLIFT_DTYPE_UNNAMED}}});
    kvlift_layout *read = NULL;
    char *printed = NULL;
    CHECK_OK(kvlift_layout_from_json(STORED(128, tokens_per_cell), &read));
    check_layout(read, &g);
    CHECK(kvlift_layout_to_json(read, &printed) == KVLIFT_OK &&
          strcmp(printed, STORED(128, tokens_per_cell)) == 0);
    kvlift_string_release(printed);
    kvlift_layout_release(read);
    CHECK_REFUSED(kvlift_layout_from_json(STORED(127, tokens_per_cell), &layout),
                  KVLIFT_ERR_BAD_FORMAT, "overlaps planes[0]");
    CHECK_REFUSED(kvlift_layout_from_json(STORED(128, tokens), &layout), KVLIFT_ERR_BAD_FORMAT,
                  "missing field `tokens_per_cell`");
}

static void cut_cells(kvlift_context *context, int32_t storage) {
    CASE("storage %d", storage);
    const geometry g = two_roles();
    mirror m = mirror_of(context, &g, NULL, storage, 1, NULL);
    kvlift_blocks cut = BLOCKS(m.pool, 0, 1), whole = BLOCKS(m.pool, 5);
    kvlift_request *request = NULL;
    cut.tokens = RANGE(1, 5);
    CHECK_REFUSED(kvlift_transfer(&cut, &whole, NULL, &request), INVALID,
                  "src.tokens is [1, 5), which cuts a cell");
    CHECK_REFUSED(kvlift_transfer(&whole, &cut, NULL, &request), INVALID,
                  "dst.tokens is [1, 5), which cuts a cell");
    cut.tokens = RANGE(0, 3);
    CHECK_REFUSED(kvlift_fill(&cut, NULL, &request), INVALID,
                  "tokens is [0, 3), which cuts a cell");
    CHECK_REFUSED(kvlift_checksum_async(&cut, NULL, &request), INVALID,
                  "tokens is [0, 3), which cuts a cell");
    CHECK(request == NULL && mirror_matches(&m));
    /* The role whose cells hold one token can be cut anywhere. */
    cut.tokens = RANGE(1, 5);
    cut.roles = whole.roles = RANGE(0, 1);
    check_copy(&m, cut, &m, whole);

    geometry single = {.blocks = 8, .layers = 2, .roles = 2, .page = 4, .heads = 2};
    add_tensor(&single, &(tensor){.order = "BLFTH", .roles = {{0, 16, 1, 0}, {1, 8, 1, 0}}});
    mirror other = mirror_of(context, &single, NULL, storage, 2, NULL);
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(m.pool, 0), &BLOCKS(other.pool, 0), NULL, NULL),
                  KVLIFT_ERR_SHAPE_MISMATCH, "2 tokens a cell");
    CHECK(mirror_matches(&other));
    mirror_close(&other);
    mirror_close(&m);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    planes();
    tensors();
    presets();
    queries();
    stored_planes();
    CHECK(layout == NULL);
    kvlift_context *context = new_context();
    for (size_t k = 0; k < kinds.count; k++) cut_cells(context, kinds.kinds[k]);
    kvlift_context_release(context);
    return 0;
}
