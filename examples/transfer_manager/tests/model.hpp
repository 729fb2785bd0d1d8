// What every slot must hold: each copy is made at once, with memcpy.
#pragma once

#include "../cache.hpp"

#include <array>
#include <cstring>

namespace example {

class Model {
public:
    /// Primary and secondary slots start with random bytes.
    explicit Model(CacheSpec cache) : mCache(std::move(cache)), mBytes(mCache.pools.size()) {
        uint64_t state = 0x9e3779b97f4a7c15;
        for (size_t pool = 0; pool < mBytes.size(); pool++) {
            for (const Tier tier : {Primary, Secondary, Disk}) {
                std::vector<char> &bytes = mBytes[pool][tier];
                bytes.resize(mCache.tierBytes(mCache.pools[pool], tier));
                for (size_t at = 0; tier != Disk && at + sizeof state <= bytes.size();
                     at += sizeof state) {
                    state ^= state << 13;
                    state ^= state >> 7;
                    state ^= state << 17;
                    std::memcpy(&bytes[at], &state, sizeof state);
                }
            }
        }
    }

    const std::vector<char> &bytes(size_t pool, Tier tier) const { return mBytes[pool][tier]; }

    void fill(Slot slot, char value) {
        for (size_t pool = 0; pool < mBytes.size(); pool++)
            std::memset(block(pool, slot), value, mCache.blockBytes(mCache.pools[pool]));
    }

    void copy(Slot src, Slot dst, int tokens) {
        const int page = int(mCache.tokensPerBlock);
        const bool whole = tokens <= 0 || tokens >= page || src.tier == Disk || dst.tier == Disk;
        for (size_t pool = 0; pool < mBytes.size(); pool++) {
            const PoolSpec &spec = mCache.pools[pool];
            const size_t pitch = size_t(page) * spec.bytesPerHead;
            const size_t width =
                whole || spec.wholeBlocksOnly ? pitch : size_t(tokens) * spec.bytesPerHead;
            for (size_t row = 0; row < spec.rows(); row++)
                std::memcpy(block(pool, dst) + row * pitch, block(pool, src) + row * pitch, width);
        }
    }

private:
    char *block(size_t pool, Slot slot) {
        return &mBytes[pool][slot.tier][slot.index * mCache.blockBytes(mCache.pools[pool])];
    }

    CacheSpec mCache;
    std::vector<std::array<std::vector<char>, 3>> mBytes;
};

} // namespace example
