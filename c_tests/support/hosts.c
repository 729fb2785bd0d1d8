#define _GNU_SOURCE
#include "hosts.h"

#include "check.h"
#include "forbid.h"

#include <errno.h>
#include <sched.h>
#include <unistd.h>

#include <linux/capability.h>

static void (*current_part)(void);
static bool old_kernel, unprivileged;

void lose_address_queries(void) { forbid(SYS_ioctl, ENOTTY); }

/* The user stays the same, and so can still make files in the working folder. */
static void lose_privileges(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {0};
    CHECK(syscall(SYS_capset, &header, none) == 0);
}

static void run_part(void) {
    printf("%s kernel, %s privileges\n", old_kernel ? "an old" : "this",
           unprivileged ? "no" : "the usual");
    fflush(stdout);
    if (old_kernel) lose_address_queries();
    if (unprivileged) lose_privileges();
    current_part();
    fflush(stdout);
}

void on_every_host(void (*part)(void)) {
    current_part = part;
    for (int lacks = 0; lacks < 4; lacks++) {
        old_kernel = lacks & 1;
        unprivileged = lacks & 2;
        in_a_child(run_part);
    }
}

bool lose_proc(void) {
    if (chroot(".") != 0 && (unshare(CLONE_NEWUSER) != 0 || chroot(".") != 0)) return false;
    CHECK(access("/proc/self", F_OK) != 0);
    return true;
}
