#include "stress_visit.h"

#include "stress_dice.h"
#include "stress_settle.h"
#include "stress_sites.h"
#include "stress_submit.h"
#include "stress_tally.h"

#include <errno.h>
#include <poll.h>

enum { SLOTS = 48 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static job *slots[SLOTS];
static atomic_int callbacks_due;

static void drop(job *j) {
    if (--j->users) return;
    CHECK(all_bytes_are(j->digests, sizeof j->digests, UNWRITTEN));
    kvlift_request_release(j->request);
    free(j);
}

/* Everyone sees the same end, and the first to see it settles the job. */
static void saw_end(job *j, kvlift_status status) {
    const kvlift_status earlier = atomic_exchange(&j->status, status);
    CHECK(earlier == RUNNING || earlier == status);
    if (earlier != RUNNING) return;
    settle(j);
    j->settled = true;
}

static void on_end(void *user_data, kvlift_status status) {
    job *j = user_data;
    if (j->request) CHECK(kvlift_request_wait(j->request, 0) == status);
    saw_end(j, status);
    drop(j);
    CHECK(callbacks_due-- > 0);
}

static void add_callback(job *j, const kvlift_request *request) {
    j->users++;
    callbacks_due++;
    tally.callbacks++;
    CHECK_OK(kvlift_request_add_callback(request, on_end, j));
}

static void wait_for(job *j, uint64_t timeout) {
    const bool had_ended = j->status != RUNNING;
    const kvlift_status status = kvlift_request_wait(j->request, timeout);
    if (status != KVLIFT_ERR_TIMEOUT) {
        saw_end(j, status);
        return;
    }
    CHECK(timeout < PATIENCE && !had_ended);
    tally.timeouts++;
}

static void poll_once(job *j) {
    const bool had_ended = j->status != RUNNING;
    bool done = false;
    const kvlift_status status = kvlift_request_poll(j->request, &done);
    if (done) {
        saw_end(j, status);
    } else {
        CHECK(status == KVLIFT_OK && !had_ended);
        tally.found_running++;
    }
}

static void wait_on_descriptor(job *j) {
    struct pollfd end = {.events = POLLIN};
    CHECK_OK(kvlift_request_get_fd(j->request, &end.fd));
    while (poll(&end, 1, -1) < 0) CHECK(errno == EINTR);
    CHECK(end.revents == POLLIN);
    saw_end(j, kvlift_request_wait(j->request, 0));
}

/* If it reports a failure, the request must have one. */
static void wait_for_first_layer(job *j) {
    const bool had_ended = j->status != RUNNING;
    const kvlift_status status =
        kvlift_request_wait_layer(j->request, 0, roll(2) ? PATIENCE : short_timeout());
    tally.layer_waits++;
    if (status == KVLIFT_ERR_TIMEOUT) CHECK(!had_ended);
    else if (had_ended) CHECK(status == j->status);
    else if (status != KVLIFT_OK) CHECK(kvlift_request_wait(j->request, PATIENCE) != KVLIFT_OK);
}

static void cancel(job *j) {
    j->cancelled = true;
    CHECK_OK(kvlift_request_cancel(j->request));
}

static void visit(job *j) {
    if (!j->request) {
        if (j->dst.site->ended > j->dst.era) saw_end(j, KVLIFT_OK);
        return;
    }
    if (j->by_layer && roll(2)) wait_for_first_layer(j);
    switch (roll(10)) {
    case 0: cancel(j); break;
    case 1: add_callback(j, j->request); break;
    case 2: wait_on_descriptor(j); break;
    case 3: wait_for(j, roll(2) ? KVLIFT_FOREVER : PATIENCE); break;
    case 4:
    case 5:
    case 6: wait_for(j, short_timeout()); break;
    default: poll_once(j);
    }
}

/* The first job from `first` on, with one more user; or NULL. A settled one leaves its slot. */
static job *take(uint32_t first) {
    job *j = NULL;
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < SLOTS && !j; i++) {
        job **slot = &slots[(first + i) % SLOTS];
        if (!(j = *slot)) continue;
        if (j->settled) *slot = NULL;
        else j->users++;
    }
    pthread_mutex_unlock(&lock);
    return j;
}

static bool share(job *j) {
    uint32_t i = 0;
    pthread_mutex_lock(&lock);
    while (i < SLOTS && slots[i] && !slots[i]->settled) i++;
    job *old = i < SLOTS ? slots[i] : NULL;
    if (i < SLOTS) {
        slots[i] = j;
        j->users++;
    }
    pthread_mutex_unlock(&lock);
    if (old) drop(old);
    return i < SLOTS;
}

void visit_job(void) {
    job *j = take(roll(SLOTS));
    if (!j) return;
    visit(j);
    drop(j);
}

/* Only a job that cannot fail goes without its request, which alone could name the bad blocks. */
static void release_early(job *j) {
    kvlift_request *request = j->request;
    j->request = NULL;
    add_callback(j, request);
    kvlift_request_release(request);
    tally.released_early++;
}

void start_job(void) {
    job *j = submit_job();
    if (!j) {
        visit_job();
        return;
    }
    if (!j->request && !j->dst.site) {
        saw_end(j, KVLIFT_OK);
    } else if (!j->request) {
        tally.without_request++;
        while (!share(j)) {
            visit_job();
            site_renew(&the.sites[roll(the.site_count)]);
        }
    } else if (!j->spoilt && !j->keeps_digests && !is_remote(j) && roll(10) == 0) {
        release_early(j);
    } else {
        const bool shared = share(j);
        if (roll(8) == 0) cancel(j);
        if (!shared) wait_for(j, KVLIFT_FOREVER);
        else if (roll(2)) visit(j);
    }
    drop(j);
}

void finish_jobs(bool unregistered) {
    for (uint32_t i = 0; i < SLOTS; i++) {
        job *j = slots[i];
        if (!j || (!j->request && !unregistered)) continue;
        if (j->request) wait_for(j, KVLIFT_FOREVER);
        else saw_end(j, KVLIFT_OK);
        slots[i] = NULL;
        drop(j);
    }
    while (callbacks_due) sleep_ms(1);
}
