/* A layer may lack some roles, or all of them. stress/property.c draws such layouts too. With
 * "peers", one end is a remote pool. */
#include "support/blake3.h"
#include "support/files.h"
#include "support/peer.h"
#include "support/storages.h"

#include <unistd.h>

enum { BLOCKS_EACH = 6, LAYERS = 5, PAGE = 4, LATENT = 656, INDEX = 132 };
enum { BLOCK_BYTES = PAGE * (3 * LATENT + 3 * INDEX) };

static kvlift_context *context;

/* Layer 0 has only an index, layers 1 and 4 have both roles, layer 2 has neither, and layer 3 has
 * only a latent. */
static const uint8_t HAS[2][LAYERS] = {{0, 1, 0, 1, 1}, {1, 1, 0, 0, 1}};

static geometry sparse(const char *order) {
    geometry g = {.blocks = BLOCKS_EACH, .layers = LAYERS, .roles = 2, .page = PAGE, .heads = 1};
    for (size_t plane = 0; plane < 2 * LAYERS; plane++) g.lacks[plane] = !HAS[plane % 2][plane / 2];
    add_tensor(&g, &(tensor){.order = order,
                             .roles = {{0, LATENT, 1, KVLIFT_DTYPE_U8},
                                       {1, INDEX, 1, KVLIFT_DTYPE_F8_E4M3}}});
    return g;
}

static mirror open_sparse(const char *order, int32_t storage, uint64_t seed) {
    const geometry g = sparse(order);
    return mirror_of(context, &g, NULL, storage, seed, NULL);
}

static kvlift_blocks part_of(kvlift_blocks blocks, const kvlift_range *layers,
                             const kvlift_range *roles) {
    blocks.layers = layers;
    blocks.roles = roles;
    return blocks;
}

static void tensors_take_a_mask(void) {
    CASE("tensors");
    kvlift_tensor tensors[] = {KVLIFT_TENSOR_INIT, KVLIFT_TENSOR_INIT};
    int64_t shapes[2][4] = {{3, BLOCKS_EACH, PAGE, LATENT}, {3, BLOCKS_EACH, PAGE, INDEX}};
    for (uint32_t role = 0; role < 2; role++) {
        tensors[role].axes = "L|BTD";
        tensors[role].shape = shapes[role];
        tensors[role].element_bytes = 1;
        tensors[role].dtype = role ? KVLIFT_DTYPE_F8_E4M3 : KVLIFT_DTYPE_U8;
        tensors[role].allocation = 3 * role;
        tensors[role].layer_mask = HAS[role];
        tensors[role].layer_mask_size = LAYERS;
    }
    geometry g = sparse("FL|BTH");
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_from_tensors(tensors, 2, &layout));
    check_layout(layout, &g);
    kvlift_layout_release(layout);

    /* A pipeline stage may have no layer with an index. */
    shapes[1][0] = 0;
    tensors[1].layer_mask = (const uint8_t[LAYERS]){0};
    for (size_t layer = 0; layer < LAYERS; layer++) g.planes[2 * layer + 1] = ABSENT_PLANE;
    g.allocations = 3;
    CHECK_OK(kvlift_layout_from_tensors(tensors, 2, &layout));
    check_layout(layout, &g);
    kvlift_layout_release(layout);
    CHECK_REFUSED(kvlift_layout_from_tensors(&tensors[1], 1, &layout), KVLIFT_ERR_INVALID_ARGUMENT,
                  "all 5 planes have cell_bytes 0");
}

static void stray_fields_in_json_are_dropped(void) {
    CASE("JSON");
    const geometry g = sparse("BLFTH");
    kvlift_layout *layout = layout_of(&g), *read = NULL;
    char *json = NULL, *offset;
    CHECK_OK(kvlift_layout_to_json(layout, &json));
    CHECK((offset = strstr(json, "\"offset\":0,\"cell_bytes\":0,")));
    offset[strlen("\"offset\":")] = '9';
    CHECK_OK(kvlift_layout_from_json(json, &read));
    check_layout(read, &g);
    kvlift_string_release(json);
    kvlift_layout_release(layout);
    kvlift_layout_release(read);
}

static void regions_and_blocks(void) {
    CASE("regions and blocks");
    mirror m = open_sparse("BLFTH", KVLIFT_STORAGE_SYSTEM, 1);
    kvlift_layout *layout = layout_of(&m.geometry);
    for (uint32_t plane = 0; plane < 2 * LAYERS; plane++) {
        const uint32_t layer = plane / 2, role = plane % 2;
        kvlift_location region;
        kvlift_view view;
        CHECK_OK(kvlift_layout_get_region(layout, 3, layer, role, &region));
        CHECK_OK(kvlift_pool_get_region(m.pool, 3, layer, role, &view));
        CHECK(view.size == region.size);
        if (HAS[role][layer])
            CHECK(view.address == m.memory + mirror_region(&m, 3, layer, role) &&
                  view.size == PAGE * (role ? INDEX : LATENT));
        else CHECK(all_bytes_are(&region, sizeof region, 0) && view.address == NULL);
    }
    kvlift_view block;
    CHECK_OK(kvlift_pool_get_block(m.pool, 3, &block));
    CHECK(block.address == m.memory + m.lead + 3 * BLOCK_BYTES && block.size == BLOCK_BYTES);
    CHECK(same_digest(digest_of(BLOCKS(m.pool, 3)), plain_digest(block.address, BLOCK_BYTES)));
    kvlift_layout_release(layout);
    mirror_close(&m);

    m = open_sparse("LBFTH", KVLIFT_STORAGE_SYSTEM, 1);
    CHECK_REFUSED(kvlift_pool_get_block(m.pool, 3, &block), KVLIFT_ERR_UNSUPPORTED, "6 regions");
    mirror_close(&m);
}

/* Every range of layers and of roles, which includes some with no plane. `given` stands for the
 * pool of `src`. */
static void every_range(const mirror *src, const kvlift_pool *given, mirror *dst) {
    const kvlift_range role_ranges[] = {{0, 2}, {0, 1}, {1, 2}};
    uint32_t turn = 0;
    for (kvlift_range layers = {0, 0}; layers.start < LAYERS; layers.start++)
        for (layers.end = layers.start + 1; layers.end <= LAYERS; layers.end++)
            for (size_t i = 0; i < COUNT(role_ranges); i++, turn++) {
                const kvlift_blocks from = part_of(BLOCKS(given, turn % 5, 5), &layers,
                                                   &role_ranges[i]),
                                    to = part_of(BLOCKS(dst->pool, 2, 0), &layers, &role_ranges[i]);
                kvlift_digest digests[2];
                kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
                options.digests_out = digests;
                CHECK(route_of(from, to, NULL).bytes == selected_bytes(src, from));
                copy_and_wait(from, to, &options);
                expect_copy(src, from, dst, to);
                CHECK(mirror_matches(dst) && digests_match(src, from, digests));

                kvlift_fill_options fill = KVLIFT_FILL_OPTIONS_INIT;
                fill.pattern = KVLIFT_FILL_SEQUENCE;
                kvlift_request *request = NULL;
                CHECK_OK(kvlift_fill(&to, &fill, &request));
                wait_and_release(request);
                expect_fill(dst, to, &fill);
                CHECK_OK(kvlift_checksum(&to, NULL, digests));
                CHECK(mirror_matches(dst) && digests_match(dst, to, digests));
            }
    CHECK(mirror_matches(src));
}

static void both_ends_must_agree(void) {
    CASE("shapes and overlap");
    mirror m = open_sparse("L|BFTH", KVLIFT_STORAGE_SYSTEM, 1);
    const kvlift_blocks first = BLOCKS(m.pool, 0), second = BLOCKS(m.pool, 1);
    kvlift_blocks from = part_of(first, RANGE(1, 2), NULL), to = part_of(second, RANGE(3, 4), NULL);
    CHECK_REFUSED(kvlift_transfer(&from, &to, NULL, NULL), KVLIFT_ERR_SHAPE_MISMATCH,
                  "layer 1 of src has role 1, but layer 3 of dst lacks role 1");
    CHECK_REFUSED(kvlift_transfer(&to, &from, NULL, NULL), KVLIFT_ERR_SHAPE_MISMATCH,
                  "layer 3 of src lacks role 1, but layer 1 of dst has role 1");
    /* Each side has one latent, but not in the same place. */
    from = part_of(first, RANGE(1, 3), RANGE(0, 1));
    to = part_of(second, RANGE(2, 4), RANGE(0, 1));
    CHECK_REFUSED(kvlift_transfer(&from, &to, NULL, NULL), KVLIFT_ERR_SHAPE_MISMATCH,
                  "layer 1 of src has role 0, but layer 2 of dst lacks role 0");
    CHECK_REFUSED(kvlift_transfer(&first, &first, NULL, NULL), KVLIFT_ERR_OVERLAP, "overlaps");
    CHECK(mirror_matches(&m));

    /* Absent planes have no byte to overlap in. */
    from = part_of(first, RANGE(2, 4), RANGE(1, 2));
    check_copy(&m, from, &m, from);
    mirror_close(&m);
}

static kvlift_status open_file(const geometry *g, int32_t mode, kvlift_pool **pool) {
    kvlift_layout *layout = layout_of(g);
    const kvlift_status status = kvlift_pool_open_file(context, layout, "pool.kv", mode, pool);
    kvlift_layout_release(layout);
    return status;
}

static void stamps_tell_absent_planes(void) {
    CASE("stamps");
    enter_own_folder();
    mirror saved = open_sparse("L|BFTH", KVLIFT_STORAGE_SYSTEM, 1),
           loaded = open_sparse("FL|BTH", KVLIFT_STORAGE_SYSTEM, 2);
    const geometry written = sparse("BLFTH");
    kvlift_pool *file = NULL;
    CHECK_OK(open_file(&written, KVLIFT_OPEN_CREATE, &file));
    copy_and_wait(BLOCKS(saved.pool, 4, 1), BLOCKS(file, 0, 5), NULL);
    kvlift_pool_release(file);

    /* The latent of layer 3 moves to layer 2, in the same bytes. */
    geometry g = written;
    g.planes[2 * 2] = g.planes[2 * 3];
    g.planes[2 * 3] = ABSENT_PLANE;
    CHECK_REFUSED(open_file(&g, KVLIFT_OPEN_EXISTING, &file), KVLIFT_ERR_SHAPE_MISMATCH,
                  "other cells");
    g = written;
    for (size_t layer = 0; layer < LAYERS; layer++)
        g.planes[2 * layer + 1].dtype = KVLIFT_DTYPE_F8_E5M2;
    CHECK_REFUSED(open_file(&g, KVLIFT_OPEN_EXISTING, &file), KVLIFT_ERR_SHAPE_MISMATCH,
                  "role 1's dtype is f8_e4m3 in the file, but f8_e5m2 in layout");

    /* An unnamed type still goes with any, and the other role still has one type. */
    for (size_t layer = 0; layer < LAYERS; layer++)
        g.planes[2 * layer + 1].dtype = KVLIFT_DTYPE_UNNAMED;
    CHECK_OK(open_file(&g, KVLIFT_OPEN_EXISTING, &file));
    copy_and_wait(BLOCKS(file, 0, 5), BLOCKS(loaded.pool, 2, 3), NULL);
    expect_copy(&saved, BLOCKS(NULL, 4, 1), &loaded, BLOCKS(NULL, 2, 3));
    CHECK(mirror_matches(&loaded));
    kvlift_pool_release(file);
    mirror_close(&saved);
    mirror_close(&loaded);
    CHECK(unlink("pool.kv") == 0);
    leave_own_folder();
}

/* Of a write of one head in four, which is whole sectors. */
static int32_t method_for_short_runs(bool has_absent_plane) {
    geometry g = {.blocks = 2, .layers = 2, .roles = 2, .page = 2, .heads = 4};
    g.lacks[1] = has_absent_plane;
    add_tensor(&g, &(tensor){.order = "BLFTH", .roles = {{0, 4096, 1, 0}, {1, 4096, 1, 0}}});
    mirror host = mirror_of(context, &g, NULL, KVLIFT_STORAGE_SYSTEM, 1, NULL),
           file = mirror_of(context, &g, NULL, KVLIFT_STORAGE_FILE, 2, NULL);
    kvlift_blocks from = BLOCKS(host.pool, 0), to = BLOCKS(file.pool, 1);
    from.heads = to.heads = RANGE(2, 3);
    const int32_t method = route_of(from, to, NULL).method;
    check_copy(&host, from, &file, to);
    mirror_close(&host);
    mirror_close(&file);
    return method;
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    const bool peers = has_argument(argc, argv, "peers");
    if (peers) require_nixl();
    kvlift_context *owner = peers ? nixl_context((nixl_settings){.worker_id = 1}) : NULL;
    context = peers ? nixl_context((nixl_settings){0}) : new_context();
    for (size_t pair = 0; pair < kinds.count * kinds.count; pair++) {
        const int32_t from = kinds.kinds[pair / kinds.count], to = kinds.kinds[pair % kinds.count];
        if (peers && from == KVLIFT_STORAGE_FILE) continue;
        CASE("storage %d to %d", from, to);
        const geometry g = sparse("FL|BTH");
        mirror src = mirror_of(peers ? owner : context, &g, NULL, from, 1, NULL),
               dst = open_sparse("BLFTH", to, 2);
        kvlift_pool *remote = peers ? import_pool(context, owner, src.pool, NULL) : NULL;
        every_range(&src, peers ? remote : src.pool, &dst);
        kvlift_pool_release(remote);
        mirror_close(&src);
        mirror_close(&dst);
    }
    if (!peers) {
        tensors_take_a_mask();
        stray_fields_in_json_are_dropped();
        regions_and_blocks();
        both_ends_must_agree();
        stamps_tell_absent_planes();
        CASE("short runs in a file");
        CHECK(method_for_short_runs(true) == method_for_short_runs(false));
    }
    kvlift_context_release(context);
    kvlift_context_release(owner);
    return 0;
}
