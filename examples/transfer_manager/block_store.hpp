// A cache's tiers as kvlift pools: it starts batches, keeps the disk's digests, and finds failures.
#pragma once

#include "schedule.hpp"

#include <kvlift.hpp>

#include <array>
#include <deque>

namespace example {

class BlockStore {
public:
    /// Each storage is one of `KVLIFT_STORAGE_*`.
    BlockStore(const kvlift::Context &context, CacheSpec cache, int32_t primaryStorage,
               int32_t secondaryStorage);
    /// Waits for the copies in flight, so that the runtime may then free its pools.
    ~BlockStore();

    /// Starts one kvlift batch, whose request lasts until the next `check`. The caller orders each
    /// batch after the last.
    const kvlift::Request &submit(Batch batch, kvlift::StreamOrder order);
    /// Throws `TransferError` for batches that have failed. With `wait`, it first waits for all.
    void check(bool wait);

private:
    /// The request's blocks are the batch's copies in the first pool, then in the second, and so
    /// on.
    struct InFlight {
        Batch batch;
        kvlift::Request request;
    };
    struct Failures {
        std::string firstCause;
        std::set<Slot> lost;
    };

    void retire(const InFlight &work, Failures &failures);

    CacheSpec mCache;
    /// By pool and tier. A tier with no slots has an empty handle.
    std::vector<std::array<kvlift::Pool, 3>> mPools;
    /// By pool and disk slot, as of the last batch to be retired.
    std::vector<std::vector<kvlift::Digest>> mDigests;
    std::deque<InFlight> mInFlight;
};

} // namespace example
