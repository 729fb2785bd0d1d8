// Runs the scenarios on a GPU, with each backend.

#include "../backends.hpp"
#include "gpu_runtime.hpp"
#include "scenarios.hpp"

using namespace example;

int main() try {
    requireGpu();
    {
        std::puts("cudaMemcpyAsync");
        GpuRuntime runtime(testCache(""));
        TransferManager manager = makeMemcpyManager(runtime.cache, runtime.stream());
        runScenarios(runtime, manager, 1);
    }
    std::puts("kvlift");
    const kvlift::Context context;
    const ScratchFolder folder;
    GpuRuntime runtime(testCache(folder.path));
    TransferManager manager = makeKvliftManager(context, runtime.cache, runtime.stream());
    runScenarios(runtime, manager, 1);
} catch (const std::exception &error) {
    std::printf("failed: %s\n", error.what());
    return 1;
}
