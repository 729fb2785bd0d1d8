/* The stress test's pools: who may use each block, and how pools are replaced while in use. */
#pragma once

#include "support/mirror.h"

#include <pthread.h>
#include <stdatomic.h>

enum { LAYERS = 2, ROLES = 2, HEADS = 4, SITE_BLOCKS = 48, MOST_SITES = 16, MOST_LISTED = 8 };

/* One pool handle, which its last user releases. */
typedef struct handle {
    kvlift_pool *pool;
    kvlift_peer *peer;
    unsigned era;
    atomic_uint users;
} handle;

/* A site is a set of blocks that outlives its pools: unregistering moves them to other memory. */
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
    /* An era is the time for which one generation of handles is valid. It ends when they are
     * unregistered, or their peer is removed. `ending` counts the ends that have begun, and `ended`
     * the unregistrations that have returned. */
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

/* Claims up to `count` blocks that no job writes, nor reads if they are to be written. Returns how
 * many. */
size_t claim(site *s, uint32_t *ids, size_t count, bool write);
void unclaim(site *s, const uint32_t *ids, size_t count);
/* Reads a block that is claimed for writing into `found`. */
void read_back(site *s, uint32_t block);
bool found_as_modelled(const site *s, uint32_t block);
