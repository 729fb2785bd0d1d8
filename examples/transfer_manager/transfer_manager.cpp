#include "transfer_manager.hpp"

#include <utility>

namespace example {

TransferManager::TransferManager(CacheSpec cache, std::unique_ptr<Backend> backend)
    : mCache(std::move(cache)), mBackend(std::move(backend)) {}

void TransferManager::onboard(Slot src, Slot dst, int numTokensToCopy) {
    if (dst.tier != Primary)
        throw std::invalid_argument("onboard's destination is not a primary slot");
    if (src == dst) throw std::invalid_argument("onboard's source is its destination");
    if (src.tier == Primary)
        copy(src, dst, numTokensToCopy, mStats.intraDeviceCopyBlocks, mStats.intraDeviceCopyBytes);
    else copy(src, dst, numTokensToCopy, mStats.onboardBlocks, mStats.onboardBytes);
}

void TransferManager::offload(Slot src, Slot dst, int numTokensToCopy) {
    if (src.tier != Primary) throw std::invalid_argument("offload's source is not a primary slot");
    if (dst.tier == Primary) throw std::invalid_argument("offload's destination is a primary slot");
    copy(src, dst, numTokensToCopy, mStats.offloadBlocks, mStats.offloadBytes);
}

void TransferManager::copy(Slot src, Slot dst, int numTokensToCopy, size_t &blocks, size_t &bytes) {
    for (const Slot slot : {src, dst}) {
        if (slot.index < mCache.numSlots[slot.tier]) continue;
        throw std::out_of_range("a slot is " + std::to_string(slot.index) + ", but its tier has " +
                                std::to_string(mCache.numSlots[slot.tier]));
    }
    // A disk slot's digest covers its whole block.
    const bool disk = src.tier == Disk || dst.tier == Disk;
    const bool partial =
        !disk && numTokensToCopy > 0 && uint32_t(numTokensToCopy) < mCache.tokensPerBlock;
    const Copy copy{src, dst, partial ? uint32_t(numTokensToCopy) : mCache.tokensPerBlock};
    const size_t size = mCache.copiedBytes(copy);
    mBackend->copy(copy, size);

    const std::lock_guard<std::mutex> lock(mStatsMutex);
    blocks++;
    bytes += size;
}

void TransferManager::syncWithBufferManager() {
    // In case the last step was not ended.
    mBackend->joinCompute();
    mBackend->followCompute();
    mBackend->check(false);
}

void TransferManager::syncTransfers() { mBackend->joinCompute(); }

void TransferManager::waitTransfers() {
    mBackend->joinCompute();
    mBackend->check(true);
}

TransferStats TransferManager::getAndResetTransferStats() {
    const std::lock_guard<std::mutex> lock(mStatsMutex);
    return std::exchange(mStats, {});
}

} // namespace example
