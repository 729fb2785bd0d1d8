// A batch's mark is its last request, so this backend records no event for a copy.

#include "backends.hpp"
#include "block_store.hpp"
#include "cuda_streams.hpp"

namespace example {
namespace {

class KvliftBackend final : public Backend {
public:
    KvliftBackend(const kvlift::Context &context, const CacheSpec &cache, cudaStream_t compute)
        : mStreams(compute), mStore(context, cache, KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED) {}

    void beginStep() override {
        mStreams.followCompute();
        for (auto &marks : mMarks) marks.clear();
    }

    void submit(const Batch &batch) override {
        mMarks[batch.direction].push_back(mStore.submit(batch, mStreams.of(batch.direction)));
    }

    void otherWaits(Direction direction, Mark mark) override {
        kvlift::stream_wait(mStreams.otherThan(direction), mMarks[direction][mark - 1]->back());
    }

    void computeWaits(Direction direction, Mark mark) override {
        kvlift::stream_wait(mStreams.compute(), mMarks[direction][mark - 1]->back());
    }

    void check(bool wait) override { mStore.check(wait); }

private:
    CudaStreams mStreams;
    BlockStore mStore;
    std::vector<BlockStore::Requests> mMarks[2];
};

} // namespace

TransferManager makeKvliftManager(const kvlift::Context &context, const CacheSpec &cache,
                                  kvlift::Stream compute) {
    return {cache, std::make_unique<KvliftBackend>(context, cache, compute)};
}

} // namespace example
