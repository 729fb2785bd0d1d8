/* Built as libcuda.so, the name of the toolkit's stub. It fails any process that loads it. */
#include <stdio.h>
#include <unistd.h>

__attribute__((constructor)) static void fail_on_load(void) {
    fputs("libcuda.so was loaded, which may be the toolkit's stub\n", stderr);
    _exit(1);
}
