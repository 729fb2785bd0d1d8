/* Draws the stress test's jobs and submits them. */
#pragma once

#include "stress_sites.h"

/* One end of a job. */
typedef struct end {
    /* NULL for a fill's source and a checksum's destination. */
    site *site;
    /* The era of the handle that was used. */
    unsigned era;
    kvlift_blocks blocks;
    uint32_t ids[MOST_LISTED];
    kvlift_range layers, roles, tokens, heads;
} end;

/* A transfer, fill or checksum. It holds claims on its blocks until it is settled. */
typedef struct job {
    end src, dst;
    kvlift_fill_options fill;
    /* A bit for each source entry whose expected digest is wrong. */
    unsigned spoilt;
    /* Whether the job gives digests, and whether the request keeps them rather than writing
     * `digests`. */
    bool gives_digests, keeps_digests;
    kvlift_digest digests[MOST_LISTED];
    /* It goes by layer. It is a batch with a copy for each layer, so its bad blocks are numbered
     * through that many lists. */
    bool by_layer, is_batch;
    /* NULL if none was asked for, or it was released early. */
    kvlift_request *request;
    atomic_bool cancelled, settled;
    /* RUNNING, until a thread sees the end. */
    _Atomic kvlift_status status;
    atomic_uint users;
} job;
enum { RUNNING = -1, UNWRITTEN = 0xee };

/* Draws and submits a job, with one user. NULL if its blocks were taken or it was rightly refused.
 */
job *submit_job(void);
bool is_remote(const job *j);
void unclaim_job(const job *j);
