// The part of a runtime that a transfer manager works beside: the pools' memory and a compute
// stream.
#pragma once

#include "model.hpp"

namespace example {

class Runtime {
public:
    /// The memory starts as a new `Model` does.
    explicit Runtime(const CacheSpec &spec) : cache(spec), model(spec) {}
    virtual ~Runtime() = default;

    /// Overwrites a primary or secondary slot, on the compute stream and in the model.
    void compute(Slot slot, char value) {
        model.fill(slot, value);
        queueFill(slot, value);
    }

    /// Whether the compute stream's next work would find all of both tiers as in the model. It
    /// waits for that stream alone.
    bool matchesModel() {
        for (size_t pool = 0; pool < cache.pools.size(); pool++) {
            for (const Tier tier : {Primary, Secondary}) {
                const std::vector<char> &expected = model.bytes(pool, tier);
                if (std::memcmp(read(cache.pools[pool], tier), expected.data(), expected.size()) !=
                    0)
                    return false;
            }
        }
        return true;
    }

    /// Keeps the compute stream busy, so that copies pile up behind it and a missing wait shows.
    virtual void queueDelay() = 0;

    CacheSpec cache;
    Model model;

private:
    virtual void queueFill(Slot slot, char value) = 0;
    virtual const char *read(const PoolSpec &pool, Tier tier) = 0;
};

} // namespace example
