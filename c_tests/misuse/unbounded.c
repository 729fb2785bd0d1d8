/* Input that could grow without end is refused, under a cap on memory.
 * Usage: unbounded callbacks|json|notifications|pools */
#include "support/caps.h"
#include "support/peer.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

/* The largest layout prints as about 20 MiB. This is a small one, with more in a field that is
 * ignored. */
static void json(size_t ignored, kvlift_status expected) {
    const kvlift_planes_config config = {
        sizeof config, 1, 1, 1, 1, 1, .planes = &(kvlift_plane){.cell_bytes = 1}};
    kvlift_layout *layout = NULL;
    char *printed = NULL, *text = zeros(ignored + MIB), *end = stpcpy(text, "{\"note\":[0");
    CHECK_OK(kvlift_layout_from_planes(&config, &layout));
    CHECK_OK(kvlift_layout_to_json(layout, &printed));
    kvlift_layout_release(layout);
    while (end < text + ignored) end = stpcpy(end, ",0");
    strcpy(stpcpy(end, "],"), printed + 1);
    kvlift_string_release(printed);

    cap(RLIMIT_AS, 16 * MIB);
    layout = NULL;
    const kvlift_status status = kvlift_layout_from_json(text, &layout);
    lift_cap(RLIMIT_AS);
    CHECK(status == expected &&
          (status == KVLIFT_OK || strstr(kvlift_last_error(), "the limit is 33554432")));
    kvlift_layout_release(layout);
}

/* Notifications to a peer that does not answer are requests in flight like any other. */
static void notifications(void) {
    require_nixl();
    const process_plan plan = {.settings.worker_id = 1,
                               .config = default_config(),
                               .storage = KVLIFT_STORAGE_SYSTEM,
                               .seed = 1};
    process owner = process_start(plan);
    kvlift_context *context = nixl_context((nixl_settings){.timeout_ns = PATIENCE});
    kvlift_peer *peer = NULL;
    process_ready(&owner, context, plan);
    kvlift_pool_release(process_pool(&owner, context, &peer));
    CHECK(kill(owner.id, SIGSTOP) == 0 && waitpid(owner.id, NULL, WUNTRACED) == owner.id);

    cap(RLIMIT_AS, 512 * MIB);
    kvlift_status status = KVLIFT_OK;
    for (size_t i = 0; i <= KVLIFT_MAX_REQUESTS_IN_FLIGHT && status == KVLIFT_OK; i++)
        status = kvlift_peer_notify(peer, "", 1, NULL);
    process_end(&owner, true);
    CHECK_REFUSED(status, KVLIFT_ERR_BUSY, "65536 requests");
}

static sem_t may_return;
static atomic_size_t callbacks_run;

static void count_after_the_first(void *unused, kvlift_status status) {
    (void)unused;
    (void)status;
    if (callbacks_run == 0) CHECK(sem_wait(&may_return) == 0);
    callbacks_run++;
}

/* Callbacks pile up behind one that does not return. Every one that was accepted runs
 * afterwards. */
static void callbacks(void) {
    enum { LIMIT = 1 << 20 };
    kvlift_context *context = new_context();
    mirror m = mirror_open(context, default_config(), KVLIFT_STORAGE_SYSTEM, 1);
    kvlift_request *request = start_copy(BLOCKS(m.pool, 0), BLOCKS(m.pool, 1), NULL);
    CHECK(sem_init(&may_return, 0, 0) == 0);
    CHECK_OK(kvlift_request_wait(request, PATIENCE));
    cap(RLIMIT_AS, 512 * MIB);
    for (size_t i = 0; i < LIMIT; i++)
        CHECK_OK(kvlift_request_add_callback(request, count_after_the_first, NULL));
    CHECK_REFUSED(kvlift_request_add_callback(request, count_after_the_first, NULL),
                  KVLIFT_ERR_BUSY, "1048576 callbacks");
    lift_cap(RLIMIT_AS);
    CHECK(sem_post(&may_return) == 0);
    while (callbacks_run < LIMIT) sleep_ms(1);
    CHECK_OK(kvlift_request_add_callback(request, count_after_the_first, NULL));
    kvlift_request_release(request);
    mirror_close(&m);
    kvlift_context_release(context);
}

/* `step` is the bytes from each pool to the next. Releasing one makes room for another. */
static void pools(size_t limit, size_t step) {
    const kvlift_planes_config config = {
        sizeof config, 1, 1, 1, 1, 1, .planes = &(kvlift_plane){.cell_bytes = 1}};
    kvlift_context *context = new_context();
    kvlift_layout *layout = NULL;
    kvlift_pool **made = calloc(limit + 1, sizeof *made);
    char *bytes = zeros(MIB);
    CHECK_OK(kvlift_layout_from_planes(&config, &layout));
    cap(RLIMIT_AS, 64 * MIB);
    for (size_t i = 0; i <= limit; i++) {
        const kvlift_view view = {bytes + i * step, 1};
        if (i == limit) {
            CHECK_REFUSED(
                kvlift_pool_register(context, layout, KVLIFT_STORAGE_SYSTEM, &view, 1, &made[i]),
                KVLIFT_ERR_OUT_OF_RANGE, "limit");
            kvlift_pool_release(made[0]);
        }
        CHECK_OK(kvlift_pool_register(context, layout, KVLIFT_STORAGE_SYSTEM, &view, 1, &made[i]));
    }
    lift_cap(RLIMIT_AS);
    for (size_t i = 1; i <= limit; i++) kvlift_pool_release(made[i]);
    free(made);
    kvlift_layout_release(layout);
    kvlift_context_release(context);
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    if (has_argument(argc, argv, "json")) {
        json(31 * MIB, KVLIFT_OK);
        json(32 * MIB, KVLIFT_ERR_BAD_FORMAT);
    } else if (has_argument(argc, argv, "pools")) {
        pools(8192, 1);
        pools(1024, 0);
    } else if (has_argument(argc, argv, "callbacks")) {
        callbacks();
    } else {
        notifications();
    }
    return 0;
}
