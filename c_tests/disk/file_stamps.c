/* A file opens under the layout that it was written with, however that is built, and under no
 * other.
 * Usage: file_stamps FOLDER, with the released fixtures. */
#include "support/blake3.h"
#include "support/files.h"

#include <sys/resource.h>
#include <unistd.h>

static const char PATH[] = "pool.kv";
static kvlift_context *context;

/* 8 blocks of 4,096 bytes. */
static kvlift_layout_config typed_config(void) {
    kvlift_layout_config config = sized_config(8, 4096);
    config.dtype = KVLIFT_DTYPE_BF16;
    return config;
}

/* Releases the layout. No open changes a byte of the file. */
static kvlift_status try_layout(kvlift_layout *layout, int32_t mode) {
    const off_t size = size_of_file(PATH);
    unsigned char *before = read_file(PATH);
    kvlift_pool *pool = NULL;
    const kvlift_status status = kvlift_pool_open_file(context, layout, PATH, mode, &pool);
    kvlift_pool_release(pool);
    kvlift_layout_release(layout);
    unsigned char *after = read_file(PATH);
    CHECK(size_of_file(PATH) == size && memcmp(before, after, (size_t)size) == 0);
    free(before);
    free(after);
    return status;
}

static kvlift_layout *named(kvlift_layout_config config) {
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    return layout;
}

static void other_layouts_are_refused(int32_t mode) {
    CASE("mode %d", mode);
    kvlift_layout_config c = typed_config();
    c.dtype = KVLIFT_DTYPE_F16;
    CHECK_REFUSED(try_layout(named(c), mode), KVLIFT_ERR_SHAPE_MISMATCH,
                  "dtype is bf16 in the file, but f16 in layout");
    c = typed_config();
    c.head_order = KVLIFT_HEAD_ORDER_HND;
    CHECK_REFUSED(try_layout(named(c), mode), KVLIFT_ERR_SHAPE_MISMATCH,
                  "token_stride is 256 in the file, but 128 in layout");
    c = typed_config();
    c.num_layers = 4;
    c.num_blocks = 4;
    CHECK_REFUSED(try_layout(named(c), mode), KVLIFT_ERR_SHAPE_MISMATCH,
                  "num_layers is 2 in the file, but 4 in layout");
    c = typed_config();
    c.num_blocks = 9;
    CHECK_REFUSED(try_layout(named(c), mode), KVLIFT_ERR_SHAPE_MISMATCH,
                  "num_blocks is 8 in the file, but 9 in layout");

    geometry g = geometry_of(typed_config());
    const uint64_t offset = g.planes[2].offset;
    g.planes[2].offset = g.planes[3].offset;
    g.planes[3].offset = offset;
    CHECK_REFUSED(try_layout(layout_of(&g), mode), KVLIFT_ERR_SHAPE_MISMATCH, "other offsets");
    g = geometry_of(typed_config());
    g.planes[3].dtype = KVLIFT_DTYPE_F16;
    CHECK_REFUSED(try_layout(layout_of(&g), mode), KVLIFT_ERR_SHAPE_MISMATCH,
                  "role 1's dtype is bf16");
}

static void equal_layouts_open(void) {
    CASE("equal layouts");
    kvlift_layout_config config = typed_config();
    config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST;
    kvlift_pool_release(pool_at(context, config, PATH, KVLIFT_OPEN_CREATE));
    geometry g = geometry_of(config);
    CHECK_OK(try_layout(layout_of(&g), KVLIFT_OPEN_EXISTING));
    /* One allocation, with the second layer where the file has the second allocation. */
    for (size_t i = 2; i < 4; i++) {
        g.planes[i].allocation = 0;
        g.planes[i].offset += g.sizes[0];
    }
    g.allocations = 1;
    g.sizes[0] *= 2;
    CHECK_OK(try_layout(layout_of(&g), KVLIFT_OPEN_EXISTING));
    config.alignment = 256;
    config.dtype = KVLIFT_DTYPE_UNNAMED;
    CHECK_OK(try_layout(named(config), KVLIFT_OPEN_EXISTING));
    CHECK(unlink(PATH) == 0);
}

/* The stamp's format is given in docs/disk.md. */
static void the_format(void) {
    CASE("the format");
    enum { DATA = 8 * 4096 };
    uint64_t places[4][6];
    for (uint64_t i = 0; i < 4; i++)
        memcpy(places[i], (uint64_t[]){1024 * i, 128, 4096, 256, 128, 1}, sizeof *places);
    const uint64_t numbers[] = {DATA, 8, 2, 2, 4, 2, 128, 4096, 256, 128, 1};
    unsigned char *file = read_file(PATH), *stamp = file + DATA;
    CHECK(size_of_file(PATH) == DATA + STAMP_BYTES && all_bytes_are(file, DATA, 0) &&
          !all_bytes_are(stamp, 16, 0));
    CHECK(memcmp(stamp + 16, numbers, sizeof numbers) == 0 &&
          memcmp(stamp + 104, "\3\3\0\0\0\0\0\0", 8) == 0);
    CHECK(memcmp(stamp + 112, plain_digest((const unsigned char *)places, sizeof places).bytes,
                 32) == 0);
    CHECK(memcmp(stamp + 144, plain_digest((const unsigned char *)"\3\3\3\3", 4).bytes, 32) == 0);
    CHECK(memcmp(stamp + 176, plain_digest(stamp, 176).bytes, 32) == 0);
    CHECK(memcmp(stamp + 208, "\1\0\0\0\0\0\0\0kvliftfp", 16) == 0);

    for (size_t at = 0; at < STAMP_BYTES; at += 3) {
        CASE("byte %zu of the stamp is damaged", at);
        stamp[at] ^= 4;
        write_file(PATH, file, DATA + STAMP_BYTES);
        CHECK_REFUSED(try_layout(named(typed_config()), KVLIFT_OPEN_CREATE), KVLIFT_ERR_BAD_FORMAT,
                      "stamp");
        stamp[at] ^= 4;
    }
    CASE("a newer stamp, which is longer");
    CHECK((file = realloc(file, DATA + 1000)));
    memset(file + DATA, 7, 1000);
    memcpy(file + DATA + 1000 - 16, "\2\0\0\0\0\0\0\0kvliftfp", 16);
    write_file(PATH, file, DATA + 1000);
    CHECK_REFUSED(try_layout(named(typed_config()), KVLIFT_OPEN_CREATE), KVLIFT_ERR_BAD_FORMAT,
                  "version 2");
    free(file);
    CHECK(unlink(PATH) == 0);
}

static const char *released;

static const char *fixture(const char *suffix) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/pools/v1_trtllm_nhd.%s", released, suffix);
    return path;
}

static kvlift_layout *preset(const char *name) {
    kvlift_preset_config config = KVLIFT_PRESET_CONFIG_INIT;
    config.num_blocks = 3;
    config.num_layers = 2;
    config.page_size = 4;
    config.num_heads = 2;
    config.head_size = 64;
    config.dtype = KVLIFT_DTYPE_BF16;
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_from_preset(name, &config, &layout));
    return layout;
}

/* Releases the layout. */
static kvlift_pool *reopen(kvlift_layout *layout, int32_t mode) {
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_pool_open_file(context, layout, PATH, mode, &pool));
    kvlift_layout_release(layout);
    return pool;
}

static bool holds_stored_block(const kvlift_pool *pool, uint32_t block, size_t stored) {
    char hex[KVLIFT_DIGEST_HEX_SIZE], *lines = (char *)read_file(fixture("digests"));
    const kvlift_digest digest = digest_of(BLOCKS(pool, block));
    CHECK_OK(kvlift_digest_to_hex(&digest, hex));
    const bool same = strncmp(lines + stored * sizeof hex, hex, sizeof hex - 1) == 0;
    free(lines);
    return same;
}

/* Version 0.1 wrote the fixture. */
static void a_file_with_no_stamp(bool has_room) {
    CASE("no stamp, room for one: %d", has_room);
    copy_file(fixture("kv"), PATH);
    const off_t size = size_of_file(PATH);
    for (int32_t mode = KVLIFT_OPEN_CREATE; mode <= KVLIFT_OPEN_READ_ONLY; mode++)
        CHECK_OK(try_layout(preset("trtllm.hnd"), mode));
    char *json = (char *)read_file(fixture("json"));
    kvlift_layout *stored = NULL;
    CHECK_OK(kvlift_layout_from_json(json, &stored));
    free(json);
    kvlift_pool *writer = reopen(stored, KVLIFT_OPEN_CREATE),
                *second = reopen(preset("trtllm.nhd"), KVLIFT_OPEN_EXISTING);
    kvlift_pool *reader = reopen(preset("trtllm.nhd"), KVLIFT_OPEN_READ_ONLY),
                *wrong = reopen(preset("trtllm.hnd"), KVLIFT_OPEN_EXISTING);
    for (uint32_t block = 0; block < 3; block++)
        CHECK(holds_stored_block(writer, block, block) && !holds_stored_block(wrong, block, block));
    CHECK_OK(kvlift_pool_sync(wrong));
    CHECK(size_of_file(PATH) == size);

    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    CHECK(has_room ||
          setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)size + 100, usual.rlim_max}) == 0);
    copy_and_wait(BLOCKS(writer, 0), BLOCKS(writer, 1), NULL);
    copy_and_wait(BLOCKS(second, 2), BLOCKS(second, 0), NULL);
    CHECK(setrlimit(RLIMIT_FSIZE, &usual) == 0 &&
          size_of_file(PATH) == size + (has_room ? STAMP_BYTES : 0));
    if (has_room) {
        kvlift_request *request = start_copy(BLOCKS(wrong, 0), BLOCKS(wrong, 2), NULL);
        CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_IO, "another layout");
        kvlift_request_release(request);
        CHECK_REFUSED(try_layout(preset("trtllm.hnd"), KVLIFT_OPEN_CREATE),
                      KVLIFT_ERR_SHAPE_MISMATCH, "another layout");
    }
    kvlift_pool *later = reopen(preset("trtllm.nhd"), KVLIFT_OPEN_READ_ONLY),
                *pools[] = {writer, second, reader, later};
    for (size_t i = 0; i < COUNT(pools); i++) {
        CHECK(holds_stored_block(pools[i], 0, 2) && holds_stored_block(pools[i], 1, 0) &&
              holds_stored_block(pools[i], 2, 2));
        kvlift_pool_release(pools[i]);
    }
    kvlift_pool_release(wrong);
    CHECK(unlink(PATH) == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    released = argv[1];
    enter_own_folder();
    context = new_context();
    kvlift_pool_release(pool_at(context, typed_config(), PATH, KVLIFT_OPEN_CREATE));
    for (int32_t mode = KVLIFT_OPEN_CREATE; mode <= KVLIFT_OPEN_READ_ONLY; mode++)
        other_layouts_are_refused(mode);
    the_format();
    equal_layouts_open();
    a_file_with_no_stamp(true);
    a_file_with_no_stamp(false);
    kvlift_context_release(context);
    leave_own_folder();
    return 0;
}
