/* A prepared transfer moves exactly the pairs of its ids, in each direction: with the ids on the
 * host, on the GPU or one list on each, of 32 or 64 bits, and with -1 among them. An id on the GPU
 * that lies outside its pool moves nothing, and is reported. */
#include "support/cuda.h"
#include "support/draw.h"
#include "support/launches.h"
#include "support/storages.h"

enum {
    SYSTEM = KVLIFT_STORAGE_SYSTEM,
    PINNED = KVLIFT_STORAGE_PINNED,
    DEVICE = KVLIFT_STORAGE_DEVICE
};

typedef struct job {
    const char *name;
    uint32_t pairs, layers, page, heads;
    /* The bytes in each role's cells, up to the first 0. */
    uint32_t cells[3];
    /* The source's tensor and the destination's; see geometry.h. */
    const char *orders[2];
    /* Both pools start this far off alignment. */
    uint32_t shift;
    /* Each end selects its own part of every axis. */
    bool is_partial;
    bool tries_bad_ids;
} job;

static const job JOBS[] = {
    {"tokens of 656 bytes", 2048, 2, 1, 1, {656}, .orders = {"LBFTH", "L|BFTH"}},
    {"whole blocks", 9, 4, 16, 2, {64, 64}, .orders = {"BLFTH", "L|FBHT"}},
    {"parts of blocks", 9, 4, 16, 3, {64, 64}, {"L|BFTH", "BLFHT"}, .is_partial = true},
    {"cells of three sizes",
     40,
     3,
     4,
     1,
     {656, 128, 4},
     {"L|BFTH", "BLFTH"},
     .tries_bad_ids = true},
    {"cells of 3 bytes", 33, 2, 5, 2, {3, 3}, {"BLFTH", "L|FBHT"}, .shift = 1},
    {"cells of 6 bytes", 33, 2, 5, 2, {6, 6}, {"BLFTH", "L|FBTH"}, .shift = 2},
    {"cells of 1,000 bytes", 33, 2, 3, 1, {1000}, {"LBFTH", "BLFTH"}, .shift = 8},
    {"more planes than a launch carries", 5, 110, 2, 1, {48, 48}, .orders = {"LFBTH", "BLFTH"}},
    {"more ids than a table holds", 17000, 1, 1, 1, {16}, .orders = {"BLFTH", "BLFTH"}},
};

static const int32_t DIRECTIONS[][2] = {{PINNED, DEVICE}, {DEVICE, PINNED}, {DEVICE, DEVICE}};
static const int32_t ID_PLACES[][2] = {
    {SYSTEM, SYSTEM}, {DEVICE, DEVICE}, {SYSTEM, DEVICE}, {DEVICE, PINNED}};

static kvlift_context *context;
static void *streams[2];

static mirror open_end(const job *j, int end, int32_t storage) {
    geometry g = {.blocks = j->pairs + j->pairs / 4 + 2,
                  .layers = j->layers,
                  .page = j->page,
                  .heads = j->heads};
    tensor t = {.order = j->orders[end], .lead = j->shift};
    for (; g.roles < COUNT(j->cells) && j->cells[g.roles]; g.roles++)
        t.roles[g.roles] = (role_cells){.role = g.roles, .cell_bytes = j->cells[g.roles]};
    add_tensor(&g, &t);
    return mirror_of(context, &g, NULL, storage, 1 + (uint64_t)end, NULL);
}

static void select_parts(modelled_copy *c) {
    static const kvlift_range FROM[] = {{1, 4}, {0, 1}, {3, 11}, {0, 2}},
                              TO[] = {{0, 3}, {1, 2}, {8, 16}, {1, 3}};
    c->from = (kvlift_blocks){c->from.pool, NULL, 0, &FROM[0], &FROM[1], &FROM[2], &FROM[3]};
    c->to = (kvlift_blocks){c->to.pool, NULL, 0, &TO[0], &TO[1], &TO[2], &TO[3]};
}

/* Every third launch takes only the last of the prepared layers. */
static void with_ids_anywhere(const job *j, modelled_copy c) {
    const uint32_t layers = j->layers - j->is_partial;
    const prepared_copy prepared[] = {prepare(c, 0, 0), prepare(c, KVLIFT_FLAG_SKIP_IDS, 0)};
    for (size_t n = 0; n < 2 * COUNT(ID_PLACES); n++) {
        launch_ids ids =
            ids_open(j->pairs, n % 2 ? 8 : 4, ID_PLACES[n / 2][0], ID_PLACES[n / 2][1]);
        for (size_t skips = 0; skips < 2; skips++) {
            const kvlift_range *part = (2 * n + skips) % 3 == 2 ? RANGE(layers - 1, layers) : NULL;
            CASE(
                "%s, storage %d to %d, ids of %u bytes in storage %d and %d, skips %zu, one layer %d",
                j->name, c.src->storage, c.dst->storage, ids.id_bytes, ids.storages[0],
                ids.storages[1], skips, !!part);
            ids_draw(&ids, &prepared[skips], skips);
            check_launch(&prepared[skips], &ids, part, streams[below(2)]);
        }
        ids_close(&ids);
    }
    for (size_t i = 0; i < COUNT(prepared); i++) kvlift_prepared_release(prepared[i].handle);
}

static void by_each_method(const job *j, modelled_copy c) {
    launch_ids ids = ids_open(j->pairs < 300 ? j->pairs : 300, 4, SYSTEM, SYSTEM);
    for (int32_t method = KVLIFT_METHOD_COPY_ENGINE; method <= KVLIFT_METHOD_STAGED; method++) {
        CASE("%s, storage %d to %d, method %d", j->name, c.src->storage, c.dst->storage, method);
        const prepared_copy p = prepare(c, KVLIFT_FLAG_SKIP_IDS, method);
        ids_draw(&ids, &p, true);
        check_launch(&p, &ids, NULL, streams[1]);
        kvlift_prepared_release(p.handle);
    }
    ids_close(&ids);
}

/* The pair's other id is a good one, and the launch's other pairs all move. */
static void with_a_bad_id(const prepared_copy *p, launch_ids *ids, int end, uint64_t id,
                          bool with_request) {
    CASE("id 0x%llx of %u bytes in list %d, storage %d to %d, with a request %d",
         (unsigned long long)id, ids->id_bytes, end, p->copy.src->storage, p->copy.dst->storage,
         with_request);
    ids_draw(ids, p, false);
    ids->values[end][one_in(2) ? 0 : ids->count - 1] = id;
    ids_store(ids);
    const kvlift_launch launch = launch_of(ids, NULL, streams[1]);
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_prepared_launch(p->handle, &launch, with_request ? &request : NULL));
    if (with_request) {
        CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_OUT_OF_RANGE,
                      "outside its pool");
        CHECK(bad_blocks_are(request, first_blocks(NULL, ids->count).ids, ids->count));
        kvlift_request_release(request);
    }
    CHECK_CUDA(cuStreamSynchronize(streams[1]));
    CHECK_REFUSED(kvlift_prepared_check(p->handle), KVLIFT_ERR_OUT_OF_RANGE, "outside its pool");
    CHECK_OK(kvlift_prepared_check(p->handle));
    expect_launch(p, ids, NULL);
    CHECK(mirror_matches(p->copy.dst));

    /* Nothing of that is left for the next launch. */
    ids_draw(ids, p, false);
    check_launch(p, ids, NULL, streams[1]);
}

static void with_bad_ids(const job *j, modelled_copy c) {
    const prepared_copy strict = prepare(c, 0, 0), skipping = prepare(c, KVLIFT_FLAG_SKIP_IDS, 0);
    for (int end = 0; end < 2; end++) {
        launch_ids narrow = ids_open(j->pairs, 4, DEVICE, DEVICE),
                   wide = ids_open(j->pairs, 8, end ? SYSTEM : DEVICE, end ? DEVICE : SYSTEM);
        with_a_bad_id(&skipping, &narrow, end, c.src->geometry.blocks, true);
        with_a_bad_id(&skipping, &narrow, end, UINT32_MAX - 1, false);
        with_a_bad_id(&strict, &narrow, end, NO_ID, true);
        with_a_bad_id(&strict, &wide, end, NO_ID, false);
        /* Cut to 32 bits, these would be -1 and a good id. */
        with_a_bad_id(&skipping, &wide, end, UINT32_MAX, true);
        with_a_bad_id(&skipping, &wide, end, UINT64_C(1) << 32, true);
        ids_close(&narrow);
        ids_close(&wide);
    }
    kvlift_prepared_release(strict.handle);
    kvlift_prepared_release(skipping.handle);
}

static void within_one_pool(void) {
    CASE("%s", __func__);
    mirror m = mirror_open(context, layered_config(64, 3, 1024), DEVICE, 3);
    const prepared_copy p = prepare(any_blocks(&m, &m), KVLIFT_FLAG_SKIP_IDS, 0);
    for (size_t n = 0; n < COUNT(ID_PLACES); n++) {
        launch_ids ids = ids_open(30, 4, ID_PLACES[n][0], ID_PLACES[n][1]);
        ids_draw(&ids, &p, true);
        check_launch(&p, &ids, NULL, streams[1]);

        /* These move nothing, and still give a request. */
        ids_draw(&ids, &p, false);
        check_launch(&p, &ids, RANGE(2, 2), streams[1]);
        for (size_t i = 0; i < ids.count; i++) ids.values[i % 2][i] = NO_ID;
        ids_store(&ids);
        check_launch(&p, &ids, NULL, streams[1]);
        ids_close(&ids);
    }
    check_launch(&p, &(launch_ids){0}, NULL, streams[1]);
    kvlift_prepared_release(p.handle);
    mirror_close(&m);
}

int main(void) {
    require_gpu();
    context = new_context();
    streams[1] = new_stream();
    draw_from(1);
    for (const job *j = JOBS; j < JOBS + COUNT(JOBS); j++) {
        for (size_t d = 0; d < COUNT(DIRECTIONS); d++) {
            mirror src = open_end(j, 0, DIRECTIONS[d][0]), dst = open_end(j, 1, DIRECTIONS[d][1]);
            modelled_copy c = any_blocks(&src, &dst);
            if (j->is_partial) select_parts(&c);
            with_ids_anywhere(j, c);
            by_each_method(j, c);
            if (j->tries_bad_ids) with_bad_ids(j, c);
            CHECK(mirror_matches(&src));
            mirror_close(&src);
            mirror_close(&dst);
        }
    }
    within_one_pool();
    kvlift_context_release(context);
    return 0;
}
