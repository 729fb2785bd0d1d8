// A runtime's side on a real GPU, made and read with the CUDA runtime alone.
#pragma once

#include "../cuda_streams.hpp"
#include "runtime.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace example {

/// Exits with 77 if there is no GPU, or with 1 if `KVLIFT_REQUIRE_GPU` is 1.
inline void requireGpu() {
    const cudaError_t error = cudaSetDevice(0);
    if (error == cudaSuccess) return;
    const char *required = std::getenv("KVLIFT_REQUIRE_GPU");
    const bool fails = required && std::strcmp(required, "1") == 0;
    std::printf("%s: no GPU: %s\n", fails ? "failed" : "skipped", cudaGetErrorString(error));
    std::exit(fails ? 1 : 77);
}

class GpuRuntime final : public Runtime {
public:
    explicit GpuRuntime(const CacheSpec &spec)
        : Runtime(spec), mScratch(allocate(Primary, kScratchBytes)) {
        size_t largest = 0;
        for (size_t i = 0; i < cache.pools.size(); i++) {
            const std::vector<char> &primary = model.bytes(i, Primary),
                                    &secondary = model.bytes(i, Secondary);
            PoolSpec &pool = cache.pools[i];
            pool.primary = allocate(Primary, primary.size());
            pool.secondary = allocate(Secondary, secondary.size());
            checkCuda(cudaMemcpyAsync(pool.primary, primary.data(), primary.size(),
                                      cudaMemcpyHostToDevice, stream()));
            std::memcpy(pool.secondary, secondary.data(), secondary.size());
            largest = std::max(largest, primary.size());
        }
        mSnapshot = allocate(Secondary, largest);
        synchronize();
    }

    cudaStream_t stream() const { return mStream.get(); }
    void synchronize() const { checkCuda(cudaStreamSynchronize(stream())); }

    void queueDelay() override {
        for (int i = 0; i < delayPasses; i++)
            checkCuda(cudaMemsetAsync(mScratch, i, kScratchBytes, stream()));
    }

    /// How often `queueDelay` writes 256 MiB.
    int delayPasses = 1;

private:
    static constexpr size_t kScratchBytes = 256 << 20;

    void *allocate(Tier tier, size_t size) {
        void *memory = nullptr;
        checkCuda(tier == Primary ? cudaMalloc(&memory, size) : cudaMallocHost(&memory, size));
        mMemories.emplace_back(memory, tier == Primary ? cudaFree : cudaFreeHost);
        return memory;
    }

    void queueFill(Slot slot, char value) override {
        if (slot.tier == Secondary) {
            synchronize();
            return fillOnHost(slot, value);
        }
        for (const PoolSpec &pool : cache.pools)
            checkCuda(cudaMemset2DAsync(cache.firstRow(pool, slot), cache.rowPitch(pool, Primary),
                                        static_cast<unsigned char>(value), cache.rowBytes(pool),
                                        pool.rows(), stream()));
    }

    const char *read(const PoolSpec &pool, Tier tier) override {
        if (tier == Primary)
            checkCuda(cudaMemcpyAsync(mSnapshot, pool.primary, cache.tierBytes(pool, tier),
                                      cudaMemcpyDeviceToHost, stream()));
        synchronize();
        return tier == Primary ? static_cast<const char *>(mSnapshot) : pool.base(tier);
    }

    std::vector<CudaOwner<void>> mMemories;
    CudaOwner<CUstream_st> mStream = makeStream();
    void *mScratch, *mSnapshot = nullptr;
};

} // namespace example
