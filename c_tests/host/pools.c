/* Memory is checked to be what the caller says, and pools to fit it. */
#include "support/mirror.h"
#include "support/storages.h"

#include <sys/mman.h>

static kvlift_context *context;

static void registration(const storages *kinds) {
    enum { SIZE = 1 << 21 };
    kvlift_memory *memory = NULL;
    for (size_t truth = 0; truth < kinds->count; truth++) {
        char *raw = raw_allocate(kinds->kinds[truth], SIZE);
        for (size_t claim = 0; claim < kinds->count; claim++) {
            const int32_t is = kinds->kinds[truth], said = kinds->kinds[claim];
            CASE("storage %d given as %d", is, said);
            const kvlift_status status =
                kvlift_memory_register(context, said, raw + 1, SIZE - 1, &memory);
            if (is == said || (is == KVLIFT_STORAGE_PINNED && said == KVLIFT_STORAGE_SYSTEM))
                CHECK_OK(status);
            else
                CHECK(status == KVLIFT_ERR_INVALID_ARGUMENT &&
                      strstr(kvlift_last_error(), "but byte 0 is") && !memory);
            kvlift_memory_release(memory);
            memory = NULL;
        }
        const int32_t kind = kinds->kinds[truth];
        CHECK_REFUSED(kvlift_memory_register(context, kind, raw, (size_t)1 << 44, &memory),
                      KVLIFT_ERR_INVALID_ARGUMENT, "but byte ");
        CHECK_REFUSED(kvlift_memory_register(context, kind, raw, SIZE_MAX, &memory),
                      KVLIFT_ERR_INVALID_ARGUMENT, "overflows");
        CHECK_REFUSED(kvlift_memory_register(context, kind, raw, 0, &memory),
                      KVLIFT_ERR_INVALID_ARGUMENT, "size is 0");
        CHECK_REFUSED(kvlift_memory_register(context, kind, NULL, 1, &memory),
                      KVLIFT_ERR_INVALID_ARGUMENT, "address is NULL");
        CHECK_REFUSED(kvlift_memory_register(context, 0, raw, 1, &memory),
                      KVLIFT_ERR_INVALID_ARGUMENT, "storage is 0");
        raw_free(kind, raw);
    }
    char *pages = mmap(NULL, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(pages + 65536, 65536, PROT_NONE) == 0);
    CHECK_REFUSED(kvlift_memory_register(context, KVLIFT_STORAGE_SYSTEM, pages, 65537, &memory),
                  KVLIFT_ERR_INVALID_ARGUMENT, "byte 65536 is not readable");
    CHECK(memory == NULL);
}

static void refused_pool(const kvlift_layout *layout, kvlift_memory *first, kvlift_memory *second,
                         size_t count, kvlift_status status, const char *cause) {
    kvlift_pool *pool = NULL;
    CHECK_REFUSED(kvlift_pool_new(layout, (kvlift_memory *[]){first, second}, count, &pool), status,
                  cause);
    CHECK(pool == NULL);
    if (second != first) kvlift_memory_release(second);
}

static kvlift_memory *allocated(kvlift_context *owner, int32_t storage, size_t size) {
    kvlift_memory *memory = NULL;
    CHECK_OK(kvlift_memory_allocate(owner, storage, size, &memory));
    return memory;
}

static void binding(const kvlift_layout *layout, int32_t storage) {
    kvlift_context *other = new_context();
    kvlift_memory *good = allocated(context, storage, 2048),
                  *closed = allocated(context, storage, 2048);
    CHECK_OK(kvlift_memory_unregister(closed, 0));
    const kvlift_status invalid = KVLIFT_ERR_INVALID_ARGUMENT;
    refused_pool(layout, good, NULL, 1, invalid,
                 "count is 1, but the layout's allocation count is 2");
    refused_pool(layout, good, NULL, 2, invalid, "memories[1] is NULL");
    refused_pool(layout, good, good, 2, KVLIFT_ERR_OVERLAP, "memories[0] and memories[1] overlap");
    refused_pool(layout, good, allocated(context, storage, 2047), 2, invalid,
                 "memories[1] has 2047 bytes, but the layout needs 2048");
    refused_pool(layout, good, allocated(other, storage, 2048), 2, invalid, "another context");
    refused_pool(layout, good, closed, 2, invalid, "memories[1] has been unregistered");
    if (storage != KVLIFT_STORAGE_SYSTEM)
        refused_pool(layout, good, allocated(context, KVLIFT_STORAGE_SYSTEM, 2048), 2, invalid,
                     "memories[1] is system memory");
    kvlift_memory_release(good);
    kvlift_context_release(other);
}

static void allocation(const kvlift_layout *layout, int32_t storage) {
    kvlift_pool *pool = NULL;
    kvlift_memory *memory = NULL, *again = NULL;
    kvlift_memory_info info = KVLIFT_MEMORY_INFO_INIT;
    CHECK_OK(kvlift_pool_allocate(context, layout, storage, &pool));
    CHECK_OK(kvlift_pool_get_memory(pool, 1, &memory));
    CHECK_OK(kvlift_memory_get_info(memory, &info));
    CHECK(info.storage == storage && info.size == 2048 && (uintptr_t)info.address % 65536 == 0);
    /* It passes the checks that the caller's own memory must. */
    CHECK_OK(kvlift_memory_register(context, storage, info.address, info.size, &again));
    kvlift_memory_release(again);
    CHECK_REFUSED(kvlift_pool_get_memory(pool, 2, &again), KVLIFT_ERR_OUT_OF_RANGE,
                  "allocation is 2");

    kvlift_block_descriptor descriptor = KVLIFT_BLOCK_DESCRIPTOR_INIT;
    CHECK_OK(kvlift_pool_set_block_set_id(pool, 41));
    CHECK_OK(kvlift_pool_get_descriptor(pool, 7, &descriptor));
    CHECK(descriptor.block_id == 7 && descriptor.block_set_id == 41 &&
          descriptor.worker_id == UINT64_MAX - 1);
    CHECK(descriptor.storage == storage);
    CHECK_REFUSED(kvlift_pool_get_descriptor(pool, 8, &descriptor), KVLIFT_ERR_OUT_OF_RANGE,
                  "block is 8");
    kvlift_memory_release(memory);
    kvlift_pool_release(pool);

    CHECK_REFUSED(kvlift_memory_allocate(context, storage, (size_t)1 << 60, &memory),
                  KVLIFT_ERR_OUT_OF_MEMORY, "1152921504606846976 bytes");
    CHECK_REFUSED(kvlift_memory_allocate(context, storage, SIZE_MAX, &memory),
                  KVLIFT_ERR_OUT_OF_MEMORY, "18446744073709551615 bytes");
    CHECK_REFUSED(kvlift_memory_allocate(context, storage, 0, &memory), KVLIFT_ERR_INVALID_ARGUMENT,
                  "size is 0");
}

static void registration_in_one_call(const kvlift_layout *layout, int32_t storage) {
    enum { LAYER = 2048 };
    static unsigned char found[3 * LAYER];
    char *bytes = raw_allocate(storage, sizeof found);
    raw_copy(storage, bytes, memset(found, 0xff, sizeof found), sizeof found);
    kvlift_view layers[] = {{bytes + 2 * LAYER, LAYER}, {NULL, LAYER - 1}};
    kvlift_pool *pool = NULL;
    CHECK_REFUSED(kvlift_pool_register(context, layout, storage, layers, 1, &pool),
                  KVLIFT_ERR_INVALID_ARGUMENT, "count is 1");
    CHECK_REFUSED(kvlift_pool_register(context, layout, storage, layers, 2, &pool),
                  KVLIFT_ERR_INVALID_ARGUMENT, "memories[1]: address");
    layers[1].address = bytes;
    CHECK_REFUSED(kvlift_pool_register(context, layout, storage, layers, 2, &pool),
                  KVLIFT_ERR_INVALID_ARGUMENT, "2047");
    layers[1].size = LAYER;
    CHECK(!pool);
    CHECK_OK(kvlift_pool_register(context, layout, storage, layers, 2, &pool));

    kvlift_blocks second_layer = first_blocks(pool, 8);
    second_layer.layers = RANGE(1, 2);
    CHECK_OK(kvlift_fill(&second_layer, NULL, NULL));
    CHECK_OK(kvlift_pool_unregister(pool, PATIENCE));
    CHECK_REFUSED(kvlift_fill(&BLOCKS(pool, 0), NULL, NULL), KVLIFT_ERR_INVALID_ARGUMENT,
                  "unregistered");
    raw_copy(storage, found, bytes, sizeof found);
    CHECK(all_bytes_are(found, LAYER, 0) && all_bytes_are(found + LAYER, 2 * LAYER, 0xff));
    kvlift_pool_release(pool);
    raw_free(storage, bytes);
}

int main(int argc, char **argv) {
    storages kinds = storages_from(argc, argv);
    /* Files are registered and opened by other calls: see file_pools.c. */
    kinds.kinds[1] = kinds.kinds[--kinds.count];
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    options.worker_id = UINT64_MAX - 1;
    CHECK_OK(kvlift_context_new(&options, &context));
    kvlift_layout_config config = default_config();
    config.kind = KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST;
    config.alignment = 65536;
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));

    registration(&kinds);
    for (size_t k = 0; k < kinds.count; k++) {
        CASE("storage %d", kinds.kinds[k]);
        binding(layout, kinds.kinds[k]);
        allocation(layout, kinds.kinds[k]);
        registration_in_one_call(layout, kinds.kinds[k]);
    }
    kvlift_layout_release(layout);
    kvlift_context_release(context);
    return 0;
}
