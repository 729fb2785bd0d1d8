#include "block_store.hpp"

namespace example {
namespace {

/// No copy selects layers, so all rows count as heads. One plane is quicker to submit than one for
/// each layer's K and V.
kvlift::Layout layoutOf(const CacheSpec &cache, const PoolSpec &pool, Tier tier) {
    const int64_t token = pool.bytesPerHead;
    kvlift::Tensor tensor;
    tensor.axes = "BHTD";
    tensor.shape = {cache.numSlots[tier], int64_t(pool.rows()),
                    int64_t(cache.rowBytes(pool)) / token, token};
    tensor.strides = {int64_t(cache.slotPitch(pool)), int64_t(cache.rowPitch(pool, tier)), token,
                      1};
    tensor.element_bytes = 1;
    return kvlift::Layout::from_tensor(tensor);
}

bool usesDisk(const Batch &batch) {
    return std::any_of(batch.begin(), batch.end(), [](const Copy &copy) {
        return copy.src.tier == Disk || copy.dst.tier == Disk;
    });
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
    : mCache(std::move(cache)), mPools(mCache.pools.size()),
      mDigests(mCache.pools.size(), std::vector<kvlift::Digest>(mCache.numSlots[Disk])) {
    if (mCache.pools.empty()) throw std::invalid_argument("the cache has no pools");
    if (mCache.numSlots[Disk] && mCache.directory.empty())
        throw std::invalid_argument("disk slots need a directory");
    for (size_t i = 0; i < mCache.pools.size(); i++) {
        const PoolSpec &pool = mCache.pools[i];
        if (pool.bytesPerHead == 0) throw std::invalid_argument("a pool's bytesPerHead is 0");
        for (const Tier tier : {Primary, Secondary}) {
            if (mCache.numSlots[tier] == 0) continue;
            mPools[i][tier] = context.register_pool(
                layoutOf(mCache, pool, tier), tier == Primary ? primaryStorage : secondaryStorage,
                {{pool.base(tier), mCache.tierBytes(pool, tier)}});
        }
        // A block is one range of its file, even if it is layer-first in memory.
        if (mCache.numSlots[Disk])
            mPools[i][Disk] =
                context.open_pool(layoutOf(mCache, pool, Primary).like(mCache.numSlots[Disk]),
                                  mCache.directory + "/pool_" + std::to_string(i) + ".kv");
    }
}

BlockStore::~BlockStore() {
    // With no timeout, this fails only for an empty handle.
    for (const auto &tiers : mPools)
        for (const kvlift::Pool &pool : tiers)
            if (pool) pool.unregister();
}

// The GPU may be idle meanwhile, so the copies are C structs that point into shared arrays. A
// `kvlift::Blocks` would allocate its own ids.
const kvlift::Request &BlockStore::submit(Batch batch, kvlift::StreamOrder order) {
    const auto tiers = [](const Copy &copy) { return std::pair(copy.src.tier, copy.dst.tier); };
    std::sort(batch.begin(), batch.end(), [&](const Copy &a, const Copy &b) {
        return std::pair(tiers(a), a.tokens) < std::pair(tiers(b), b.tokens);
    });
    const size_t size = batch.size();
    std::vector<uint32_t> sources(size), destinations(size);
    std::vector<kvlift::Range> ranges(size);
    for (size_t i = 0; i < size; i++) {
        sources[i] = batch[i].src.index;
        destinations[i] = batch[i].dst.index;
        ranges[i] = {0, batch[i].tokens};
    }

    // Whole blocks between the same tiers make one copy. Each partial block, which comes before
    // them, is a copy of its own, since a token range counts through the listed blocks end to end.
    std::vector<kvlift_copy> copies;
    for (size_t pool = 0; pool < mPools.size(); pool++) {
        for (size_t first = 0, end = 0; first < size; first = end) {
            const Copy &copy = batch[end++];
            const bool isPartial = mCache.isPartial(mCache.pools[pool], copy);
            while (!isPartial && end < size && tiers(batch[end]) == tiers(copy)) end++;
            const auto select = [&](Tier tier, const std::vector<uint32_t> &ids) {
                kvlift_blocks blocks{};
                blocks.pool = mPools[pool][tier].get();
                blocks.ids = &ids[first];
                blocks.count = end - first;
                if (isPartial) blocks.tokens = &ranges[first];
                return blocks;
            };
            copies.push_back({select(copy.src.tier, sources), select(copy.dst.tier, destinations)});
        }
    }

    kvlift::TransferOptions options(order);
    // A load's digests are compared when it is retired. `expect_digests` would need them now, and
    // the spill that computes them may still be running.
    if (usesDisk(batch)) options.with_digests();
    mInFlight.push_back({std::move(batch), kvlift::transfer_batch(copies, options)});
    return mInFlight.back().request;
}

// Batches are retired in the order of their submission, so a load meets the digests of the spill
// before it.
void BlockStore::check(bool wait) {
    Failures failures;
    for (; !mInFlight.empty(); mInFlight.pop_front()) {
        // After a failure, any batch in flight may have read a lost slot.
        const bool mustWait = wait || !failures.lost.empty();
        if (!mustWait && !hasEnded(mInFlight.front().request)) break;
        retire(mInFlight.front(), failures);
    }
    if (!failures.lost.empty()) throw TransferError(failures.firstCause, std::move(failures.lost));
}

void BlockStore::retire(const InFlight &work, Failures &failures) {
    const auto &[batch, request] = work;
    const auto lose = [&](const Copy &copy, const std::string &cause) {
        if (failures.lost.empty()) failures.firstCause = cause;
        failures.lost.insert(copy.dst);
    };
    try {
        request.wait();
    } catch (const kvlift::Error &error) {
        for (const uint32_t block : request.bad_blocks())
            lose(batch[block % batch.size()], error.what());
    }
    const auto digests = usesDisk(batch) ? request.digests() : std::vector<kvlift::Digest>();
    for (size_t block = 0; block < digests.size(); block++) {
        const size_t pool = block / batch.size();
        const Copy &copy = batch[block % batch.size()];
        if (copy.dst.tier == Disk) mDigests[pool][copy.dst.index] = digests[block];
        if (copy.src.tier == Disk && digests[block] != mDigests[pool][copy.src.index])
            lose(copy, "disk slot " + std::to_string(copy.src.index) + " of pool " +
                           std::to_string(pool) + " does not match its digest");
    }
    for (const Copy &copy : batch)
        if (failures.lost.count(copy.src)) lose(copy, failures.firstCause);
}

} // namespace example
