// Sorts a step's copies into batches that run one after another. A step needs more than one only if
// a copy depends on an earlier one.
#pragma once

#include "cache.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace example {

/// Copies that may run in any order: no destination is named twice, or is also a source.
using Batch = std::vector<Copy>;

class Schedule {
public:
    static constexpr size_t kRoundBytes = 16 << 20;

    explicit Schedule(size_t roundBytes = kRoundBytes) : mRoundBytes(roundBytes) {}

    bool empty() const { return mBatches.empty(); }

    /// Puts the copy in the first open batch after those that it depends on.
    void add(const Copy &copy, size_t bytes) {
        Earliest &src = mEarliest[copy.src], &dst = mEarliest[copy.dst];
        const size_t batch = std::max({mFirstOpen, src.read, dst.write});
        src.write = std::max(src.write, batch + 1);
        dst.read = dst.write = batch + 1;
        if (batch == mBatches.size()) mBatches.emplace_back();
        mBatches[batch].push_back(copy);

        // A full cache offloads each slot and then refills it. As two batches, that would use one
        // direction of the link at a time. So once enough onboards are waiting for a batch it is
        // closed, and later offloads run beside those onboards.
        if (batch > mFirstOpen && copy.src.tier != Primary) mWaitingBytes += bytes;
        if (mWaitingBytes < mRoundBytes) return;
        mWaitingBytes = 0;
        mFirstOpen++;
    }

    /// Starts again with none. Later copies must be run after these.
    std::vector<Batch> take() {
        mEarliest.clear();
        mFirstOpen = mWaitingBytes = 0;
        return std::exchange(mBatches, {});
    }

private:
    /// The first batches in which a new copy may read a slot, and write it.
    struct Earliest {
        size_t read = 0, write = 0;
    };

    size_t mRoundBytes;
    std::vector<Batch> mBatches;
    std::map<Slot, Earliest> mEarliest;
    size_t mFirstOpen = 0, mWaitingBytes = 0;
};

} // namespace example
