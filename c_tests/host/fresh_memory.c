/* Memory that kvlift allocates is zeros, and never shows what an earlier pool held. */
#include "support/mirror.h"
#include "support/storages.h"

static void allocate_twice(kvlift_context *context, int32_t storage, size_t size) {
    unsigned char *bytes = malloc(size);
    /* A neighbour keeps the driver from giving a small allocation's page back. */
    kvlift_memory *neighbour = NULL;
    CHECK_OK(kvlift_memory_allocate(context, storage, size, &neighbour));
    for (int round = 0; round < 2; round++) {
        CASE("storage %d, %zu bytes, round %d", storage, size, round);
        kvlift_memory *memory = NULL;
        kvlift_memory_info info = KVLIFT_MEMORY_INFO_INIT;
        CHECK_OK(kvlift_memory_allocate(context, storage, size, &memory));
        CHECK_OK(kvlift_memory_get_info(memory, &info));
        raw_copy(storage, bytes, info.address, size);
        CHECK(all_bytes_are(bytes, size, 0));
        raw_copy(storage, info.address, memset(bytes, 0x5a, size), size);
        kvlift_memory_release(memory);
    }
    kvlift_memory_release(neighbour);
    free(bytes);
}

int main(int argc, char **argv) {
    const storages kinds = storages_from(argc, argv);
    const size_t sizes[] = {1, 4097, 256 << 10, 9 << 20};
    kvlift_context *context = new_context();
    for (size_t k = 0; k < kinds.count; k++)
        for (size_t i = 0; i < COUNT(sizes) && kinds.kinds[k] != KVLIFT_STORAGE_FILE; i++)
            allocate_twice(context, kinds.kinds[k], sizes[i]);
    kvlift_context_release(context);
    return 0;
}
