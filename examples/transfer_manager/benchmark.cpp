// Times a step of copies through each manager, taking turns, and then checks every byte that each
// leaves.

#include "backends.hpp"
#include "tests/gpu_runtime.hpp"

#include <chrono>

using namespace example;

namespace {

constexpr uint32_t kBlocks = 32, kPage = 16;
constexpr int kWarmUps = 3, kRounds = 21;

struct Case {
    const char *name;
    Tier from, to;
    /// Block i copies `tokens[i % tokens.size()]`.
    std::vector<int> tokens;
    uint32_t blocks = kBlocks;
};

struct Copy {
    Slot src, dst;
    int tokens;
};

/// Scattered, so that no two copies merge. Primary sources are even slots, and primary destinations
/// odd ones.
std::vector<Copy> copiesOf(const Case &c) {
    std::vector<Copy> copies;
    for (uint32_t i = 0; i < c.blocks; i++) {
        const uint32_t src = i * 7 % kBlocks, dst = i * 13 % kBlocks;
        copies.push_back({{c.from, c.from == Primary ? 2 * src : src},
                          {c.to, c.to == Primary ? 2 * dst + 1 : dst},
                          c.tokens[i % c.tokens.size()]});
    }
    return copies;
}

/// Microseconds from the step's first call until its copies are checked and the compute stream is
/// free.
double timeStep(GpuRuntime &runtime, TransferManager &manager, const std::vector<Copy> &copies) {
    const auto start = std::chrono::steady_clock::now();
    manager.syncWithBufferManager();
    for (const auto &[src, dst, tokens] : copies)
        dst.tier == Primary ? manager.onboard(src, dst, tokens) : manager.offload(src, dst, tokens);
    manager.syncTransfers();
    manager.waitTransfers();
    runtime.synchronize();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
        .count();
}

bool isExact(GpuRuntime &runtime, TransferManager &manager, const std::vector<Copy> &copies) {
    for (const auto &[src, dst, tokens] : copies) {
        runtime.compute(dst, 0x5a);
        runtime.model.copy(src, dst, tokens);
    }
    timeStep(runtime, manager, copies);
    return runtime.matchesModel();
}

void run(const Case &c, GpuRuntime &runtime, std::array<TransferManager, 2> &managers) {
    const std::vector<Copy> copies = copiesOf(c);
    std::vector<double> times[2];
    for (int round = -kWarmUps; round < kRounds; round++) {
        for (const int way : {round & 1, ~round & 1}) {
            const double time = timeStep(runtime, managers[way], copies);
            if (round >= 0) times[way].push_back(time);
        }
    }
    for (TransferManager &manager : managers)
        if (!isExact(runtime, manager, copies))
            throw std::runtime_error(c.name + std::string(" left wrong bytes"));

    double bytes = 0;
    for (const Copy &copy : copies)
        bytes += double(runtime.cache.blockBytes(runtime.cache.pools[0])) * copy.tokens / kPage;
    for (auto &way : times) std::sort(way.begin(), way.end());
    const double ours = times[0][kRounds / 2], theirs = times[1][kRounds / 2];
    const std::string tokens = c.tokens.size() > 1 ? "mixed" : std::to_string(c.tokens[0]);
    std::printf("%-20s %6u %6s %9.1f %9.1f %7.2f %12.1f %10.1f\n", c.name, c.blocks, tokens.c_str(),
                ours / c.blocks, theirs / c.blocks, ours / theirs, bytes / ours / 1e3,
                bytes / theirs / 1e3);
    std::fflush(stdout);
}

} // namespace

int main() try {
    requireGpu();
    const kvlift::Context context;
    // Llama-3.1-8B in 16 bits: 2 MiB a block.
    GpuRuntime runtime({kPage, {2 * kBlocks, kBlocks, 0}, {{32, 2, 8, 256}}});
    std::array<TransferManager, 2> managers = {
        makeKvliftManager(context, runtime.cache, runtime.stream()),
        makeMemcpyManager(runtime.cache, runtime.stream())};

    std::printf("%s: blocks of 2 MiB and %u tokens; median of %d steps, in microseconds a block.\n",
                context.gpu_info().name, kPage, kRounds);
    std::puts(
        "CUDA is cudaMemcpyAsync, or cudaMemcpy2DAsync for partial blocks. Below 1, kvlift is faster.\n");
    std::printf("%-20s %6s %6s %9s %9s %7s %12s %10s\n", "copy", "blocks", "tokens", "kvlift",
                "CUDA", "ratio", "kvlift GB/s", "CUDA GB/s");
    run({"offload", Primary, Secondary, {kPage}}, runtime, managers);
    run({"onboard", Secondary, Primary, {kPage}}, runtime, managers);
    const std::vector<int> mixed = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (const Tier from : {Secondary, Primary}) {
        const char *name = from == Primary ? "partial, GPU to GPU" : "partial, host to GPU";
        for (const int tokens : {1, 8, 15}) run({name, from, Primary, {tokens}}, runtime, managers);
        run({name, from, Primary, mixed}, runtime, managers);
        run({name, from, Primary, {8}, 1}, runtime, managers);
    }
} catch (const std::exception &error) {
    std::printf("failed: %s\n", error.what());
    return 1;
}
