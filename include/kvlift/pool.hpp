// Memories, the pools over them, and selections of their blocks.
// SPDX-License-Identifier: Apache-2.0

#pragma once

#include "layout.hpp"

#include <optional>

namespace kvlift {
inline namespace KVLIFT_CPP_VERSION {

using BlockDescriptor = detail::Sized<kvlift_block_descriptor>;
using MemoryInfo = detail::Sized<kvlift_memory_info>;
using View = kvlift_view;

/// A selection: the bytes that an operation works on. It has its own copy of the ids, but the pool
/// must outlive it.
///
/// Ranges are half-open. Setting one returns a new selection: `all.layer(3).tokens(0, 5)` leaves
/// `all` unchanged.
class Blocks {
public:
    Blocks(const kvlift_pool *pool, detail::Ids ids)
        : pool_(pool), ids_(std::make_shared<const std::vector<uint32_t>>(std::move(ids.values))) {}
    // Copies share the ids. There is no move constructor, so that no selection is ever left without
    // ids.
    Blocks(const Blocks &) = default;
    Blocks &operator=(const Blocks &) = default;

    [[nodiscard]] Blocks layer(uint32_t index) const { return layers(index, index + 1); }
    [[nodiscard]] Blocks layers(uint32_t start, uint32_t end) const {
        return with(&Blocks::layers_, {start, end});
    }
    [[nodiscard]] Blocks roles(uint32_t start, uint32_t end) const {
        return with(&Blocks::roles_, {start, end});
    }
    /// Tokens are counted through the listed blocks as if those lay end to end.
    [[nodiscard]] Blocks tokens(uint32_t start, uint32_t end) const {
        return with(&Blocks::tokens_, {start, end});
    }
    [[nodiscard]] Blocks heads(uint32_t start, uint32_t end) const {
        return with(&Blocks::heads_, {start, end});
    }
    /// Selects the layers and heads of a `Share`, such as one that `owed` returns.
    [[nodiscard]] Blocks share(const Share &part) const {
        return with(&Blocks::layers_, part.layers).with(&Blocks::heads_, part.heads);
    }

    const std::vector<uint32_t> &ids() const noexcept { return *ids_; }

    /// Returns the C struct, whose pointers are valid only as long as this object.
    kvlift_blocks get() const & noexcept {
        return {pool_,       ids_->data(), ids_->size(), raw(layers_),
                raw(roles_), raw(tokens_), raw(heads_)};
    }
    void get() const && = delete;

private:
    static const Range *raw(const std::optional<Range> &range) noexcept {
        return range ? &*range : nullptr;
    }

    Blocks with(std::optional<Range> Blocks::*axis, Range range) const {
        Blocks narrowed = *this;
        narrowed.*axis = range;
        return narrowed;
    }

    const kvlift_pool *pool_;
    std::shared_ptr<const std::vector<uint32_t>> ids_;
    std::optional<Range> layers_, roles_, tokens_, heads_;
};

class Memory : public detail::Handle<kvlift_memory, kvlift_memory_release> {
public:
    using Handle::Handle;

    MemoryInfo info() const { return detail::output_of<MemoryInfo>(kvlift_memory_get_info, get()); }

    /// Refuses new work on every pool over this memory, and waits for the work in flight. The
    /// memory may then be freed. Destroying the handle does not do this.
    void unregister() const { check(kvlift_memory_unregister(get(), KVLIFT_FOREVER)); }
    /// Like `unregister`, but returns false if work is still in flight at the timeout. Then keep
    /// the memory allocated, and call again.
    [[nodiscard]] bool unregister_for(Timeout timeout) const {
        return detail::in_time(kvlift_memory_unregister(get(), timeout.ns()));
    }
};

class ScopedPool;

class Pool : public detail::Handle<kvlift_pool, kvlift_pool_release> {
public:
    using Handle::Handle;
    Pool() = default;
    // A `ScopedPool` cannot be moved into a plain `Pool`, which would never unregister it.
    Pool(ScopedPool &&) = delete;
    Pool &operator=(ScopedPool &&) = delete;

    /// Binds a layout to one memory for each of its allocations. Pass `{memory}`, or a container of
    /// memories.
    Pool(const Layout &layout, const detail::Handles<kvlift_memory> &memories)
        : Handle(detail::output_of<kvlift_pool *>(kvlift_pool_new, layout.get(),
                                                  memories.values.data(), memories.values.size())) {
    }

    /// Selects blocks by ids of any integer type. Pass a braced list, a contiguous container, or
    /// `{pointer, count}`.
    Blocks blocks(detail::Ids ids) const & { return {get(), std::move(ids)}; }
    Blocks block(detail::Id id) const & { return blocks({id}); }
    /// Like `blocks`, but -1 stands for no block. A transfer needs `TransferOptions::skip_ids`.
    Blocks blocks_with_skips(const detail::IdsOrSkips &ids) const & { return blocks(ids.values); }
    // Not allowed on a temporary pool, since the selection would outlive it.
    void blocks(detail::Ids) const && = delete;
    void block(detail::Id) const && = delete;
    void blocks_with_skips(const detail::IdsOrSkips &) const && = delete;

    Layout layout() const {
        return Layout(detail::output_of<kvlift_layout *>(kvlift_pool_get_layout, get()));
    }

    Memory memory(uint32_t allocation = 0) const {
        return Memory(
            detail::output_of<kvlift_memory *>(kvlift_pool_get_memory, get(), allocation));
    }

    View block_view(detail::Id id) const {
        return detail::output_of<View>(kvlift_pool_get_block, get(), id);
    }

    View region_view(detail::Id id, uint32_t layer, uint32_t role) const {
        return detail::output_of<View>(kvlift_pool_get_region, get(), id, layer, role);
    }

    BlockDescriptor descriptor(detail::Id id) const {
        return detail::output_of<BlockDescriptor>(kvlift_pool_get_descriptor, get(), id);
    }

    void set_block_set_id(uint64_t id) const { check(kvlift_pool_set_block_set_id(get(), id)); }

    /// For a file pool: makes the writes of all requests that have ended durable.
    void sync() const { check(kvlift_pool_sync(get())); }

    /// Calls `Memory::unregister` for each of the pool's memories, which also closes any other
    /// pools over them.
    void unregister() const { check(kvlift_pool_unregister(get(), KVLIFT_FOREVER)); }
    /// Like `unregister`, but returns false if work is still in flight at the timeout. Then keep
    /// the memory allocated, and call again.
    [[nodiscard]] bool unregister_for(Timeout timeout) const {
        return detail::in_time(kvlift_pool_unregister(get(), timeout.ns()));
    }
};

/// A pool whose destructor unregisters it, and so waits for its work. Declare it after the object
/// that owns its memory, so that it is destroyed first.
class ScopedPool : public Pool {
public:
    explicit ScopedPool(Pool pool) noexcept : Pool(std::move(pool)) {}
    ScopedPool(ScopedPool &&other) noexcept : Pool(static_cast<Pool &&>(other)) {}
    ~ScopedPool() {
        if (get()) static_cast<void>(kvlift_pool_unregister(get(), KVLIFT_FOREVER));
    }
};

} // namespace KVLIFT_CPP_VERSION
} // namespace kvlift
