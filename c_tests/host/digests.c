/* On every storage, blocking and asynchronous checksums give the model's digests: at each boundary
 * of BLAKE3's tree and of a GPU launch, at any alignment, and for many blocks or planes. */
#include "support/mirror.h"
#include "support/storages.h"

enum { KIB = 1 << 10, MIB = 1 << 20, CAPACITY = 65 * MIB, MOST_BLOCKS = 10000 };

static kvlift_context *context;
static int32_t storage;
static void *arena;

/* Hashes `count` blocks, out of order, of a pool of one tensor. */
static void check_pool(geometry g, const tensor *t, uint32_t count, size_t shift) {
    static uint32_t ids[MOST_BLOCKS];
    static kvlift_digest blocking[MOST_BLOCKS + 1], later[MOST_BLOCKS + 1];
    add_tensor(&g, t);
    mirror m =
        mirror_of(context, &g, NULL, storage, g.sizes[0], &(placement){arena, CAPACITY, shift, 0});
    for (uint32_t i = 0; i < count; i++) ids[i] = (g.blocks - 1 + i * 7919) % g.blocks;
    const kvlift_blocks blocks = {.pool = m.pool, .ids = ids, .count = count};
    const size_t size = (count + 1) * sizeof *later;
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_checksum_async(&blocks, NULL, &request));
    CHECK_OK(kvlift_checksum(&blocks, NULL, memset(blocking, 0xee, size)));
    wait_for_digests(request, memset(later, 0xee, size), count);
    CHECK(digests_match(&m, blocks, blocking) && memcmp(later, blocking, size) == 0);
    CHECK(all_bytes_are(&blocking[count], sizeof *later, 0xee) && mirror_matches(&m));
    mirror_close(&m);
}

static void check_length(uint32_t length, uint32_t count, size_t shift) {
    CASE("%u blocks of %u bytes, %zu off alignment, in storage %d", count, length, shift, storage);
    check_pool((geometry){.blocks = count, .layers = 1, .roles = 1, .page = 1, .heads = 1},
               &(tensor){.order = "BLFTH", .roles = {{.cell_bytes = length}}}, count, shift);
}

static void lengths(void) {
    static const uint32_t BOUNDARIES[] = {KIB,       2 * KIB,   3 * KIB,  255 * KIB,
                                          256 * KIB, 257 * KIB, 512 * KIB};
    static const size_t SHIFTS[] = {0, 1, 4};
    for (size_t s = 0; s < COUNT(SHIFTS); s++) {
        for (uint32_t length = 1; length <= 130; length++) check_length(length, 3, SHIFTS[s]);
        for (size_t b = 0; b < COUNT(BOUNDARIES); b++)
            for (uint32_t length = BOUNDARIES[b] - 1; length <= BOUNDARIES[b] + 1; length++)
                check_length(length, 2, SHIFTS[s]);
    }
}

static void many_blocks(void) {
    static const uint32_t COUNTS[] = {1, 32, 33, 513, 900, MOST_BLOCKS};
    for (size_t i = 0; i < COUNT(COUNTS); i++) {
        check_length(COUNTS[i] < 1000 ? 3 * KIB + 16 : 1040, COUNTS[i], 0);
        check_length(77, COUNTS[i], 3);
    }
    check_length(300 * KIB, 33, 0);
}

/* A launch has room for 432 planes, and then for 32 blocks. */
static void many_planes(void) {
    static const uint32_t LAYERS[] = {215, 216, 217, 500};
    for (size_t i = 0; i < COUNT(LAYERS); i++) {
        CASE("%u planes in storage %d", 2 * LAYERS[i], storage);
        check_pool(
            (geometry){.blocks = 40, .layers = LAYERS[i], .roles = 2, .page = 2, .heads = 2},
            &(tensor){.order = "BLFHT",
                      .roles = {{.role = 0, .cell_bytes = 16}, {.role = 1, .cell_bytes = 5}}},
            35, 0);
    }
}

static void nothing_selected_and_refusals(void) {
    CASE("storage %d", storage);
    mirror m = mirror_open(context, default_config(), storage, 1);
    kvlift_blocks blocks = BLOCKS(m.pool, 5, 2, 7);
    kvlift_digest digests[3];
    kvlift_request *request = NULL;
    CHECK_REFUSED(kvlift_checksum_async(&BLOCKS(m.pool, 8), NULL, &request),
                  KVLIFT_ERR_OUT_OF_RANGE, "ids[0] is 8");
    CHECK_REFUSED(kvlift_checksum_async(&blocks, NULL, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "request is NULL");
    CHECK_REFUSED(kvlift_checksum_async(NULL, NULL, &request), KVLIFT_ERR_INVALID_ARGUMENT,
                  "blocks is NULL");
    CHECK(request == NULL);
    /* None of the blocks, and then only the middle one, has a byte selected. */
    for (uint32_t end = 5; end <= 7; end += 2) {
        blocks.tokens = RANGE(5, end);
        CHECK_OK(kvlift_checksum_async(&blocks, NULL, &request));
        wait_for_digests(request, digests, COUNT(digests));
        CHECK(digests_match(&m, blocks, digests));
    }
    mirror_close(&m);
}

static void kept_only_if_asked(void) {
    CASE("kept digests in storage %d", storage);
    mirror m = mirror_open(context, default_config(), storage, 2);
    const kvlift_blocks from = BLOCKS(m.pool, 5, 2), to = BLOCKS(m.pool, 0, 1),
                        none = {.pool = m.pool};
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.flags = KVLIFT_FLAG_KEEP_DIGESTS;
    CHECK_REFUSED(kvlift_transfer(&from, &to, &options, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "request is NULL");
    const kvlift_fill_options fill = {.struct_size = sizeof fill, .flags = options.flags};
    CHECK_REFUSED(kvlift_fill(&to, &fill, NULL), KVLIFT_ERR_UNSUPPORTED, "options.flags is 0x8");
    CHECK(mirror_matches(&m));

    kvlift_digest digests[2];
    wait_for_digests(start_copy(none, none, &options), digests, 0);
    wait_for_digests(start_copy(from, to, &options), digests, 2);
    expect_copy(&m, from, &m, to);
    CHECK(digests_match(&m, from, digests) && mirror_matches(&m));

    options.flags = 0;
    options.expected_digests = digests;
    kvlift_request *request = start_copy(from, to, &options);
    const kvlift_digest *kept = NULL;
    size_t count = 7;
    CHECK_OK(kvlift_request_wait(request, PATIENCE));
    CHECK_REFUSED(kvlift_request_get_digests(request, &kept, &count), KVLIFT_ERR_UNSUPPORTED,
                  "KVLIFT_FLAG_KEEP_DIGESTS");
    CHECK(!kept && count == 7);
    kvlift_request_release(request);
    mirror_close(&m);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    context = new_context();
    for (size_t k = 0; k < kinds.count; k++) {
        storage = kinds.kinds[k];
        arena = raw_allocate(storage, CAPACITY);
        lengths();
        many_blocks();
        many_planes();
        nothing_selected_and_refusals();
        kept_only_if_asked();
        /* These cases are slow, so with "gpu" they leave out the storages that the host run
         * covers. */
        if (k + 2 >= kinds.count) {
            check_length(64 * MIB, 1, 0);
            check_length(64 * MIB + 1025, 1, 5);
        }
        raw_free(storage, arena);
    }
    kvlift_context_release(context);
    return 0;
}
