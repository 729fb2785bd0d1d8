// A transfer manager with the calls of TensorRT-LLM's. It checks and counts the copies, and a
// backend orders and makes them.
#pragma once

#include "cache.hpp"

#include <memory>
#include <mutex>

namespace example {

/// Leaves the slots as if each copy had been made at its call. Only `check` blocks the host.
class Backend {
public:
    virtual ~Backend() = default;

    /// Later copies wait for what is on the compute stream, which already waits for earlier copies.
    virtual void followCompute() = 0;
    virtual void copy(const Copy &copy, size_t bytes) = 0;
    /// Later work on the compute stream waits for every copy.
    virtual void joinCompute() = 0;
    /// Throws for joined copies that have failed. With `wait`, it first waits for all of them.
    virtual void check(bool wait) = 0;
};

/// Copies are counted at their calls, even if they fail later. Bytes are those of all the pools.
struct TransferStats {
    /// From the host or the disk to the GPU.
    size_t onboardBlocks = 0, onboardBytes = 0;
    size_t offloadBlocks = 0, offloadBytes = 0;
    /// By `onboard` from one primary slot to another.
    size_t intraDeviceCopyBlocks = 0, intraDeviceCopyBytes = 0;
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

    /// What has been asked for since the last call of this. Any thread may call it at any time.
    TransferStats getAndResetTransferStats();

private:
    void copy(Slot src, Slot dst, int numTokensToCopy, size_t &blocks, size_t &bytes);

    CacheSpec mCache;
    std::unique_ptr<Backend> mBackend;
    std::mutex mStatsMutex;
    TransferStats mStats;
};

} // namespace example
