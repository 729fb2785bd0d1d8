/* What each operation does to a mirror's expected bytes. */
#include "blake3.h"
#include "mirror.h"

static kvlift_range or_all(const kvlift_range *given, size_t count) {
    return given ? *given : (kvlift_range){0, (uint32_t)count};
}

static size_t length(kvlift_range range) { return range.end - range.start; }

static size_t plane_count(const mirror *m, kvlift_blocks blocks) {
    return length(or_all(blocks.layers, m->geometry.layers)) *
           length(or_all(blocks.roles, m->geometry.roles));
}

/* What a selection takes of one plane. Its cells are numbered by token and then head. */
typedef struct cells {
    const kvlift_plane *plane;
    const uint32_t *ids;
    kvlift_range tokens, heads;
    uint32_t layer, page;
    size_t start, count, size;
} cells;

typedef struct cell {
    uint32_t block;
    size_t token, in_region, in_memory;
} cell;

/* The selected planes are numbered by layer and then role. */
static cells cells_of(const mirror *m, kvlift_blocks blocks, size_t number) {
    const geometry *g = &m->geometry;
    const kvlift_range roles = or_all(blocks.roles, g->roles),
                       heads = or_all(blocks.heads, g->heads);
    const kvlift_range tokens = or_all(blocks.tokens, blocks.count * g->page);
    const uint32_t layer =
        or_all(blocks.layers, g->layers).start + (uint32_t)(number / length(roles));
    const kvlift_plane *plane =
        plane_of(g, layer, roles.start + (uint32_t)(number % length(roles)));
    return (cells){plane,
                   blocks.ids,
                   tokens,
                   heads,
                   layer,
                   g->page,
                   m->starts[plane->allocation] + plane->offset,
                   plane->cell_bytes ? length(tokens) / plane->tokens_per_cell * length(heads) : 0,
                   plane->cell_bytes};
}

static cell cell_at(const cells *c, size_t number) {
    const kvlift_plane *p = c->plane;
    const size_t token = c->tokens.start + number / length(c->heads) * p->tokens_per_cell;
    const size_t head = c->heads.start + number % length(c->heads);
    const size_t in_region =
        token % c->page / p->tokens_per_cell * p->token_stride + head * p->head_stride;
    const uint32_t block = c->ids[token / c->page];
    return (cell){block, token, in_region, c->start + block * p->block_stride + in_region};
}

void for_each_moved_cell(const mirror *src, kvlift_blocks from, const mirror *dst, kvlift_blocks to,
                         void (*visit)(moved_cell, void *), void *state) {
    CHECK(plane_count(src, from) == plane_count(dst, to));
    for (size_t plane = 0; plane < plane_count(src, from); plane++) {
        const cells read = cells_of(src, from, plane), written = cells_of(dst, to, plane);
        CHECK(read.count == written.count && read.size == written.size);
        for (size_t n = 0; n < read.count; n++) {
            const cell a = cell_at(&read, n), b = cell_at(&written, n);
            if (a.block != KVLIFT_SKIPPED_ID && b.block != KVLIFT_SKIPPED_ID)
                visit((moved_cell){a.in_memory, b.in_memory, read.size}, state);
        }
    }
}

static void copy_cell(moved_cell c, void *state) {
    unsigned char **bytes = state;
    memcpy(bytes[1] + c.to, bytes[0] + c.from, c.size);
}

void expect_copy(const mirror *src, kvlift_blocks from, mirror *dst, kvlift_blocks to) {
    for_each_moved_cell(src, from, dst, to, copy_cell,
                        (unsigned char *[]){src->expected, dst->expected});
}

static void accept_allowed_bytes(moved_cell c, void *state) {
    unsigned char **bytes = state;
    for (size_t i = 0; i < c.size; i++) {
        const unsigned char found = bytes[2][c.to + i];
        if (found == 0 || found == bytes[0][c.from + i]) bytes[1][c.to + i] = found;
    }
}

void expect_failed_copy(const mirror *src, kvlift_blocks from, mirror *dst, kvlift_blocks to) {
    unsigned char *found = malloc(dst->size);
    raw_copy(dst->storage, found, dst->memory, dst->size);
    for_each_moved_cell(src, from, dst, to, accept_allowed_bytes,
                        (unsigned char *[]){src->expected, dst->expected, found});
    free(found);
}

void expect_fill(mirror *dst, kvlift_blocks blocks, const kvlift_fill_options *options) {
    for (size_t plane = 0; plane < plane_count(dst, blocks); plane++) {
        const cells written = cells_of(dst, blocks, plane);
        for (size_t n = 0; n < written.count; n++) {
            const cell c = cell_at(&written, n);
            for (size_t i = 0; i < written.size; i++) {
                const size_t sequence = c.block + written.layer + c.in_region + i;
                dst->expected[c.in_memory + i] =
                    (unsigned char)(options->pattern == KVLIFT_FILL_SEQUENCE ? sequence
                                                                             : options->value);
            }
        }
    }
}

void expect_anything(mirror *m, uint32_t block) {
    const kvlift_blocks blocks = BLOCKS(NULL, block);
    for (size_t plane = 0; plane < plane_count(m, blocks); plane++) {
        const cells all = cells_of(m, blocks, plane);
        if (all.count == 0) continue;
        const size_t first = cell_at(&all, 0).in_memory,
                     span = cell_at(&all, all.count - 1).in_region + all.size;
        unsigned char *found = malloc(span);
        raw_copy(m->storage, found, m->memory + first, span);
        for (size_t n = 0; n < all.count; n++) {
            const cell c = cell_at(&all, n);
            memcpy(m->expected + c.in_memory, found + c.in_region, all.size);
        }
        free(found);
    }
}

uint64_t selected_bytes(const mirror *m, kvlift_blocks blocks) {
    uint64_t bytes = 0;
    for (size_t plane = 0; plane < plane_count(m, blocks); plane++) {
        const cells selected = cells_of(m, blocks, plane);
        bytes += selected.count * selected.size;
    }
    return bytes;
}

kvlift_digest expected_digest(const mirror *m, kvlift_blocks blocks, size_t entry) {
    return moved_digest(m, blocks, entry, m, blocks);
}

kvlift_digest moved_digest(const mirror *m, kvlift_blocks blocks, size_t entry, const mirror *other,
                           kvlift_blocks others) {
    kvlift_range tokens = or_all(blocks.tokens, blocks.count * m->geometry.page);
    const size_t own_start = tokens.start, other_start = or_all(others.tokens, 0).start;
    const uint32_t first = (uint32_t)entry * m->geometry.page, end = first + m->geometry.page;
    if (tokens.start < first) tokens.start = first;
    if (tokens.end > end) tokens.end = end;
    if (tokens.end < tokens.start) tokens.end = tokens.start;
    blocks.tokens = &tokens;
    unsigned char *contents = malloc(selected_bytes(m, blocks) + 1);
    size_t size = 0;
    for (size_t plane = 0; plane < plane_count(m, blocks); plane++) {
        const cells read = cells_of(m, blocks, plane);
        for (size_t n = 0; n < read.count; n++) {
            const cell c = cell_at(&read, n);
            const uint32_t partner =
                others.ids[(c.token - own_start + other_start) / other->geometry.page];
            if (c.block == KVLIFT_SKIPPED_ID || partner == KVLIFT_SKIPPED_ID) continue;
            memcpy(contents + size, m->expected + c.in_memory, read.size);
            size += read.size;
        }
    }
    const kvlift_digest digest = plain_digest(contents, size);
    free(contents);
    return digest;
}

bool digests_match(const mirror *m, kvlift_blocks blocks, const kvlift_digest *digests) {
    size_t entry = 0;
    while (entry < blocks.count && same_digest(digests[entry], expected_digest(m, blocks, entry)))
        entry++;
    if (entry < blocks.count) fprintf(stderr, "digest %zu of %zu is wrong\n", entry, blocks.count);
    return entry == blocks.count;
}

void check_copy(const mirror *src, kvlift_blocks from, mirror *dst, kvlift_blocks to) {
    copy_and_wait(from, to, NULL);
    expect_copy(src, from, dst, to);
    CHECK(mirror_matches(dst) && mirror_matches(src));
}
