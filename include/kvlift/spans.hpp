// Copies that are given by their addresses, as to `cuMemcpyBatchAsync`.
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include "context.hpp"

namespace kvlift {
inline namespace KVLIFT_CPP_VERSION {

namespace detail {

/// The three borrowed arrays of `kvlift_transfer_spans`.
class Spans {
public:
    Spans(void *const *destinations, const void *const *sources, const size_t *sizes,
          size_t count) noexcept
        : destinations_(destinations), sources_(sources), sizes_(sizes), count_(count) {}

    template <class Destinations, class Sources, class Sizes>
    Spans(const Destinations &destinations, const Sources &sources, const Sizes &sizes)
        : Spans(std::data(destinations), std::data(sources), std::data(sizes), std::size(sizes)) {
        check_length("destinations", std::size(destinations), count_);
        check_length("sources", std::size(sources), count_);
    }

    void call(const Context &context, Stream stream, kvlift_request **request) const {
        check(kvlift_transfer_spans(context.get(), destinations_, sources_, sizes_, count_, stream,
                                    request));
    }

private:
    void *const *destinations_;
    const void *const *sources_;
    const size_t *sizes_;
    size_t count_;
};

} // namespace detail

/// Queues copies on `stream`, within device and pinned memory that `context` has registered or
/// allocated. Pass `{destinations, sources, sizes, count}` with pointers, or the first three alone
/// with contiguous containers.
[[nodiscard]] inline Request transfer_spans(const Context &context, detail::Spans spans,
                                            Stream stream) {
    kvlift_request *request = nullptr;
    spans.call(context, stream, &request);
    return Request(request);
}

/// Queues them and returns no request, as `transfer_detached` does.
inline void transfer_spans_detached(const Context &context, detail::Spans spans, Stream stream) {
    spans.call(context, stream, nullptr);
}

} // namespace KVLIFT_CPP_VERSION
} // namespace kvlift
