/* Layouts answer queries by their formulas, refuse bad configurations, and survive JSON. */
#include "support/mirror.h"

static void check_regions(const mirror *m, const kvlift_layout *layout) {
    kvlift_location at;
    kvlift_view view;
    for (uint32_t n = 0; n < 8 * 3 * 2; n++) {
        const uint32_t block = n / 6, layer = n / 2 % 3, role = n % 2;
        const size_t expected = mirror_region(m, block, layer, role);
        CHECK_OK(kvlift_pool_get_region(m->pool, block, layer, role, &view));
        CHECK(view.address == m->memory + expected && view.size == 128);
        CHECK_OK(kvlift_layout_get_region(layout, block, layer, role, &at));
        CHECK(m->starts[at.allocation] + at.offset == expected && at.size == 128);
    }
    CHECK_REFUSED(kvlift_pool_get_region(m->pool, 8, 0, 0, &view), KVLIFT_ERR_OUT_OF_RANGE,
                  "block is 8");
    CHECK_REFUSED(kvlift_pool_get_region(m->pool, 0, 3, 0, &view), KVLIFT_ERR_OUT_OF_RANGE,
                  "layers are 0 to 2");
    CHECK_REFUSED(kvlift_layout_get_region(layout, 0, 0, 2, &at), KVLIFT_ERR_OUT_OF_RANGE,
                  "role is 2");
}

static void check_round_trip(const kvlift_layout *layout, const kvlift_layout_config *config) {
    char *json = NULL;
    kvlift_layout *copy = NULL;
    kvlift_layout_config found = KVLIFT_LAYOUT_CONFIG_INIT;
    CHECK_OK(kvlift_layout_to_json(layout, &json));
    CHECK_OK(kvlift_layout_from_json(json, &copy));
    CHECK_OK(kvlift_layout_get_config(copy, &found));
    CHECK(memcmp(&found, config, sizeof found) == 0);
    kvlift_string_release(json);
    kvlift_layout_release(copy);
}

static void queries(kvlift_context *context, int32_t kind, int32_t head_order) {
    CASE("kind %d", kind);
    const bool contiguous = kind == KVLIFT_LAYOUT_FULLY_CONTIGUOUS;
    kvlift_layout_config config = default_config();
    config.kind = kind;
    config.head_order = head_order;
    config.num_layers = 3;
    config.alignment = 512;
    mirror m = mirror_open(context, config, KVLIFT_STORAGE_SYSTEM, 1);
    kvlift_layout *layout = NULL;
    kvlift_layout_info info = KVLIFT_LAYOUT_INFO_INIT;
    CHECK_OK(kvlift_pool_get_layout(m.pool, &layout));
    CHECK_OK(kvlift_layout_get_info(layout, &info));
    CHECK(info.num_blocks == 8 && info.num_layers == 3 && info.num_roles == 2 &&
          info.page_size == 4);
    CHECK(info.num_heads == 2 && info.block_bytes == 768 &&
          info.num_allocations == (contiguous ? 1 : 3));

    size_t size = 0;
    CHECK_OK(kvlift_layout_get_allocation_size(layout, info.num_allocations - 1, &size));
    CHECK(size == (contiguous ? 7 * 1024 + 768 : 8 * 256));
    CHECK_REFUSED(kvlift_layout_get_allocation_size(layout, info.num_allocations, &size),
                  KVLIFT_ERR_OUT_OF_RANGE, "allocation is");

    kvlift_view view = {NULL, 0};
    const kvlift_status status = kvlift_pool_get_block(m.pool, 5, &view);
    if (contiguous)
        CHECK(status == KVLIFT_OK && view.address == m.memory + m.lead + 5 * 1024 &&
              view.size == 768);
    else
        CHECK(status == KVLIFT_ERR_UNSUPPORTED && strstr(kvlift_last_error(), "not contiguous") &&
              !view.address);

    check_regions(&m, layout);
    check_layout(layout, &m.geometry);
    check_round_trip(layout, &config);
    kvlift_layout_release(layout);
    mirror_close(&m);
}

#define BAD_CONFIG(field, value, cause)                                                         \
    do {                                                                                        \
        kvlift_layout_config config = default_config();                                         \
        kvlift_layout *layout = NULL;                                                           \
        config.field = value;                                                                   \
        CHECK_REFUSED(kvlift_layout_new(&config, &layout), KVLIFT_ERR_INVALID_ARGUMENT, cause); \
        CHECK(layout == NULL && strstr(kvlift_last_error(), #field " is " #value));             \
    } while (0)

static void bad_configs(void) {
    BAD_CONFIG(kind, 3, "KVLIFT_LAYOUT_FULLY_CONTIGUOUS (0)");
    BAD_CONFIG(head_order, -1, "KVLIFT_HEAD_ORDER_HND (1)");
    BAD_CONFIG(num_blocks, 0, "at least 1");
    BAD_CONFIG(num_layers, 0, "at least 1");
    BAD_CONFIG(num_layers, 16385, "the limit is 16384");
    BAD_CONFIG(outer_dim, 3, "1 or 2");
    BAD_CONFIG(page_size, 0, "at least 1");
    BAD_CONFIG(inner_dim, 0, "at least 1");
    BAD_CONFIG(dtype_width_bytes, 3, "1, 2, 4 or 8");
    BAD_CONFIG(num_heads, 3, "divide inner_dim, 16");
    BAD_CONFIG(alignment, 48, "a power of two");
}

/* Format version 1, as stored. Every later release must read this text. */
static const char STORED[] =
    "{\"format\":\"kvlift.layout\",\"version\":1,\"kind\":\"layer_separate_outer_first\",\"num_blocks\":8,"
    "\"num_layers\":2,\"outer_dim\":2,\"page_size\":4,\"inner_dim\":16,\"dtype_width_bytes\":2,\"num_heads\":2,"
    "\"head_order\":\"hnd\",\"alignment\":1}";

/* Reads `STORED` with one part replaced. */
static kvlift_status read_edited(const char *old, const char *replacement) {
    char text[512], *printed = NULL;
    const char *at = strstr(STORED, old);
    snprintf(text, sizeof text, "%.*s%s%s", (int)(at - STORED), STORED, replacement,
             at + strlen(old));
    kvlift_layout *layout = NULL;
    const kvlift_status status = kvlift_layout_from_json(text, &layout);
    if (status == KVLIFT_OK)
        CHECK(kvlift_layout_to_json(layout, &printed) == KVLIFT_OK && strcmp(printed, STORED) == 0);
    kvlift_string_release(printed);
    kvlift_layout_release(layout);
    return status;
}

static void json(void) {
    CHECK_OK(read_edited("{", "{"));
    CHECK_OK(read_edited("{", "\xef\xbb\xbf\r\n{\r\n \"note\": [1],"));
    CHECK_REFUSED(read_edited(":1,", ":2,"), KVLIFT_ERR_BAD_FORMAT, "version is 2");
    CHECK_REFUSED(read_edited("kvlift.layout", "other"), KVLIFT_ERR_BAD_FORMAT,
                  "format is \"other\"");
    CHECK_REFUSED(read_edited("head_order", "head_ordr"), KVLIFT_ERR_BAD_FORMAT,
                  "missing field `head_order`");
    CHECK_REFUSED(read_edited("hnd", "dnh"), KVLIFT_ERR_BAD_FORMAT, "`dnh`");
    CHECK_REFUSED(read_edited(":8", ":4294967296"), KVLIFT_ERR_BAD_FORMAT, "4294967296");
    CHECK_REFUSED(read_edited("outer_dim\":2", "outer_dim\":5"), KVLIFT_ERR_BAD_FORMAT,
                  "outer_dim is 5");
    CHECK_REFUSED(read_edited("}", ""), KVLIFT_ERR_BAD_FORMAT, "EOF");
    CHECK_REFUSED(read_edited("{", "\xff{"), KVLIFT_ERR_BAD_FORMAT, "not UTF-8");
}

int main(void) {
    kvlift_context *context = new_context();
    for (int32_t n = 0; n < 6; n++) queries(context, n / 2, n % 2);
    bad_configs();
    json();
    kvlift_context_release(context);
    return 0;
}
