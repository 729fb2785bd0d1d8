// Work in progress, and its results.
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include "base.hpp"

#include <algorithm>
#include <optional>

// These are in the global namespace, as `kvlift_digest` is, so that comparing containers of digests
// finds them.
inline bool operator==(const kvlift_digest &a, const kvlift_digest &b) noexcept {
    return std::equal(std::begin(a.bytes), std::end(a.bytes), std::begin(b.bytes));
}
inline bool operator!=(const kvlift_digest &a, const kvlift_digest &b) noexcept {
    return !(a == b);
}

namespace kvlift {
inline namespace KVLIFT_CPP_VERSION {

using Digest = kvlift_digest;

inline std::string to_hex(const Digest &digest) {
    char hex[KVLIFT_DIGEST_HEX_SIZE];
    check(kvlift_digest_to_hex(&digest, hex));
    return hex;
}

/// Destroying a request neither cancels the work nor waits for it.
class Request : public detail::Handle<kvlift_request, kvlift_request_release> {
public:
    /// Receives the request's failure, or an empty optional if it succeeded.
    using Callback = std::function<void(const std::optional<Error> &failure)>;

    using Handle::Handle;

    /// Waits for the request to end. If it failed, this throws its error, and so do `wait_for` and
    /// `poll`.
    void wait() const { check(kvlift_request_wait(get(), KVLIFT_FOREVER)); }
    /// Returns false if the request is still running at the timeout. Then leave its blocks alone.
    [[nodiscard]] bool wait_for(Timeout timeout) const {
        return detail::in_time(kvlift_request_wait(get(), timeout.ns()));
    }
    /// Returns whether the request has ended, without waiting.
    [[nodiscard]] bool poll() const { return detail::output_of<bool>(kvlift_request_poll, get()); }

    /// For a transfer `by_layer`: waits for a layer to arrive, counted from the first selected one.
    /// This throws if the request has failed or is sure to. It may still fail later, so `wait` too.
    void wait_layer(uint32_t layer) const {
        check(kvlift_request_wait_layer(get(), layer, KVLIFT_FOREVER));
    }
    /// Returns false if the layer has not arrived at the timeout.
    [[nodiscard]] bool wait_layer_for(uint32_t layer, Timeout timeout) const {
        return detail::in_time(kvlift_request_wait_layer(get(), layer, timeout.ns()));
    }

    /// Calls `callback` once, on a thread of kvlift's, when the request ends. What it throws is
    /// discarded.
    void add_callback(Callback callback) const {
        if (!callback) throw Error(KVLIFT_ERR_INVALID_ARGUMENT, "callback is empty");
        auto owned = std::make_unique<Callback>(std::move(callback));
        check(kvlift_request_add_callback(get(), call_once, owned.get()));
        static_cast<void>(owned.release());
    }

    /// Returns a file descriptor that is readable once the request has ended. It is closed with
    /// this handle.
    int fd() const { return detail::output_of<int>(kvlift_request_get_fd, get()); }

    void cancel() const { check(kvlift_request_cancel(get())); }

    /// These two return positions in the source's list of ids, or with `hash_destination` in the
    /// destination's. A batch's lists count end to end. They throw `KVLIFT_ERR_TIMEOUT` while the
    /// request is running.
    std::vector<uint32_t> bad_blocks() const { return list(kvlift_request_get_bad_blocks); }
    std::vector<uint32_t> unsettled_blocks() const {
        return list(kvlift_request_get_unsettled_blocks);
    }

    /// Waits for a `checksum_async`, or a transfer `with_digests`, and returns one digest for each
    /// hashed block, or for each of its layers. Unlike `wait`, this does not throw if the request
    /// failed: a block that did not arrive whole has a digest of zeros.
    std::vector<Digest> digests() const {
        static_cast<void>(kvlift_request_wait(get(), KVLIFT_FOREVER));
        return list(kvlift_request_get_digests);
    }

private:
    static void call_once(void *user_data, kvlift_status status) noexcept {
        const std::unique_ptr<Callback> callback(static_cast<Callback *>(user_data));
        detail::discarding_exceptions([&] {
            std::optional<Error> failure;
            if (status != KVLIFT_OK) failure.emplace(status, kvlift_last_error());
            (*callback)(failure);
        });
    }

    template <class Item>
    std::vector<Item> list(kvlift_status (*function)(const kvlift_request *, const Item **,
                                                     size_t *)) const {
        const Item *first = nullptr;
        const auto count = detail::output_of<size_t>(function, get(), &first);
        return std::vector<Item>(first, first + count);
    }
};

/// Makes later work on `stream` wait for the request, and does not block the host.
inline void stream_wait(Stream stream, const Request &request) {
    check(kvlift_stream_wait_request(stream, request.get()));
}

/// Makes later work on `stream` wait for one layer of a transfer `by_layer`.
inline void stream_wait_layer(Stream stream, const Request &request, uint32_t layer) {
    check(kvlift_stream_wait_layer(stream, request.get(), layer));
}

} // namespace KVLIFT_CPP_VERSION
} // namespace kvlift
