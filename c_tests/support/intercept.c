#define _GNU_SOURCE
#include "intercept.h"

#include <dlfcn.h>
#include <string.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

void *dlsym(void *handle, const char *name) {
    void *(*const look_up)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    /* These two handles search from the caller's place, which only a tail call preserves. UCX and
     * the sanitizers use them. kvlift passes the driver's own handle. */
    if (handle == RTLD_NEXT || handle == RTLD_DEFAULT || strncmp(name, "cu", 2) != 0)
        return look_up(handle, name);
    void *found = look_up(handle, name);
    if (found) found = intercept(name, found);
    /* Without a message for dlerror, NULL would be taken for the function's address. */
    return found ? found : look_up(handle, "a hidden function");
}
