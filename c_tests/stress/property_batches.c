#include "property_batches.h"

enum { LAYERS, ROLES, TOKENS, HEADS, AXES };
enum { READ = 1, WRITTEN = 2 };

/* One end of a copy marks the bytes that it uses. */
typedef struct marking {
    unsigned char *uses;
    bool writes, overlaps;
} marking;

static void mark(moved_cell c, void *state) {
    marking *m = state;
    for (unsigned char *use = m->uses + c.from; use < m->uses + c.from + c.size; use++) {
        m->overlaps |= m->writes ? *use : *use & WRITTEN;
        *use |= m->writes ? WRITTEN : READ;
    }
}

static bool has_overlap(const drawn_batch *b, const pool_set *set) {
    for (const drawn_pool *p = set->pools; p < set->pools + set->count; p++)
        memset(p->uses, 0, p->side.mirror.size);
    marking m = {0};
    for (size_t i = 0; i < b->count && !m.overlaps; i++) {
        const mirror *mirrors[] = {b->copies[i].src, b->copies[i].dst};
        const kvlift_blocks blocks[] = {b->copies[i].from, b->copies[i].to};
        for (int end = 0; end < 2; end++) {
            m.uses = b->pools[i][end]->uses;
            m.writes = end;
            for_each_moved_cell(mirrors[end], blocks[end], mirrors[!end], blocks[!end], mark, &m);
        }
    }
    return m.overlaps;
}

static uint32_t length(kvlift_range range) { return range.end - range.start; }

static uint32_t unit_of(const shape *s, int axis) { return axis == TOKENS ? s->grain : 1; }

/* Takes a part of some axes. The two ends take different parts where their cells allow it. */
static void narrow(kvlift_range ranges[2][AXES], const shape *s) {
    for (int axis = 0; axis < AXES; axis++) {
        if (!one_in(axis == TOKENS ? 2 : 4)) continue;
        const uint32_t unit = unit_of(s, axis), all = length(ranges[0][axis]) / unit,
                       kept = between(1, all);
        const bool are_alike = axis >= TOKENS || (s->uniform && !s->absent);
        uint32_t offset = 0;
        for (int end = 0; end < 2; end++) {
            if (end == 0 || (are_alike && one_in(2)))
                offset = one_in(3) ? 0 : below(all - kept + 1);
            ranges[end][axis].start += offset * unit;
            ranges[end][axis].end = ranges[end][axis].start + kept * unit;
        }
    }
}

static void skip_some(uint32_t *ids, size_t count) {
    const uint32_t rarity = one_in(10) ? 1 : 4;
    for (size_t i = 0; i < count; i++)
        if (one_in(rarity)) ids[i] = KVLIFT_SKIPPED_ID;
}

/* At times, an axis that is wholly selected is given as NULL. */
static kvlift_blocks selection(const drawn_pool *p, const uint32_t *ids, uint32_t count,
                               const kvlift_range ranges[AXES]) {
    const geometry *g = &p->side.mirror.geometry;
    const uint32_t extents[] = {g->layers, g->roles, count * g->page, g->heads};
    const kvlift_range *given[AXES];
    for (int axis = 0; axis < AXES; axis++)
        given[axis] = length(ranges[axis]) == extents[axis] && !one_in(4) ? NULL : &ranges[axis];
    return (kvlift_blocks){p->side.given.pool, ids, count, given[0], given[1], given[2], given[3]};
}

/* Adds a copy between two pools, cut along one axis into up to MOST_PIECES copies of the same
 * blocks. */
static void add_group(drawn_batch *b, uint32_t *ids[2], pool_set *set, bool may_skip,
                      bool pieces_may_overlap) {
    drawn_pool *ends[2];
    do {
        for (int end = 0; end < 2; end++) ends[end] = &set->pools[below(set->count)];
    } while (ends[0]->shape != ends[1]->shape || (ends[0]->is_remote && ends[1]->is_remote) ||
             (ends[0] == ends[1] && one_in(2)));
    const shape *s = ends[0]->shape;
    kvlift_range whole[2][AXES];
    for (int end = 0; end < 2; end++) memcpy(whole[end], ends[end]->side.ranges, sizeof whole[end]);
    if (!one_in(3)) narrow(whole, s);

    const bool same_ids = ends[0] == ends[1] && one_in(2);
    uint32_t counts[2];
    for (int end = 0; end < 2; end++) {
        const geometry *g = &ends[end]->side.mirror.geometry;
        counts[end] = (whole[end][TOKENS].end + g->page - 1) / g->page;
        counts[end] += counts[end] < g->blocks && one_in(8);
        ids[end] = realloc(ids[end], g->blocks * sizeof *ids[end]);
        if (end == 1 && same_ids) memcpy(ids[1], ids[0], g->blocks * sizeof *ids[1]);
        else random_ids(ids[end], counts[end], g->blocks, end == 0 && !same_ids);
    }
    for (int end = 0; end < 2; end++)
        if (may_skip && one_in(2)) skip_some(ids[end], counts[end]);

    const int axis = (int)below(AXES);
    const uint32_t unit = unit_of(s, axis), units = length(whole[0][axis]) / unit;
    for (uint32_t first = 0, piece = 1; first < units; piece++) {
        const uint32_t last = piece == MOST_PIECES || one_in(3) ? units : between(first + 1, units);
        const size_t i = b->count++;
        memcpy(b->ranges[i], whole, sizeof whole);
        for (int end = 0; end < 2; end++) {
            const uint32_t start = whole[end][axis].start;
            b->ranges[i][end][axis] = (kvlift_range){start + first * unit, start + last * unit};
            b->pools[i][end] = ends[end];
        }
        b->copies[i] = (modelled_copy){&ends[0]->side.mirror, &ends[1]->side.mirror,
                                       selection(ends[0], ids[0], counts[0], b->ranges[i][0]),
                                       selection(ends[1], ids[1], counts[1], b->ranges[i][1])};
        first = last - (last < units && pieces_may_overlap && one_in(4));
    }
}

void draw_batch(drawn_batch *out, pool_set *set, bool may_skip) {
    const bool may_overlap = one_in(4);
    memset(out, 0, sizeof *out);
    for (uint32_t group = 0, groups = between(1, MOST_GROUPS); group < groups && !out->overlaps;
         group++) {
        const size_t before = out->count;
        for (int tries = 0; out->count == before && (tries < 3 || before == 0); tries++) {
            add_group(out, out->ids[group], set, may_skip, may_overlap);
            const bool overlaps = has_overlap(out, set);
            if (overlaps && !may_overlap) out->count = before;
            else out->overlaps = overlaps;
        }
    }
}

void free_batch(drawn_batch *b) {
    for (size_t i = 0; i < 2 * MOST_GROUPS; i++) free(b->ids[i / 2][i % 2]);
}

void print_batch(const drawn_batch *b, const pool_set *set) {
    for (size_t i = 0; i < 2 * b->count; i++) {
        const drawn_pool *p = b->pools[i / 2][i % 2];
        const geometry *g = &p->side.mirror.geometry;
        const kvlift_blocks blocks = i % 2 ? b->copies[i / 2].to : b->copies[i / 2].from;
        fprintf(
            stderr, "    copy %zu %s pool %td (storage %d%s%s, page %u, %u allocations):", i / 2,
            i % 2 ? "  to" : "from", p - set->pools, p->side.mirror.storage,
            p->is_remote ? ", remote" : "", p->is_alias ? ", alias" : "", g->page, g->allocations);
        for (int axis = 0; axis < AXES; axis++) {
            const kvlift_range range = b->ranges[i / 2][i % 2][axis];
            fprintf(stderr, " %c %u-%u", "LFTH"[axis], range.start, range.end);
        }
        fprintf(stderr, "; %zu ids:", blocks.count);
        for (size_t n = 0; n < blocks.count && n < 10; n++)
            fprintf(stderr, " %d", (int)blocks.ids[n]);
        fprintf(stderr, "\n");
    }
}
