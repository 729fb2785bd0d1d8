/* No thread that kvlift starts, itself or through CUDA or NIXL, can take the host's signals. Each
 * has the cores and priority of the context's maker, even if a confined thread is the first to need
 * it. */
#define _GNU_SOURCE
#include "support/peer.h"
#include "support/storages.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { BLOCK = 1 << 20 };

static cpu_set_t all_cores;
static int usual_nice, usual_policy;
static bool gpu, peers;
static kvlift_context *context, *owner;
static atomic_bool watching;
static atomic_int started;

typedef struct start {
    void *(*body)(void *);
    void *argument;
} start;

/* Checks what a new thread inherited, before its own code can change that. */
static void *check_then_run(void *boxed) {
    const start own = *(start *)boxed;
    free(boxed);
    sigset_t mask;
    cpu_set_t cores;
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 &&
          sched_getaffinity(0, sizeof cores, &cores) == 0);
    const int asynchronous[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1,  SIGUSR2, SIGALRM,
                                SIGTERM, SIGCHLD, SIGPROF, SIGRTMIN, SIGRTMAX};
    for (size_t i = 0; i < COUNT(asynchronous); i++) CHECK(sigismember(&mask, asynchronous[i]));
    CHECK(CPU_EQUAL(&cores, &all_cores));
    CHECK(getpriority(PRIO_PROCESS, (id_t)gettid()) == usual_nice &&
          sched_getscheduler(0) == usual_policy);
    started++;
    return own.body(own.argument);
}

/* Every library in the process starts its threads through this. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *argument) {
    int (*const create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *) =
        dlsym(RTLD_NEXT, "pthread_create");
    if (!watching) return create(thread, attributes, body, argument);
    start *boxed = malloc(sizeof *boxed);
    CHECK(boxed);
    *boxed = (start){body, argument};
    return create(thread, attributes, check_then_run, boxed);
}

static void confine_this_thread(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0 &&
          setpriority(PRIO_PROCESS, (id_t)gettid(), 19) == 0);
    CHECK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0);
}

static kvlift_pool *new_pool(kvlift_context *of, int32_t storage, uint32_t blocks) {
    const kvlift_layout_config config = sized_config(blocks, BLOCK);
    kvlift_layout *layout = NULL;
    kvlift_pool *pool = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    CHECK_OK(kvlift_pool_allocate(of, layout, storage, &pool));
    kvlift_layout_release(layout);
    return pool;
}

static void ignore_end(void *user_data, kvlift_status status) {
    (void)user_data;
    (void)status;
}

/* Releases `to` during the transfer, so that one of kvlift's threads is the last to use it. */
static void copy_into(const kvlift_pool *from, kvlift_pool *to) {
    kvlift_request *request = start_copy(first_blocks(from, 4), first_blocks(to, 4), NULL);
    kvlift_pool_release(to);
    CHECK_OK(kvlift_request_add_callback(request, ignore_end, NULL));
    wait_and_release(request);
}

static void use_every_route(void) {
    kvlift_pool *from = new_pool(context, KVLIFT_STORAGE_SYSTEM, 4);
    copy_into(from, new_pool(context, KVLIFT_STORAGE_SYSTEM, 4));
    mirror file = mirror_open(context, sized_config(4, BLOCK), KVLIFT_STORAGE_FILE, 1);
    copy_and_wait(first_blocks(from, 4), first_blocks(file.pool, 4), NULL);
    mirror_close(&file);
    if (gpu) {
        kvlift_pool *pinned = new_pool(context, KVLIFT_STORAGE_PINNED, 4);
        copy_into(pinned, new_pool(context, KVLIFT_STORAGE_DEVICE, 4));
        kvlift_pool_release(pinned);
    }
    if (peers) {
        kvlift_pool *exported =
            new_pool(owner, gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM, 4);
        copy_into(from, import_pool(context, owner, exported, NULL));
        kvlift_pool_release(exported);
    }
    kvlift_pool_release(from);
}

static void threads_inherit_from_the_maker(void) {
    CHECK(sched_getaffinity(0, sizeof all_cores, &all_cores) == 0);
    usual_nice = getpriority(PRIO_PROCESS, (id_t)gettid());
    usual_policy = sched_getscheduler(0);
    watching = true;
    context = peers ? nixl_context((nixl_settings){.preferences.policy = KVLIFT_POLICY_PREFER_NIXL})
                    : new_context();
    owner = peers ? nixl_context((nixl_settings){0}) : NULL;
    /* This pool is so large that kvlift starts several threads to fault its pages in. */
    kvlift_pool_release(new_pool(context, KVLIFT_STORAGE_SYSTEM, 64));
    confine_this_thread();
    use_every_route();
    CHECK(started > 16);

    sigset_t mask;
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGTERM));
    kvlift_context_release(context);
    kvlift_context_release(owner);
}

static void end_well(int number) { _exit(number == SIGSEGV ? 0 : 1); }

static void touch(void *address, kvlift_status status) {
    *(volatile kvlift_status *)address = status;
}

/* The context's maker has blocked every signal, as a host does before it starts a thread to wait
 * for them. */
static void a_fault_reaches_the_handler(void) {
    sigset_t every;
    CHECK(sigfillset(&every) == 0 && pthread_sigmask(SIG_BLOCK, &every, NULL) == 0 &&
          signal(SIGSEGV, end_well) != SIG_ERR);
    kvlift_pool *pool = new_pool(new_context(), KVLIFT_STORAGE_SYSTEM, 2);
    void *forbidden = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_OK(kvlift_request_add_callback(start_copy(BLOCKS(pool, 0), BLOCKS(pool, 1), NULL), touch,
                                         forbidden));
    sleep_ms(PATIENCE / MILLISECOND);
    CHECK(!"the handler ran");
}

int main(int argc, char **argv) {
    if ((peers = has_argument(argc, argv, "peers"))) require_nixl();
    /* Only in a child, so that kvlift is the first to start CUDA here. */
    if ((gpu = has_argument(argc, argv, "gpu"))) in_a_child(require_gpu);
    in_a_child(a_fault_reaches_the_handler);
    threads_inherit_from_the_maker();
    return 0;
}
