/* Batches whose copies each know the models of their two pools, and what such a batch must give. */
#pragma once

#include "mirror.h"

typedef struct modelled_copy {
    mirror *src, *dst;
    kvlift_blocks from, to;
} modelled_copy;

typedef struct batch {
    const modelled_copy *copies;
    size_t count;
} batch;

#define BATCH_OF(array) ((batch){array, COUNT(array)})
#define ONE_COPY(copy) ((batch){&(copy), 1})

kvlift_status submit_batch(batch b, const kvlift_transfer_options *options,
                           kvlift_request **request);
/* Submits one that must be accepted. */
kvlift_request *start_batch(batch b, const kvlift_transfer_options *options);

/* Makes its copies in the models. */
void expect_batch(batch b);
/* For one whose `after` has failed. Only a copy in which the GPU takes part may have written
 * anything. */
void expect_abandoned_batch(batch b);
/* Compares all of the memory of each of its pools. */
bool batch_matches(batch b);

/* The most that any copy selects. */
uint32_t layers_of_batch(batch b);
/* Whether any copy writes a byte in its `layer`, which counts from the first that is selected. */
bool writes_layer(batch b, uint32_t layer);
/* Compares those bytes. In each pool, it reads nothing before the first of them or after the last.
 */
bool layer_matches(batch b, uint32_t layer);

/* What a digest is of: a block, by its number in the batch, and with KVLIFT_FLAG_LAYER_DIGESTS a
 * layer. */
typedef struct digest_subject {
    uint32_t block, layer;
    /* Skipped ids leave the block with no token, so it is never bad. */
    bool is_skipped;
} digest_subject;

typedef struct digest_list {
    kvlift_digest *digests;
    digest_subject *subjects;
    size_t count;
} digest_list;

/* The digests that a transfer with these flags must give. Call it after `expect_batch` if they are
 * the destination's. */
digest_list digests_of_batch(batch b, uint32_t flags);
void free_digest_list(digest_list list);
bool digests_are(digest_list list, const kvlift_digest *found);
/* Whether the request lists each block as bad, and `found` has zeros for it, unless it is skipped.
 * `found` may be NULL. */
bool every_block_is_bad(const kvlift_request *request, batch b, uint32_t flags,
                        const kvlift_digest *found);
