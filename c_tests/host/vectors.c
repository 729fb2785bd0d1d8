/* Digests are the official BLAKE3 test vectors', read from the file that KVLIFT_BLAKE3_VECTORS
 * names. */
#include "support/blake3.h"
#include "support/mirror.h"
#include "support/storages.h"

static char *read_text(const char *path) {
    static char text[1 << 20];
    FILE *file = fopen(path, "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) > 0);
    fclose(file);
    return text;
}

/* Hashes bytes i mod 251, laid out as one block of `layers` separate regions. */
static void check_vector(kvlift_context *context, int32_t storage, uint32_t length, uint32_t layers,
                         const char *expected) {
    CASE("%u bytes in %u layers of storage %d", length, layers, storage);
    kvlift_layout_config config = KVLIFT_LAYOUT_CONFIG_INIT;
    config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST;
    config.outer_dim = config.page_size = config.dtype_width_bytes = 1;
    config.num_blocks = 2;
    config.num_layers = layers;
    config.inner_dim = length / layers;
    mirror m = mirror_open(context, config, storage, length);
    for (uint32_t i = 0; i < length; i++)
        m.expected[mirror_region(&m, 1, i / config.inner_dim, 0) + i % config.inner_dim] = i % 251;
    mirror_store(&m);

    kvlift_digest digest;
    char hex[KVLIFT_DIGEST_HEX_SIZE];
    CHECK_OK(kvlift_checksum(&BLOCKS(m.pool, 1), NULL, &digest));
    CHECK_OK(kvlift_digest_to_hex(&digest, hex));
    CHECK(strlen(hex) == 64 && memcmp(hex, expected, 64) == 0 && mirror_matches(&m));
    mirror_close(&m);
}

/* The other suites rely on the model's hash. */
static void check_model(uint32_t length, const char *expected) {
    CASE("the model's hash of %u bytes", length);
    unsigned char *bytes = malloc(length + 1);
    for (uint32_t i = 0; i < length; i++) bytes[i] = i % 251;
    const kvlift_digest digest = plain_digest(bytes, length);
    char hex[KVLIFT_DIGEST_HEX_SIZE];
    CHECK(kvlift_digest_to_hex(&digest, hex) == KVLIFT_OK && strcmp(hex, expected) == 0);
    free(bytes);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    const char *path = getenv("KVLIFT_BLAKE3_VECTORS");
    if (!path) skip("KVLIFT_BLAKE3_VECTORS does not name BLAKE3's test_vectors.json");
    kvlift_context *context = new_context();

    unsigned lengths = 0;
    for (const char *at = read_text(path); (at = strstr(at, "\"input_len\":")); at++) {
        unsigned length;
        char expected[65];
        CHECK(sscanf(at, "\"input_len\": %u , \"hash\": \"%64[0-9a-f]", &length, expected) == 2);
        lengths += length > 0;
        check_model(length, expected);
        for (size_t k = 0; k < kinds.count; k++)
            for (uint32_t layers = 1; layers <= 9 && layers <= length; layers++)
                if (length % layers == 0)
                    check_vector(context, kinds.kinds[k], length, layers, expected);
    }
    CHECK(lengths >= 34);
    kvlift_context_release(context);
    return 0;
}
