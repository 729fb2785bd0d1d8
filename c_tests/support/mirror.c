#include "mirror.h"

/* In a file it is a whole sector, so that a pool can use direct I/O. */
static size_t guard_size(int32_t storage) { return storage == KVLIFT_STORAGE_FILE ? 4096 : 256; }

kvlift_layout_config default_config(void) {
    kvlift_layout_config config = KVLIFT_LAYOUT_CONFIG_INIT;
    config.num_blocks = 8;
    config.num_layers = 2;
    config.outer_dim = 2;
    config.page_size = 4;
    config.num_heads = 2;
    config.inner_dim = 16;
    config.dtype_width_bytes = 2;
    return config;
}

kvlift_layout_config sized_config(uint32_t blocks, uint32_t block_bytes) {
    kvlift_layout_config config = default_config();
    config.num_blocks = blocks;
    config.inner_dim = block_bytes / 32;
    return config;
}

kvlift_blocks first_blocks(const kvlift_pool *pool, size_t count) {
    static uint32_t ids[4096];
    CHECK(count <= COUNT(ids));
    for (uint32_t i = 0; i < count; i++) ids[i] = i;
    return (kvlift_blocks){.pool = pool, .ids = ids, .count = count};
}

uint64_t next_random(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return *state;
}

static size_t allocation_count(const kvlift_layout_config *c) {
    return c->kind == KVLIFT_LAYOUT_FULLY_CONTIGUOUS ? 1 : c->num_layers;
}

static size_t head_count(const kvlift_layout_config *c) { return c->num_heads ? c->num_heads : 1; }

static size_t cell_size(const kvlift_layout_config *c) { return c->inner_dim / head_count(c) * c->dtype_width_bytes; }

static size_t region_size(const kvlift_layout_config *c) { return cell_size(c) * head_count(c) * c->page_size; }

static size_t region_offset(const kvlift_layout_config *c, size_t block, size_t layer, size_t role) {
    const size_t region = region_size(c), alignment = c->alignment ? c->alignment : 1;
    const size_t stride = (region * c->num_layers * c->outer_dim + alignment - 1) / alignment * alignment;
    if (c->kind == KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST) return (block * c->outer_dim + role) * region;
    if (c->kind == KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST) return (role * c->num_blocks + block) * region;
    return block * stride + (layer * c->outer_dim + role) * region;
}

static size_t allocation_size(const kvlift_layout_config *c) {
    return region_offset(c, c->num_blocks - 1, c->num_layers - 1, c->outer_dim - 1) + region_size(c);
}

size_t mirror_region(const mirror *m, uint32_t block, uint32_t layer, uint32_t role) {
    const size_t allocation = allocation_count(&m->config) == 1 ? 0 : layer;
    return m->lead + allocation * m->pitch + region_offset(&m->config, block, layer, role);
}

kvlift_pool *pool_over(kvlift_context *context, kvlift_layout_config config, int32_t storage, void *first,
                       size_t size, size_t pitch) {
    const size_t count = allocation_count(&config);
    kvlift_memory **memories = calloc(count, sizeof *memories);
    kvlift_layout *layout = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    for (size_t i = 0; i < count; i++) memories[i] = raw_register(context, storage, (char *)first + i * pitch, size);
    CHECK_OK(kvlift_pool_new(layout, memories, count, &pool));
    for (size_t i = 0; i < count; i++) kvlift_memory_release(memories[i]);
    kvlift_layout_release(layout);
    free(memories);
    return pool;
}

static size_t memory_size(const kvlift_layout_config *c, int32_t storage, size_t shift, size_t gap) {
    return 2 * guard_size(storage) + shift + allocation_count(c) * (allocation_size(c) + gap);
}

mirror mirror_open_in(kvlift_context *context, kvlift_layout_config config, int32_t storage, uint64_t seed,
                      void *memory, size_t capacity, size_t shift, size_t gap) {
    mirror m = {.config = config, .storage = storage, .memory = memory, .size = memory_size(&config, storage, shift, gap),
                .lead = guard_size(storage) + shift, .pitch = allocation_size(&config) + gap};
    CHECK(m.size <= capacity && (m.expected = malloc(m.size + 8)));
    seed = seed * UINT64_C(0x9e3779b97f4a7c15) | 1;
    for (size_t i = 0; i < m.size; i += 8) memcpy(m.expected + i, &(uint64_t){next_random(&seed)}, 8);
    raw_copy(storage, m.memory, m.expected, m.size);
    m.pool = pool_over(context, config, storage, m.memory + m.lead, allocation_size(&config), m.pitch);
    return m;
}

mirror mirror_open(kvlift_context *context, kvlift_layout_config config, int32_t storage, uint64_t seed) {
    const size_t gap = guard_size(storage), size = memory_size(&config, storage, 0, gap);
    mirror m = mirror_open_in(context, config, storage, seed, raw_allocate(storage, size), size, 0, gap);
    m.owns_memory = true;
    return m;
}

void mirror_close(mirror *m) {
    kvlift_pool_release(m->pool);
    if (m->owns_memory) raw_free(m->storage, m->memory);
    free(m->expected);
}

/* A selection with its defaults filled in. Its cells are numbered by layer, role, token and head. */
typedef struct cells {
    const mirror *mirror;
    const uint32_t *ids;
    kvlift_range axes[4];
    size_t count, size;
} cells;

typedef struct cell {
    uint32_t block, layer;
    size_t in_region, in_memory;
} cell;

static cells cells_of(const mirror *m, kvlift_blocks blocks) {
    const kvlift_layout_config *c = &m->config;
    const kvlift_range *given[] = {blocks.layers, blocks.roles, blocks.tokens, blocks.heads};
    const size_t all[] = {c->num_layers, c->outer_dim, blocks.count * c->page_size, head_count(c)};
    cells made = {.mirror = m, .ids = blocks.ids, .count = 1, .size = cell_size(c)};
    for (int axis = 0; axis < 4; axis++) {
        made.axes[axis] = given[axis] ? *given[axis] : (kvlift_range){0, (uint32_t)all[axis]};
        made.count *= made.axes[axis].end - made.axes[axis].start;
    }
    return made;
}

static cell cell_at(const cells *cells, size_t number) {
    const kvlift_layout_config *c = &cells->mirror->config;
    uint32_t at[4];
    for (int axis = 3; axis >= 0; axis--) {
        const size_t length = cells->axes[axis].end - cells->axes[axis].start;
        at[axis] = cells->axes[axis].start + (uint32_t)(number % length);
        number /= length;
    }
    const uint32_t block = cells->ids[at[2] / c->page_size];
    const size_t token = at[2] % c->page_size, head = at[3];
    const size_t index = c->head_order == KVLIFT_HEAD_ORDER_NHD ? token * head_count(c) + head : head * c->page_size + token;
    return (cell){block, at[0], index * cells->size, mirror_region(cells->mirror, block, at[0], at[1]) + index * cells->size};
}

void expect_copy(const mirror *src, kvlift_blocks from, mirror *dst, kvlift_blocks to) {
    const cells read = cells_of(src, from), written = cells_of(dst, to);
    CHECK(read.count == written.count && read.size == written.size);
    for (size_t n = 0; n < read.count; n++) {
        const size_t a = cell_at(&read, n).in_memory, b = cell_at(&written, n).in_memory;
        for (size_t i = 0; i < read.size; i++) dst->expected[b + i] = src->expected[a + i];
    }
}

void expect_fill(mirror *dst, kvlift_blocks blocks, const kvlift_fill_options *options) {
    const cells written = cells_of(dst, blocks);
    for (size_t n = 0; n < written.count; n++) {
        const cell c = cell_at(&written, n);
        for (size_t i = 0; i < written.size; i++) {
            const size_t sequence = c.block + c.layer + c.in_region + i;
            dst->expected[c.in_memory + i] = (unsigned char)(options->pattern == KVLIFT_FILL_SEQUENCE ? sequence : options->value);
        }
    }
}

size_t expected_contents(const mirror *m, kvlift_blocks blocks, size_t entry, unsigned char *contents) {
    kvlift_range tokens = cells_of(m, blocks).axes[2];
    const uint32_t first = (uint32_t)entry * m->config.page_size, end = first + m->config.page_size;
    if (tokens.start < first) tokens.start = first;
    if (tokens.end > end) tokens.end = end;
    if (tokens.start >= tokens.end) return 0;
    blocks.tokens = &tokens;
    const cells read = cells_of(m, blocks);
    for (size_t n = 0; n < read.count; n++) memcpy(contents + n * read.size, m->expected + cell_at(&read, n).in_memory, read.size);
    return read.count * read.size;
}

void expect_anything(mirror *m, uint32_t block) {
    for (uint32_t plane = 0; plane < m->config.num_layers * m->config.outer_dim; plane++) {
        const size_t at = mirror_region(m, block, plane / m->config.outer_dim, plane % m->config.outer_dim);
        raw_copy(m->storage, m->expected + at, m->memory + at, region_size(&m->config));
    }
}

bool mirror_matches(const mirror *m) {
    unsigned char *found = malloc(m->size);
    raw_copy(m->storage, found, m->memory, m->size);
    size_t at = memcmp(found, m->expected, m->size) ? 0 : m->size;
    while (at < m->size && found[at] == m->expected[at]) at++;
    if (at < m->size) fprintf(stderr, "byte %zu of %zu is 0x%02x, not 0x%02x\n", at, m->size, found[at], m->expected[at]);
    free(found);
    return at == m->size;
}
