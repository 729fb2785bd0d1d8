/* Counters and events say exactly what a handle has done to its tier. */
#include "store_files.h"

enum {
    STORED = KVLIFT_STORE_EVENT_STORED,
    EVICTED = KVLIFT_STORE_EVENT_EVICTED,
    REMOVED = KVLIFT_STORE_EVENT_REMOVED,
    CLEARED = KVLIFT_STORE_EVENT_CLEARED,
};

/* The counters that are not named are 0. */
#define CHECK_COUNTERS(store, ...) \
    CHECK(counters_are(store, (kvlift_store_counters){sizeof(kvlift_store_counters), __VA_ARGS__}))

static bool counters_are(const kvlift_store *store, kvlift_store_counters expected) {
    const kvlift_store_counters found = counters_of(store);
    unsigned long long words[2][sizeof found / 8];
    memcpy(words[0], &found, sizeof found);
    memcpy(words[1], &expected, sizeof expected);
    for (size_t n = 1; n < COUNT(words[0]); n++)
        if (words[0][n] != words[1][n])
            fprintf(stderr, "counter %zu, from 1, is %llu, not %llu\n", n, words[0][n],
                    words[1][n]);
    return memcmp(&found, &expected, sizeof found) == 0;
}

/* Each is a kind and the number of a key. */
#define CHECK_EVENTS(store, room, lost, ...) \
    check_events(store, room, lost, IDS(__VA_ARGS__), COUNT(IDS(__VA_ARGS__)) / 2)

static void check_events(const kvlift_store *store, size_t room, uint64_t lost,
                         const uint32_t *expected, size_t count) {
    kvlift_store_event events[16];
    memset(events, 0xee, sizeof events);
    size_t found = SIZE_MAX;
    uint64_t found_lost = UINT64_MAX;
    CHECK_OK(kvlift_store_take_events(store, events, room, &found, &found_lost));
    CHECK(found == count && found_lost == lost);
    for (size_t n = 0; n < count; n++) {
        STEP("event %zu of %zu", n, count);
        const kvlift_key key =
            expected[2 * n] == CLEARED ? (kvlift_key){{0}} : keys[expected[2 * n + 1]];
        CHECK(events[n].kind == (int32_t)expected[2 * n] && events[n].reserved == 0);
        CHECK(memcmp(&events[n].key, &key, sizeof key) == 0);
    }
    CHECK(all_bytes_are(events + count, sizeof events - count * sizeof *events, 0xee));
}

static void one_tier(void) {
    const kvlift_store_options options = new_options(medium, 3);
    kvlift_store *store = open_store(&options), *other = open_store(&options);
    put(store, 0, 2);
    put(store, 0, 4);
    CHECK_COUNTERS(store, .stored = 3, .present = 2, .no_room = 1,
                   .bytes_written = 3 * ENTRY_BYTES);
    CHECK_EVENTS(store, 2, 0, STORED, 0, STORED, 1);

    put(store, 4, 1);
    CHECK(has_keys(store, "++--+"));
    flip_first_byte(&options, 1, 0);
    check_get(store, "+0--+");
    kvlift_blocks one_layer = BLOCKS(dst.pool, 0);
    one_layer.layers = RANGE(0, 1);
    wait_and_release(start_get_into(store, keys, one_layer, NULL));
    CHECK_OK(kvlift_store_remove(store, keys, 3));
    CHECK_OK(kvlift_store_clear(store));
    CHECK_COUNTERS(store, .lookup_hits = 3, .lookup_misses = 2, .get_hits = 3, .get_misses = 3,
                   .damaged = 1, .stored = 4, .present = 2, .no_room = 1, .evicted = 1,
                   .removed = 2, .bytes_read = 2 * ENTRY_BYTES + ENTRY_BYTES / LAYERS,
                   .bytes_written = 4 * ENTRY_BYTES);
    CHECK_EVENTS(store, 16, 0, STORED, 2, EVICTED, 2, STORED, 4, EVICTED, 1, REMOVED, 0, CLEARED,
                 0);
    check_events(store, 16, 0, NULL, 0);

    CHECK_COUNTERS(other, .stored = 0);
    check_events(other, 16, 0, NULL, 0);
    kvlift_store_release(store);
    kvlift_store_release(other);
}

static void two_tiers(void) {
    kvlift_store *below = new_store(medium, 8, NULL), *top = new_store(MEMORY, 2, below);
    put(top, 0, 2);
    sync_store(top);
    put(top, 2, 1);
    sync_store(top);
    CHECK(has_keys(top, "+++-"));
    check_get(top, "++");
    sync_store(top);
    CHECK_OK(kvlift_store_remove(top, keys, 1));
    CHECK_COUNTERS(top, .lookup_hits = 2, .lookup_misses = 2, .get_hits = 1, .get_misses = 1,
                   .stored = 4, .evicted = 2, .removed = 1, .promoted = 1, .written_through = 3,
                   .bytes_read = 4 * ENTRY_BYTES, .bytes_written = 4 * ENTRY_BYTES);
    CHECK_COUNTERS(below, .lookup_hits = 1, .lookup_misses = 1, .get_hits = 1, .stored = 3,
                   .removed = 1, .bytes_read = 2 * ENTRY_BYTES, .bytes_written = 3 * ENTRY_BYTES);
    CHECK_EVENTS(top, 16, 0, STORED, 0, STORED, 1, EVICTED, 1, STORED, 2, EVICTED, 2, STORED, 1,
                 REMOVED, 0);
    CHECK_EVENTS(below, 16, 0, STORED, 0, STORED, 1, STORED, 2, REMOVED, 0);
    kvlift_store_release(top);
    kvlift_store_release(below);
}

/* The second put takes the last slots, in descending order. It is written through as one batch,
 * since it is no more than a quarter of a tier. */
static void events_follow_the_keys_and_not_the_slots(void) {
    kvlift_store *below = new_store(medium, 12, NULL), *top = new_store(medium, 12, below);
    kvlift_store *const tiers[] = {top, below};
    put(top, 0, 12);
    sync_store(top);
    kvlift_store_event events[12];
    size_t count = 0;
    for (size_t n = 0; n < COUNT(tiers); n++)
        CHECK_OK(kvlift_store_take_events(tiers[n], events, 12, &count, &(uint64_t){0}));
    put(top, 12, 3);
    sync_store(top);
    for (size_t n = 0; n < COUNT(tiers); n++) {
        CHECK_EVENTS(tiers[n], 16, 0, EVICTED, 11, EVICTED, 10, EVICTED, 9, STORED, 12, STORED, 13,
                     STORED, 14);
        check_get(tiers[n], "+++++++++---+++");
    }
    kvlift_store_release(top);
    kvlift_store_release(below);
}

static void full_queue_loses_the_oldest(void) {
    kvlift_store_options options = new_options(medium, 16);
    options.event_capacity = 3;
    kvlift_store *store = open_store(&options);
    put(store, 0, 3);
    check_events(store, 0, 0, NULL, 0);
    put(store, 3, 5);
    CHECK_EVENTS(store, 1, 5, STORED, 5);
    put(store, 8, 1);
    CHECK_EVENTS(store, 16, 0, STORED, 6, STORED, 7, STORED, 8);
    CHECK(counters_of(store).stored == 9);
    kvlift_store_release(store);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    ON_EACH_MEDIUM(one_tier);
    ON_EACH_MEDIUM(two_tiers);
    ON_EACH_MEDIUM(events_follow_the_keys_and_not_the_slots);
    ON_EACH_MEDIUM(full_queue_loses_the_oldest);
    return end_tests();
}
