// Transfers that are validated once and launched many times, also from a CUDA graph.
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include "transfer.hpp"

namespace kvlift {
inline namespace KVLIFT_CPP_VERSION {

namespace detail {

template <class Integer>
constexpr bool is_launch_id =
    std::is_integral_v<Integer> && (sizeof(Integer) == 4 || sizeof(Integer) == 8);

/// The two borrowed id lists of a launch. They are not read here, since they may be on the GPU.
struct IdPairs {
    template <class Integer, class = std::enable_if_t<is_launch_id<Integer>>>
    IdPairs(const Integer *src, const Integer *dst, size_t count) noexcept {
        raw.id_bytes = sizeof(Integer);
        raw.src_ids = src;
        raw.dst_ids = dst;
        raw.count = count;
    }

    template <class Src, class Dst,
              class = std::enable_if_t<is_launch_id<ElementOf<Src>> &&
                                       std::is_same_v<ElementOf<Src>, ElementOf<Dst>>>>
    IdPairs(const Src &src, const Dst &dst)
        : IdPairs(std::data(src), std::data(dst), std::size(src)) {
        check_length("dst_ids", std::size(dst), std::size(src));
    }

    Sized<kvlift_launch> raw;
};

} // namespace detail

/// Keep this for as long as a graph that captured one of its launches may run. Destroy it before
/// you unregister its pools, since that waits for it once it has been captured.
class Prepared : public detail::Handle<kvlift_prepared, kvlift_prepared_release> {
public:
    using Handle::Handle;

    /// Queues the transfer on `stream`. Pass `{src_ids, dst_ids, count}` with pointers to host or
    /// device memory, or `{src_ids, dst_ids}` with contiguous containers. The ids are of one
    /// integer type of 32 or 64 bits. `layers` counts from the first prepared layer.
    [[nodiscard]] Request launch(detail::IdPairs ids, Stream stream,
                                 std::optional<Range> layers = std::nullopt) const {
        kvlift_request *request = nullptr;
        call(ids.raw, stream, layers, &request);
        return Request(request);
    }

    /// Like `launch`, but returns no request, so that a CUDA graph can capture it.
    void launch_detached(detail::IdPairs ids, Stream stream,
                         std::optional<Range> layers = std::nullopt) const {
        call(ids.raw, stream, layers, nullptr);
    }

    /// Throws `KVLIFT_ERR_OUT_OF_RANGE` if a launch or a replay has met an id on the GPU that lies
    /// outside its pool, since the last call of this. It does not wait for them.
    void check_ids() const { check(kvlift_prepared_check(get())); }

private:
    void call(kvlift_launch raw, Stream stream, const std::optional<Range> &layers,
              kvlift_request **request) const {
        raw.stream = stream;
        if (layers) raw.layers = &*layers;
        check(kvlift_prepared_launch(get(), &raw, request));
    }
};

/// The setters chain, as those of `TransferOptions` do.
class PrepareOptions {
public:
    /// Makes an id of -1, or all ones, skip its pair.
    PrepareOptions &skip_ids() noexcept {
        raw_.flags |= KVLIFT_FLAG_SKIP_IDS;
        return *this;
    }
    PrepareOptions &preferences(const Preferences &value) noexcept {
        preferences_ = value;
        return *this;
    }

private:
    friend Prepared prepare(const Blocks &, const Blocks &, const PrepareOptions &);

    detail::Sized<kvlift_prepare_options> raw_;
    std::optional<Preferences> preferences_;
};

/// Validates and plans a transfer between two selections with no ids, such as `pool.blocks({})`.
/// Their `tokens` count within each block.
[[nodiscard]] inline Prepared prepare(const Blocks &src, const Blocks &dst,
                                      const PrepareOptions &options = {}) {
    const kvlift_blocks from = src.get(), to = dst.get();
    kvlift_prepare_options raw = options.raw_;
    if (options.preferences_) raw.preferences = &*options.preferences_;
    return Prepared(
        detail::output_of<kvlift_prepared *>(kvlift_transfer_prepare, &from, &to, &raw));
}

} // namespace KVLIFT_CPP_VERSION
} // namespace kvlift
