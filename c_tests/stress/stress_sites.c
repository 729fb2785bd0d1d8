#include "stress_sites.h"

#include "stress_dice.h"
#include "stress_tally.h"
#include "support/cuda.h"

#include <sys/mman.h>

enum { POISON = 0xdb, PAGE = 4096 };

world the;

static size_t capacity_of(const site *s) { return (s->model.size + PAGE - 1) / PAGE * PAGE; }

static void protect_retired(const site *s, int access) {
    if (s->model.storage == KVLIFT_STORAGE_SYSTEM)
        CHECK(mprotect(s->retired, capacity_of(s), access) == 0);
}

/* A late read now gives wrong blocks, and a late write spoils the poison. In system memory both
 * fault. */
static void poison_retired(const site *s, unsigned char *scratch) {
    raw_copy(s->model.storage, s->retired, memset(scratch, POISON, s->model.size), s->model.size);
    protect_retired(s, PROT_NONE);
}

static void check_retired(const site *s, unsigned char *scratch) {
    protect_retired(s, PROT_READ | PROT_WRITE);
    raw_copy(s->model.storage, scratch, s->retired, s->model.size);
    CHECK(scratch[0] == POISON && memcmp(scratch, scratch + 1, s->model.size - 1) == 0);
}

handle *handle_take(site *s) {
    pthread_mutex_lock(&s->lock);
    handle *h = s->current;
    h->users++;
    pthread_mutex_unlock(&s->lock);
    return h;
}

void handle_drop(handle *h) {
    if (!h || --h->users) return;
    kvlift_peer_release(h->peer);
    kvlift_pool_release(h->pool);
    free(h);
}

static void publish(site *s, handle *h) {
    pthread_mutex_lock(&s->lock);
    handle *old = s->current;
    s->current = h;
    pthread_mutex_unlock(&s->lock);
    handle_drop(old);
}

/* Gives the site a new pool over its memories, or a new import of one. */
static void bind_pool(site *s) {
    handle *h = calloc(1, sizeof *h);
    h->era = s->ending;
    h->users = 1;
    kvlift_pool **local = s->owner ? &s->model.pool : &h->pool;
    if (!*local)
        CHECK_OK(kvlift_pool_new(s->layout, s->memories, s->model.geometry.allocations, local));
    if (s->owner) {
        kvlift_metadata metadata;
        CHECK_OK(kvlift_context_export(s->owner, local, 1, &metadata));
        CHECK_OK(kvlift_peer_import(the.context, metadata.data, metadata.size, &h->peer));
        CHECK_OK(kvlift_peer_get_pool(h->peer, 0, &h->pool));
        kvlift_metadata_release(&metadata);
        tally.imports++;
    }
    publish(s, h);
}

static void release_memories(site *s) {
    for (uint32_t i = 0; i < s->model.geometry.allocations; i++)
        kvlift_memory_release(s->memories[i]);
    kvlift_pool_release(s->model.pool);
    s->model.pool = NULL;
}

void site_open(site *s, int32_t storage, kvlift_context *owner, uint32_t cell_bytes) {
    kvlift_layout_config config = default_config();
    config.kind = (int32_t)roll(3);
    config.head_order = roll(3) ? KVLIFT_HEAD_ORDER_NHD : KVLIFT_HEAD_ORDER_HND;
    config.num_blocks = SITE_BLOCKS;
    config.num_layers = LAYERS;
    config.outer_dim = ROLES;
    config.num_heads = HEADS;
    config.page_size = roll(3) ? 8 : 4 + roll(3);
    config.inner_dim = HEADS * cell_bytes / config.dtype_width_bytes;

    memset(s, 0, sizeof *s);
    s->owner = owner;
    s->bytes = s->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    /* Whole pages can be protected. */
    const size_t room =
        (size_t)SITE_BLOCKS * LAYERS * ROLES * config.page_size * HEADS * cell_bytes +
        (LAYERS + 3) * PAGE;
    s->model = mirror_open_in(owner ? owner : the.context, config, storage, roll(UINT32_MAX),
                              raw_allocate(storage, room), room, 0, PAGE);
    s->model.owns_memory = true;
    s->found = s->model;
    CHECK((s->found.expected = malloc(s->model.size)));
    s->retired = raw_allocate(storage, room);
    poison_retired(s, s->found.expected);

    CHECK_OK(kvlift_pool_get_layout(s->model.pool, &s->layout));
    for (uint32_t i = 0; i < s->model.geometry.allocations; i++)
        CHECK_OK(kvlift_pool_get_memory(s->model.pool, i, &s->memories[i]));
    kvlift_pool_release(s->model.pool);
    s->model.pool = NULL;
    bind_pool(s);
}

static kvlift_status try_unregister(const site *s, const kvlift_pool *pool, uint64_t timeout) {
    if (pool) return kvlift_pool_unregister(pool, timeout);
    kvlift_status status = KVLIFT_OK;
    for (uint32_t i = 0; i < s->model.geometry.allocations && status == KVLIFT_OK; i++)
        status = kvlift_memory_unregister(s->memories[i], timeout);
    return status;
}

void site_unregister(site *s) {
    const kvlift_pool *pool = roll(2)      ? NULL
                              : s->owner   ? s->model.pool
                              : s->current ? s->current->pool
                                           : NULL;
    unsigned char *scratch = malloc(s->model.size);
    check_retired(s, scratch);

    s->ending++;
    kvlift_status status = try_unregister(s, pool, short_timeout());
    if (status == KVLIFT_ERR_TIMEOUT) {
        tally.slow_unregisters++;
        status = try_unregister(s, pool, KVLIFT_FOREVER);
    }
    CHECK_OK(status);
    s->ended = s->ending;
    tally.unregisters++;

    /* Whatever has not been written by now is missing from the copy. */
    pthread_mutex_lock(&s->bytes);
    unsigned char *old = s->model.memory;
    raw_copy(s->model.storage, scratch, old, s->model.size);
    raw_copy(s->model.storage, s->retired, scratch, s->model.size);
    s->model.memory = s->retired;
    s->retired = old;
    pthread_mutex_unlock(&s->bytes);
    poison_retired(s, scratch);
    free(scratch);
}

static void register_again(site *s) {
    const mirror *m = &s->model;
    release_memories(s);
    for (uint32_t i = 0; i < m->geometry.allocations; i++)
        s->memories[i] = raw_register(s->owner ? s->owner : the.context, m->storage,
                                      m->memory + m->starts[i], m->geometry.sizes[i]);
}

void site_renew(site *s) {
    if (atomic_exchange(&s->renewing, true)) return;
    const uint32_t way = roll(3);
    if (way == 0) {
        tally.rebinds++;
    } else if (way == 1 && s->owner) {
        s->ending++;
        CHECK_OK(kvlift_peer_remove(s->current->peer));
        tally.removals++;
    } else {
        site_unregister(s);
        register_again(s);
    }
    bind_pool(s);
    s->renewing = false;
}

void site_release(site *s) {
    publish(s, NULL);
    kvlift_layout_release(s->layout);
}

void site_close(site *s) {
    release_memories(s);
    CHECK(mirror_matches(&s->model));
    check_retired(s, s->found.expected);
    raw_free(s->model.storage, s->retired);
    free(s->found.expected);
    mirror_close(&s->model);
}

size_t claim(site *s, uint32_t *ids, size_t count, bool write) {
    /* Neighbours merge into long runs; a longer step that is prime to SITE_BLOCKS scatters them. */
    const uint32_t first = roll(SITE_BLOCKS), step = IDS(1, 1, 7, SITE_BLOCKS - 1)[roll(4)];
    size_t claimed = 0;
    pthread_mutex_lock(&s->lock);
    for (uint32_t i = 0; i < SITE_BLOCKS && claimed < count; i++) {
        const bool repeat = !write && claimed && roll(8) == 0;
        const uint32_t block = repeat ? ids[0] : (first + i * step) % SITE_BLOCKS;
        if (write ? s->claims[block] != 0 : s->claims[block] < 0) continue;
        s->claims[block] += write ? -1 : 1;
        ids[claimed++] = block;
    }
    pthread_mutex_unlock(&s->lock);
    return claimed;
}

void unclaim(site *s, const uint32_t *ids, size_t count) {
    pthread_mutex_lock(&s->lock);
    for (size_t i = 0; i < count; i++) s->claims[ids[i]] += s->claims[ids[i]] < 0 ? 1 : -1;
    pthread_mutex_unlock(&s->lock);
}

static size_t region_size(const mirror *m) {
    return (size_t)m->config.page_size * m->config.inner_dim * m->config.dtype_width_bytes;
}

void read_back(site *s, uint32_t block) {
    const mirror *m = &s->model;
    /* This may be kvlift's thread for callbacks. */
    if (the.gpu) CHECK(cuda_start() == NULL);
    pthread_mutex_lock(&s->bytes);
    for (uint32_t plane = 0; plane < LAYERS * ROLES; plane++) {
        const size_t at = mirror_region(m, block, plane / ROLES, plane % ROLES);
        raw_copy(m->storage, s->found.expected + at, m->memory + at, region_size(m));
    }
    pthread_mutex_unlock(&s->bytes);
}

bool found_as_modelled(const site *s, uint32_t block) {
    const mirror *m = &s->model;
    for (uint32_t plane = 0; plane < LAYERS * ROLES; plane++) {
        size_t at = mirror_region(m, block, plane / ROLES, plane % ROLES);
        if (memcmp(s->found.expected + at, m->expected + at, region_size(m)) == 0) continue;
        while (s->found.expected[at] == m->expected[at]) at++;
        fprintf(stderr, "byte %zu, in block %u, is 0x%02x, not 0x%02x\n", at, block,
                s->found.expected[at], m->expected[at]);
        return false;
    }
    return true;
}
