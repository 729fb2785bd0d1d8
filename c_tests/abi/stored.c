/* What each release stored opens whole: layouts as JSON, file pools, their digests, and
 * preferences.
 * Usage: stored FOLDER. In every pool there, byte i in logical order is i mod 251. */
#include "support/blake3.h"
#include "support/check.h"

#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

enum { EACH = 3, MOST_PLANES = 16, MOST_BYTES = 1 << 16 };

static const char *beside(const char *json, const char *suffix) {
    static char path[4096];
    snprintf(path, sizeof path, "%.*s%s", (int)(strlen(json) - strlen(".json")), json, suffix);
    return path;
}

static const char *text_of(const char *path) {
    static char text[MOST_BYTES];
    FILE *file = fopen(path, "r");
    CHECK(file);
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    CHECK(feof(file) && fclose(file) == 0);
    return text;
}

/* The same cells, in logical order and with no gaps. */
static kvlift_layout *packed_like(const kvlift_layout *layout, kvlift_layout_info info) {
    kvlift_plane planes[MOST_PLANES];
    uint64_t offset = 0;
    CHECK(info.num_layers * info.num_roles <= MOST_PLANES);
    for (uint32_t i = 0; i < info.num_layers * info.num_roles; i++) {
        kvlift_plane *p = &planes[i];
        CHECK_OK(kvlift_layout_get_plane(layout, i / info.num_roles, i % info.num_roles, p));
        p->allocation = 0;
        p->offset = offset;
        p->block_stride = info.block_bytes;
        p->head_stride = p->cell_bytes;
        p->token_stride = p->cell_bytes * info.num_heads;
        offset += p->token_stride * info.page_size / (p->tokens_per_cell ? p->tokens_per_cell : 1);
    }
    const kvlift_planes_config config = {sizeof config,
                                         EACH,
                                         info.num_layers,
                                         info.num_roles,
                                         info.page_size,
                                         info.num_heads,
                                         planes,
                                         NULL,
                                         0,
                                         0};
    kvlift_layout *packed = NULL;
    CHECK_OK(kvlift_layout_from_planes(&config, &packed));
    return packed;
}

static void check_pool(kvlift_context *context, const char *json) {
    CASE("%s", json);
    static unsigned char bytes[MOST_BYTES];
    kvlift_layout *layout = NULL;
    kvlift_layout_info info = KVLIFT_LAYOUT_INFO_INIT;
    CHECK_OK(kvlift_layout_from_json(text_of(json), &layout));
    CHECK_OK(kvlift_layout_get_info(layout, &info));
    const size_t size = EACH * info.block_bytes;
    CHECK(info.num_blocks == EACH && size < sizeof bytes);

    kvlift_layout *packed = packed_like(layout, info);
    kvlift_pool *file = NULL, *memory = NULL;
    CHECK_OK(
        kvlift_pool_open_file(context, layout, beside(json, ".kv"), KVLIFT_OPEN_READ_ONLY, &file));
    CHECK_OK(kvlift_pool_register(context, packed, KVLIFT_STORAGE_SYSTEM,
                                  &(kvlift_view){memset(bytes, 0xff, sizeof bytes), size}, 1,
                                  &memory));
    kvlift_digest digests[EACH];
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.digests_out = digests;
    copy_and_wait(BLOCKS(file, 0, 1, 2), BLOCKS(memory, 0, 1, 2), &options);
    for (size_t i = 0; i < sizeof bytes; i++) CHECK(bytes[i] == (i < size ? i % 251 : 0xff));

    const char *lines = text_of(beside(json, ".digests"));
    for (size_t block = 0; block < EACH; block++) {
        char hex[KVLIFT_DIGEST_HEX_SIZE];
        CHECK_OK(kvlift_digest_to_hex(&digests[block], hex));
        CHECK(strncmp(lines + block * sizeof hex, hex, sizeof hex - 1) == 0);
        CHECK(same_digest(digests[block],
                          plain_digest(bytes + block * info.block_bytes, info.block_bytes)));
    }
    kvlift_pool_release(file);
    kvlift_pool_release(memory);
    kvlift_layout_release(layout);
    kvlift_layout_release(packed);
}

/* Version 0.1 made v1_planes_fp4 from the preset "vllm.fp4.hnd", with cells of 4 tokens for K's
 * scales too. The preset finds each role at the same bytes, and the two layouts do not mix. */
static void fp4_file_under_its_preset(kvlift_context *context, const char *json) {
    CASE("%s under its preset", json);
    enum { PAGE = 1152 };
    static unsigned char layers[2][EACH * PAGE];
    const kvlift_view views[] = {{layers[0], sizeof layers[0]}, {layers[1], sizeof layers[1]}};
    const kvlift_preset_config config = {.struct_size = sizeof config,
                                         .num_blocks = EACH,
                                         .num_layers = 2,
                                         .page_size = 8,
                                         .num_heads = 2,
                                         .head_size = 64,
                                         .dtype = KVLIFT_DTYPE_F4_E2M1};
    kvlift_layout *stored = NULL, *preset = NULL;
    kvlift_pool *as_stored = NULL, *file = NULL, *memory = NULL;
    CHECK_OK(kvlift_layout_from_json(text_of(json), &stored));
    CHECK_OK(kvlift_layout_from_preset("vllm.fp4.hnd", &config, &preset));
    CHECK_OK(kvlift_pool_open_file(context, stored, beside(json, ".kv"), KVLIFT_OPEN_READ_ONLY,
                                   &as_stored));
    CHECK_OK(
        kvlift_pool_open_file(context, preset, beside(json, ".kv"), KVLIFT_OPEN_READ_ONLY, &file));
    CHECK_OK(
        kvlift_pool_register(context, preset, KVLIFT_STORAGE_SYSTEM, views, COUNT(views), &memory));
    CHECK_REFUSED(kvlift_transfer(&BLOCKS(as_stored, 0), &BLOCKS(memory, 0), NULL, NULL),
                  KVLIFT_ERR_SHAPE_MISMATCH, "role 2");
    CHECK(all_bytes_are(layers, sizeof layers, 0));

    copy_and_wait(BLOCKS(file, 0, 1, 2), BLOCKS(memory, 0, 1, 2), NULL);
    const int fd = open(beside(json, ".kv"), O_RDONLY);
    for (size_t layer = 0; layer < COUNT(layers); layer++) {
        unsigned char bytes[sizeof layers[0]];
        CHECK(pread(fd, bytes, sizeof bytes, layer * 4096) == sizeof bytes &&
              memcmp(bytes, layers[layer], sizeof bytes) == 0);
    }
    CHECK(close(fd) == 0);
    kvlift_pool_release(as_stored);
    kvlift_pool_release(file);
    kvlift_pool_release(memory);
    kvlift_layout_release(stored);
    kvlift_layout_release(preset);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    char path[4096];
    glob_t pools;
    snprintf(path, sizeof path, "%s/pools/*.json", argv[1]);
    CHECK(glob(path, 0, NULL, &pools) == 0 && pools.gl_pathc >= 7);
    kvlift_context *context = new_context();
    for (size_t i = 0; i < pools.gl_pathc; i++) check_pool(context, pools.gl_pathv[i]);
    snprintf(path, sizeof path, "%s/pools/v1_planes_fp4.json", argv[1]);
    fp4_file_under_its_preset(context, path);
    kvlift_context_release(context);
    globfree(&pools);

    CASE("preferences");
    const kvlift_preferences stored = {sizeof stored,        KVLIFT_POLICY_PREFER_NIXL,
                                       KVLIFT_METHOD_STAGED, .force_blocking = 1,
                                       .allow_gds = 1,       .allow_gpu_rdma = 1};
    kvlift_preferences read = KVLIFT_PREFERENCES_INIT;
    snprintf(path, sizeof path, "%s/preferences.json", argv[1]);
    CHECK_OK(kvlift_preferences_from_json(text_of(path), &read));
    CHECK(memcmp(&read, &stored, sizeof read) == 0);
    return 0;
}
