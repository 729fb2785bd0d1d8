#include "block_store.hpp"

#include <algorithm>

namespace example {
namespace {

/// The first `tokens` of every block, as the blocks of a layout. A token range would not do for a
/// batch: it counts through the listed blocks end to end. No copy selects layers, so all rows count
/// as heads, and a call costs 3 us less than with a plane for each layer's K and V.
kvlift::Layout layoutOf(const CacheSpec &cache, const PoolSpec &pool, Tier tier, uint32_t tokens) {
    const int64_t rows = int64_t(pool.rows()), token = pool.bytesPerHead,
                  row = token * cache.tokensPerBlock;
    kvlift::Tensor tensor;
    tensor.axes = "BHTD";
    tensor.shape = {cache.numSlots[tier], rows, tokens, token};
    tensor.strides = {rows * row, row, token, 1};
    tensor.element_bytes = 1;
    return kvlift::Layout::from_tensor(tensor);
}

bool hasEnded(const kvlift::Request &request) {
    try {
        return request.poll();
    } catch (const kvlift::Error &) {
        return true;
    }
}

} // namespace

BlockStore::BlockStore(const kvlift::Context &context, CacheSpec cache, int32_t primaryStorage,
                       int32_t secondaryStorage)
    : mCache(std::move(cache)),
      mDigests(mCache.pools.size(), std::vector<kvlift::Digest>(mCache.numSlots[Disk])) {
    if (mCache.pools.empty()) throw std::invalid_argument("the cache has no pools");
    if (mCache.numSlots[Disk] && mCache.directory.empty())
        throw std::invalid_argument("disk slots need a directory");
    for (size_t i = 0; i < mCache.pools.size(); i++) {
        for (const Tier tier : {Primary, Secondary, Disk}) {
            if (mCache.numSlots[tier] == 0) continue;
            const PoolSpec &pool = mCache.pools[i];
            const kvlift::Layout layout = layoutOf(mCache, pool, tier, mCache.tokensPerBlock);
            const int32_t storage = tier == Primary ? primaryStorage : secondaryStorage;
            mViews[{i, tier, mCache.tokensPerBlock}] =
                tier == Disk
                    ? context.open_pool(layout,
                                        mCache.directory + "/pool_" + std::to_string(i) + ".kv")
                    : context.register_pool(layout, storage,
                                            {{pool.base(tier), mCache.tierBytes(pool, tier)}});
        }
    }
}

BlockStore::~BlockStore() {
    // With no timeout, this fails only for a NULL handle.
    for (const auto &entry : mViews) entry.second.unregister();
}

const kvlift::Pool &BlockStore::view(size_t pool, Tier tier, uint32_t tokens) {
    const auto known = mViews.find({pool, tier, tokens});
    if (known != mViews.end()) return known->second;
    const kvlift::Memory memory = mViews.at({pool, tier, mCache.tokensPerBlock}).memory();
    kvlift::Pool made(layoutOf(mCache, mCache.pools[pool], tier, tokens), {memory});
    return mViews[{pool, tier, tokens}] = std::move(made);
}

BlockStore::Requests BlockStore::submit(const Batch &batch, kvlift::StreamOrder order) {
    kvlift::TransferOptions options(order);
    // A load's digests are compared when it is retired. `expect_digests` would need them now, and
    // the spill that computes them may still be running.
    if (batch.from == Disk || batch.to == Disk) options.with_digests();
    const auto requests = std::make_shared<std::vector<kvlift::Request>>();
    for (size_t i = 0; i < mCache.pools.size(); i++) {
        const uint32_t tokens =
            mCache.pools[i].wholeBlocksOnly ? mCache.tokensPerBlock : batch.tokens;
        requests->push_back(kvlift::transfer(view(i, batch.from, tokens).blocks(batch.sources),
                                             view(i, batch.to, tokens).blocks(batch.destinations),
                                             options));
    }
    mInFlight.push_back({batch, requests});
    return requests;
}

// Batches are retired in the order of their submission, so a load meets the digests of the spill
// before it.
void BlockStore::check(bool wait) {
    Failures failures;
    for (; !mInFlight.empty(); mInFlight.pop_front()) {
        const InFlight &oldest = mInFlight.front();
        // After a failure, any batch in flight may have read a lost slot.
        const bool mustWait = wait || !failures.lost.empty();
        if (!mustWait && !std::all_of(oldest.requests->begin(), oldest.requests->end(), hasEnded))
            break;
        retire(oldest, failures);
    }
    if (!failures.lost.empty()) throw TransferError(failures.firstCause, std::move(failures.lost));
}

void BlockStore::retire(const InFlight &work, Failures &failures) {
    const Batch &batch = work.batch;
    const auto lose = [&](size_t entry, const std::string &cause) {
        if (failures.lost.empty()) failures.firstCause = cause;
        failures.lost.insert({batch.to, batch.destinations[entry]});
    };
    for (size_t pool = 0; pool < work.requests->size(); pool++) {
        const kvlift::Request &request = (*work.requests)[pool];
        try {
            request.wait();
        } catch (const kvlift::Error &error) {
            for (const uint32_t entry : request.bad_blocks()) lose(entry, error.what());
        }
        if (batch.from != Disk && batch.to != Disk) continue;
        const std::vector<kvlift::Digest> digests = request.digests();
        for (size_t entry = 0; entry < digests.size(); entry++) {
            if (batch.to == Disk) mDigests[pool][batch.destinations[entry]] = digests[entry];
            else if (digests[entry] != mDigests[pool][batch.sources[entry]])
                lose(entry, "disk slot " + std::to_string(batch.sources[entry]) + " of pool " +
                                std::to_string(pool) + " does not match its digest");
        }
    }
    for (size_t entry = 0; entry < batch.sources.size(); entry++)
        if (failures.lost.count({batch.from, batch.sources[entry]}))
            lose(entry, failures.firstCause);
}

} // namespace example
