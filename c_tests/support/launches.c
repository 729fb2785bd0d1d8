#include "launches.h"

#include "draw.h"

modelled_copy any_blocks(mirror *src, mirror *dst) {
    return (modelled_copy){src, dst, {.pool = src->pool}, {.pool = dst->pool}};
}

prepared_copy prepare(modelled_copy copy, uint32_t flags, int32_t method) {
    const kvlift_preferences preferences = {sizeof preferences, .gpu_method = method};
    const kvlift_prepare_options options = {sizeof options, flags, &preferences};
    prepared_copy p = {copy, NULL};
    CHECK_OK(kvlift_transfer_prepare(&copy.from, &copy.to, &options, &p.handle));
    return p;
}

launch_ids ids_open(size_t count, uint32_t id_bytes, int32_t src_storage, int32_t dst_storage) {
    launch_ids ids = {count, id_bytes, .storages = {src_storage, dst_storage}};
    for (int end = 0; end < 2; end++) {
        ids.values[end] = calloc(count, sizeof(uint64_t));
        ids.lists[end] = raw_allocate(ids.storages[end], count * id_bytes);
    }
    return ids;
}

void ids_close(launch_ids *ids) {
    for (int end = 0; end < 2; end++) {
        free(ids->values[end]);
        raw_free(ids->storages[end], ids->lists[end]);
    }
}

void ids_draw(launch_ids *ids, const prepared_copy *p, bool skips) {
    const uint32_t count = (uint32_t)ids->count,
                   blocks[] = {p->copy.src->geometry.blocks, p->copy.dst->geometry.blocks};
    const bool is_one_pool = p->copy.src == p->copy.dst;
    uint32_t *drawn = malloc(((size_t)blocks[0] + blocks[1]) * sizeof *drawn);
    CHECK(count * (1 + is_one_pool) <= blocks[0] && count <= blocks[1]);
    random_ids(drawn, count * (1 + is_one_pool), blocks[0], false);
    if (!is_one_pool) random_ids(drawn + count, count, blocks[1], false);
    for (uint32_t i = 0; i < 2 * count; i++)
        ids->values[i / count][i % count] = skips && one_in(6) ? NO_ID : drawn[i];
    free(drawn);
    ids_store(ids);
}

void ids_store(const launch_ids *ids) {
    uint32_t *narrow = malloc(ids->count * sizeof *narrow);
    for (int end = 0; end < 2; end++) {
        for (size_t i = 0; i < ids->count; i++) narrow[i] = (uint32_t)ids->values[end][i];
        raw_copy(ids->storages[end], ids->lists[end],
                 ids->id_bytes == 4 ? (void *)narrow : ids->values[end],
                 ids->count * ids->id_bytes);
    }
    free(narrow);
}

kvlift_launch launch_of(const launch_ids *ids, const kvlift_range *layers, kvlift_stream stream) {
    return (kvlift_launch){sizeof(kvlift_launch),
                           ids->id_bytes,
                           ids->lists[0],
                           ids->lists[1],
                           ids->count,
                           layers,
                           stream};
}

static kvlift_range within(const kvlift_range *prepared, kvlift_range part) {
    const uint32_t first = prepared ? prepared->start : 0;
    return (kvlift_range){first + part.start, first + part.end};
}

void expect_launch(const prepared_copy *p, const launch_ids *ids, const kvlift_range *layers) {
    modelled_copy c = p->copy;
    kvlift_range ranges[2];
    if (layers) {
        ranges[0] = within(c.from.layers, *layers);
        ranges[1] = within(c.to.layers, *layers);
        c.from.layers = &ranges[0];
        c.to.layers = &ranges[1];
    }
    uint32_t pair[2];
    c.from.ids = &pair[0];
    c.to.ids = &pair[1];
    c.from.count = c.to.count = 1;
    for (size_t i = 0; i < ids->count; i++) {
        if (ids->values[0][i] >= c.src->geometry.blocks ||
            ids->values[1][i] >= c.dst->geometry.blocks)
            continue;
        for (int end = 0; end < 2; end++) pair[end] = (uint32_t)ids->values[end][i];
        expect_copy(c.src, c.from, c.dst, c.to);
    }
}

void check_launch(const prepared_copy *p, const launch_ids *ids, const kvlift_range *layers,
                  kvlift_stream stream) {
    const kvlift_launch launch = launch_of(ids, layers, stream);
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_prepared_launch(p->handle, &launch, &request));
    wait_and_release(request);
    CHECK_OK(kvlift_prepared_check(p->handle));
    expect_launch(p, ids, layers);
    CHECK(mirror_matches(p->copy.dst));
}
