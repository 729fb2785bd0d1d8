/* A bad transfer, fill or checksum gets a status and a message that names the cause. No byte
 * changes. */
#include "support/mirror.h"
#include "support/storages.h"

#include <sys/mman.h>

static mirror src, dst;

static void refused(const kvlift_blocks *from, const kvlift_blocks *to,
                    const kvlift_transfer_options *options, kvlift_status status,
                    const char *cause) {
    CASE("%s", cause);
    kvlift_request *request = NULL;
    CHECK_REFUSED(kvlift_transfer(from, to, options, &request), status, cause);
    CHECK(request == NULL && mirror_matches(&dst) && mirror_matches(&src));
}

/* Every operation reads its blocks alike. */
static void bad_blocks(kvlift_blocks bad, kvlift_status status, const char *cause) {
    kvlift_digest digests[2] = {{{0}}};
    CHECK_REFUSED(kvlift_fill(&bad, NULL, NULL), status, cause);
    CHECK_REFUSED(kvlift_checksum(&bad, NULL, digests), status, cause);
    CHECK(all_bytes_are(digests, sizeof digests, 0));
    refused(&BLOCKS(src.pool, 0, 1), &bad, NULL, status, cause);
    CHECK(strncmp(kvlift_last_error(), "dst.", 4) == 0);
    refused(&bad, &BLOCKS(dst.pool, 4, 5), NULL, status, cause);
    CHECK(strncmp(kvlift_last_error(), "src.", 4) == 0);
}

#define SPOILT(...) ((kvlift_blocks){.pool = dst.pool, .ids = IDS(2, 3), .count = 2, __VA_ARGS__})

static void selections(void) {
    bad_blocks(BLOCKS(NULL, 2, 3), KVLIFT_ERR_INVALID_ARGUMENT, ".pool is NULL");
    bad_blocks((kvlift_blocks){.pool = dst.pool, .count = 2}, KVLIFT_ERR_INVALID_ARGUMENT,
               ".ids is NULL");
    bad_blocks((kvlift_blocks){.pool = dst.pool, .ids = IDS(2), .count = SIZE_MAX},
               KVLIFT_ERR_OUT_OF_RANGE,
               ".count is 18446744073709551615, but the limit is 16777216");
    bad_blocks(BLOCKS(dst.pool, 2, 8), KVLIFT_ERR_OUT_OF_RANGE,
               ".ids[1] is 8, but the pool has 8 blocks (0 to 7)");
    bad_blocks(SPOILT(.layers = RANGE(1, 3)), KVLIFT_ERR_OUT_OF_RANGE,
               ".layers is [1, 3), but the pool has 2 layers");
    bad_blocks(SPOILT(.roles = RANGE(3, 3)), KVLIFT_ERR_OUT_OF_RANGE,
               ".roles is [3, 3), but the pool has 2 roles");
    bad_blocks(SPOILT(.tokens = RANGE(0, 9)), KVLIFT_ERR_OUT_OF_RANGE,
               ".tokens is [0, 9), but the listed blocks hold 8");
    bad_blocks(SPOILT(.heads = RANGE(0, UINT32_MAX)), KVLIFT_ERR_OUT_OF_RANGE,
               "but the pool has 2 heads");
    bad_blocks(SPOILT(.layers = RANGE(2, 1)), KVLIFT_ERR_INVALID_ARGUMENT,
               ".layers is [2, 1), which ends before it starts");
    refused(NULL, &SPOILT(), NULL, KVLIFT_ERR_INVALID_ARGUMENT, "src is NULL");
    refused(&SPOILT(), NULL, NULL, KVLIFT_ERR_INVALID_ARGUMENT, "dst is NULL");
    CHECK_REFUSED(kvlift_checksum(&SPOILT(), NULL, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "digests is NULL");
}

static void shapes(kvlift_context *context) {
    const kvlift_blocks from = BLOCKS(src.pool, 0, 1);
    refused(&from, &BLOCKS(dst.pool, 2), NULL, KVLIFT_ERR_SHAPE_MISMATCH,
            "dst selects 2 layers x 2 roles x 4 tokens");
    refused(&from, &SPOILT(.layers = RANGE(0, 1)), NULL, KVLIFT_ERR_SHAPE_MISMATCH,
            "dst selects 1 layers");
    refused(&from, &SPOILT(.roles = RANGE(1, 1)), NULL, KVLIFT_ERR_SHAPE_MISMATCH, "x 0 roles");

    /* Equal bytes are not enough: two heads of 8 are not one of 16. */
    kvlift_layout_config config = default_config();
    config.num_heads = 1;
    mirror wide = mirror_open(context, config, dst.storage, 3);
    refused(&BLOCKS(wide.pool, 0, 1), &SPOILT(), NULL, KVLIFT_ERR_SHAPE_MISMATCH,
            "1 heads of 32 bytes");
    CHECK(strstr(kvlift_last_error(), "2 heads of 16 bytes"));
    refused(&BLOCKS(wide.pool, 0, 1), &SPOILT(.heads = RANGE(0, 1)), NULL,
            KVLIFT_ERR_SHAPE_MISMATCH, "1 heads of 16 bytes");
    mirror_close(&wide);
}

static void options(void) {
    const kvlift_blocks from = BLOCKS(src.pool, 0, 1), to = SPOILT();
    kvlift_transfer_options bad = KVLIFT_TRANSFER_OPTIONS_INIT;
    bad.stream = (void *)2;
    refused(&from, &to, &bad, KVLIFT_ERR_INVALID_ARGUMENT,
            "options.flags lacks KVLIFT_FLAG_STREAM");
    bad.flags = 1u << 30;
    refused(&from, &to, &bad, KVLIFT_ERR_UNSUPPORTED, "options.flags is 0x40000000");
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    preferences.gpu_method = KVLIFT_METHOD_CPU;
    bad = (kvlift_transfer_options){.struct_size = sizeof bad, .preferences = &preferences};
    refused(&from, &to, &bad, KVLIFT_ERR_INVALID_ARGUMENT, "preferences.gpu_method is 4");

    bad.struct_size = sizeof bad - 4;
    refused(&from, &to, &bad, KVLIFT_ERR_INVALID_ARGUMENT, "must be a multiple of 8");

    kvlift_fill_options fill = KVLIFT_FILL_OPTIONS_INIT;
    fill.value = 256;
    CHECK_REFUSED(kvlift_fill(&to, &fill, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "value is 256, but the limit is 255");
    fill.pattern = 2;
    CHECK_REFUSED(kvlift_fill(&to, &fill, NULL), KVLIFT_ERR_INVALID_ARGUMENT, "pattern is 2");
    CHECK(mirror_matches(&dst));
}

static void pools(kvlift_context *context) {
    kvlift_context *other = new_context();
    mirror foreign = mirror_open(other, default_config(), KVLIFT_STORAGE_SYSTEM, 4);
    refused(&BLOCKS(foreign.pool, 0, 1), &SPOILT(), NULL, KVLIFT_ERR_INVALID_ARGUMENT,
            "another context");
    mirror_close(&foreign);
    kvlift_context_release(other);

    void *zeros = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    kvlift_pool *read_only =
        pool_over(context, default_config(), KVLIFT_STORAGE_SYSTEM, zeros, 4096, 0);
    refused(&BLOCKS(src.pool, 0), &BLOCKS(read_only, 0), NULL, KVLIFT_ERR_INVALID_ARGUMENT,
            "dst.pool lies in read-only memory");
    copy_and_wait(BLOCKS(read_only, 0), BLOCKS(dst.pool, 7), NULL);
    memset(dst.expected + mirror_region(&dst, 7, 0, 0), 0, 512);
    CHECK(mirror_matches(&dst));
    kvlift_pool_release(read_only);
}

static void empty_selections_succeed(void) {
    copy_and_wait((kvlift_blocks){.pool = src.pool}, (kvlift_blocks){.pool = dst.pool}, NULL);
    copy_and_wait(SPOILT(.layers = RANGE(0, 0)), SPOILT(.layers = RANGE(2, 2)), NULL);
    CHECK_OK(kvlift_checksum(&(kvlift_blocks){.pool = dst.pool}, NULL, NULL));
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_fill(&SPOILT(.tokens = RANGE(5, 5)), NULL, &request));
    wait_and_release(request);
    CHECK(mirror_matches(&dst));
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    kvlift_context *context = new_context();
    for (size_t k = 0; k < kinds.count; k++) {
        src = mirror_open(context, default_config(), kinds.kinds[(k + 1) % kinds.count], 1);
        dst = mirror_open(context, default_config(), kinds.kinds[k], 2);
        selections();
        shapes(context);
        options();
        pools(context);
        empty_selections_succeed();
        mirror_close(&src);
        mirror_close(&dst);
    }
    kvlift_context_release(context);
    return 0;
}
