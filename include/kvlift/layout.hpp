// Geometry: where each byte of a block lies, and which rank holds it.
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include "base.hpp"

#include <algorithm>
#include <utility>

namespace kvlift {
inline namespace KVLIFT_CPP_VERSION {

using LayoutConfig = detail::Sized<kvlift_layout_config>;
using LayoutInfo = detail::Sized<kvlift_layout_info>;
using PlanesConfig = detail::Sized<kvlift_planes_config>;
using PresetConfig = detail::Sized<kvlift_preset_config>;
using Location = kvlift_location;
using Plane = kvlift_plane;
using Range = kvlift_range;
using Share = kvlift_share;

/// The fields of `kvlift_tensor`. For example: `{"L|FBTHD", {32, 2, 4096, 16, 8, 128}, 2}`.
struct Tensor {
    std::string axes{};
    std::vector<int64_t> shape{};
    uint32_t element_bytes = 0;
    /// If empty, the tensor is contiguous.
    std::vector<int64_t> strides{};
    int32_t dtype = KVLIFT_DTYPE_UNNAMED;
    uint32_t allocation = 0;
    uint64_t offset = 0;
    uint32_t tokens_per_cell = 1;
    /// If empty, the tensor has every layer.
    std::vector<uint8_t> layer_mask{};
};

/// The fields of `kvlift_shard`.
struct Shard {
    uint32_t tp = 1;
    uint32_t pp = 1;
    uint32_t rank = 0;
    /// The number of layers in each pipeline stage. If empty, they are split evenly, and
    /// `spare_layers` says which stages get the remainder.
    std::vector<uint32_t> stage_layers{};
    int32_t spare_layers = KVLIFT_SPARE_LAYERS_FIRST;
    uint32_t cp = 1;
    int32_t cp_ranks = KVLIFT_CP_RANKS_INNER;
    uint32_t cp_interleave = 1;
    uint32_t cp_first = 0;
};

/// The fields of `kvlift_rank_blocks`. For example: `{shard, pool.get(), {7, 2}}`.
struct RankBlocks {
    Shard shard{};
    const kvlift_pool *pool = nullptr;
    detail::Ids ids{};
};

namespace detail {

inline kvlift_tensor to_c(const Tensor &tensor) {
    const size_t letters =
        tensor.axes.size() -
        static_cast<size_t>(std::count(tensor.axes.begin(), tensor.axes.end(), '|'));
    check_length("shape", tensor.shape.size(), letters);
    Sized<kvlift_tensor> raw;
    raw.axes = tensor.axes.c_str();
    raw.shape = tensor.shape.data();
    raw.element_bytes = tensor.element_bytes;
    raw.dtype = tensor.dtype;
    raw.allocation = tensor.allocation;
    raw.offset = tensor.offset;
    raw.tokens_per_cell = tensor.tokens_per_cell;
    if (!tensor.strides.empty()) {
        check_length("strides", tensor.strides.size(), letters);
        raw.strides = tensor.strides.data();
    }
    if (!tensor.layer_mask.empty()) {
        raw.layer_mask = tensor.layer_mask.data();
        raw.layer_mask_size = tensor.layer_mask.size();
    }
    return raw;
}

inline kvlift_shard to_c(const Shard &shard) {
    Sized<kvlift_shard> raw;
    raw.tp = shard.tp;
    raw.pp = shard.pp;
    raw.rank = shard.rank;
    raw.spare_layers = shard.spare_layers;
    raw.cp = shard.cp;
    raw.cp_ranks = shard.cp_ranks;
    raw.cp_interleave = shard.cp_interleave;
    raw.cp_first = shard.cp_first;
    if (!shard.stage_layers.empty()) {
        check_length("stage_layers", shard.stage_layers.size(), shard.pp ? shard.pp : 1);
        raw.stage_layers = shard.stage_layers.data();
    }
    return raw;
}

} // namespace detail

class Layout : public detail::Handle<kvlift_layout, kvlift_layout_release> {
public:
    using Handle::Handle;
    Layout() = default;

    /// Makes a layout of a named kind, one of `KVLIFT_LAYOUT_*`.
    explicit Layout(const LayoutConfig &config) : Layout(make(kvlift_layout_new, &config)) {}

    static Layout from_preset(const std::string &preset, const PresetConfig &config) {
        return make(kvlift_layout_from_preset, preset.c_str(), &config);
    }

    static Layout from_tensor(const Tensor &tensor) { return from_tensors({tensor}); }

    static Layout from_tensors(const std::vector<Tensor> &tensors) {
        std::vector<kvlift_tensor> raw;
        for (const Tensor &tensor : tensors) raw.push_back(detail::to_c(tensor));
        return make(kvlift_layout_from_tensors, raw.data(), raw.size());
    }

    /// `planes` takes the place of `config.planes`.
    static Layout from_planes(PlanesConfig config, const detail::List<Plane> &planes) {
        detail::check_length("planes", planes.values.size(),
                             size_t{config.num_layers} * config.num_roles);
        config.planes = planes.values.data();
        return make(kvlift_layout_from_planes, &config);
    }

    /// The same cells for `num_blocks` blocks, packed for a lower tier.
    Layout like(uint32_t num_blocks) const { return make(kvlift_layout_like, get(), num_blocks); }

    static Layout from_json(const std::string &json) {
        return make(kvlift_layout_from_json, json.c_str());
    }
    std::string to_json() const { return detail::string_of(kvlift_layout_to_json, get()); }

    LayoutConfig config() const {
        return detail::output_of<LayoutConfig>(kvlift_layout_get_config, get());
    }
    LayoutInfo info() const { return detail::output_of<LayoutInfo>(kvlift_layout_get_info, get()); }

    size_t allocation_size(uint32_t allocation = 0) const {
        return detail::output_of<size_t>(kvlift_layout_get_allocation_size, get(), allocation);
    }

    Location region(detail::Id block, uint32_t layer, uint32_t role) const {
        return detail::output_of<Location>(kvlift_layout_get_region, get(), block, layer, role);
    }

    Plane plane(uint32_t layer, uint32_t role) const {
        return detail::output_of<Plane>(kvlift_layout_get_plane, get(), layer, role);
    }

private:
    template <class Function, class... Arguments>
    static Layout make(Function function, Arguments... arguments) {
        return Layout(detail::output_of<kvlift_layout *>(function, arguments...));
    }
};

inline std::vector<std::string> preset_names() {
    std::vector<std::string> names;
    while (const char *name = kvlift_preset_name(names.size())) names.emplace_back(name);
    return names;
}

/// The layers and KV heads of a model that a rank holds.
inline Share share_of(uint32_t num_layers, uint32_t num_kv_heads, const Shard &shard) {
    const kvlift_shard raw = detail::to_c(shard);
    return detail::output_of<Share>(kvlift_shard_get_share, num_layers, num_kv_heads, &raw);
}

/// The layers and heads that one rank must send to another, as ranges in each rank's own pool.
struct Owed {
    Share in_src, in_dst;
};

inline Owed owed(uint32_t num_layers, uint32_t num_kv_heads, const Shard &src, const Shard &dst) {
    const kvlift_shard from = detail::to_c(src), to = detail::to_c(dst);
    Owed shares{};
    check(kvlift_shard_get_owed(num_layers, num_kv_heads, &from, &to, &shares.in_src,
                                &shares.in_dst));
    return shares;
}

/// The range to select in a rank's blocks for those of a request's `tokens` that it holds.
inline Range held_tokens(const Shard &shard, Range tokens) {
    const kvlift_shard raw = detail::to_c(shard);
    Range held{};
    check(kvlift_shard_get_tokens(&raw, tokens, &held, nullptr, 0));
    return held;
}

/// The position in the request of each of those tokens.
inline std::vector<uint32_t> held_positions(const Shard &shard, Range tokens) {
    const kvlift_shard raw = detail::to_c(shard);
    Range held = held_tokens(shard, tokens);
    std::vector<uint32_t> positions(held.end - held.start);
    check(kvlift_shard_get_tokens(&raw, tokens, &held, positions.data(), positions.size()));
    return positions;
}

/// As `Owed`, with the number of tokens for which they are owed.
struct OwedTokens {
    Share in_src, in_dst;
    uint32_t count;
};

inline OwedTokens owed_tokens(uint32_t num_layers, uint32_t num_kv_heads, Range tokens,
                              const Shard &src, const Shard &dst) {
    const kvlift_shard from = detail::to_c(src), to = detail::to_c(dst);
    OwedTokens found{};
    check(kvlift_shard_get_owed_tokens(num_layers, num_kv_heads, tokens, &from, &to, &found.in_src,
                                       &found.in_dst, &found.count));
    return found;
}

/// A container of `kvlift_copy`. It owns their ids and ranges, but not their pools.
class CopyList : public detail::Handle<kvlift_copy_list, kvlift_copy_list_release> {
public:
    using Handle::Handle;

    const kvlift_copy *data() const { return contents().first; }
    size_t size() const { return contents().second; }
    /// A rank may owe nothing, and `transfer_batch` refuses an empty list.
    bool empty() const { return size() == 0; }
    const kvlift_copy *begin() const { return data(); }
    const kvlift_copy *end() const { return data() + size(); }

private:
    std::pair<const kvlift_copy *, size_t> contents() const {
        std::pair<const kvlift_copy *, size_t> found{};
        check(kvlift_copy_list_get(get(), &found.first, &found.second));
        return found;
    }
};

/// The copies by which `src` gives `dst` what it owes it of a request's `tokens`.
inline CopyList owed_copies(uint32_t num_layers, uint32_t num_kv_heads, Range tokens,
                            const RankBlocks &src, const RankBlocks &dst) {
    const kvlift_shard sender = detail::to_c(src.shard), receiver = detail::to_c(dst.shard);
    const kvlift_rank_blocks from{&sender, src.pool, src.ids.values.data(), src.ids.values.size()};
    const kvlift_rank_blocks to{&receiver, dst.pool, dst.ids.values.data(), dst.ids.values.size()};
    return CopyList(detail::output_of<kvlift_copy_list *>(kvlift_shard_get_copies, num_layers,
                                                          num_kv_heads, tokens, &from, &to));
}

} // namespace KVLIFT_CPP_VERSION
} // namespace kvlift
