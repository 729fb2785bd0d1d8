// A transfer manager with the calls of TensorRT-LLM's. It decides what waits for what, and a
// backend copies.
#pragma once

#include "cache.hpp"

#include <map>
#include <memory>

namespace example {

/// Counts the batches of one direction in a step, from 1. 0 is none.
using Mark = size_t;

/// An onboard stream and an offload stream, beside the runtime's compute stream. Only `check`
/// blocks the host.
class Backend {
public:
    virtual ~Backend() = default;

    /// Both copy streams wait for what is on the compute stream. Marks start again.
    virtual void beginStep() = 0;
    /// Queues a batch on its direction's stream, and gives it that direction's next mark.
    virtual void submit(const Batch &batch) = 0;
    /// The other copy stream waits for a mark of `direction`.
    virtual void otherWaits(Direction direction, Mark mark) = 0;
    /// The compute stream does.
    virtual void computeWaits(Direction direction, Mark mark) = 0;
    /// Throws for copies that have failed. With `wait`, it first waits for all of them.
    virtual void check(bool wait) = 0;
};

/// Slots end up as if each copy had been made at its call. Use it from one thread at a time.
///
/// A step is `syncWithBufferManager`, any copies, and `syncTransfers`. A bad slot throws
/// `std::logic_error` and changes nothing. After any exception but that and `TransferError`,
/// destroy the manager.
class TransferManager {
public:
    TransferManager(CacheSpec cache, std::unique_ptr<Backend> backend);

    /// Copies from any tier to a primary slot. With `numTokensToCopy` from 1 to less than a block,
    /// only that many tokens are copied, except to or from the disk.
    void onboard(Slot src, Slot dst, int numTokensToCopy = 0);
    /// Copies from a primary slot to a secondary or disk slot.
    void offload(Slot src, Slot dst, int numTokensToCopy = 0);

    /// Later copies wait for the work on the compute stream. Throws `TransferError` for failures
    /// seen so far.
    void syncWithBufferManager();
    /// Later work on the compute stream waits for every copy.
    void syncTransfers();
    /// Waits on the host for every copy, and throws `TransferError` if one has failed.
    void waitTransfers();

private:
    /// The last batches of this step to use a slot, by direction.
    struct Use {
        Mark read[2] = {}, written[2] = {};
    };
    /// For one direction: its last mark, and the last that each other stream has waited for.
    struct Progress {
        Mark submitted = 0, awaitedByOther = 0, awaitedByCompute = 0;
    };

    void copy(Direction direction, Slot src, Slot dst, int numTokensToCopy);
    void hold(const Batch &single);
    void submitHeld();
    void submit(const Batch &batch);

    CacheSpec mCache;
    std::unique_ptr<Backend> mBackend;
    std::map<Slot, Use> mUses;
    Progress mProgress[2];
    /// Copies that have yet to be submitted. None conflicts with another, so their order is free.
    std::vector<Batch> mHeld;
    std::set<Slot> mHeldSources, mHeldDestinations;
};

} // namespace example
