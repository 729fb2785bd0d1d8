#include "storages.h"

#include "cuda.h"

void require_gpu(void) {
    const char *required = getenv("KVLIFT_REQUIRE_GPU");
    const char *missing = cuda_start();
    if (missing && required && strcmp(required, "1") == 0) fail(__FILE__, __LINE__, missing);
    if (missing) skip(missing);
}

storages storages_from(int argc, char **argv) {
    const bool gpu = has_argument(argc, argv, "gpu");
    if (gpu) require_gpu();
    return (storages){
        gpu,
        gpu ? 4 : 2,
        {KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_FILE, KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE}};
}
