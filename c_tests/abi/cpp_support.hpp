// What the tests of the C++ API share.
#pragma once

#include <kvlift.hpp>

extern "C" {
#define _Noreturn __attribute__((noreturn))
#include "support/peer.h"
#include "support/stall.h"
#include "support/storages.h"
#undef _Noreturn
}

using Indices = std::vector<uint32_t>;

template <class Call>
bool throws(Call call, kvlift_status status, const char *cause) {
    try {
        call();
    } catch (const kvlift::Error &error) {
        return error.status() == status && strstr(error.message(), cause) &&
               error.what() == kvlift::status_name(status) + (": " + std::string(error.message()));
    }
    return false;
}
#define CHECK_THROWS(expression, status, cause) \
    CHECK(throws([&] { (void)(expression); }, status, cause))

/// A pool of `default_config` over a mirror's memory.
struct Mirrored {
    Mirrored(const kvlift::Context &context, uint64_t seed, int32_t storage = KVLIFT_STORAGE_SYSTEM)
        : model(mirror_open(context.get(), default_config(), storage, seed)),
          pool(context.register_pool(kvlift::Layout(default_config()), storage,
                                     {{model.memory + mirror_region(&model, 0, 0, 0), 4096}})) {}
    ~Mirrored() {
        pool.unregister();
        mirror_close(&model);
    }
    kvlift_blocks whole(const Indices &ids) const {
        return {model.pool, ids.data(), ids.size(), nullptr, nullptr, nullptr, nullptr};
    }

    mirror model;
    kvlift::Pool pool;
};
