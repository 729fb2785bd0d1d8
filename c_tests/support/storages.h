/* Whether a test has a GPU, and so which storages it covers. */
#pragma once

#include "check.h"

/* Starts CUDA, or skips the test; with KVLIFT_REQUIRE_GPU=1 it fails instead. */
void require_gpu(void);

/* The storages to test: system and file, or all four if "gpu" is among the program's arguments. */
typedef struct storages {
    bool gpu;
    size_t count;
    int32_t kinds[4];
} storages;
storages storages_from(int argc, char **argv);
