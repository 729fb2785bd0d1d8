// Offloads a vLLM-style KV cache layer by layer, then loads it back, verified, into other blocks.
#include <cuda_runtime_api.h>
#include <kvlift.hpp>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <random>

constexpr uint32_t kLayers = 8, kBlocks = 64, kTokens = 16, kHeads = 4, kDims = 128;
constexpr size_t kRegion = kTokens * kHeads * kDims * 2; // one block's K or V in one layer, as bf16
constexpr size_t kLayerBytes = 2 * kBlocks * kRegion, kCacheBytes = kLayers * kLayerBytes;
constexpr uint8_t kErased = 0xEE;

static void cuda(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

int main() try {
    int devices = 0;
    const cudaError_t probe = cudaGetDeviceCount(&devices);
    const bool gpu = probe == cudaSuccess && devices > 0;
    if (gpu) std::cout << "Using the GPU\n";
    else std::cout << "Using host memory (" << cudaGetErrorString(probe) << ")\n";

    // The server's side: a compute stream and its own buffers. Without a GPU, its work is
    // synchronous.
    cudaStream_t compute = nullptr;
    if (gpu) cuda(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking));
    const auto allocate = [&](size_t size, bool on_device) {
        if (!gpu) return std::shared_ptr<uint8_t[]>(new uint8_t[size]);
        void *address = nullptr;
        cuda(on_device ? cudaMalloc(&address, size) : cudaMallocHost(&address, size));
        return std::shared_ptr<uint8_t[]>(static_cast<uint8_t *>(address),
                                          on_device ? cudaFree : cudaFreeHost);
    };
    const auto copy_layer = [&](void *to, const void *from) {
        if (gpu) cuda(cudaMemcpyAsync(to, from, kLayerBytes, cudaMemcpyDefault, compute));
        else std::memcpy(to, from, kLayerBytes);
    };
    const auto known = allocate(kCacheBytes, false), seen = allocate(kCacheBytes, false);
    std::generate_n(known.get(), kCacheBytes, std::mt19937(1));
    std::vector<std::shared_ptr<uint8_t[]>> layers;
    std::vector<kvlift::View> views;
    for (uint32_t l = 0; l < kLayers; l++) {
        layers.push_back(allocate(kLayerBytes, true));
        views.push_back({layers[l].get(), kLayerBytes});
    }

    const std::vector<uint32_t> old_ids{41, 3, 63, 17, 0, 29}, slots{4, 0, 5, 2, 1, 3},
        new_ids{8, 62, 1, 35, 50, 22};
    kvlift::Context context;
    const auto layout =
        kvlift::Layout::from_tensor({"L|FBTHD", {kLayers, 2, kBlocks, kTokens, kHeads, kDims}, 2});
    const auto tier = layout.like(uint32_t(slots.size()));
    const auto host =
        context.allocate_pool(tier, gpu ? KVLIFT_STORAGE_PINNED : KVLIFT_STORAGE_SYSTEM);
    // This waits for kvlift's work before `layers` is freed, even after an exception.
    const kvlift::ScopedPool cache(
        context.register_pool(layout, gpu ? KVLIFT_STORAGE_DEVICE : KVLIFT_STORAGE_SYSTEM, views));

    const auto computed = cache.blocks(old_ids), stored = host.blocks(slots),
               restored = cache.blocks(new_ids);
    // Transfers start after what is queued on the compute stream, which does not wait for them.
    const auto order = gpu ? kvlift::start_after(compute) : kvlift::StreamOrder();

    std::vector<kvlift::Request> offloads;
    for (uint32_t l = 0; l < kLayers; l++) {
        copy_layer(layers[l].get(), known.get() + l * kLayerBytes); // "compute" the layer
        offloads.push_back(kvlift::transfer(computed.layer(l), stored.layer(l),
                                            kvlift::TransferOptions(order).with_digests()));
    }
    // The blocks may be reused only once they have been read. digests() does not report a failure;
    // wait() does.
    for (const auto &offload : offloads) offload.wait();
    for (const auto &layer : layers) {
        if (gpu) cuda(cudaMemsetAsync(layer.get(), kErased, kLayerBytes, compute));
        else std::memset(layer.get(), kErased, kLayerBytes);
    }

    // One transfer loads every layer. It takes a block's digests together, first layer first.
    std::vector<kvlift::Digest> digests(slots.size() * kLayers);
    for (uint32_t l = 0; l < kLayers; l++) {
        const std::vector<kvlift::Digest> of_layer = offloads[l].digests();
        for (size_t i = 0; i < slots.size(); i++) digests[i * kLayers + l] = of_layer[i];
    }
    const auto load = kvlift::transfer(
        stored, restored,
        kvlift::TransferOptions(order).by_layer().layer_digests().expect_digests(digests));
    for (uint32_t l = 0; l < kLayers; l++) {
        if (gpu) kvlift::stream_wait_layer(compute, load, l);
        else load.wait_layer(l);
        copy_layer(seen.get() + l * kLayerBytes, layers[l].get()); // "attention" reads the layer
    }
    // A failed load lets the stream go on, so check it before trusting what was computed from it.
    load.wait();

    std::vector<uint8_t> expected(kCacheBytes, kErased);
    for (size_t plane = 0; plane < kLayers * 2; plane++)
        for (size_t i = 0; i < old_ids.size(); i++)
            std::memcpy(&expected[(plane * kBlocks + new_ids[i]) * kRegion],
                        known.get() + (plane * kBlocks + old_ids[i]) * kRegion, kRegion);
    const auto check = [&](const std::string &what) {
        if (gpu) cuda(cudaStreamSynchronize(compute));
        const size_t at =
            std::mismatch(expected.begin(), expected.end(), seen.get()).first - expected.begin();
        if (at == kCacheBytes) return;
        throw std::runtime_error(what + " differs in layer " + std::to_string(at / kLayerBytes) +
                                 ", block " + std::to_string(at / kRegion % kBlocks));
    };
    check("what compute read");
    // Again now that the load has ended, in case it touched a layer that had already arrived.
    for (uint32_t l = 0; l < kLayers; l++)
        copy_layer(seen.get() + l * kLayerBytes, layers[l].get());
    check("the final cache");

    if (gpu) cuda(cudaStreamDestroy(compute));
    std::cout << "OK: all " << kCacheBytes << " bytes match\n";
    return 0;
} catch (const std::exception &error) {
    std::cerr << "FAILED: " << error.what() << '\n';
    return 1;
}
