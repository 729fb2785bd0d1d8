#include "scenarios.hpp"

#include <filesystem>
#include <fstream>
#include <random>

#include <stdlib.h>

namespace example {
namespace {

/// The secondary tier has more, so that its states are another distance apart.
constexpr uint32_t kSlots = 8, kSecondarySlots = 11;
constexpr int kPage = 16;

/// Does the same to the manager and to the model.
struct Test {
    Runtime &runtime;
    TransferManager &manager;
    std::mt19937 random;
    /// Of the copies since the manager's were last read.
    TransferStats stats{};

    uint32_t below(uint32_t limit) { return uint32_t(random() % limit); }
    bool hasDisk() const { return runtime.cache.numSlots[Disk] > 0; }
    std::string fileOf(size_t pool) const {
        return runtime.cache.directory + "/pool_" + std::to_string(pool) + ".kv";
    }

    void copy(Slot src, Slot dst, int tokens = 0) {
        dst.tier == Primary ? manager.onboard(src, dst, tokens) : manager.offload(src, dst, tokens);
        const size_t bytes = runtime.model.copy(src, dst, tokens);
        if (dst.tier != Primary) stats.offloadBlocks++, stats.offloadBytes += bytes;
        else if (src.tier != Primary) stats.onboardBlocks++, stats.onboardBytes += bytes;
        else stats.intraDeviceCopyBlocks++, stats.intraDeviceCopyBytes += bytes;
    }

    void expectStats() {
        const TransferStats found = manager.getAndResetTransferStats();
        EXPECT(found.onboardBlocks == stats.onboardBlocks &&
               found.onboardBytes == stats.onboardBytes);
        EXPECT(found.offloadBlocks == stats.offloadBlocks &&
               found.offloadBytes == stats.offloadBytes);
        EXPECT(found.intraDeviceCopyBlocks == stats.intraDeviceCopyBlocks &&
               found.intraDeviceCopyBytes == stats.intraDeviceCopyBytes);
        stats = {};
    }

    void begin() {
        runtime.queueDelay();
        manager.syncWithBufferManager();
    }

    void end() {
        manager.syncTransfers();
        runtime.expectModel();
        manager.waitTransfers();
        expectStats();
    }

    /// Ends a step that must lose exactly these slots, and refills the primary ones.
    void endLosing(const std::set<Slot> &slots, const char *cause) {
        manager.syncTransfers();
        try {
            manager.waitTransfers();
        } catch (const TransferError &error) {
            EXPECT(error.lost == slots);
            EXPECT(std::strstr(error.what(), cause));
            for (const Slot slot : slots) runtime.compute(slot, 0x5a);
            return end();
        }
        throw std::runtime_error("the failure was not reported");
    }
};

void offloadThenOnboardIntoTheSlot(Test &t) {
    t.begin();
    for (uint32_t i = 0; i < kSlots / 2; i++) t.copy(gpu(i), host(i));
    for (uint32_t i = kSlots / 2; i-- > 0;) t.copy(host(kSlots / 2 + i), gpu(i));
    t.end();
    t.begin();
    for (uint32_t i = 0; i < kSlots / 2; i++) {
        t.copy(gpu(kSlots / 2 + i), host(kSlots / 2 + i));
        t.copy(host(i), gpu(kSlots / 2 + i));
    }
    t.end();
}

void copiesFollowOneAnotherThroughASlot(Test &t) {
    t.begin();
    t.copy(gpu(0), host(0));
    t.copy(host(0), gpu(1));
    t.copy(gpu(1), host(1));
    t.copy(gpu(2), host(0));
    t.end();
}

void aSlotIsWrittenTwice(Test &t) {
    t.begin();
    t.copy(gpu(3), host(2));
    t.copy(gpu(4), host(2));
    t.copy(host(4), gpu(5), 9);
    t.copy(host(5), gpu(5), 9);
    t.copy(host(6), gpu(6), 3);
    t.copy(host(7), gpu(6));
    t.copy(gpu(7), gpu(6), 2);
    t.end();
}

void copiesAndComputeWaitForEachOther(Test &t) {
    t.runtime.queueDelay();
    t.runtime.compute(gpu(0), 0x11);
    t.runtime.compute(gpu(1), 0x22);
    t.manager.syncWithBufferManager();
    t.copy(gpu(0), host(3));
    t.copy(host(4), gpu(1));
    t.manager.syncTransfers();
    t.runtime.compute(gpu(0), 0x33);
    t.end();
}

void aStepBeginsBeforeTheLastWasEnded(Test &t) {
    t.begin();
    t.copy(gpu(2), host(5));
    t.copy(gpu(3), host(6), 5);
    t.manager.syncWithBufferManager();
    t.copy(host(7), gpu(2));
    t.copy(host(6), gpu(4));
    t.end();
}

void copiesGoOnAfterAStepHasEnded(Test &t) {
    t.begin();
    t.copy(gpu(4), host(8));
    t.copy(host(9), gpu(5));
    t.manager.syncTransfers();
    t.copy(host(8), gpu(6));
    t.copy(gpu(5), host(10));
    t.manager.waitTransfers();
    t.copy(host(10), gpu(4), 7);
    t.end();
}

void partialCopiesOfEveryCount(Test &t) {
    for (int tokens = -1; tokens <= kPage + 1; tokens++) {
        for (uint32_t i = 0; i < 4; i++) t.runtime.compute(gpu(i), char(4 * tokens + int(i)));
        t.runtime.compute(host(0), 0x77);
        t.begin();
        t.copy(host(6), gpu(0), tokens);
        t.copy(host(7), gpu(1), tokens);
        t.copy(gpu(7), gpu(2), tokens);
        t.copy(gpu(7), gpu(3), tokens);
        t.copy(gpu(6), host(0), tokens);
        t.end();
    }
}

void badSlotsChangeNothing(Test &t) {
    const auto refused = [&](auto call, Slot src, Slot dst) {
        try {
            (t.manager.*call)(src, dst, 3);
        } catch (const std::logic_error &) {
            return true;
        }
        return false;
    };
    t.begin();
    EXPECT(refused(&TransferManager::onboard, host(kSecondarySlots), gpu(0)));
    EXPECT(refused(&TransferManager::onboard, host(0), gpu(kSlots)));
    EXPECT(refused(&TransferManager::onboard, gpu(0), gpu(0)));
    EXPECT(refused(&TransferManager::onboard, gpu(0), host(0)));
    EXPECT(refused(&TransferManager::offload, gpu(0), gpu(1)));
    EXPECT(refused(&TransferManager::offload, host(0), host(1)));
    EXPECT(refused(&TransferManager::offload, gpu(0), disk(kSlots)));
    t.end();
}

void aDiskSlotThatWasNeverWrittenIsLost(Test &t) {
    t.begin();
    t.copy(disk(0), gpu(0));
    t.endLosing({gpu(0)}, "does not match its digest");
}

void diskRoundTrips(Test &t) {
    t.begin();
    for (uint32_t i = 0; i < kSlots; i++) t.copy(gpu(i), disk(i));
    for (uint32_t i = 0; i < kSlots; i++) t.copy(disk(i), gpu((i + 3) % kSlots));
    t.copy(gpu(0), disk(0));
    t.end();
    t.begin();
    t.copy(disk(0), gpu(1), 4);
    t.end();
}

void oneBatchHasEveryRoute(Test &t) {
    t.begin();
    t.copy(disk(4), gpu(0));
    t.copy(host(8), gpu(1), 5);
    t.copy(gpu(6), disk(5));
    t.copy(gpu(7), gpu(2), 11);
    t.copy(gpu(7), host(9));
    t.copy(host(10), gpu(3));
    t.copy(gpu(6), host(0), 2);
    t.copy(gpu(6), gpu(4));
    t.copy(disk(6), gpu(5));
    t.end();
    t.begin();
    t.copy(disk(5), gpu(0));
    t.end();
}

void randomSteps(Test &t) {
    const auto anyLowerSlot = [&] {
        return t.hasDisk() && t.below(6) == 0 ? disk(t.below(kSlots))
                                              : host(t.below(kSecondarySlots));
    };
    for (int step = 0; step < 24; step++) {
        // Fresh bytes, or copies would soon make every slot alike.
        t.runtime.compute(host(t.below(kSlots)), char(t.below(256)));
        t.runtime.queueDelay();
        for (int i = 0; i < 3; i++) t.runtime.compute(gpu(t.below(kSlots)), char(t.below(256)));
        t.manager.syncWithBufferManager();
        for (uint32_t copies = t.below(20); copies > 0; copies--) {
            const Slot slot = gpu(t.below(kSlots));
            const int tokens = t.below(2) ? 0 : 1 + 5 * int(t.below(3));
            switch (t.below(5)) {
            case 0:
                t.copy(gpu((slot.index + 1 + t.below(kSlots - 1)) % kSlots), slot, tokens);
                break;
            case 1:
            case 2: t.copy(anyLowerSlot(), slot, tokens); break;
            default: t.copy(slot, anyLowerSlot(), tokens);
            }
        }
        // Some steps end with their copies still in flight.
        t.below(3) ? t.end() : t.manager.syncTransfers();
    }
    t.end();
}

void damagedScalesLoseTheBlockAndItsCopies(Test &t) {
    const size_t scales = 1,
                 at = 3 * t.runtime.cache.blockBytes(t.runtime.cache.pools[scales]) + 100;
    std::fstream file(t.fileOf(scales), std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(std::streamoff(at)).put(char(t.runtime.model.bytes(scales, Disk)[at] ^ 1)).flush();
    EXPECT(file.good());

    t.begin();
    t.copy(disk(3), gpu(1));
    t.copy(host(2), gpu(3), 6);
    t.copy(disk(2), gpu(0));
    t.copy(gpu(1), gpu(2), 4);
    t.endLosing({gpu(1), gpu(2)}, "disk slot 3 of pool 1");
}

void aTruncatedFileIsReportedByALaterStep(Test &t) {
    std::filesystem::resize_file(
        t.fileOf(0), (kSlots - 1) * t.runtime.cache.blockBytes(t.runtime.cache.pools[0]));
    t.begin();
    // The file has lost its stamp, so even a slot before the cut is lost.
    t.copy(host(0), gpu(0));
    t.copy(disk(1), gpu(1));
    t.manager.syncTransfers();
    t.runtime.compute(gpu(1), 0x5a);
    t.runtime.expectModel();
    try {
        // The request ends a moment after it lets its stream go. One that never does hangs the
        // test.
        for (;;) t.manager.syncWithBufferManager();
    } catch (const TransferError &error) {
        EXPECT(error.lost == std::set<Slot>{gpu(1)});
        EXPECT(std::strstr(error.what(), "KVLIFT_ERR_IO"));
    }
    t.copy(host(1), gpu(1));
    t.end();
}

} // namespace

CacheSpec testCache(const std::string &directory) {
    const std::vector<PoolSpec> pools = {{4, 2, 4, 128},
                                         {4, 2, 4, 8},
                                         {3, 1, 1, 1152},
                                         {2, 2, 3, 6, PoolSpec::WholeBlocks},
                                         PoolSpec::state(3, 5000)};
    return {kPage, {kSlots, kSecondarySlots, directory.empty() ? 0 : kSlots}, pools, directory};
}

void runScenarios(Runtime &runtime, TransferManager &manager, unsigned seed) {
    manager.getAndResetTransferStats();
    Test test{runtime, manager, std::mt19937(seed)};
    const auto run = [&](const char *name, void (*scenario)(Test &)) {
        try {
            scenario(test);
        } catch (const std::exception &error) {
            throw std::runtime_error(name + (": " + std::string(error.what())));
        }
    };
#define RUN(scenario) run(#scenario, scenario)
    RUN(offloadThenOnboardIntoTheSlot);
    RUN(copiesFollowOneAnotherThroughASlot);
    RUN(aSlotIsWrittenTwice);
    RUN(copiesAndComputeWaitForEachOther);
    RUN(aStepBeginsBeforeTheLastWasEnded);
    RUN(copiesGoOnAfterAStepHasEnded);
    RUN(partialCopiesOfEveryCount);
    RUN(badSlotsChangeNothing);
    if (test.hasDisk()) {
        RUN(aDiskSlotThatWasNeverWrittenIsLost);
        RUN(diskRoundTrips);
        RUN(oneBatchHasEveryRoute);
    }
    RUN(randomSteps);
    if (test.hasDisk()) {
        RUN(damagedScalesLoseTheBlockAndItsCopies);
        RUN(aTruncatedFileIsReportedByALaterStep);
    }
}

ScratchFolder::ScratchFolder() {
    if (!mkdtemp(path.data()))
        throw std::runtime_error("cannot make a folder in the working folder");
}

ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
}

} // namespace example
