/* Plays a trace through three tiers and a peer for KVLIFT_SECONDS, while bits flip, the file is cut
 * short and the peer is killed. A transfer fails exactly when it should, no wrong block reaches the
 * first tier, and memory, descriptors and threads stay flat. With "gpu" the first two tiers are
 * device and pinned memory. */
#include "support/peer.h"
#include "support/storages.h"

#include <dirent.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { LIVE, HOST, DISK, PEER, TIERS };
enum { BLOCK = 4096, MOST_SLOTS = 4096, REFERENCES_A_ROUND = 1000, SECONDS_FOR_A_ROUND = 150 };
static const uint32_t SLOTS[TIERS] = {64, 512, 2048, MOST_SLOTS};

/* An id has one slot in each tier, and pushes whatever is there to the next. */
typedef struct slot {
    bool used, damaged;
    uint64_t id;
    kvlift_digest digest;
} slot;

static slot slots[TIERS][MOST_SLOTS];
static kvlift_context *context;
static kvlift_pool *pools[TIERS];
static mirror local[PEER], scratch;
static process peer;
static bool kill_in_next_transfer, killed;
static uint32_t intact_disk_slots;
static uint64_t state = 1;
static struct {
    unsigned long references, loads, flips, mismatches, io_errors, kills, peer_errors;
} counts;

static uint32_t below(uint32_t limit) { return (uint32_t)(next_random(&state) >> 20) % limit; }

static unsigned char *address_of(int tier, uint32_t index) {
    return local[tier].memory + mirror_region(&local[tier], index, 0, 0);
}

static void contents_of(uint64_t id, unsigned char *bytes) {
    uint64_t seed = id * UINT64_C(0x9e3779b97f4a7c15) << 1 | 1;
    for (size_t i = 0; i < BLOCK; i += 8) memcpy(bytes + i, &(uint64_t){next_random(&seed)}, 8);
}

static kvlift_status run(kvlift_blocks from, kvlift_blocks to,
                         const kvlift_transfer_options *options, bool with_peer) {
    kvlift_request *request = NULL;
    kvlift_status status = kvlift_transfer(&from, &to, options, &request);
    if (status != KVLIFT_OK) return status;
    if (with_peer && kill_in_next_transfer) {
        CHECK(kill(peer.id, SIGKILL) == 0);
        killed = true;
    }
    status = kvlift_request_wait(request, PATIENCE);
    CHECK(bad_blocks_are(request, IDS(0), status != KVLIFT_OK));
    const uint32_t *entries = NULL;
    for (size_t unsettled = 1;
         CHECK_OK(kvlift_request_get_unsettled_blocks(request, &entries, &unsettled)), unsettled;)
        sleep_ms(1);
    kvlift_request_release(request);
    return status;
}

/* Takes a block out of one tier, and returns whether it reached the other. */
static bool move(slot block, int from, int to) {
    const uint32_t read = (uint32_t)(block.id % SLOTS[from]),
                   written = (uint32_t)(block.id % SLOTS[to]);
    const bool with_peer = from == PEER || to == PEER;
    const bool cut =
        (from == DISK && read >= intact_disk_slots) || (to == DISK && written >= intact_disk_slots);
    kvlift_transfer_options options = KVLIFT_TRANSFER_OPTIONS_INIT;
    options.expected_digests = &block.digest;
    const kvlift_status status =
        run(BLOCKS(pools[from], read), BLOCKS(pools[to], written), &options, with_peer);
    if (status == KVLIFT_ERR_PEER) {
        CHECK(with_peer && killed);
        counts.peer_errors++;
    } else if (cut) {
        CHECK(status == KVLIFT_ERR_IO);
        counts.io_errors++;
    } else if (block.damaged) {
        CHECK(status == KVLIFT_ERR_DIGEST_MISMATCH);
        counts.mismatches++;
    } else {
        CHECK_OK(status);
    }
    slots[to][written] = status == KVLIFT_OK ? block : (slot){0};
    return status == KVLIFT_OK;
}

static void make_room(int tier, uint64_t id) {
    slot *place = &slots[tier][id % SLOTS[tier]];
    if (place->used && tier < PEER) {
        make_room(tier + 1, place->id);
        move(*place, tier, tier + 1);
    }
    place->used = false;
}

static void refer_to(uint64_t id) {
    unsigned char expected[BLOCK], found[BLOCK];
    const uint32_t index = (uint32_t)(id % SLOTS[LIVE]);
    slot *live = &slots[LIVE][index];
    contents_of(id, expected);
    counts.references++;
    if (!live->used || live->id != id) make_room(LIVE, id);
    for (int tier = HOST; tier < TIERS && !live->used; tier++) {
        slot *place = &slots[tier][id % SLOTS[tier]];
        if (!place->used || place->id != id) continue;
        counts.loads += move(*place, tier, LIVE);
        place->used = false;
    }
    if (!live->used) {
        *live = (slot){.used = true, .id = id};
        raw_copy(local[LIVE].storage, address_of(LIVE, index), expected, BLOCK);
        CHECK_OK(kvlift_checksum(&BLOCKS(pools[LIVE], index), NULL, &live->digest));
    }
    raw_copy(local[LIVE].storage, found, address_of(LIVE, index), BLOCK);
    CHECK(memcmp(found, expected, BLOCK) == 0);
}

static void flip_a_bit(void) {
    const int tier = HOST + (int)below(TIERS - HOST);
    const uint32_t index = below(tier == DISK ? intact_disk_slots : SLOTS[tier]);
    slot *place = &slots[tier][index];
    if (!place->used || place->damaged) return;
    unsigned char *bytes = scratch.memory + scratch.lead;
    contents_of(place->id, bytes);
    bytes[below(BLOCK)] ^= (unsigned char)(1 << below(8));
    if (tier < PEER) raw_copy(local[tier].storage, address_of(tier, index), bytes, BLOCK);
    else
        CHECK(run(BLOCKS(scratch.pool, 0), BLOCKS(pools[PEER], index), NULL, true) == KVLIFT_OK ||
              killed);
    place->damaged = true;
    counts.flips++;
}

/* What lay past a cut comes back as zeros. */
static void resize_file(uint32_t slot_count) {
    for (uint32_t index = intact_disk_slots; index < slot_count; index++)
        slots[DISK][index].damaged = true;
    CHECK(ftruncate(raw_fd(local[DISK].memory),
                    (off_t)(local[DISK].lead + (size_t)slot_count * BLOCK)) == 0);
    intact_disk_slots = slot_count;
}

static void restart_peer(void) {
    if (pools[PEER]) {
        process_end(&peer, true);
        kvlift_pool_release(pools[PEER]);
        counts.kills++;
    }
    const process_plan plan = {.config = sized_config(SLOTS[PEER], BLOCK),
                               .storage = KVLIFT_STORAGE_SYSTEM};
    peer = process_start(plan);
    process_ready(&peer, context, plan);
    pools[PEER] = process_pool(&peer, context, NULL);
    memset(slots[PEER], 0, sizeof slots[PEER]);
    kill_in_next_transfer = killed = false;
}

/* The trace's ids over and over, or without one, ids that recur at every distance. */
static uint64_t next_id(FILE *trace) {
    static bool in_list;
    unsigned long id = 0;
    if (!trace) return below(64u << below(8));
    while (!in_list || fscanf(trace, "%lu", &id) != 1) {
        if (feof(trace)) rewind(trace);
        in_list = fscanf(trace, "%*[^[]") != EOF && fgetc(trace) == '[';
    }
    in_list = fgetc(trace) == ',';
    return id;
}

static void play_round(FILE *trace, unsigned long round) {
    alarm(SECONDS_FOR_A_ROUND);
    for (unsigned step = 0; step < REFERENCES_A_ROUND; step++) {
        CASE("round %lu, step %u", round, step);
        if (step % 16 == 0) flip_a_bit();
        if (step == 500 && round % 2) resize_file(SLOTS[DISK] - 1 - below(SLOTS[DISK] / 4));
        if (step == 750) resize_file(SLOTS[DISK]);
        if (step == 900 && round % 5 == 4) kill_in_next_transfer = true;
        refer_to(next_id(trace));
    }
    if (killed) restart_peer();
}

typedef struct usage {
    long kibibytes, descriptors, threads;
} usage;

static long entries_in(const char *path) {
    DIR *folder = opendir(path);
    long count = -2;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static usage measure(void) {
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(fscanf(statm, "%*d %ld", &pages) == 1 && fclose(statm) == 0);
    return (usage){pages * sysconf(_SC_PAGESIZE) / 1024, entries_in("/proc/self/fd"),
                   entries_in("/proc/self/task")};
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    require_nixl();
    const bool gpu = storages_from(argc, argv).gpu;
    const int32_t kinds[] = {gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM,
                             gpu ? KVLIFT_STORAGE_PINNED : KVLIFT_STORAGE_SYSTEM,
                             KVLIFT_STORAGE_FILE};
    context = nixl_context((nixl_settings){.staging_slot_bytes = 16 * BLOCK});
    for (int tier = LIVE; tier < PEER; tier++) {
        local[tier] = mirror_open(context, sized_config(SLOTS[tier], BLOCK), kinds[tier], 1);
        pools[tier] = local[tier].pool;
    }
    scratch = mirror_open(context, sized_config(1, BLOCK), KVLIFT_STORAGE_SYSTEM, 1);
    intact_disk_slots = SLOTS[DISK];
    restart_peer();
    FILE *trace = getenv("KVLIFT_TRACE") ? fopen(getenv("KVLIFT_TRACE"), "r") : NULL;
    const time_t end = time(NULL) + (getenv("KVLIFT_SECONDS") ? atol(getenv("KVLIFT_SECONDS")) : 0);

    /* Five rounds have every kind of fault. */
    unsigned long round = 0;
    while (round < 5) play_round(trace, round++);
    const usage before = measure();
    while (round < 10 || round % 5 || time(NULL) < end) play_round(trace, round++);
    const usage after = measure();
    printf(
        "%lu references, %lu loads; %lu flips, %lu mismatches; %lu I/O errors; %lu kills, %lu peer errors\n",
        counts.references, counts.loads, counts.flips, counts.mismatches, counts.io_errors,
        counts.kills, counts.peer_errors);
    printf("%ld to %ld KiB, %ld to %ld descriptors, %ld to %ld threads\n", before.kibibytes,
           after.kibibytes, before.descriptors, after.descriptors, before.threads, after.threads);
    CHECK(counts.loads && counts.mismatches && counts.io_errors && counts.peer_errors);
    /* A dead peer's connections may linger until the next one is made. */
    CHECK(after.kibibytes < before.kibibytes + 16384 &&
          after.descriptors <= before.descriptors + 4 && after.threads <= before.threads);

    process_end(&peer, false);
    kvlift_pool_release(pools[PEER]);
    for (int tier = LIVE; tier < PEER; tier++) mirror_close(&local[tier]);
    mirror_close(&scratch);
    kvlift_context_release(context);
    return trace && fclose(trace);
}
