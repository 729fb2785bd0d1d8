/* Reads and writes that wait for the disk stop when their request is cancelled, and their blocks
 * are bad. */
#include "support/files.h"

enum { REQUESTS = 600, BLOCK = 64 << 10, CAPACITY = (REQUESTS + 1) * BLOCK, TRIES = 20 };
/* Twice what any engine has in flight. */
enum { MOST_STARTED = 128 };

/* Returns how many requests were still running when they were cancelled. */
static size_t cancel_a_queue(const mirror *src, mirror *dst) {
    static kvlift_request *requests[REQUESTS];
    bool was_running[REQUESTS];
    size_t running = 0, ran = 0;
    for (uint32_t i = 0; i < REQUESTS; i++)
        requests[i] = start_copy(BLOCKS(src->pool, i), BLOCKS(dst->pool, i), NULL);
    /* From the last, so that no request can take the place of one that was cancelled. */
    for (size_t i = REQUESTS; i-- > 0;) {
        CHECK_OK(kvlift_request_cancel(requests[i]));
        bool done = true;
        kvlift_request_poll(requests[i], &done);
        was_running[i] = !done;
    }
    for (uint32_t i = 0; i < REQUESTS; i++) {
        const kvlift_status status = kvlift_request_wait(requests[i], PATIENCE);
        CHECK((status == KVLIFT_OK || status == KVLIFT_ERR_CANCELLED) &&
              bad_blocks_are(requests[i], IDS(0), status != KVLIFT_OK));
        running += was_running[i] || status != KVLIFT_OK;
        ran += was_running[i] && status == KVLIFT_OK;
        kvlift_request_release(requests[i]);
        /* Each block is one read or write, so one that was cancelled is untouched. */
        if (status == KVLIFT_OK)
            memcpy(dst->expected + mirror_region(dst, i, 0, 0),
                   src->expected + mirror_region(src, i, 0, 0), BLOCK);
    }
    CHECK(ran <= MOST_STARTED && mirror_matches(dst));
    return running;
}

int main(int argc, char **argv) {
    kvlift_context *context = context_for_engine(argc, argv);
    /* On a page, so that it is read and written in place. */
    void *raw = raw_allocate(KVLIFT_STORAGE_SYSTEM, CAPACITY);
    mirror memory = mirror_open_in(context, sized_config(REQUESTS, BLOCK), KVLIFT_STORAGE_SYSTEM, 1,
                                   raw, CAPACITY, 4096 - 256, 0);
    mirror file = mirror_open(context, memory.config, KVLIFT_STORAGE_FILE, 2);
    size_t shortest_queue = REQUESTS;
    for (int is_read = 0; is_read < 2; is_read++) {
        CASE("reads: %d", is_read);
        size_t running = 0;
        for (int i = 0; i < TRIES && running <= 2 * MOST_STARTED; i++)
            running = cancel_a_queue(is_read ? &file : &memory, is_read ? &memory : &file);
        if (running < shortest_queue) shortest_queue = running;
    }
    mirror_close(&memory);
    mirror_close(&file);
    raw_free(KVLIFT_STORAGE_SYSTEM, raw);
    kvlift_context_release(context);
    if (shortest_queue <= 2 * MOST_STARTED)
        skip("the disk kept up with the submitter, so there was no queue");
    return 0;
}
