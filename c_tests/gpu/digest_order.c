/* On a held stream, checksums and verified transfers hash what was written before them, and not
 * what overwrites it straight after. With "large" the transfers are of over 100 MiB of scattered
 * regions. */
#include "support/cuda.h"
#include "support/mirror.h"
#include "support/storages.h"

enum { MOST_BLOCKS = 101, SPARE_BLOCKS = 3 };

static kvlift_context *context;
static kvlift_layout_config config;
static void *stream;
/* Two contents for a source, on the device. */
static mirror before, after;

/* "System" memory is really pinned here: a stream could not write pageable memory in order. */
static mirror open_source(int32_t storage) {
    static void *pinned;
    static size_t capacity;
    if (storage == KVLIFT_STORAGE_DEVICE || storage == KVLIFT_STORAGE_FILE)
        return mirror_open(context, config, storage, 3);
    if (capacity < before.size)
        pinned = raw_allocate(KVLIFT_STORAGE_PINNED, capacity = before.size);
    return mirror_open_in(context, config, storage, 3, pinned, capacity, 0, before.lead);
}

/* Only kvlift can write a file in a stream's order. */
static void overwrite(mirror *m, const mirror *contents) {
    if (m->storage == KVLIFT_STORAGE_FILE) {
        const kvlift_transfer_options options = on_stream(stream);
        const kvlift_blocks from = first_blocks(contents->pool, config.num_blocks),
                            to = first_blocks(m->pool, config.num_blocks);
        CHECK_OK(kvlift_transfer(&from, &to, &options, NULL));
        expect_copy(contents, from, m, to);
    } else {
        CHECK(m->size == contents->size);
        CHECK_CUDA(cuMemcpyAsync(m->memory, contents->memory, m->size, stream));
        memcpy(m->expected, contents->expected, m->size);
    }
}

static gate hold_stream(void) {
    const gate gate = gate_new();
    gate_hold(gate, stream);
    return gate;
}

static void checksum_in_order(int32_t storage, uint32_t flags) {
    CASE("a checksum of storage %d with flags %u", storage, flags);
    mirror m = open_source(storage);
    const kvlift_blocks blocks = BLOCKS(m.pool, 4, 0, 2);
    const kvlift_checksum_options options = {sizeof options, flags, stream};
    kvlift_digest digests[3];
    kvlift_request *request = NULL;
    const gate gate = hold_stream();
    overwrite(&m, &before);
    CHECK_OK(kvlift_checksum_async(&blocks, &options, &request));
    if (flags == KVLIFT_FLAG_START_AFTER) CHECK_OK(kvlift_stream_wait_request(stream, request));
    overwrite(&m, &after);
    CHECK(kvlift_request_wait(request, 5 * MILLISECOND) == KVLIFT_ERR_TIMEOUT);
    gate_open(gate);
    wait_for_digests(request, digests, COUNT(digests));
    CHECK_CUDA(cuStreamSynchronize(stream));
    CHECK(digests_match(&before, blocks, digests) && mirror_matches(&m));
    mirror_close(&m);
}

/* The source's blocks, and their digests once `before` has been written. */
static uint32_t count, src_ids[MOST_BLOCKS];
static kvlift_digest right[MOST_BLOCKS];

static void transfer_in_order(mirror *src, mirror *dst, int32_t method, bool spoil) {
    CASE("%u blocks from storage %d to %d, method %d, spoilt %d", count, src->storage, dst->storage,
         method, spoil);
    /* Each call puts the blocks in other places than the one before. */
    static uint32_t calls;
    uint32_t dst_ids[MOST_BLOCKS];
    calls++;
    for (uint32_t i = 0; i < count; i++) dst_ids[i] = (i + calls) % config.num_blocks;
    const kvlift_blocks from = {.pool = src->pool, .ids = src_ids, .count = count},
                        to = {.pool = dst->pool, .ids = dst_ids, .count = count};
    const uint32_t spoilt[] = {1, count - 1}, spoilt_count = spoil ? COUNT(spoilt) : 0;
    kvlift_digest expected[MOST_BLOCKS], found[MOST_BLOCKS] = {0};
    memcpy(expected, right, sizeof expected);
    for (uint32_t i = 0; i < spoilt_count; i++) expected[spoilt[i]].bytes[31 * i] ^= 1;
    kvlift_preferences preferences = KVLIFT_PREFERENCES_INIT;
    kvlift_transfer_options options = on_stream(stream);
    preferences.gpu_method = method;
    options.preferences = &preferences;
    const bool blocking = route_of(from, to, &options).blocking;
    options.expected_digests = expected;
    options.digests_out = found;

    const gate gate = hold_stream();
    overwrite(src, &before);
    if (blocking) gate_open_soon(gate);
    kvlift_request *request = start_copy(from, to, &options);
    overwrite(src, &after);
    CHECK(blocking || is_running(request));
    gate_open(gate);
    CHECK(kvlift_request_wait(request, PATIENCE) ==
          (spoil ? KVLIFT_ERR_DIGEST_MISMATCH : KVLIFT_OK));
    CHECK(bad_blocks_are(request, spoilt, spoilt_count) &&
          memcmp(found, right, count * sizeof *found) == 0);
    kvlift_request_release(request);
    CHECK_CUDA(cuStreamSynchronize(stream));

    expect_copy(&before, from, dst, to);
    for (uint32_t i = 0; i < spoilt_count; i++) expect_anything(dst, dst_ids[spoilt[i]]);
    CHECK(mirror_matches(dst) && mirror_matches(src));
}

static void check_route(int32_t from, int32_t to, bool large) {
    mirror src = open_source(from), dst = mirror_open(context, config, to, 4);
    for (int32_t method = KVLIFT_METHOD_AUTOMATIC;
         method <= (large ? KVLIFT_METHOD_AUTOMATIC : KVLIFT_METHOD_STAGED); method++)
        for (int spoil = large; spoil < 2; spoil++) transfer_in_order(&src, &dst, method, spoil);
    mirror_close(&src);
    mirror_close(&dst);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    CHECK(kinds.gpu);
    const bool large = has_argument(argc, argv, "large");
    count = large ? MOST_BLOCKS : 4;
    config = sized_config(count + SPARE_BLOCKS, 1 << 20);
    if (large) {
        config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST;
        config.num_layers *= 16;
        config.inner_dim /= 16;
    }
    context = new_context();
    stream = new_stream();
    before = mirror_open(context, config, KVLIFT_STORAGE_DEVICE, 1);
    after = mirror_open(context, config, KVLIFT_STORAGE_DEVICE, 2);
    for (uint32_t i = 0; i < count; i++) {
        src_ids[i] = 5 * i % config.num_blocks;
        right[i] = expected_digest(&before, BLOCKS(NULL, src_ids[i]), 0);
    }
    /* The driver may load a kernel for its first copy within the device, which would wait for a
     * held stream. */
    mirror warm = open_source(KVLIFT_STORAGE_DEVICE);
    overwrite(&warm, &after);
    CHECK_CUDA(cuStreamSynchronize(stream));
    mirror_close(&warm);

    for (size_t k = 0; k < kinds.count; k++) {
        const int32_t storage = kinds.kinds[k];
        if (!large) {
            checksum_in_order(storage, KVLIFT_FLAG_STREAM);
            checksum_in_order(storage, KVLIFT_FLAG_START_AFTER);
        }
        check_route(KVLIFT_STORAGE_DEVICE, storage, large);
        if (storage != KVLIFT_STORAGE_DEVICE && !(large && storage == KVLIFT_STORAGE_FILE))
            check_route(storage, KVLIFT_STORAGE_DEVICE, large);
    }
    mirror_close(&before);
    mirror_close(&after);
    kvlift_context_release(context);
    return 0;
}
