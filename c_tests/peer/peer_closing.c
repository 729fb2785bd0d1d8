/* An owner releases its context while we push straight from our pool, over a slow link whose
 * sockets stay open. The push fails at once, but its source stays in use for as long as the link
 * may read it. */
#define _GNU_SOURCE
#include "support/peer.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static mirror source;
static atomic_bool link_is_full = true, has_tried, unregistered;

/* A context never frees what it has lent to a push that is under way. */
int __lsan_is_turned_off(void) { return 1; }

/* UCX calls this, with the source's own bytes. */
ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        if ((uintptr_t)message->msg_iov[i].iov_base - (uintptr_t)source.memory >= source.size)
            continue;
        CHECK(!unregistered);
        has_tried = true;
        if (link_is_full) {
            errno = EAGAIN;
            return -1;
        }
    }
    return syscall(SYS_sendmsg, fd, message, flags);
}

int main(void) {
    require_nixl();
    const nixl_settings tcp = {.transport = KVLIFT_TRANSPORT_TCP};
    kvlift_context *user = nixl_context(tcp), *owner = nixl_context(tcp);
    source = mirror_open(user, sized_config(2, 1 << 20), KVLIFT_STORAGE_SYSTEM, 1);
    mirror target = mirror_open(owner, source.config, KVLIFT_STORAGE_SYSTEM, 2);
    kvlift_pool *remote = import_pool(user, owner, target.pool, NULL);
    const kvlift_transfer_options in_place = {.struct_size = sizeof in_place,
                                              .flags = KVLIFT_FLAG_PEER_IN_PLACE};
    kvlift_request *request = start_copy(BLOCKS(source.pool, 0), BLOCKS(remote, 1), &in_place);
    for (int waited = 0; !has_tried; waited++) {
        CHECK(waited < 60000);
        sleep_ms(1);
    }

    /* Unlike fork, this runs no handlers, which would close them. */
    const pid_t keeps_sockets = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (keeps_sockets == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
    }
    kvlift_pool_release(target.pool);
    kvlift_context_release(owner);
    CHECK_REFUSED(kvlift_request_wait(request, PATIENCE), KVLIFT_ERR_PEER,
                  "its context was released");
    CHECK_REFUSED(kvlift_pool_unregister(source.pool, 100 * MILLISECOND), KVLIFT_ERR_TIMEOUT,
                  "still in use");

    link_is_full = false;
    CHECK(kill(keeps_sockets, SIGKILL) == 0 && waitpid(keeps_sockets, NULL, 0) == keeps_sockets);
    CHECK_OK(kvlift_pool_unregister(source.pool, PATIENCE));
    unregistered = true;
    kvlift_request_release(request);
    kvlift_pool_release(remote);
    kvlift_pool_release(source.pool);
    kvlift_context_release(user);
    return 0;
}
