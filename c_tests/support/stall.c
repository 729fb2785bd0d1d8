#include "stall.h"

#include "mirror.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>

enum { BLOCK = 1 << 20 };

static sem_t stopped, may_go_on;
static char *trap;

static void wait_in_the_fault(int number) {
    (void)number;
    char *const own = trap;
    sem_post(&stopped);
    sem_wait(&may_go_on);
    mprotect(own, 2 * BLOCK, PROT_READ | PROT_WRITE);
}

void stall_worker(kvlift_context *context) {
    if (!trap) CHECK(sem_init(&stopped, 0, 0) == 0 && sem_init(&may_go_on, 0, 0) == 0);
    trap = mmap(NULL, 2 * BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    kvlift_pool *pool =
        pool_over(context, sized_config(2, BLOCK), KVLIFT_STORAGE_SYSTEM, trap, 2 * BLOCK, 0);
    CHECK(sigaction(SIGSEGV,
                    &(struct sigaction){.sa_handler = wait_in_the_fault, .sa_flags = SA_RESETHAND},
                    NULL) == 0);
    CHECK(mprotect(trap, 2 * BLOCK, PROT_NONE) == 0);
    CHECK_OK(kvlift_transfer(&BLOCKS(pool, 0), &BLOCKS(pool, 1), NULL, NULL));
    kvlift_pool_release(pool);
    CHECK(sem_wait(&stopped) == 0);
}

void resume_worker(void) { sem_post(&may_go_on); }
