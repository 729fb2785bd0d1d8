// A cache's tiers as kvlift pools: it starts batches, keeps the disk's digests, and finds failures.
#pragma once

#include "cache.hpp"

#include <kvlift.hpp>

#include <deque>
#include <map>

namespace example {

class BlockStore {
public:
    /// One for each pool.
    using Requests = std::shared_ptr<const std::vector<kvlift::Request>>;

    /// Each storage is one of `KVLIFT_STORAGE_*`.
    BlockStore(const kvlift::Context &context, CacheSpec cache, int32_t primaryStorage,
               int32_t secondaryStorage);
    /// Waits for the copies in flight, so that the runtime may then free its pools.
    ~BlockStore();

    /// The caller orders each batch after the earlier ones that it conflicts with.
    Requests submit(const Batch &batch, kvlift::StreamOrder order);
    /// Throws `TransferError` for batches that have failed. With `wait`, it first waits for all.
    void check(bool wait);

private:
    struct InFlight {
        Batch batch;
        Requests requests;
    };
    struct Failures {
        std::string firstCause;
        std::set<Slot> lost;
    };

    const kvlift::Pool &view(size_t pool, Tier tier, uint32_t tokens);
    void retire(const InFlight &work, Failures &failures);

    CacheSpec mCache;
    /// By pool, tier and token count.
    std::map<std::tuple<size_t, Tier, uint32_t>, kvlift::Pool> mViews;
    /// By pool and disk slot, as of the last batch to be retired.
    std::vector<std::vector<kvlift::Digest>> mDigests;
    std::deque<InFlight> mInFlight;
};

} // namespace example
