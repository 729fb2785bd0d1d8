/* NIXL and UCX leave the host's signals, environment and standard output alone, and NIXL runs only
 * its own plug-ins. */
#define _GNU_SOURCE
#include "support/peer.h"

#include <libgen.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static const nixl_settings THROUGH_UCX = {.devices = "lo",
                                          .preferences.policy = KVLIFT_POLICY_PREFER_NIXL};

static bool copies_through_nixl(kvlift_context *context) {
    mirror m = mirror_open(context, default_config(), KVLIFT_STORAGE_SYSTEM, 1);
    const int32_t strategy = route_of(BLOCKS(m.pool, 0), BLOCKS(m.pool, 1), NULL).strategy;
    check_copy(&m, BLOCKS(m.pool, 0), &m, BLOCKS(m.pool, 1));
    mirror_close(&m);
    return strategy == KVLIFT_STRATEGY_NIXL_WRITE;
}

static void handle(int number) { _exit(128 + number); }

static size_t environment_size(void) {
    size_t size = 0;
    for (char **entry = environ; *entry; entry++) size += strlen(*entry) + 1;
    return size;
}

static void signals_and_environment_stay(void) {
    const int handled[] = {SIGHUP, SIGSEGV, SIGFPE, SIGALRM};
    struct sigaction before[32], after;
    stack_t stacks[2];
    for (size_t i = 0; i < COUNT(handled); i++) signal(handled[i], handle);
    for (int number = 1; number < 32; number++)
        CHECK(sigaction(number, NULL, &before[number]) == 0);
    CHECK(sigaltstack(NULL, &stacks[0]) == 0);
    const size_t size = environment_size();

    kvlift_context *context = nixl_context(THROUGH_UCX);
    CHECK(copies_through_nixl(context));
    CHECK_OK(kvlift_context_export(context, NULL, 0, &(kvlift_metadata){0}));
    for (int number = 1; number < 32; number++) {
        CASE("signal %d", number);
        CHECK(sigaction(number, NULL, &after) == 0 &&
              after.sa_handler == before[number].sa_handler);
    }
    CHECK(sigaltstack(NULL, &stacks[1]) == 0 && stacks[0].ss_sp == stacks[1].ss_sp);
    CHECK(environment_size() == size);

    CASE("no thread takes a signal that the host has blocked");
    sigset_t set;
    int number = 0;
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, SIGUSR1) == 0 &&
          sigprocmask(SIG_BLOCK, &set, NULL) == 0);
    CHECK(kill(getpid(), SIGUSR1) == 0);
    sleep_ms(100);
    CHECK(sigwait(&set, &number) == 0 && number == SIGUSR1);
}

/* Imports a dead peer. Returns whether standard error then has a line of UCX at the level "info".
 */
static bool logs_a_failed_import(void) {
    static char text[1 << 16];
    const process_plan plan = {THROUGH_UCX, default_config(), KVLIFT_STORAGE_SYSTEM, 1, 0, NULL};
    const int real_error = dup(STDERR_FILENO);
    const int output = memfd_create("output", 0);
    const int error = memfd_create("error", 0);
    CHECK(dup2(output, STDOUT_FILENO) >= 0);
    process gone = process_start(plan);
    kvlift_context *context = nixl_context(THROUGH_UCX);
    process_ready(&gone, context, plan);
    CHECK(kill(gone.id, SIGKILL) == 0 && recv(gone.socket, &(char){0}, 1, 0) == 0);
    sleep_ms(50);

    dup2(error, STDERR_FILENO);
    const kvlift_status status =
        kvlift_peer_import(context, gone.metadata.data, gone.metadata.size, &(kvlift_peer *){0});
    dup2(real_error, STDERR_FILENO);
    CHECK(status == KVLIFT_ERR_PEER && fflush(NULL) == 0 && lseek(output, 0, SEEK_END) == 0);
    CHECK(pread(error, text, sizeof text - 1, 0) >= 0);
    return strstr(text, "UCX INFO") != NULL;
}

static void nothing_goes_to_standard_output(void) { CHECK(!logs_a_failed_import()); }

static void a_log_level_gives_logs(void) {
    CHECK(setenv("UCX_LOG_LEVEL", "info", 1) == 0);
    CHECK(logs_a_failed_import());
}

static char folder[] = "kvlift-test-XXXXXX";

static void plugins_work(void) {
    kvlift_context *context = nixl_context(THROUGH_UCX);
    CHECK(copies_through_nixl(context));
    CHECK_OK(kvlift_context_export(context, NULL, 0, &(kvlift_metadata){0}));
}

static void plugins_are_refused(void) {
    kvlift_context *context = nixl_context(THROUGH_UCX);
    CHECK(!copies_through_nixl(context));
    CHECK_REFUSED(kvlift_context_export(context, NULL, 0, &(kvlift_metadata){0}), KVLIFT_ERR_NIXL,
                  "plug-in of another NIXL; unset NIXL_PLUGIN_DIR");
    CHECK(strstr(kvlift_last_error(), folder));
    CHECK_OK(
        kvlift_context_export(nixl_context((nixl_settings){0}), NULL, 0, &(kvlift_metadata){0}));
}

/* Another build is made by adding a byte to a copy, which the loader would still take. */
static void only_its_own_plugins_run(void) {
    char own[4096];
    char command[8192];
    char *library = realpath(getenv("KVLIFT_NIXL_LIBRARY"), NULL);
    CHECK(library && mkdtemp(folder));
    snprintf(own, sizeof own, "%s/plugins/", dirname(library));
    free(library);
    CHECK(setenv("NIXL_PLUGIN_DIR", own, 1) == 0);
    in_a_child(plugins_work);

    snprintf(command, sizeof command, "cp '%s/libplugin_UCX.so' %s && echo >>%s/libplugin_UCX.so",
             own, folder, folder);
    CHECK(system(command) == 0 && setenv("NIXL_PLUGIN_DIR", folder, 1) == 0);
    in_a_child(plugins_are_refused);
    snprintf(command, sizeof command, "%s/libplugin_UCX.so", folder);
    CHECK(unlink(command) == 0 && rmdir(folder) == 0);
}

int main(int argc, char **argv) {
    serve_if_asked(argc, argv);
    require_nixl();
    in_a_child(signals_and_environment_stay);
    in_a_child(nothing_goes_to_standard_output);
    in_a_child(a_log_level_gives_logs);
    only_its_own_plugins_run();
    return 0;
}
