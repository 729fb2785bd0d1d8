#include "geometry.h"

const kvlift_plane *plane_of(const geometry *g, uint32_t layer, uint32_t role) {
    return &g->planes[layer * g->roles + role];
}

geometry geometry_of(kvlift_layout_config c) {
    const bool contiguous = c.kind == KVLIFT_LAYOUT_FULLY_CONTIGUOUS,
               nhd = c.head_order == KVLIFT_HEAD_ORDER_NHD;
    geometry g = {.blocks = c.num_blocks,
                  .layers = c.num_layers,
                  .roles = c.outer_dim,
                  .page = c.page_size,
                  .heads = c.num_heads ? c.num_heads : 1,
                  .allocations = contiguous ? 1 : c.num_layers};
    CHECK(g.layers * g.roles <= MOST_PLANES);
    const uint64_t cell = (uint64_t)c.inner_dim / g.heads * c.dtype_width_bytes,
                   region = cell * g.heads * g.page;
    const uint64_t alignment = c.alignment ? c.alignment : 1;
    for (uint32_t n = 0; n < g.layers * g.roles; n++) {
        const uint64_t role = n % g.roles;
        uint64_t offset = n * region,
                 stride = (region * g.layers * g.roles + alignment - 1) / alignment * alignment;
        if (c.kind == KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST) {
            offset = role * region;
            stride = g.roles * region;
        }
        if (c.kind == KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST) {
            offset = role * g.blocks * region;
            stride = region;
        }
        g.planes[n] = (kvlift_plane){.allocation = contiguous ? 0 : n / g.roles,
                                     .dtype = c.dtype,
                                     .offset = offset,
                                     .cell_bytes = cell,
                                     .block_stride = (g.blocks > 1) * stride,
                                     .token_stride = (g.page > 1) * (nhd ? g.heads * cell : cell),
                                     .head_stride = (g.heads > 1) * (nhd ? cell : g.page * cell),
                                     .tokens_per_cell = 1};
        g.sizes[g.planes[n].allocation] = offset + (g.blocks - 1) * stride + region;
    }
    return g;
}

static const char AXES[] = "BLFTH";
enum { BLOCK, LAYER, ROLE, TOKEN, HEAD };

typedef struct walk {
    geometry *g;
    const tensor *tensor;
    kvlift_range extents[5];
    uint32_t at[5];
    uint64_t next_byte;
} walk;

/* A plane's first cell gives its offset and that cell's neighbours its strides. The rest must fit
 * them. */
static void place_cell(walk *w) {
    const role_cells *cells = &w->tensor->roles[w->at[ROLE]];
    const uint32_t span = cells->tokens_per_cell ? cells->tokens_per_cell : 1;
    if (w->at[TOKEN] % span) return;
    const uint64_t block = w->at[BLOCK], row = w->at[TOKEN] / span, head = w->at[HEAD];
    const uint32_t number = w->at[LAYER] * w->g->roles + cells->role;
    kvlift_plane *p = &w->g->planes[number];
    if (w->g->lacks[number]) {
        *p = ABSENT_PLANE;
        return;
    }
    if (block + row + head == 0)
        *p = (kvlift_plane){.allocation = w->g->allocations - 1,
                            .dtype = cells->dtype,
                            .offset = w->next_byte,
                            .cell_bytes = cells->cell_bytes,
                            .tokens_per_cell = span};
    if (block + row + head == 1)
        *(block ? &p->block_stride
          : row ? &p->token_stride
                : &p->head_stride) = w->next_byte - p->offset;
    CHECK(w->next_byte ==
          p->offset + block * p->block_stride + row * p->token_stride + head * p->head_stride);
    w->g->sizes[p->allocation] = w->next_byte += cells->cell_bytes;
}

/* An allocation whose planes are all absent does not exist. */
static void drop_empty_allocation(geometry *g) {
    if (g->allocations && g->sizes[g->allocations - 1] == 0) g->allocations--;
}

static void start_allocation(walk *w) {
    drop_empty_allocation(w->g);
    w->g->allocations++;
    w->next_byte = w->tensor->lead;
}

static void walk_from(walk *w, size_t place) {
    const char letter = w->tensor->order[place];
    if (!letter) {
        place_cell(w);
    } else if (letter == '|') {
        start_allocation(w);
        walk_from(w, place + 1);
    } else {
        const size_t axis = (size_t)(strchr(AXES, letter) - AXES);
        for (w->at[axis] = w->extents[axis].start; w->at[axis] < w->extents[axis].end;
             w->at[axis]++) {
            const uint64_t least_end = w->next_byte + (axis == BLOCK ? w->tensor->block_stride : 0);
            const bool separate = strchr(w->tensor->order + place, '|');
            walk_from(w, place + 1);
            w->next_byte += w->tensor->padding[place];
            if (!separate && w->next_byte < least_end) w->next_byte = least_end;
        }
    }
}

void add_tensor(geometry *g, const tensor *t) {
    CHECK(g->layers * g->roles <= MOST_PLANES);
    uint32_t roles = 0;
    while (roles < MOST_ROLES && t->roles[roles].cell_bytes) roles++;
    const kvlift_range layers = t->layers.end ? t->layers : (kvlift_range){0, g->layers};
    walk w = {.g = g,
              .tensor = t,
              .extents = {{0, g->blocks}, layers, {0, roles}, {0, g->page}, {0, g->heads}}};
    if (t->appended) w.next_byte = g->sizes[g->allocations - 1] + t->lead;
    else if (!strchr(t->order, '|')) start_allocation(&w);
    walk_from(&w, 0);
    drop_empty_allocation(g);
}

kvlift_planes_config planes_config_of(const geometry *g) {
    return (kvlift_planes_config){sizeof(kvlift_planes_config),
                                  g->blocks,
                                  g->layers,
                                  g->roles,
                                  g->page,
                                  g->heads,
                                  g->planes,
                                  g->sizes,
                                  g->allocations,
                                  0};
}

kvlift_layout *layout_of(const geometry *g) {
    const kvlift_planes_config config = planes_config_of(g);
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_from_planes(&config, &layout));
    return layout;
}

static void check_reports(const kvlift_layout *layout, const geometry *g) {
    kvlift_layout_info info = KVLIFT_LAYOUT_INFO_INIT;
    CHECK_OK(kvlift_layout_get_info(layout, &info));
    CHECK(info.num_blocks == g->blocks && info.num_layers == g->layers &&
          info.num_roles == g->roles);
    CHECK(info.page_size == g->page && info.num_heads == g->heads &&
          info.num_allocations == g->allocations);
    uint64_t block_bytes = 0;
    for (uint32_t n = 0; n < g->layers * g->roles; n++) {
        const kvlift_plane *wanted = &g->planes[n];
        kvlift_plane found;
        CHECK_OK(kvlift_layout_get_plane(layout, n / g->roles, n % g->roles, &found));
        CHECK(found.allocation == wanted->allocation && found.offset == wanted->offset &&
              found.dtype == wanted->dtype);
        CHECK(found.cell_bytes == wanted->cell_bytes &&
              found.tokens_per_cell == wanted->tokens_per_cell);
        CHECK(found.block_stride == wanted->block_stride &&
              found.token_stride == wanted->token_stride);
        CHECK(found.head_stride == wanted->head_stride && found.reserved == 0);
        block_bytes += g->page / wanted->tokens_per_cell * g->heads * wanted->cell_bytes;
    }
    CHECK(info.block_bytes == block_bytes);
    for (uint32_t i = 0; i < g->allocations; i++) {
        size_t size = 0;
        CHECK(kvlift_layout_get_allocation_size(layout, i, &size) == KVLIFT_OK &&
              size == g->sizes[i]);
    }
}

void check_layout(const kvlift_layout *layout, const geometry *g) {
    char *json = NULL;
    kvlift_layout *copy = NULL;
    check_reports(layout, g);
    CHECK_OK(kvlift_layout_to_json(layout, &json));
    CHECK_OK(kvlift_layout_from_json(json, &copy));
    check_reports(copy, g);
    kvlift_string_release(json);
    kvlift_layout_release(copy);
}
