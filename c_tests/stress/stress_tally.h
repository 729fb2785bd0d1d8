/* How often each kind of event happened in the stress test, to show that it met them all. */
#pragma once

#include <stdatomic.h>

#define EVENTS(X)       \
    X(transfers)        \
    X(with_peers)       \
    X(verified)         \
    X(batches)          \
    X(followers)        \
    X(layer_waits)      \
    X(fills)            \
    X(checksums)        \
    X(found_running)    \
    X(timeouts)         \
    X(callbacks)        \
    X(released_early)   \
    X(without_request)  \
    X(cancelled)        \
    X(mismatched)       \
    X(peer_failures)    \
    X(refusals)         \
    X(rebinds)          \
    X(unregisters)      \
    X(slow_unregisters) \
    X(imports)          \
    X(removals)
#define DECLARE(name) atomic_ulong name;
extern struct tally {
    EVENTS(DECLARE)
} tally;
#undef DECLARE
