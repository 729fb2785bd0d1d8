// The C++ API's batches, order, layers and skipped ids. As in cpp_api.cpp, no kvlift_* function is
// called directly.
#include "cpp_support.hpp"

using namespace kvlift;
using namespace std::chrono_literals;

/// The model's digests of each of those layers of each block.
static std::vector<Digest> layer_digests_of(const Mirrored &side, const Indices &ids,
                                            Range layers) {
    std::vector<Digest> digests;
    kvlift_blocks blocks = side.whole(ids);
    for (size_t entry = 0; entry < ids.size(); entry++) {
        for (uint32_t layer = layers.start; layer < layers.end; layer++) {
            const Range one = {layer, layer + 1};
            blocks.layers = &one;
            digests.push_back(expected_digest(&side.model, blocks, entry));
        }
    }
    return digests;
}

static void a_batch_is_given_every_way() {
    const Context context;
    Mirrored a(context, 1), b(context, 2);
    const auto moved = [&](Mirrored &src, const Indices &from, Mirrored &dst, const Indices &to,
                           const Range *tokens = nullptr) {
        kvlift_blocks source = src.whole(from), destination = dst.whole(to);
        source.tokens = destination.tokens = tokens;
        expect_copy(&src.model, source, &dst.model, destination);
    };
    const auto both_match = [&] { return mirror_matches(&a.model) && mirror_matches(&b.model); };

    transfer_batch({{a.pool.blocks({0, 1}), b.pool.blocks({1, 0})},
                    {b.pool.block(2).tokens(0, 3), a.pool.block(2).tokens(0, 3)}})
        .wait();
    const Range three = {0, 3};
    moved(a, {0, 1}, b, {1, 0});
    moved(b, {2}, a, {2}, &three);
    CHECK(both_match());

    std::vector<Copy> copies = {{a.pool.block(3), b.pool.block(4)},
                                {a.pool.blocks({4, 5}), b.pool.blocks({3, 5})}};
    std::vector<Digest> digests =
        transfer_batch(copies, TransferOptions().with_digests()).digests();
    moved(a, {3, 4, 5}, b, {4, 3, 5});
    CHECK(both_match() && digests.size() == 3 &&
          digests_match(&a.model, a.whole({3, 4, 5}), digests.data()));
    digests[2].bytes[0] ^= 1;
    const Request bad = transfer_batch(copies, TransferOptions().expect_digests(digests));
    CHECK_THROWS(bad.wait(), KVLIFT_ERR_DIGEST_MISMATCH, "copies[1].src.ids[1]");
    CHECK(bad.bad_blocks() == Indices{2});
    digests.pop_back();
    CHECK_THROWS(transfer_batch(copies, TransferOptions().expect_digests(digests)),
                 KVLIFT_ERR_INVALID_ARGUMENT, "has 2 entries, but needs 3");

    transfer_batch(owed_copies(2, 2, {0, 4}, {{}, a.pool.get(), {7}}, {{}, b.pool.get(), {5}}))
        .wait();
    moved(a, {7}, b, {5});
    CHECK(both_match());

    copies = {{a.pool.block(6), b.pool.block(6)}, {a.pool.block(7), b.pool.block(6)}};
    CHECK_THROWS(transfer_batch(copies), KVLIFT_ERR_OVERLAP, "copies[1]");
    CHECK_THROWS(transfer_batch({}), KVLIFT_ERR_OUT_OF_RANGE, "count is 0");
    transfer_batch_detached({{a.pool.block(6), b.pool.block(7)}});
    moved(a, {6}, b, {7});
    b.pool.unregister();
    CHECK(both_match());
}

static void a_transfer_by_layer_follows_a_request() {
    ContextOptions options;
    options.host_threads = 1;
    const Context stalled(options), context;
    // Small blocks would be copied by the calling thread.
    const Pool other =
        stalled.allocate_pool(Layout(sized_config(2, 4 << 20)), KVLIFT_STORAGE_SYSTEM);
    Mirrored src(context, 3), dst(context, 4);

    stall_worker(stalled.get());
    const Request first = transfer(other.block(0), other.block(1));
    const Request load =
        transfer(src.pool.block(0), dst.pool.block(0), TransferOptions().after(first).by_layer());
    CHECK(!load.wait_layer_for(0, 20ms) && !load.poll() && mirror_matches(&dst.model));
    resume_worker();
    load.wait_layer(1);
    expect_copy(&src.model, src.whole({0}), &dst.model, dst.whole({0}));
    CHECK(mirror_matches(&dst.model) && load.wait_layer_for(0, 0s));
    load.wait();
    CHECK_THROWS(load.wait_layer(2), KVLIFT_ERR_OUT_OF_RANGE, "2");
    CHECK_THROWS(first.wait_layer_for(0, 0s), KVLIFT_ERR_UNSUPPORTED, "KVLIFT_FLAG_BY_LAYER");

    const Request failed =
        transfer(other.block(0), other.block(1), TransferOptions().expect_digests({Digest{}}));
    CHECK_THROWS(
        transfer(src.pool.block(1), dst.pool.block(1), TransferOptions().after(failed)).wait(),
        KVLIFT_ERR_DIGEST_MISMATCH, "digest");
    const Request empty;
    CHECK_THROWS(TransferOptions().after(empty), KVLIFT_ERR_INVALID_ARGUMENT, "empty");
    CHECK(mirror_matches(&dst.model));
}

static void each_layer_has_a_digest() {
    const Context context;
    Mirrored src(context, 5), dst(context, 6);
    const Blocks from = src.pool.blocks({6, 0, 3}), to = dst.pool.blocks({1, 2, 4});
    std::vector<Digest> digests = layer_digests_of(src, from.ids(), {0, 2});
    CHECK(checksum_layers(from) == digests && checksum_layers_async(from).digests() == digests);
    CHECK(transfer(from, to, TransferOptions().with_digests().layer_digests()).digests() ==
          digests);
    CHECK_THROWS(checksum_layers(from.layers(0, UINT32_MAX)), KVLIFT_ERR_OUT_OF_RANGE, "layers");

    const auto expecting = [&] {
        return TransferOptions().layer_digests().expect_digests(digests);
    };
    CHECK_THROWS(transfer(from.layer(1), to.layer(1), expecting()), KVLIFT_ERR_INVALID_ARGUMENT,
                 "has 6 entries, but needs 3");
    digests[3].bytes[0] ^= 1;
    const Request bad = transfer(from, to, expecting().by_layer());
    CHECK_THROWS(bad.wait_layer(1), KVLIFT_ERR_DIGEST_MISMATCH, "layer 1");
    CHECK_THROWS(bad.wait(), KVLIFT_ERR_DIGEST_MISMATCH, "layer 1");
    CHECK(bad.bad_blocks() == Indices{1});

    // The copies of a batch may select different numbers of layers.
    const std::vector<Copy> copies = {{src.pool.block(6), dst.pool.block(0)},
                                      {from.layer(1), to.layer(1)}};
    digests = layer_digests_of(src, {6}, {0, 2});
    CHECK_THROWS(transfer_batch(copies, expecting()), KVLIFT_ERR_INVALID_ARGUMENT, "needs 5");
    for (const Digest &digest : layer_digests_of(src, from.ids(), {1, 2}))
        digests.push_back(digest);
    transfer_batch(copies, expecting()).wait();
}

static void minus_one_skips_its_pair() {
    const Context context;
    Mirrored src(context, 7), dst(context, 8);
    const Blocks from = src.pool.blocks_with_skips(std::vector<int64_t>{1, -1, 3, 4}),
                 to = dst.pool.blocks_with_skips({7, 6, -1, 5});
    CHECK_THROWS(transfer(from, to), KVLIFT_ERR_OUT_OF_RANGE, "src.ids[1]");
    transfer(from, to, TransferOptions().skip_ids()).wait();
    expect_copy(&src.model, src.whole({1, 4}), &dst.model, dst.whole({7, 5}));
    CHECK(mirror_matches(&dst.model));

    CHECK(
        src.pool.blocks_with_skips({int16_t{-1}, UINT32_MAX, UINT64_MAX, uint16_t{65535}}).ids() ==
        (Indices{KVLIFT_SKIPPED_ID, KVLIFT_SKIPPED_ID, KVLIFT_SKIPPED_ID, 65535}));
    CHECK_THROWS(src.pool.blocks_with_skips({-2}), KVLIFT_ERR_OUT_OF_RANGE, "is -2");
}

// No machine has this GPU. cpp_streams.cpp makes these calls on a real one.
static void calls_for_the_gpu_are_refused_without_one() {
    ContextOptions options;
    options.device = 4096;
    const Context context(options);
    const Pool pool = context.allocate_pool(Layout(default_config()), KVLIFT_STORAGE_SYSTEM);
    const Stream stream = reinterpret_cast<Stream>(2);
    const Request request = transfer(pool.block(0), pool.block(1), TransferOptions().by_layer());
    CHECK_THROWS(stream_wait_layer(stream, request, 0), KVLIFT_ERR_CUDA_UNAVAILABLE, "");
    CHECK_THROWS(transfer_batch({{pool.block(2), pool.block(3)}}, stream),
                 KVLIFT_ERR_CUDA_UNAVAILABLE, "");
    CHECK_THROWS(checksum_layers(pool.block(0), stream), KVLIFT_ERR_CUDA_UNAVAILABLE, "");

    const Blocks any = pool.blocks({});
    CHECK_THROWS(prepare(any, any, PrepareOptions().skip_ids()), KVLIFT_ERR_UNSUPPORTED, "device");
    CHECK_THROWS(prepare(any, pool.block(0)), KVLIFT_ERR_INVALID_ARGUMENT, "dst.count is 1");
    Preferences unknown;
    unknown.gpu_method = 99;
    CHECK_THROWS(prepare(any, any, PrepareOptions().preferences(unknown)),
                 KVLIFT_ERR_INVALID_ARGUMENT, "gpu_method");
    const Prepared empty;
    const Indices one = {0}, two = {1, 2};
    CHECK_THROWS(empty.launch({one, two}, stream), KVLIFT_ERR_INVALID_ARGUMENT,
                 "dst_ids has 2 entries, but needs 1");
    CHECK_THROWS(empty.launch_detached({one, one}, stream), KVLIFT_ERR_INVALID_ARGUMENT, "NULL");
    CHECK_THROWS(empty.check_ids(), KVLIFT_ERR_INVALID_ARGUMENT, "NULL");

    const std::vector<void *> address = {pool.block_view(0).address}, none;
    const std::vector<size_t> size = {16};
    CHECK_THROWS(transfer_spans(context, {address, address, size}, stream),
                 KVLIFT_ERR_CUDA_UNAVAILABLE, "");
    CHECK_THROWS(transfer_spans(context, {none, address, size}, stream),
                 KVLIFT_ERR_INVALID_ARGUMENT, "destinations has 0 entries, but needs 1");
    CHECK_THROWS(transfer_spans(context, {address, none, size}, stream),
                 KVLIFT_ERR_INVALID_ARGUMENT, "sources has 0 entries, but needs 1");
    CHECK_THROWS(
        transfer_spans_detached(context, {address.data(), nullptr, size.data(), 1}, stream),
        KVLIFT_ERR_INVALID_ARGUMENT, "sources");
}

int main() {
    a_batch_is_given_every_way();
    a_transfer_by_layer_follows_a_request();
    each_layer_has_a_digest();
    minus_one_skips_its_pair();
    calls_for_the_gpu_are_refused_without_one();
}
