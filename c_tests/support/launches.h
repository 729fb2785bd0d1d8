/* Prepared transfers with their models, and lists of ids for them in any memory. */
#pragma once

#include "batch.h"

typedef struct prepared_copy {
    /* Its selections have no ids. */
    modelled_copy copy;
    kvlift_prepared *handle;
} prepared_copy;

/* Of whole blocks. */
modelled_copy any_blocks(mirror *src, mirror *dst);
prepared_copy prepare(modelled_copy copy, uint32_t flags, int32_t method);

/* -1 in either width. */
#define NO_ID UINT64_MAX

/* Each pair has the source's, and then the destination's. */
typedef struct launch_ids {
    size_t count;
    uint32_t id_bytes;
    int32_t storages[2];
    /* What the test reads and sets, and where `ids_store` puts it for kvlift. */
    uint64_t *values[2];
    void *lists[2];
} launch_ids;

launch_ids ids_open(size_t count, uint32_t id_bytes, int32_t src_storage, int32_t dst_storage);
void ids_close(launch_ids *ids);
/* Draws and stores ids that name no block twice. With `skips`, some in either list are NO_ID. */
void ids_draw(launch_ids *ids, const prepared_copy *p, bool skips);
void ids_store(const launch_ids *ids);

kvlift_launch launch_of(const launch_ids *ids, const kvlift_range *layers, kvlift_stream stream);
/* A pair with an id outside its pool moves nothing. */
void expect_launch(const prepared_copy *p, const launch_ids *ids, const kvlift_range *layers);
/* Launches it, waits, and compares the destination with its model. */
void check_launch(const prepared_copy *p, const launch_ids *ids, const kvlift_range *layers,
                  kvlift_stream stream);
