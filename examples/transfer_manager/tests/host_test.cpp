// Runs the scenarios with no GPU. kvlift moves real bytes in system memory and files, and three
// queues take the streams' place. One queue always runs ahead as far as its waits allow, so a
// missing wait changes bytes.

#include "../block_store.hpp"
#include "scenarios.hpp"

#include <algorithm>
#include <cstdio>

using namespace example;

namespace {

/// The queue after those of the two directions.
constexpr size_t kCompute = 2;

class Queues {
public:
    explicit Queues(std::array<size_t, 3> eagerestFirst) : mOrder(eagerestFirst) {}

    size_t length(size_t queue) const { return mWork[queue].size(); }
    void push(size_t queue, std::function<void()> action) {
        mWork[queue].push_back({queue, 0, std::move(action)});
    }
    void pushWait(size_t queue, size_t other, size_t length) {
        mWork[queue].push_back({other, length, [] {}});
    }

    void drain(size_t queue) {
        while (mDone[queue] < length(queue)) {
            const auto next =
                std::find_if(mOrder.begin(), mOrder.end(), [&](size_t q) { return canRun(q); });
            if (next == mOrder.end()) throw std::runtime_error("the streams wait for each other");
            mWork[*next][mDone[*next]++].action();
        }
    }

private:
    struct Work {
        size_t awaitedQueue, awaitedLength;
        std::function<void()> action;
    };

    bool canRun(size_t queue) const {
        if (mDone[queue] == length(queue)) return false;
        const Work &work = mWork[queue][mDone[queue]];
        return mDone[work.awaitedQueue] >= work.awaitedLength;
    }

    std::array<size_t, 3> mOrder;
    std::vector<Work> mWork[3];
    size_t mDone[3] = {};
};

class HostRuntime final : public Runtime {
public:
    HostRuntime(const CacheSpec &spec, Queues &queues) : Runtime(spec), mQueues(queues) {
        for (size_t i = 0; i < cache.pools.size(); i++) {
            cache.pools[i].primary = mMemories.emplace_back(model.bytes(i, Primary)).data();
            cache.pools[i].secondary = mMemories.emplace_back(model.bytes(i, Secondary)).data();
        }
    }

    // Nothing runs before a queue is drained.
    void queueDelay() override {}

private:
    void queueFill(Slot slot, char value) override {
        mQueues.push(kCompute, [this, slot, value] {
            for (const PoolSpec &pool : cache.pools)
                std::memset(pool.base(slot.tier) + slot.index * cache.blockBytes(pool), value,
                            cache.blockBytes(pool));
        });
    }

    const char *read(const PoolSpec &pool, Tier tier) override {
        mQueues.drain(kCompute);
        return pool.base(tier);
    }

    Queues &mQueues;
    std::deque<std::vector<char>> mMemories;
};

class QueueBackend final : public Backend {
public:
    QueueBackend(const kvlift::Context &context, const CacheSpec &cache, Queues &queues)
        : mQueues(queues), mStore(context, cache, KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_SYSTEM) {}

    void beginStep() override {
        for (const Direction direction : {Onboard, Offload}) {
            mQueues.pushWait(direction, kCompute, mQueues.length(kCompute));
            mMarks[direction].clear();
        }
    }

    void submit(const Batch &batch) override {
        mQueues.push(batch.direction, [this, batch] {
            const BlockStore::Requests requests = mStore.submit(batch, {});
            // As on a stream, a failure lets later work go on.
            for (const kvlift::Request &request : *requests)
                kvlift_request_wait(request.get(), KVLIFT_FOREVER);
        });
        mMarks[batch.direction].push_back(mQueues.length(batch.direction));
    }

    void otherWaits(Direction direction, Mark mark) override {
        mQueues.pushWait(direction == Onboard ? Offload : Onboard, direction,
                         mMarks[direction].at(mark - 1));
    }

    void computeWaits(Direction direction, Mark mark) override {
        mQueues.pushWait(kCompute, direction, mMarks[direction].at(mark - 1));
    }

    void check(bool wait) override {
        if (wait) {
            mQueues.drain(Onboard);
            mQueues.drain(Offload);
        }
        mStore.check(wait);
    }

private:
    Queues &mQueues;
    BlockStore mStore;
    std::vector<size_t> mMarks[2];
};

} // namespace

int main() try {
    const kvlift::Context context;
    std::array<size_t, 3> order = {Onboard, Offload, kCompute};
    unsigned seed = 0;
    do {
        std::printf("queues %zu, %zu and %zu\n", order[0], order[1], order[2]);
        const ScratchFolder folder;
        Queues queues(order);
        HostRuntime runtime(testCache(folder.path), queues);
        TransferManager manager(runtime.cache,
                                std::make_unique<QueueBackend>(context, runtime.cache, queues));
        runScenarios(runtime, manager, ++seed);
    } while (std::next_permutation(order.begin(), order.end()));
} catch (const std::exception &error) {
    std::printf("failed: %s\n", error.what());
    return 1;
}
