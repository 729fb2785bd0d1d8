/* What the parts of the stress test share. */
#pragma once

#include "support/mirror.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 16, LAYERS = 2, ROLES = 2, HEADS = 4, SITE_BLOCKS = 48, MOST_SITES = 16, MOST_LISTED = 8 };

/* One pool handle, which its last user releases. */
typedef struct handle {
    kvlift_pool *pool;
    kvlift_peer *peer;
    unsigned era;
    atomic_uint users;
} handle;

/* Blocks that outlive their pools: unregistering moves them to other memory. */
typedef struct site {
    /* `model.pool` is the owner's handle if the site is remote, and otherwise NULL. */
    mirror model;
    /* The same geometry, as room for what is read back. */
    mirror found;
    /* NULL unless the site is remote. */
    kvlift_context *owner;
    kvlift_layout *layout;
    kvlift_memory *memories[LAYERS];
    /* The memory that was last unregistered, poisoned. */
    unsigned char *retired;
    /* An era ends when its handles are unregistered or removed. These count the ends begun, and the
     * unregistrations that have returned. */
    atomic_uint ending, ended;
    /* Set by the one thread that is replacing the handle. */
    atomic_bool renewing;
    /* `bytes` is held to use `model.memory`, and `lock` for what follows. */
    pthread_mutex_t bytes, lock;
    handle *current;
    /* For each block, its number of readers, or -1 for a writer. */
    int claims[SITE_BLOCKS];
} site;

typedef struct world {
    bool gpu;
    kvlift_context *context;
    kvlift_stream streams[2];
    site sites[MOST_SITES];
    uint32_t site_count;
} world;
extern world the;

#define EVENTS(X)                                                                                           \
    X(transfers) X(with_peers) X(verified) X(fills) X(checksums) X(found_running) X(timeouts) X(callbacks)  \
    X(released_early) X(without_request) X(cancelled) X(mismatched) X(peer_failures) X(refusals) X(rebinds) \
    X(unregisters) X(slow_unregisters) X(imports) X(removals)
#define DECLARE(name) atomic_ulong name;
extern struct tally { EVENTS(DECLARE) } tally;
#undef DECLARE

/* Each thread has its own sequence. */
void roll_from(uint64_t seed);
uint32_t roll(uint32_t limit);
/* 0, or up to a millisecond. */
uint64_t short_timeout(void);

void site_open(site *s, int32_t storage, kvlift_context *owner, uint32_t cell_bytes);
/* Replaces the site's handle in one of several ways, while other threads use it. */
void site_renew(site *s);
/* Gives up the site's own use of its handle. No job may start afterwards. */
void site_release(site *s);
void site_unregister(site *s);
/* Compares all of its memory with the model, and frees it. */
void site_close(site *s);

handle *handle_take(site *s);
void handle_drop(handle *h);

/* Claims up to `count` blocks that no job writes, nor reads if they are to be written. Returns how many. */
size_t claim(site *s, uint32_t *ids, size_t count, bool write);
void unclaim(site *s, const uint32_t *ids, size_t count);
/* Reads a block that is claimed for writing into `found`. */
void read_back(site *s, uint32_t block);
bool found_as_modelled(const site *s, uint32_t block);

/* One end of a job. */
typedef struct end {
    /* NULL for a fill's source and a checksum's destination. */
    site *site;
    /* That of the handle which was used. */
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
    /* To the array, or kept by the request. */
    bool gives_digests, keeps_digests;
    kvlift_digest digests[MOST_LISTED];
    /* NULL if none was asked for, or it was released early. */
    kvlift_request *request;
    atomic_bool cancelled, settled;
    /* RUNNING, until a thread sees the end. */
    _Atomic kvlift_status status;
    atomic_uint users;
} job;
enum { RUNNING = -1, UNWRITTEN = 0xee };

/* Draws and submits a job, with one user. NULL if its blocks were taken or it was rightly refused. */
job *submit_job(void);
bool is_remote(const job *j);
void unclaim_job(const job *j);

/* Checks a job's result and its blocks, and brings the model up to date. */
void settle(job *j);
/* The context's counters agree with the jobs that were settled since `forget_counters`. */
void check_counters(void);
void forget_counters(void);

/* Submits a job for any thread to visit, or helps one along if there is no room. */
void start_job(void);
/* Waits for, polls, cancels or adds a callback to any thread's job. */
void visit_job(void);
/* Sees every job to its end. One that has no request needs its destination unregistered first. */
void finish_jobs(bool unregistered);
