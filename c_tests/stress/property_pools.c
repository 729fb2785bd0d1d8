#include "property_pools.h"

#include "support/peer.h"

enum { MOST_SELECTED = 1 << 20, MANY_LAYERS = 10 };

/* One shape with many layers is enough, since each of its allocations in a file takes descriptors.
 */
static shape modest_shape(bool is_first) {
    for (;;) {
        const shape s = random_shape();
        if (shape_bytes(&s) <= MOST_SELECTED && (is_first || s.layers < MANY_LAYERS)) return s;
    }
}

static bool may_have(const pool_set *set, const setup *the, int32_t storage, bool is_remote) {
    if (is_remote && storage == KVLIFT_STORAGE_FILE) return false;
    return the->direct || storage != KVLIFT_STORAGE_DEVICE || is_remote == set->peer_has_gpu;
}

/* Another handle to the same cells. */
static void make_twin(drawn_pool *twin, const drawn_pool *original) {
    twin->side = original->side;
    mirror *m = &twin->side.mirror;
    kvlift_memory *memories[MOST_PLANES];
    for (uint32_t i = 0; i < m->geometry.allocations; i++)
        CHECK_OK(kvlift_pool_get_memory(m->pool, i, &memories[i]));
    kvlift_layout *layout = layout_of(&m->geometry);
    CHECK_OK(kvlift_pool_new(layout, memories, m->geometry.allocations, &m->pool));
    kvlift_layout_release(layout);
    for (uint32_t i = 0; i < m->geometry.allocations; i++) kvlift_memory_release(memories[i]);
    m->expected = NULL;
}

static void share_model(mirror *original, mirror *alias) {
    original->size = alias->size = original->size > alias->size ? original->size : alias->size;
    free(original->expected);
    free(alias->expected);
    original->expected = alias->expected = malloc(original->size);
    raw_copy(original->storage, original->expected, original->memory, original->size);
}

void draw_pools(pool_set *set, const setup *the) {
    const uint32_t chosen = below(2);
    set->context = the->contexts[chosen];
    set->count = 0;
    set->peer_has_gpu = the->direct || (the->nixl && the->kinds.gpu && one_in(4));
    size_t used[2][4] = {{0}}, kind = 0, start = 0;
    for (uint32_t n = 0, shapes = between(1, MOST_SHAPES); n < shapes; n++) {
        set->shapes[n] = modest_shape(n == 0);
        for (uint32_t i = 0, pools = between(2, 3); i < pools; i++) {
            drawn_pool *p = &set->pools[set->count++];
            p->shape = &set->shapes[n];
            p->is_alias = i == 2 && one_in(2);
            if (p->is_alias) {
                p->is_remote = p[-1].is_remote;
            } else {
                do {
                    kind = below((uint32_t)the->kinds.count);
                    p->is_remote = the->nixl && i > 0 && one_in(2);
                } while (!may_have(set, the, the->kinds.kinds[kind], p->is_remote));
                start = used[i > 0][kind];
            }
            if (p->is_alias && one_in(2)) make_twin(p, p - 1);
            else
                random_side(&p->side, the->contexts[chosen ^ p->is_remote], *p->shape,
                            the->kinds.kinds[kind], (char *)the->arenas[i > 0][kind] + start,
                            ARENA - start, false);
            if (p->is_alias) share_model(&p[-1].side.mirror, &p->side.mirror);
            used[i > 0][kind] = start + (p->side.mirror.size + 4095) / 4096 * 4096;
        }
    }
    for (drawn_pool *p = set->pools; p < set->pools + set->count; p++) {
        kvlift_pool *own = p->side.mirror.pool;
        p->side.given.pool =
            p->is_remote ? import_pool(set->context, the->contexts[!chosen], own, NULL) : own;
        p->uses = p->is_alias ? p[-1].uses : malloc(p->side.mirror.size);
    }
}

void close_pools(pool_set *set) {
    for (drawn_pool *p = set->pools; p < set->pools + set->count; p++) {
        if (p->is_remote) kvlift_pool_release((kvlift_pool *)p->side.given.pool);
        if (p->is_alias) p->side.mirror.expected = NULL;
        else free(p->uses);
        mirror_close(&p->side.mirror);
    }
}
