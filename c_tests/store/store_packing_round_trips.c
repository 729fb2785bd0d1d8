/* Chosen values and shapes come back exactly from a packed store, or are counted and not kept. */
#include "packed_stores.h"

#include "support/draw.h"
#include "support/files.h"

#include <unistd.h>

enum { PATTERNS = 1 << 16 };

static uint32_t count_of(const char *pattern, char mark) {
    uint32_t count = 0;
    for (; *pattern; pattern++) count += *pattern == mark;
    return count;
}

static kvlift_layout_config config_with(uint32_t blocks, uint32_t layers, uint32_t layer_groups) {
    kvlift_layout_config config = store_config();
    config.num_blocks = blocks;
    config.num_layers = layers;
    config.inner_dim = 2 * layer_groups;
    return config;
}

/* Of the first blocks of `src`, the reference and the store must both keep those with a +. */
static void check_kept(const char *pattern) {
    const uint32_t count = (uint32_t)strlen(pattern);
    for (uint32_t n = 0; n < count; n++) {
        unsigned char *packed = packed_entry_of(n);
        CHECK((packed != NULL) == (pattern[n] == '+'));
        free(packed);
    }
    mirror_store(&src);
    const kvlift_store_options options = packed_options(medium, count);
    kvlift_store *store = open_store(&options);
    for (int by_layer = 0; by_layer < 2; by_layer++) {
        const kvlift_transfer_options transfer = with_flags(by_layer ? KVLIFT_FLAG_BY_LAYER : 0);
        CHECK_OK(kvlift_store_clear(store));
        check_end(start_put(store, 0, count, &transfer), KVLIFT_OK, NULL, 0);
        CHECK(has_keys(store, pattern) && slots_are_right(&options, pattern));
        check_arrival(start_get(store, count, &transfer), pattern);
    }
    CHECK(counters_of(store).unfit == 2 * count_of(pattern, '-'));
    kvlift_store_release(store);
}

static void shuffle(uint16_t *values, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t j = between(i, count - 1);
        const uint16_t kept = values[i];
        values[i] = values[j];
        values[j] = kept;
    }
}

/* By exponent, and at random within each run of that many exponents. */
static void mix_exponents(uint16_t *values, uint32_t exponents) {
    for (uint32_t n = 0; n < PATTERNS; n++) values[n] = (uint16_t)(n << 15 | n >> 1);
    for (uint32_t n = 0; n < PATTERNS; n += 256 * exponents)
        shuffle(values + n, PATTERNS - n < 256 * exponents ? PATTERNS - n : 256 * exponents);
}

/* Each block has each 16 bits once: in two tiles of one layer, or in a tile for each of 16. */
static void every_bit_pattern(void) {
    static uint16_t values[PATTERNS];
    for (uint32_t layers = 1; layers <= 16; layers *= 16) {
        STEP("%u layers", layers);
        use_pools(config_with(4, layers, PATTERNS / GROUP_VALUES / layers));
        for (uint32_t n = 0; n < PATTERNS; n++) values[n] = (uint16_t)n;
        set_entry(0, (const unsigned char *)values);
        static const uint32_t EXPONENTS[] = {256, 15, 16};
        for (uint32_t n = 0; n < COUNT(EXPONENTS); n++) {
            mix_exponents(values, EXPONENTS[n]);
            set_entry(1 + n, (const unsigned char *)values);
        }
        check_kept("+-+-");
    }
}

/* In the first, a middle and the last tile, and at each place in it. */
static void check_limit_of_escapes(void) {
    const packed_format format = format_of(&src.geometry);
    const size_t tiles[] = {0, format.tiles / 2, format.tiles - 1};
    unsigned char *entry = malloc(format.entry_bytes);
    for (uint32_t n = 0; n < 18; n++) {
        const piece *tile = tile_of(&format, tiles[n / 6]);
        draw_entry(entry, &format, ORDINARY);
        draw_tile(entry, tile, room_in(tile) + n % 2, n / 2 % ESCAPE_PLACES);
        set_entry(n, entry);
    }
    free(entry);
    check_kept("+-+-+-+-+-+-+-+-+-");
}

static void as_many_escapes_as_fit_and_one_more(void) {
    /* Layers and their groups. 1,030 groups are tiles of 344, 344 and 342. */
    static const uint32_t SHAPES[][2] = {{3, 1}, {3, 32}, {3, 47}, {1, 512}, {1, 1030}};
    for (size_t i = 0; i < COUNT(SHAPES); i++) {
        STEP("%u layers of %u groups", SHAPES[i][0], SHAPES[i][1]);
        use_pools(config_with(18, SHAPES[i][0], SHAPES[i][1]));
        check_limit_of_escapes();
    }
    for (uint32_t tokens = 3; tokens <= 21; tokens *= 7) {
        STEP("mixed roles and %u tokens", tokens);
        use_mixed_pools(18, tokens);
        check_limit_of_escapes();
    }
}

static void sizes_at_which_tiles_are_cut(void) {
    static const uint32_t GROUPS[] = {511, 513, 1023, 1024, 1025};
    for (size_t i = 0; i < COUNT(GROUPS); i++) {
        STEP("%u groups", GROUPS[i]);
        use_pools(config_with(2, 1, GROUPS[i]));
        draw_block(0, ONE_TOO_MANY);
        draw_block(1, NO_ROOM_LEFT);
        check_kept("-+");
    }
}

static void special_values(void) {
    for (contents kind = ORDINARY; kind <= ONE_TOO_MANY; kind++) draw_block(kind, kind);
    /* Block 8 keeps its random bytes, and so do the last tokens of block 9. Block 10 has zeros. */
    draw_block(10, NO_ESCAPES);
    const kvlift_blocks used[] = {{NULL, IDS(10), 1, .tokens = RANGE(0, 5)},
                                  {NULL, IDS(9), 1, .tokens = RANGE(0, 5)}};
    expect_copy(&src, used[0], &src, used[1]);
    expect_fill(&src, (kvlift_blocks){NULL, IDS(10), 1, .tokens = RANGE(5, 16)},
                &(kvlift_fill_options){.pattern = KVLIFT_FILL_CONSTANT});
    check_kept("+++++++---+");
}

static void nothing_fits(void) { check_kept("-----"); }

/* With the GPU, a transfer of 32 MiB by layer moves several layers at a time. */
static void large_transfer(void) {
    const char *pattern = "+++++-+++++++++-++++";
    use_pools(config_with(20, 30, 512));
    draw_blocks(pattern);
    check_kept(pattern);
}

/* Layers of MLA's size pack to 14,112 bytes, so no pass and no entry ends with a sector. Every slot
 * is in use, and with the GPU there are enough for several layers to move at a time. */
static void layers_that_end_within_sectors(void) {
    const char *pattern = "++++++++++++++++++++++++++++++++";
    const uint32_t count = (uint32_t)strlen(pattern);
    use_pools(config_with(count, 61, 144));
    draw_blocks(pattern);
    const kvlift_store_options options = packed_options(medium, count);
    kvlift_store *store = open_store(&options);
    put(store, 0, count);
    const kvlift_range some_layers[] = {{0, 61}, {0, 17}, {7, 60}, {29, 61}, {60, 61}};
    for (size_t n = 0; n < 2 * COUNT(some_layers); n++) {
        const kvlift_transfer_options transfer = with_flags(n % 2 ? KVLIFT_FLAG_BY_LAYER : 0);
        kvlift_blocks blocks = blocks_at(&dst, 0, count);
        blocks.layers = &some_layers[n / 2];
        STEP("layers %u to %u, flags 0x%x", blocks.layers->start, blocks.layers->end,
             transfer.flags);
        scramble(&dst);
        check_end(start_get_into(store, keys, blocks, &transfer), KVLIFT_OK, NULL, 0);
        expect_copy(&src, blocks, &dst, blocks);
        CHECK(mirror_matches(&dst));
    }
    kvlift_store_release(store);
}

/* The file is cut in the padding of its last slot, and then in that slot's last layer. */
static void file_that_ends_within_a_sector(void) {
    enum { LONG_LAYERS = 9, PACKED = LONG_LAYERS * 14112 };
    use_pools(config_with(3, LONG_LAYERS, 144));
    draw_blocks("+++");
    const kvlift_store_options options = packed_options(medium, 3);
    kvlift_store *store = open_store(&options);
    put(store, 0, 3);
    const char *slots = file_in(options.locations[0], "slots");
    const off_t end_of_entry = size_of_file(slots) - (off_t)slot_bytes_with(&options) + PACKED;
    CHECK(truncate(slots, end_of_entry + 1) == 0);
    check_get(store, "+++");
    CHECK(truncate(slots, end_of_entry - 1000) == 0);
    kvlift_request *request = start_get(store, 3, NULL);
    CHECK_MISSES(request, 2);
    CHECK(has_keys(store, "++-"));
    check_get(store, "++-");
    kvlift_store_release(store);
}

static void put_by_one_processor_and_got_by_the_other(void) {
    for (uint32_t tokens = 3; tokens <= 21; tokens *= 7) {
        use_mixed_pools(4, tokens);
        draw_blocks("++-+");
        mirror host = mirror_of(context, &dst.geometry, NULL, SYSTEM, 3, NULL);
        const kvlift_store_options options = packed_options(medium, 4);
        kvlift_store *store = open_store(&options);
        put(store, 0, 4);
        CHECK_MISSES(start_get_into(store, keys, blocks_at(&host, 0, 4), NULL), 2);
        expect_copy(&src, BLOCKS(NULL, 0, 1, 3), &host, BLOCKS(NULL, 0, 1, 3));
        CHECK(mirror_matches(&host));

        CHECK_OK(kvlift_store_clear(store));
        put_from(store, keys, blocks_at(&host, 0, 4));
        CHECK(slots_are_right(&options, "++-+"));
        check_get(store, "++-+");
        kvlift_store_release(store);
        mirror_close(&host);
    }
}

static void some_layers_into_a_smaller_pool(void) {
    draw_blocks("+++");
    const kvlift_store_options options = packed_options(medium, 3);
    kvlift_store *store = open_store(&options);
    put(store, 0, 3);
    kvlift_layout_config config = converted(store_config());
    config.num_layers = 2;
    mirror smaller = mirror_open(context, config, storage, 3);
    const kvlift_store_copy copy = {store, keys, BLOCKS(smaller.pool, 7, 2, 4), RANGE(1, 3)};
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_store_get_batch(&copy, 1, NULL, &request));
    check_end(request, KVLIFT_OK, NULL, 0);
    expect_copy(&src, (kvlift_blocks){NULL, IDS(0, 1, 2), 3, .layers = RANGE(1, 3)}, &smaller,
                copy.blocks);
    CHECK(mirror_matches(&smaller));
    kvlift_store_release(store);
    mirror_close(&smaller);
}

/* Its copies are the blocks 0 to 3, 4 to 7 and 8 to 11, and only the second's store is unpacked. */
static void batch_of_packed_and_unpacked_stores(void) {
    for (int round = 0; round < 4; round++) {
        STEP("round %d", round);
        use_mixed_pools(12, round < 2 ? 3 : 21);
        draw_blocks("+-+++-+-+++-");
        const kvlift_store_options first = packed_options(medium, 4),
                                   last = packed_options(MEMORY, 4);
        kvlift_store *stores[] = {open_store(&first), new_store(medium, 4, NULL),
                                  open_store(&last)};
        kvlift_store_copy puts[3], gets[3];
        for (uint32_t n = 0; n < 3; n++) {
            puts[n] = (kvlift_store_copy){stores[n], keys + 4 * n, blocks_at(&src, 4 * n, 4), NULL};
            gets[n] = (kvlift_store_copy){stores[n], keys + 4 * n, blocks_at(&dst, 4 * n, 4), NULL};
        }
        const kvlift_transfer_options transfer = with_flags(round % 2 ? KVLIFT_FLAG_BY_LAYER : 0);
        kvlift_request *request = NULL;
        CHECK_OK(kvlift_store_put_batch(puts, 3, &transfer, &request));
        check_end(request, KVLIFT_OK, NULL, 0);
        CHECK(slots_are_right(&first, "+-++") && slots_are_right(&last, "--------+++-"));
        CHECK_OK(kvlift_store_get_batch(gets, 3, &transfer, &request));
        check_arrival(request, "+-+++++++++-");
        for (uint32_t n = 0; n < 3; n++) {
            CHECK(counters_of(stores[n]).unfit == (n != 1));
            CHECK((counters_of(stores[n]).bytes_saved > 0) == (n != 1));
            kvlift_store_release(stores[n]);
        }
    }
}

enum { HEADS = 4, PROMPT = 3 };

static kvlift_request *start_for_each_head(const kvlift_store *store, const mirror *pool, bool puts,
                                           uint32_t flags) {
    kvlift_range heads[HEADS];
    kvlift_store_copy copies[HEADS];
    for (uint32_t head = 0; head < HEADS; head++) {
        heads[head] = (kvlift_range){head, head + 1};
        copies[head] =
            (kvlift_store_copy){store, keys + PROMPT * head, blocks_at(pool, 1, PROMPT), NULL};
        copies[head].blocks.heads = &heads[head];
    }
    const kvlift_transfer_options transfer = with_flags(flags);
    kvlift_request *request = NULL;
    CHECK_OK((puts ? kvlift_store_put_batch : kvlift_store_get_batch)(copies, HEADS, &transfer,
                                                                      &request));
    return request;
}

/* Block n of `src` is the head n / PROMPT of the block 1 + n % PROMPT. */
static void expect_heads(mirror *pool, const char *pattern) {
    for (uint32_t n = 0; pattern[n]; n++) {
        const kvlift_blocks one = {NULL, IDS(1 + n % PROMPT), 1,
                                   .heads = RANGE(n / PROMPT, n / PROMPT + 1)};
        if (pattern[n] == '+') expect_copy(&src, BLOCKS(NULL, n), pool, one);
    }
}

static void entries_of_one_head(void) {
    const char *pattern = "++++-++++++-";
    for (int round = 0; round < 4; round++) {
        STEP("round %d", round);
        kvlift_layout_config config = store_config();
        config.num_blocks = HEADS * PROMPT;
        config.num_heads = 1;
        config.inner_dim = round < 2 ? 21 : 128;
        use_pools(config);
        draw_blocks(pattern);
        config.num_blocks = PROMPT + 2;
        config.num_heads = HEADS;
        config.inner_dim *= HEADS;
        mirror pools[] = {mirror_open(context, config, storage, 3),
                          mirror_open(context, converted(config), storage, 4)};
        mirror *from = &pools[round % 2], *to = &pools[1 - round % 2];
        expect_heads(from, keys_from(0, HEADS * PROMPT));
        mirror_store(from);

        const kvlift_store_options options = packed_options(medium, HEADS * PROMPT);
        kvlift_store *store = open_store(&options);
        const uint32_t flags = round % 2 ? KVLIFT_FLAG_BY_LAYER : 0;
        check_end(start_for_each_head(store, from, true, flags), KVLIFT_OK, NULL, 0);
        CHECK(counters_of(store).unfit == 2 && slots_are_right(&options, pattern));
        CHECK_MISSES(start_for_each_head(store, to, false, flags), 4, 11);
        expect_heads(to, pattern);
        CHECK(mirror_matches(to) && mirror_matches(from));
        kvlift_store_release(store);
        mirror_close(from);
        mirror_close(to);
    }
}

/* With "large", it runs only the part that is too slow under a sanitizer. */
int main(int argc, char **argv) {
    start_tests(argc, argv);
    draw_from(1);
    if (has_argument(argc, argv, "large")) {
        ON_EACH_MEDIUM(large_transfer);
        ON_MEDIUM(DISK, layers_that_end_within_sectors);
        ON_MEDIUM(DISK, file_that_ends_within_a_sector);
        return end_tests();
    }
    ON_EACH_MEDIUM(special_values);
    ON_EACH_MEDIUM(nothing_fits);
    ON_EACH_MEDIUM(every_bit_pattern);
    ON_EACH_MEDIUM(as_many_escapes_as_fit_and_one_more);
    ON_MEDIUM(MEMORY, sizes_at_which_tiles_are_cut);
    ON_EACH_MEDIUM(put_by_one_processor_and_got_by_the_other);
    ON_EACH_MEDIUM(some_layers_into_a_smaller_pool);
    ON_EACH_MEDIUM(batch_of_packed_and_unpacked_stores);
    ON_EACH_MEDIUM(entries_of_one_head);
    return end_tests();
}
