// A batch's mark is one event, which later steps use again.

#include "backends.hpp"
#include "cuda_streams.hpp"

namespace example {
namespace {

class MemcpyBackend final : public Backend {
public:
    MemcpyBackend(CacheSpec cache, cudaStream_t compute)
        : mCache(std::move(cache)), mStreams(compute) {}

    void beginStep() override {
        mStreams.followCompute();
        mUsed[Onboard] = mUsed[Offload] = 0;
    }

    void submit(const Batch &batch) override {
        for (size_t entry = 0; entry < batch.sources.size(); entry++)
            for (const PoolSpec &pool : mCache.pools) copy(batch, entry, pool);
        auto &events = mEvents[batch.direction];
        if (mUsed[batch.direction] == events.size()) events.push_back(makeEvent());
        checkCuda(
            cudaEventRecord(events[mUsed[batch.direction]++].get(), mStreams.of(batch.direction)));
    }

    void otherWaits(Direction direction, Mark mark) override {
        checkCuda(cudaStreamWaitEvent(mStreams.otherThan(direction),
                                      mEvents[direction][mark - 1].get(), 0));
    }

    void computeWaits(Direction direction, Mark mark) override {
        checkCuda(cudaStreamWaitEvent(mStreams.compute(), mEvents[direction][mark - 1].get(), 0));
    }

    // A copy fails only with the whole CUDA context, which any later call reports.
    void check(bool wait) override {
        if (!wait) return;
        for (const Direction direction : {Onboard, Offload})
            checkCuda(cudaStreamSynchronize(mStreams.of(direction)));
    }

private:
    void copy(const Batch &batch, size_t entry, const PoolSpec &pool) const {
        const size_t block = mCache.blockBytes(pool), pitch = block / pool.rows();
        const char *from = pool.base(batch.from) + batch.sources[entry] * block;
        char *to = pool.base(batch.to) + batch.destinations[entry] * block;
        const cudaMemcpyKind kind = batch.from != Primary ? cudaMemcpyHostToDevice
                                    : batch.to != Primary ? cudaMemcpyDeviceToHost
                                                          : cudaMemcpyDeviceToDevice;
        const cudaStream_t stream = mStreams.of(batch.direction);
        if (batch.tokens == mCache.tokensPerBlock || pool.wholeBlocksOnly)
            checkCuda(cudaMemcpyAsync(to, from, block, kind, stream));
        else
            checkCuda(cudaMemcpy2DAsync(to, pitch, from, pitch,
                                        size_t{batch.tokens} * pool.bytesPerHead, pool.rows(), kind,
                                        stream));
    }

    CacheSpec mCache;
    CudaStreams mStreams;
    std::vector<CudaOwner<CUevent_st>> mEvents[2];
    size_t mUsed[2] = {};
};

} // namespace

TransferManager makeMemcpyManager(const CacheSpec &cache, kvlift::Stream compute) {
    if (cache.numSlots[Disk])
        throw std::invalid_argument("the cudaMemcpyAsync manager has no disk tier");
    return {cache, std::make_unique<MemcpyBackend>(cache, compute)};
}

} // namespace example
