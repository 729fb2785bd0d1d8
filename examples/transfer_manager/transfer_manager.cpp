#include "transfer_manager.hpp"

#include <algorithm>
#include <utility>

namespace example {

TransferManager::TransferManager(CacheSpec cache, std::unique_ptr<Backend> backend)
    : mCache(std::move(cache)), mBackend(std::move(backend)) {}

void TransferManager::onboard(Slot src, Slot dst, int numTokensToCopy) {
    if (dst.tier != Primary)
        throw std::invalid_argument("onboard's destination is not a primary slot");
    if (src == dst) throw std::invalid_argument("onboard's source is its destination");
    copy(Onboard, src, dst, numTokensToCopy);
}

void TransferManager::offload(Slot src, Slot dst, int numTokensToCopy) {
    if (src.tier != Primary) throw std::invalid_argument("offload's source is not a primary slot");
    if (dst.tier == Primary) throw std::invalid_argument("offload's destination is a primary slot");
    copy(Offload, src, dst, numTokensToCopy);
}

void TransferManager::copy(Direction direction, Slot src, Slot dst, int numTokensToCopy) {
    for (const Slot slot : {src, dst}) {
        if (slot.index < mCache.numSlots[slot.tier]) continue;
        throw std::out_of_range("a slot is " + std::to_string(slot.index) + ", but its tier has " +
                                std::to_string(mCache.numSlots[slot.tier]));
    }
    // A disk slot's digest covers its whole block.
    const bool disk = src.tier == Disk || dst.tier == Disk;
    const bool partial =
        !disk && numTokensToCopy > 0 && uint32_t(numTokensToCopy) < mCache.tokensPerBlock;
    const uint32_t tokens = partial ? uint32_t(numTokensToCopy) : mCache.tokensPerBlock;
    const Batch single{direction, src.tier, dst.tier, tokens, {src.index}, {dst.index}};

    if (mHeldDestinations.count(src) || mHeldDestinations.count(dst) || mHeldSources.count(dst))
        submitHeld();
    // A whole block keeps the link busy for longer than the next takes to submit. A partial one
    // does not, and a disk needs several blocks in flight, so those wait for others of their kind.
    if (partial || disk) hold(single);
    else submit(single);
}

void TransferManager::hold(const Batch &single) {
    mHeldSources.insert({single.from, single.sources[0]});
    mHeldDestinations.insert({single.to, single.destinations[0]});
    const auto alike = std::find_if(mHeld.begin(), mHeld.end(), [&](const Batch &batch) {
        return batch.from == single.from && batch.to == single.to && batch.tokens == single.tokens;
    });
    if (alike == mHeld.end()) return mHeld.push_back(single);
    alike->sources.push_back(single.sources[0]);
    alike->destinations.push_back(single.destinations[0]);
}

void TransferManager::submitHeld() {
    mHeldSources.clear();
    mHeldDestinations.clear();
    for (const Batch &batch : std::exchange(mHeld, {})) submit(batch);
}

// A stream runs in order, so a batch waits only for the other stream, and only for its latest
// conflict. Each tier is written by one stream alone, so two writes never conflict.
void TransferManager::submit(const Batch &batch) {
    const Direction own = batch.direction, other = own == Onboard ? Offload : Onboard;
    const Mark mark = ++mProgress[own].submitted;
    Mark conflict = 0;
    for (size_t i = 0; i < batch.sources.size(); i++) {
        Use &src = mUses[{batch.from, batch.sources[i]}],
            &dst = mUses[{batch.to, batch.destinations[i]}];
        conflict = std::max({conflict, src.written[other], dst.read[other]});
        src.read[own] = dst.written[own] = mark;
    }
    if (conflict > mProgress[other].awaitedByOther) {
        mBackend->otherWaits(other, conflict);
        mProgress[other].awaitedByOther = conflict;
    }
    mBackend->submit(batch);
}

void TransferManager::syncWithBufferManager() {
    // The slots' uses can be forgotten once both streams follow all of them, through the compute
    // stream.
    syncTransfers();
    mBackend->beginStep();
    mUses.clear();
    mProgress[Onboard] = mProgress[Offload] = {};
    mBackend->check(false);
}

void TransferManager::syncTransfers() {
    submitHeld();
    for (const Direction direction : {Onboard, Offload}) {
        Progress &progress = mProgress[direction];
        if (progress.submitted > progress.awaitedByCompute)
            mBackend->computeWaits(direction, progress.submitted);
        progress.awaitedByCompute = progress.submitted;
    }
}

void TransferManager::waitTransfers() {
    submitHeld();
    mBackend->check(true);
}

} // namespace example
