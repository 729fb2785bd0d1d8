/* kvlift_layout_like packs any layout as the header says, and loses none of its runs. presets.c
 * tries it on every preset. */
#include "support/draw.h"
#include "support/files.h"
#include "support/packed.h"
#include "support/storages.h"

#include <unistd.h>

static kvlift_context *context;

/* Within a layer, no layout could give longer runs than the source's own does. */
static void check_runs(const mirror *source, const mirror *packed) {
    kvlift_layout *layout = NULL;
    kvlift_pool *same = NULL;
    CHECK_OK(kvlift_pool_get_layout(source->pool, &layout));
    CHECK_OK(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_SYSTEM, &same));
    for (uint32_t layer = 0; layer < source->geometry.layers; layer++) {
        kvlift_blocks from = BLOCKS(source->pool, 0), to = BLOCKS(packed->pool, 0),
                      unchanged = BLOCKS(same, 0);
        const kvlift_range one = {layer, layer + 1};
        from.layers = to.layers = unchanged.layers = &one;
        CHECK(route_of(from, to, NULL).runs <= route_of(from, unchanged, NULL).runs);
    }
    kvlift_pool_release(same);
    kvlift_layout_release(layout);
}

static void drawn_layouts(storages kinds) {
    void *arenas[4];
    for (size_t i = 0; i < kinds.count; i++) arenas[i] = raw_allocate(kinds.kinds[i], ARENA);
    for (uint64_t seed = 1; seed <= 800; seed++) {
        const size_t upper = seed % kinds.count, lower = seed / kinds.count % kinds.count;
        CASE("seed %d, storage %d to %d", (int)seed, kinds.kinds[upper], kinds.kinds[lower]);
        draw_from(seed);
        static side drawn;
        random_side(&drawn, context, random_shape(), kinds.kinds[upper], arenas[upper], ARENA,
                    true);
        mirror *source = &drawn.mirror;
        const uint32_t blocks = 1 + below(4), slot = below(blocks);
        mirror packed = mirror_like(context, source, blocks, kinds.kinds[lower], seed);
        check_runs(source, &packed);
        check_copy(source, BLOCKS(source->pool, source->geometry.blocks - 1), &packed,
                   BLOCKS(packed.pool, slot));
        check_copy(&packed, BLOCKS(packed.pool, slot), source, BLOCKS(source->pool, 0));

        /* A tier below that one gets the same layout. */
        kvlift_layout *layout = layout_of(&packed.geometry), *again = NULL;
        CHECK_OK(kvlift_layout_like(layout, blocks, &again));
        check_layout(again, &packed.geometry);
        kvlift_layout_release(again);
        kvlift_layout_release(layout);
        mirror_close(&packed);
        mirror_close(source);
    }
    for (size_t i = 0; i < kinds.count; i++) raw_free(kinds.kinds[i], arenas[i]);
}

/* Each layer has cells of 656 bytes and of 132. */
static kvlift_layout *packed_sparse(const char *order, uint32_t layers, uint32_t page) {
    geometry g = {.blocks = 2, .layers = layers, .roles = 2, .page = page, .heads = 1};
    add_tensor(&g, &(tensor){.order = order, .roles = {{0, 656, 1, 0}, {1, 132, 1, 0}}});
    kvlift_layout *layout = layout_of(&g), *packed = NULL;
    CHECK_OK(kvlift_layout_like(layout, 3, &packed));
    kvlift_layout_release(layout);
    return packed;
}

/* Releases `packed`. */
static void check_steps(kvlift_layout *packed, uint64_t layer_step, uint64_t block_stride) {
    kvlift_plane second;
    CHECK_OK(kvlift_layout_get_plane(packed, 1, 0, &second));
    CHECK(second.offset == layer_step && second.block_stride == block_stride);
    kvlift_layout_release(packed);
}

/* Numbers written out, which keep the model honest too. */
static void odd_sizes(void) {
    CASE("odd sizes");
    check_steps(packed_sparse("FL|BTH", 61, 64), 64 * 788, 752 * 4096);
    check_steps(packed_sparse("FL|BTH", 61, 1), 800, 12 * 4096);
    check_steps(packed_sparse("FL|BTH", 2, 1), 800, 1600);
    check_steps(packed_sparse("BLFTH", 2, 1), 788, 1584);
    /* 7,988 bytes are within a sixteenth of 8,192, and 7,188 are not. */
    check_steps(packed_sparse("FL|BTH", 10, 1), 800, 8192);
    check_steps(packed_sparse("FL|BTH", 9, 1), 800, 7200);
}

/* The widest cell is aligned with no gap before it, so only the block's end is padded for it. */
static void packing_again_keeps_the_padding(void) {
    CASE("packing again");
    geometry g = {.blocks = 2, .layers = 1, .roles = 4, .page = 1, .heads = 1};
    add_tensor(&g, &(tensor){.order = "FL|BTH",
                             .roles = {{0, 8, 1, 0}, {1, 8, 1, 0}, {2, 16, 1, 0}, {3, 8, 1, 0}}});
    kvlift_layout *layout = layout_of(&g);
    for (int times = 0; times < 2; times++) {
        kvlift_layout *packed = NULL;
        kvlift_plane first;
        CHECK_OK(kvlift_layout_like(layout, 2, &packed));
        CHECK_OK(kvlift_layout_get_plane(packed, 0, 0, &first));
        CHECK(first.block_stride == 48);
        kvlift_layout_release(layout);
        layout = packed;
    }
    kvlift_layout_release(layout);
}

static uint32_t uses_direct_io(kvlift_layout *layout) {
    kvlift_pool *file = NULL, *host = NULL;
    CHECK_OK(kvlift_pool_open_file(context, layout, "pool.kv", KVLIFT_OPEN_CREATE, &file));
    CHECK_OK(kvlift_pool_allocate(context, layout, KVLIFT_STORAGE_SYSTEM, &host));
    const uint32_t direct = route_of(BLOCKS(host, 1), BLOCKS(file, 2), NULL).direct_io;
    kvlift_pool_release(file);
    kvlift_pool_release(host);
    kvlift_layout_release(layout);
    CHECK(unlink("pool.kv") == 0);
    return direct;
}

static void odd_blocks_get_direct_io_where_any_do(void) {
    CASE("direct I/O");
    enter_own_folder();
    const geometry aligned = geometry_of(sized_config(3, 4096));
    CHECK(uses_direct_io(packed_sparse("FL|BTH", 61, 64)) == uses_direct_io(layout_of(&aligned)));
    leave_own_folder();
}

static void an_interleaved_block_is_one_range(void) {
    CASE("a block's address");
    geometry g = {.blocks = 2, .layers = 3, .roles = 2, .page = 4, .heads = 2};
    add_tensor(&g, &(tensor){.order = "L|BTHF", .roles = {{0, 16, 1, 0}, {1, 16, 1, 0}}});
    mirror source = mirror_of(context, &g, NULL, KVLIFT_STORAGE_SYSTEM, 1, NULL),
           packed = mirror_like(context, &source, 5, KVLIFT_STORAGE_SYSTEM, 2);
    kvlift_view view;
    CHECK_OK(kvlift_pool_get_block(packed.pool, 4, &view));
    CHECK(view.address == packed.memory + packed.lead + 4 * 768 && view.size == 768);
    mirror_close(&source);
    mirror_close(&packed);
}

static void refusals(void) {
    CASE("refusals");
    const geometry g = {.blocks = 1,
                        .layers = 1,
                        .roles = 1,
                        .page = 1,
                        .heads = 1,
                        .allocations = 1,
                        .planes = {{.cell_bytes = UINT64_C(1) << 60}},
                        .sizes = {UINT64_C(1) << 60}};
    kvlift_layout *layout = layout_of(&g), *packed = NULL;
    CHECK_REFUSED(kvlift_layout_like(layout, 0, &packed), KVLIFT_ERR_INVALID_ARGUMENT,
                  "num_blocks is 0");
    CHECK_REFUSED(kvlift_layout_like(layout, 8, &packed), KVLIFT_ERR_INVALID_ARGUMENT,
                  "num_blocks is 8, but the limit for blocks of 1152921504606846976 bytes is 7");
    CHECK(packed == NULL);
    CHECK_OK(kvlift_layout_like(layout, 7, &packed));
    kvlift_layout_release(packed);
    kvlift_layout_release(layout);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    context = new_context();
    odd_sizes();
    packing_again_keeps_the_padding();
    odd_blocks_get_direct_io_where_any_do();
    an_interleaved_block_is_one_range();
    refusals();
    drawn_layouts(kinds);
    kvlift_context_release(context);
    return 0;
}
