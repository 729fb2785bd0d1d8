#include "packed.h"

/* A cell of block 0. */
typedef struct cell {
    const kvlift_plane *source;
    kvlift_plane *packed;
    uint64_t address, row, head;
    /* It is its plane's last. */
    bool last;
} cell;

static int by_source_address(const void *left, const void *right) {
    const cell *a = left, *b = right;
    if (a->source->allocation != b->source->allocation)
        return a->source->allocation < b->source->allocation ? -1 : 1;
    return a->address < b->address ? -1 : 1;
}

static size_t list_layer(const geometry *source, geometry *packed, uint32_t layer, cell *cells) {
    size_t count = 0;
    for (uint32_t role = 0; role < source->roles; role++) {
        const kvlift_plane *p = plane_of(source, layer, role);
        kvlift_plane *to = &packed->planes[layer * source->roles + role];
        *to = (kvlift_plane){
            .dtype = p->dtype, .cell_bytes = p->cell_bytes, .tokens_per_cell = p->tokens_per_cell};
        const uint64_t total =
            p->cell_bytes ? source->page / p->tokens_per_cell * source->heads : 0;
        for (uint64_t n = 0; n < total; n++) {
            const uint64_t row = n / source->heads, head = n % source->heads;
            const uint64_t address = p->offset + row * p->token_stride + head * p->head_stride;
            cells[count++] = (cell){p, to, address, row, head, n == total - 1};
        }
    }
    qsort(cells, count, sizeof *cells, by_source_address);
    return count;
}

/* The bytes from `first` up to where every plane that has started has also ended. */
static uint64_t interleaved_bytes(const cell *first) {
    uint64_t bytes = 0;
    int open = 0;
    const cell *c = first;
    do {
        open += (c->row + c->head == 0) - c->last;
        bytes += c++->source->cell_bytes;
    } while (open);
    return bytes;
}

static bool follows(const cell *previous, const cell *c) {
    return previous->source && previous->source->allocation == c->source->allocation &&
           previous->source->block_stride == c->source->block_stride &&
           previous->address + previous->source->cell_bytes == c->address;
}

/* A plane's first cell gives its offset and that cell's neighbours its strides. */
static void place(const cell *c, uint64_t at) {
    kvlift_plane *p = c->packed;
    if (c->row + c->head == 0) p->offset = at;
    if (c->row + c->head == 1) *(c->row ? &p->token_stride : &p->head_stride) = at - p->offset;
    CHECK(at == p->offset + c->row * p->token_stride + c->head * p->head_stride);
}

static uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

packing packing_of(const geometry *source, uint32_t blocks) {
    packing result = {.geometry = {.blocks = blocks,
                                   .layers = source->layers,
                                   .roles = source->roles,
                                   .page = source->page,
                                   .heads = source->heads,
                                   .allocations = 1}};
    geometry *g = &result.geometry;
    cell *cells = malloc(sizeof *cells * g->roles * g->page * g->heads), previous = {0};
    uint64_t end = 0, unbroken_until = 0, widest = 1;
    for (uint32_t layer = 0; layer < g->layers; layer++) {
        const size_t count = list_layer(source, g, layer, cells);
        for (const cell *c = cells; c < cells + count; previous = *c++) {
            if (end == unbroken_until) {
                const uint64_t bytes = interleaved_bytes(c);
                uint64_t width = 16;
                while (bytes % width) width /= 2;
                if (!follows(&previous, c)) end = round_up(end, width);
                if (end % width == 0 && width > widest) widest = width;
                unbroken_until = end + bytes;
            }
            result.runs += !follows(&previous, c);
            place(c, end);
            end += c->source->cell_bytes;
        }
    }
    free(cells);
    const uint64_t stride = round_up(end, 16 * round_up(end, 4096) <= 17 * end ? 4096 : widest);
    for (uint32_t plane = 0; plane < g->layers * g->roles; plane++)
        if (g->planes[plane].cell_bytes && blocks > 1) g->planes[plane].block_stride = stride;
    g->sizes[0] = (blocks - 1) * stride + end;
    return result;
}

mirror mirror_like(kvlift_context *context, const mirror *source, uint32_t blocks, int32_t storage,
                   uint64_t seed) {
    const packing expected = packing_of(&source->geometry, blocks);
    kvlift_layout *layout = NULL, *packed = NULL;
    CHECK_OK(kvlift_pool_get_layout(source->pool, &layout));
    CHECK_OK(kvlift_layout_like(layout, blocks, &packed));
    kvlift_layout_release(layout);
    check_layout(packed, &expected.geometry);
    return mirror_of(context, &expected.geometry, packed, storage, seed, NULL);
}
