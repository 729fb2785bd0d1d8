// The manager's tests, for any runtime and backend.
#pragma once

#include "../transfer_manager.hpp"
#include "runtime.hpp"

#define EXPECT(condition)  \
    ((condition) ? (void)0 \
                 : throw std::runtime_error("line " + std::to_string(__LINE__) + ": " #condition))

namespace example {

/// Keys and values, their scales, an MLA pool, scales that move whole, and recurrent state; with a
/// disk tier in `directory` unless that is empty.
CacheSpec testCache(const std::string &directory);

/// Throws, naming the scenario, at the first byte or failure that is not as it should be.
void runScenarios(Runtime &runtime, TransferManager &manager, unsigned seed);

/// A new folder in the working folder, removed with its files.
struct ScratchFolder {
    ScratchFolder();
    ~ScratchFolder();
    std::string path = "transfer_manager.XXXXXX";
};

} // namespace example
