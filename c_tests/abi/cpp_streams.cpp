// The calls of the C++ API that need a GPU: prepared transfers, spans, and a stream's wait for a
// layer.
#include "cpp_support.hpp"

#include <cuda_runtime_api.h>

using namespace kvlift;

#define CHECK_RUNTIME(call) CHECK((call) == cudaSuccess)

/// A pool in pinned memory, one on the GPU, and a stream.
struct Fixture {
    Fixture() { CHECK_RUNTIME(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)); }
    ~Fixture() { CHECK_RUNTIME(cudaStreamDestroy(stream)); }

    /// Whether the stream has loaded those blocks, and changed nothing else.
    bool has_loaded(const Indices &from, const Indices &to, Range layers = {0, 2}) {
        kvlift_blocks src = host.whole(from), dst = gpu.whole(to);
        src.layers = dst.layers = &layers;
        expect_copy(&host.model, src, &gpu.model, dst);
        return matches();
    }
    bool matches() const {
        CHECK_RUNTIME(cudaStreamSynchronize(stream));
        return mirror_matches(&host.model) && mirror_matches(&gpu.model);
    }

    const Context context;
    Mirrored host{context, 1, KVLIFT_STORAGE_PINNED}, gpu{context, 2, KVLIFT_STORAGE_DEVICE};
    Stream stream = nullptr;
};

static void launches_take_ids_of_either_width(Fixture &f) {
    const Prepared load = prepare(f.host.pool.blocks({}), f.gpu.pool.blocks({}));
    const std::vector<int64_t> from = {3, 1}, to = {0, 5};
    load.launch({from, to}, f.stream).wait();
    CHECK(f.has_loaded({3, 1}, {0, 5}));
    const int32_t src[] = {2, 4, -1}, dst[] = {6, 7, 1};
    load.launch_detached({src, dst, 2}, f.stream, Range{1, 2});
    CHECK(f.has_loaded({2, 4}, {6, 7}, {1, 2}));
    CHECK_THROWS(load.launch({src, dst}, f.stream), KVLIFT_ERR_OUT_OF_RANGE, "src_ids[2]");
    CHECK(f.matches());
}

static void a_graph_reads_its_ids_at_each_replay(Fixture &f) {
    const Prepared load =
        prepare(f.host.pool.blocks({}), f.gpu.pool.blocks({}), PrepareOptions().skip_ids());
    void *memory = nullptr;
    CHECK_RUNTIME(cudaMalloc(&memory, 4 * sizeof(int64_t)));
    const auto *ids = static_cast<const int64_t *>(memory);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECK_RUNTIME(cudaStreamBeginCapture(f.stream, cudaStreamCaptureModeThreadLocal));
    load.launch_detached({ids, ids + 2, 2}, f.stream);
    CHECK_RUNTIME(cudaStreamEndCapture(f.stream, &graph));
    CHECK_RUNTIME(cudaGraphInstantiateWithFlags(&executable, graph, 0));

    const auto replay = [&](const std::vector<int64_t> &both_lists) {
        raw_copy(KVLIFT_STORAGE_DEVICE, memory, both_lists.data(), 4 * sizeof(int64_t));
        CHECK_RUNTIME(cudaGraphLaunch(executable, f.stream));
    };
    replay({0, 7, 1, 2});
    CHECK(f.has_loaded({0, 7}, {1, 2}));
    replay({-1, 5, 0, 3});
    CHECK(f.has_loaded({5}, {3}));
    load.check_ids();
    replay({8, 6, 0, 4});
    CHECK(f.has_loaded({6}, {4}));
    CHECK_THROWS(load.check_ids(), KVLIFT_ERR_OUT_OF_RANGE, "outside its pool");

    CHECK_RUNTIME(cudaGraphExecDestroy(executable));
    CHECK_RUNTIME(cudaGraphDestroy(graph));
    CHECK_RUNTIME(cudaFree(memory));
}

static void spans_go_both_ways(Fixture &f) {
    mirror &host = f.host.model, &gpu = f.gpu.model;
    const size_t start = mirror_region(&host, 0, 0, 0);
    const std::vector<void *> destinations = {gpu.memory + start, host.memory + start + 1024};
    const std::vector<const void *> sources = {host.memory + start + 3072,
                                               gpu.memory + start + 2048};
    const std::vector<size_t> sizes = {100, 512};
    transfer_spans(f.context, {destinations, sources, sizes}, f.stream).wait();
    memcpy(gpu.expected + start, host.expected + start + 3072, 100);
    memcpy(host.expected + start + 1024, gpu.expected + start + 2048, 512);
    CHECK(f.matches());

    transfer_spans_detached(f.context, {&destinations[0], &sources[1], &sizes[1], 1}, f.stream);
    memcpy(gpu.expected + start, gpu.expected + start + 2048, 512);
    CHECK(f.matches());
}

static void a_stream_waits_for_a_layer(Fixture &f) {
    const Request load = transfer_batch(
        {{f.host.pool.block(0), f.gpu.pool.block(7)}, {f.host.pool.block(1), f.gpu.pool.block(6)}},
        TransferOptions(start_after(f.stream)).by_layer());
    stream_wait_layer(f.stream, load, 1);
    CHECK(f.has_loaded({0, 1}, {7, 6}));
    CHECK_THROWS(stream_wait_layer(f.stream, load, 2), KVLIFT_ERR_OUT_OF_RANGE, "2");
    load.wait();
}

int main() {
    require_gpu();
    Fixture fixture;
    CASE("launches");
    launches_take_ids_of_either_width(fixture);
    CASE("a graph");
    a_graph_reads_its_ids_at_each_replay(fixture);
    CASE("spans");
    spans_go_both_ways(fixture);
    CASE("layers");
    a_stream_waits_for_a_layer(fixture);
}
