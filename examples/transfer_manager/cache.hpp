// What a runtime tells its transfer manager: its pools, and the slots to copy between.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

namespace example {

/// GPU memory, pinned host memory, and files.
enum Tier { Primary, Secondary, Disk };

/// A place for one block. It has the same index in every pool.
struct Slot {
    Tier tier;
    uint32_t index;

    bool operator<(const Slot &other) const {
        return std::tie(tier, index) < std::tie(other.tier, other.index);
    }
    bool operator==(const Slot &other) const { return tier == other.tier && index == other.index; }
};

/// A tensor of [slot][layer][K or V][head][token][byte] in each tier. Scales are a pool of their
/// own.
struct PoolSpec {
    uint32_t numLayers, kvFactor, numKvHeads;
    /// For one token.
    uint32_t bytesPerHead;
    /// A partial copy takes all of this pool's block, as where FP4 scales interleave tokens.
    bool wholeBlocksOnly = false;
    void *primary = nullptr;
    /// Null if there are no secondary slots.
    void *secondary = nullptr;

    /// How many runs of tokens a block has.
    size_t rows() const { return size_t{numLayers} * kvFactor * numKvHeads; }
    char *base(Tier tier) const {
        return static_cast<char *>(tier == Primary ? primary : secondary);
    }
};

struct CacheSpec {
    uint32_t tokensPerBlock;
    /// By `Tier`.
    uint32_t numSlots[3];
    std::vector<PoolSpec> pools;
    /// Where the disk tier keeps one file a pool. It must exist, and serve one manager.
    std::string directory{};

    size_t blockBytes(const PoolSpec &pool) const {
        return pool.rows() * tokensPerBlock * pool.bytesPerHead;
    }
    size_t tierBytes(const PoolSpec &pool, Tier tier) const {
        return numSlots[tier] * blockBytes(pool);
    }
};

/// The two copy streams.
enum Direction { Onboard, Offload };

/// Copies that go in one submission. No destination is named twice, or is also a source.
struct Batch {
    Direction direction;
    Tier from, to;
    /// The first tokens of each block: 1 to `tokensPerBlock`.
    uint32_t tokens;
    std::vector<uint32_t> sources{}, destinations{};
};

/// Copies have failed after they were queued. The manager goes on working.
class TransferError : public std::runtime_error {
public:
    TransferError(const std::string &cause, std::set<Slot> slots)
        : std::runtime_error(cause), lost(std::move(slots)) {}

    /// Their contents are unspecified: drop these blocks, and whatever was computed from them.
    std::set<Slot> lost;
};

} // namespace example
