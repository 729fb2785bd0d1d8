// Errors, timeouts, streams and handle ownership, on which the rest of kvlift.hpp is built.
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include "../kvlift.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

// Each minor version gets an inline namespace of its own. Struct sizes are compiled into the inline
// functions, so the linker must not merge functions from two releases in one process.
#define KVLIFT_PASTE_VERSION(major, minor) v##major##_##minor
#define KVLIFT_EXPAND_VERSION(major, minor) KVLIFT_PASTE_VERSION(major, minor)
#define KVLIFT_CPP_VERSION KVLIFT_EXPAND_VERSION(KVLIFT_VERSION_MAJOR, KVLIFT_VERSION_MINOR)

struct CUstream_st;

namespace kvlift {
inline namespace KVLIFT_CPP_VERSION {

/// A `cudaStream_t` or `CUstream`. Null is the legacy default stream.
using Stream = CUstream_st *;

inline const char *version() noexcept { return kvlift_version(); }
inline const char *status_name(kvlift_status status) noexcept { return kvlift_status_name(status); }

/// The exception for every failure. `what()` is the name of the status, followed by the message.
class Error : public std::runtime_error {
public:
    Error(kvlift_status status, const std::string &message)
        : std::runtime_error(status_name(status) + (": " + message)), status_(status) {}

    /// One of `KVLIFT_ERR_*`.
    kvlift_status status() const noexcept { return status_; }
    const char *message() const noexcept {
        return what() + std::char_traits<char>::length(status_name(status_)) + 2;
    }

private:
    kvlift_status status_;
};

/// Throws `Error` if `status` is a failure. Call it straight after the C call, on the same thread,
/// since it reads that thread's last error message.
inline void check(kvlift_status status) {
    if (status != KVLIFT_OK) throw Error(status, kvlift_last_error());
}

/// Converts from any `std::chrono::duration`, rounding up to nanoseconds. A negative duration
/// counts as zero, and one of more than 584 years means no timeout.
class Timeout {
public:
    template <class Rep, class Period>
    constexpr Timeout(std::chrono::duration<Rep, Period> duration) noexcept
        : ns_(saturate(std::chrono::duration<long double, std::nano>(duration).count())) {}

    constexpr uint64_t ns() const noexcept { return ns_; }

private:
    static constexpr uint64_t saturate(long double ns) noexcept {
        if (!(ns > 0)) return 0;
        if (ns >= static_cast<long double>(KVLIFT_FOREVER)) return KVLIFT_FOREVER;
        const auto whole = static_cast<uint64_t>(ns);
        return static_cast<long double>(whole) < ns ? whole + 1 : whole;
    }

    uint64_t ns_;
};

inline constexpr Timeout forever = std::chrono::duration<uint64_t, std::nano>(KVLIFT_FOREVER);

/// Parameter types and base classes. The conversions that they allow are part of the API, but their
/// names are not.
namespace detail {

/// A struct of kvlift.h, initialised as its `_INIT` macro would do it.
template <class Struct>
struct Sized : Struct {
    Sized() noexcept : Struct{} { this->struct_size = sizeof(Struct); }
    Sized(const Struct &other) noexcept : Struct(other) {}
};

/// Calls a C function whose last parameter is its output. Returns that output, or throws.
template <class Output, class Function, class... Arguments>
Output output_of(Function function, Arguments... arguments) {
    Output output{};
    check(function(arguments..., &output));
    return output;
}

template <class Function, class... Arguments>
std::string string_of(Function function, Arguments... arguments) {
    const std::unique_ptr<char, void (*)(char *)> text(output_of<char *>(function, arguments...),
                                                       kvlift_string_release);
    return text.get();
}

/// Returns false if a wait timed out, and throws for any other failure.
inline bool in_time(kvlift_status status) {
    if (status == KVLIFT_ERR_TIMEOUT) return false;
    check(status);
    return true;
}

/// Converts a timeout for an option struct. There 0 means the default, so a zero timeout becomes 1
/// ns.
inline uint64_t nonzero_ns(Timeout timeout) noexcept { return timeout.ns() ? timeout.ns() : 1; }

/// Throws unless an array has the length needed. The C API takes some arrays without a length, and
/// would read past the end of a short one.
inline void check_length(const char *name, size_t length, size_t needed) {
    if (length == needed) return;
    throw Error(KVLIFT_ERR_INVALID_ARGUMENT, name + (" has " + std::to_string(length)) +
                                                 " entries, but needs " + std::to_string(needed));
}

template <class Container>
using ElementOf =
    std::remove_cv_t<std::remove_pointer_t<decltype(std::data(std::declval<const Container &>()))>>;

/// A copy of a braced list, of a contiguous container, or of `{pointer, count}`. `Item` converts
/// each element to `Value`.
template <class Value, class Item = Value>
class List {
public:
    List() = default;
    List(std::initializer_list<Item> items) : List(items.begin(), items.size()) {}

    template <class Container,
              class = std::enable_if_t<std::is_convertible_v<const ElementOf<Container> &, Item>>>
    List(const Container &items) : List(std::data(items), std::size(items)) {}

    template <class Element, class = std::enable_if_t<std::is_convertible_v<const Element &, Item>>>
    List(const Element *items, size_t count) {
        values.reserve(count);
        for (size_t i = 0; i < count; i++) values.push_back(Item(items[i]));
    }

    std::vector<Value> values;
};

/// A block id, converted from any integer type. A value that does not fit in 32 unsigned bits
/// throws.
struct Id {
    template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
    Id(Integer id) : value(static_cast<uint32_t>(id)) {
        if (static_cast<uint64_t>(id) <= UINT32_MAX) return;
        throw Error(KVLIFT_ERR_OUT_OF_RANGE,
                    "a block id is " + std::to_string(id) + ", but ids are 0 to 4294967295");
    }
    operator uint32_t() const noexcept { return value; }
    uint32_t value;
};

/// As `Id`, but all ones, which is -1 in a signed type, becomes `KVLIFT_SKIPPED_ID`. An unsigned
/// type of under 32 bits has no such value.
struct IdOrSkip : Id {
    template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
    IdOrSkip(Integer id)
        : Id(static_cast<uint64_t>(id) == UINT64_MAX ? Id(KVLIFT_SKIPPED_ID) : Id(id)) {}
};

using Ids = List<uint32_t, Id>;
using IdsOrSkips = List<uint32_t, IdOrSkip>;

template <class Raw, void (*Release)(Raw *)>
class Handle {
public:
    /// Makes an empty handle, like one that was moved from. Calls on it throw.
    Handle() = default;
    /// Takes ownership of a handle from the C API.
    explicit Handle(Raw *raw) noexcept : raw_(raw) {}

    /// Returns the C handle, and keeps ownership of it.
    Raw *get() const noexcept { return raw_.get(); }
    explicit operator bool() const noexcept { return get() != nullptr; }

private:
    struct Deleter {
        void operator()(Raw *raw) const noexcept { Release(raw); }
    };
    std::unique_ptr<Raw, Deleter> raw_;
};

/// A handle that is borrowed as one element of a list.
template <class Raw>
struct Lent {
    template <void (*Release)(Raw *)>
    Lent(const Handle<Raw, Release> &handle) noexcept : raw(handle.get()) {}
    operator Raw *() const noexcept { return raw; }
    Raw *raw;
};

template <class Raw>
using Handles = List<Raw *, Lent<Raw>>;

/// Runs a user's callback and discards what it throws, since an exception cannot unwind through the
/// library.
template <class Function>
void discarding_exceptions(Function &&function) noexcept {
    try {
        function();
    } catch (...) {
    }
}

} // namespace detail
} // namespace KVLIFT_CPP_VERSION
} // namespace kvlift
