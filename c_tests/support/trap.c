#include "trap.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static _Atomic uintptr_t start, end;
static atomic_bool is_open = true, has_caught;

static void wait_until_open(int number, siginfo_t *fault, void *unused) {
    (void)unused;
    const uintptr_t address = (uintptr_t)fault->si_addr;
    /* Any other fault then happens again, and ends the process. */
    if (address < start || address >= end) {
        signal(number, SIG_DFL);
        return;
    }
    has_caught = true;
    while (!is_open) sleep_ms(1);
}

void trap_set(void *address, size_t size) {
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    start = ((uintptr_t)address + page - 1) / page * page;
    end = ((uintptr_t)address + size) / page * page;
    CHECK(is_open && start < end);
    is_open = has_caught = false;
    const struct sigaction action = {.sa_sigaction = wait_until_open, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGSEGV, &action, NULL) == 0);
    CHECK(mprotect((void *)start, end - start, PROT_NONE) == 0);
}

void trap_await(void) {
    for (uint64_t waited = 0; !has_caught; waited += MILLISECOND) {
        CHECK(waited < PATIENCE);
        sleep_ms(1);
    }
}

void trap_open(void) {
    CHECK(mprotect((void *)start, end - start, PROT_READ | PROT_WRITE) == 0);
    is_open = true;
}

kvlift_request *start_trapped_request(kvlift_context *context) {
    /* Too large for the caller's thread to copy, and small enough for one worker. */
    enum { BLOCK = 384 << 10 };
    static unsigned char *memory;
    if (!memory)
        memory = mmap(NULL, 2 * BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    kvlift_pool *pool =
        pool_over(context, sized_config(2, BLOCK), KVLIFT_STORAGE_SYSTEM, memory, 2 * BLOCK, 0);
    trap_set(memory, BLOCK);
    kvlift_request *request = start_copy(BLOCKS(pool, 0), BLOCKS(pool, 1), NULL);
    kvlift_pool_release(pool);
    return request;
}
