/* An open that is refused names the cause, and changes nothing in any folder. */
#define _GNU_SOURCE
#include "packed_stores.h"

#include "support/blake3.h"
#include "support/draw.h"
#include "support/files.h"
#include "support/hook.h"

#include <dlfcn.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* While they are not 0, every file system has this type and this many bytes free. */
static uint32_t reported_type;
static uint64_t reported_free;
static unsigned false_reports;

int statfs(const char *path, struct statfs *found) {
    const int status =
        ((int (*)(const char *, struct statfs *))dlsym(RTLD_NEXT, "statfs"))(path, found);
    if (reported_type) found->f_type = reported_type, false_reports++;
    return status;
}
ALSO_HOOK_64(statfs);

int statvfs(const char *path, struct statvfs *found) {
    const int status =
        ((int (*)(const char *, struct statvfs *))dlsym(RTLD_NEXT, "statvfs"))(path, found);
    if (reported_free) {
        found->f_blocks = found->f_bavail = reported_free / found->f_frsize;
        false_reports++;
    }
    return status;
}
ALSO_HOOK_64(statvfs);

static void check_refused_for(const geometry *g, kvlift_store_options options, kvlift_status status,
                              const char *cause) {
    STEP("%s", cause);
    const kvlift_digest before = snapshot();
    kvlift_store *store = NULL;
    CHECK_REFUSED(try_open(g, &options, &store), status, cause);
    CHECK(!store && same_digest(snapshot(), before));
}

static void check_refused(kvlift_store_options options, kvlift_status status, const char *cause) {
    check_refused_for(&src.geometry, options, status, cause);
}

static kvlift_store_options closed_store(size_t locations) {
    kvlift_store_options options = new_options(medium, 4);
    stripe(&options, locations);
    kvlift_store *store = open_store(&options);
    put(store, 0, 4);
    kvlift_store_release(store);
    return options;
}

static void check_intact(kvlift_store_options options) {
    kvlift_store *store = open_store(&options);
    check_get(store, "++++");
    kvlift_store_release(store);
}

/* The new options have another capacity too, which must not apply. */
static void check_other_cells(kvlift_store_options options, kvlift_layout_config config,
                              const char *cause) {
    const geometry g = geometry_of(config);
    options.capacity_bytes *= 2;
    check_refused_for(&g, options, KVLIFT_ERR_SHAPE_MISMATCH, cause);
}

static void another_identity(void) {
    const kvlift_store_options options = closed_store(1);
    kvlift_store_options renamed = options;
    renamed.name = STORE_NAME ", revision 2";
    check_refused(renamed, KVLIFT_ERR_SHAPE_MISMATCH, "revision 2");
    CHECK(strstr(kvlift_last_error(), "named \"" STORE_NAME "\""));

    kvlift_layout_config config = store_config();
    config.dtype = KVLIFT_DTYPE_F16;
    check_other_cells(options, config, "type");
    config.dtype = KVLIFT_DTYPE_UNNAMED;
    check_other_cells(options, config, "type");
    config = store_config();
    config.num_layers++;
    check_other_cells(options, config, "4 layers");
    config = store_config();
    config.inner_dim *= 2;
    check_other_cells(options, config, "cells of 128 bytes");
    /* These blocks have the same size as the store's. */
    config.page_size /= 2;
    check_other_cells(options, config, "8 tokens");
    config = store_config();
    config.num_heads = 4;
    check_other_cells(options, config, "4 heads");
    config = store_config();
    config.outer_dim = 1;
    config.num_layers *= 2;
    check_other_cells(options, config, "1 roles");
    check_intact(options);
}

static void another_packing(void) {
    draw_blocks("++++");
    for (int32_t packing = 0; packing < 2; packing++) {
        const kvlift_store_options options = (packing ? packed_options : new_options)(medium, 4);
        kvlift_store *store = open_store(&options);
        put(store, 0, 4);
        kvlift_store_release(store);
        kvlift_store_options other = options;
        other.packing = packing ? KVLIFT_PACKING_NONE : KVLIFT_PACKING_LOSSLESS;
        other.capacity_bytes *= 2;
        check_refused(other, KVLIFT_ERR_SHAPE_MISMATCH, "pack");
        check_intact(options);
    }
}

static void what_cannot_be_packed(void) {
    kvlift_store_options options = packed_options(medium, 4);
    options.packing = 2;
    check_refused(options, KVLIFT_ERR_INVALID_ARGUMENT, "options.packing is 2");
    options.packing = -1;
    check_refused(options, KVLIFT_ERR_INVALID_ARGUMENT, "options.packing is -1");
    options.packing = KVLIFT_PACKING_LOSSLESS;
    options.reserved = 1;
    check_refused(options, KVLIFT_ERR_UNSUPPORTED, "reserved");
    options.reserved = 0;

    kvlift_layout_config configs[] = {store_config(), store_config(), store_config()};
    configs[0].dtype = KVLIFT_DTYPE_F16;
    configs[1].dtype = KVLIFT_DTYPE_UNNAMED;
    /* Each layer has 60 values. */
    configs[2].page_size = 3;
    configs[2].inner_dim = 10;
    for (size_t i = 0; i < COUNT(configs); i++) {
        const geometry g = geometry_of(configs[i]);
        check_refused_for(&g, options, KVLIFT_ERR_INVALID_ARGUMENT, "BF16");
    }

    /* Layers of 10 MiB, where the slots of staging have 16. */
    kvlift_layout_config large = store_config();
    large.inner_dim = 10 << 14;
    const geometry g = geometry_of(large);
    options.capacity_bytes = 32 << 20;
    check_refused_for(&g, options, KVLIFT_ERR_OUT_OF_RANGE, "staging_slot_bytes is 16777216");
}

static void newer_format(void) {
    const kvlift_store_options options = closed_store(1);
    char text[256] = "kvlift store 3\nwhatever that version keeps here\n";
    const kvlift_digest checksum = plain_digest((const unsigned char *)text, strlen(text));
    for (size_t i = 0; i < sizeof checksum; i++)
        sprintf(text + strlen(text), "%02x", checksum.bytes[i]);
    strcat(text, "\n");
    write_file(file_in(options.locations[0], "identity"), text, strlen(text));
    check_refused(options, KVLIFT_ERR_BAD_FORMAT, "version 3");
    const kvlift_digest before = snapshot();
    kvlift_store *store = NULL;
    CHECK_REFUSED(kvlift_store_open_existing(context, options.locations, 1, &store),
                  KVLIFT_ERR_BAD_FORMAT, "version 3");
    CHECK(same_digest(snapshot(), before));
}

static void something_else(void) {
    kvlift_store_options options = new_options(medium, 4);
    stripe(&options, 2);
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/thesis.tex", options.locations[1]);
    CHECK(mkdir(options.locations[1], 0700) == 0);
    write_file(path, "text", 4);
    check_refused(options, KVLIFT_ERR_BAD_FORMAT, "thesis.tex");
    options.locations = (const char *[]){path};
    options.location_count = 1;
    check_refused(options, KVLIFT_ERR_IO, "Not a directory");

    options = closed_store(1);
    const char *slots = file_in(options.locations[0], "slots");
    char target[PATH_MAX];
    CHECK(realpath(path, target) && unlink(slots) == 0 && symlink(target, slots) == 0);
    kvlift_store *store = NULL;
    CHECK_REFUSED(try_open(&src.geometry, &options, &store), KVLIFT_ERR_IO, "kvlift-store.slots");
    CHECK(size_of_file(path) == 4);
}

static void too_little_space(void) {
    kvlift_store_options options = closed_store(1);
    reported_free = 1 << 20;
    false_reports = 0;
    check_refused(new_options(medium, 200), KVLIFT_ERR_IO, "too little space");
    kvlift_store_options larger = options;
    larger.capacity_bytes *= 50;
    check_refused(larger, KVLIFT_ERR_IO, "1048576 free");
    /* A store that has its space needs no more. */
    reported_free = 4096;
    check_intact(options);
    reported_free = 0;
    CHECK(false_reports >= 3);
}

static void network_file_system(void) {
    const kvlift_store_options options = closed_store(1);
    false_reports = 0;
    reported_type = 0x6969;
    check_refused(new_options(medium, 4), KVLIFT_ERR_UNSUPPORTED, "NFS, a network file system");
    CHECK(strstr(kvlift_last_error(), "KVLIFT_MEDIUM_OBJECT"));
    reported_type = 0xff534d42;
    check_refused(options, KVLIFT_ERR_UNSUPPORTED, "SMB");
    reported_type = 0;
    CHECK(false_reports >= 2);
    check_intact(options);
}

static void memory_on_a_disk(void) {
    false_reports = 0;
    /* ext4, since the working folder may itself be on tmpfs. */
    reported_type = 0xef53;
    check_refused(new_options(MEMORY, 4), KVLIFT_ERR_INVALID_ARGUMENT, "tmpfs");
    reported_type = 0;
    CHECK(false_reports > 0);
}

static void check_locations(kvlift_store_options options, const char *const *locations,
                            size_t count, const char *cause) {
    options.locations = locations;
    options.location_count = count;
    check_refused(options, KVLIFT_ERR_INVALID_ARGUMENT, cause);
}

static void wrong_locations(void) {
    const kvlift_store_options options = closed_store(2);
    const char *a = options.locations[0], *b = options.locations[1], *c = new_path(medium);
    check_locations(options, (const char *[]){b, a}, 2, "location 1 of 2");
    check_locations(options, (const char *[]){a}, 1, "location 1 of 1");
    check_locations(options, (const char *[]){a, b, c}, 3, "location 1 of 3");
    check_locations(options, (const char *[]){c, a}, 2, "location 2 of 2");
    check_locations(options, (const char *[]){a, c}, 2, "is not where the store in");
    check_locations(options, (const char *[]){c, b}, 2, "is not where the store in");
    CHECK_REFUSED(
        kvlift_store_open_existing(context, (const char *[]){a, c}, 2, &(kvlift_store *){0}),
        KVLIFT_ERR_NOT_FOUND, "though another of the locations does");
    check_locations(options, (const char *[]){a, closed_store(2).locations[1]}, 2, "another store");
    check_locations(options, (const char *[]){c, c}, 2, "one folder");
    char inner[PATH_BYTES];
    snprintf(inner, sizeof inner, "%s/inner", c);
    check_locations(options, (const char *[]){c, inner}, 2, "one holds the other");
    check_locations(options, (const char *[]){c, ""}, 2, "locations[1] is empty");
    check_locations(options, &a, 0, "location_count is 0");
    check_locations(options, &a, KVLIFT_MAX_STORE_LOCATIONS + 1, "location_count is 65");
    check_intact(options);
}

static void wrong_options(void) {
    const kvlift_store_options good = new_options(medium, 4);
    kvlift_store_options options;
#define CHECK_OPTION(field, value, status, cause) \
    (options = good, options.field = value, check_refused(options, status, cause))
    static char long_name[4098];
    memset(long_name, 'x', 4097);
    CHECK_OPTION(name, "", KVLIFT_ERR_INVALID_ARGUMENT, "options.name has 0 bytes");
    CHECK_OPTION(name, long_name, KVLIFT_ERR_INVALID_ARGUMENT, "4097");
    CHECK_OPTION(name, "\xff", KVLIFT_ERR_BAD_FORMAT, "options.name");
    CHECK_OPTION(medium, 9, KVLIFT_ERR_INVALID_ARGUMENT, "options.medium");
    CHECK_OPTION(flags, 2, KVLIFT_ERR_UNSUPPORTED, "options.flags");
    CHECK_OPTION(lease_ns, 600000 * MILLISECOND + 1, KVLIFT_ERR_OUT_OF_RANGE, "options.lease_ns");
    CHECK_OPTION(event_capacity, (1 << 24) + 1, KVLIFT_ERR_OUT_OF_RANGE, "options.event_capacity");
    CHECK_OPTION(capacity_bytes, 0, KVLIFT_ERR_INVALID_ARGUMENT, "capacity_bytes is 0");
    CHECK_OPTION(capacity_bytes, ENTRY_BYTES - 1, KVLIFT_ERR_INVALID_ARGUMENT, "12288");
    CHECK_OPTION(capacity_bytes, UINT64_MAX, KVLIFT_ERR_OUT_OF_RANGE, "134217728");
    kvlift_store *store = NULL;
    CHECK_REFUSED(kvlift_store_open_existing(context, good.locations, 1, &store),
                  KVLIFT_ERR_NOT_FOUND, "holds no store");
    CHECK(!exists(good.locations[0]));
}

static void wrong_tier_below(void) {
    const kvlift_store_options lower = closed_store(1);
    kvlift_store *below = open_store(&lower);
    kvlift_store_options options = new_options(medium, 4);
    options.below = below;
    kvlift_layout_config config = store_config();
    config.dtype = KVLIFT_DTYPE_F16;
    check_other_cells(options, config, "options.below");

    kvlift_context *usual = context;
    context = new_context();
    check_refused(options, KVLIFT_ERR_INVALID_ARGUMENT, "another context");
    kvlift_context_release(context);
    context = usual;

    options.name = "another model";
    check_refused(options, KVLIFT_ERR_SHAPE_MISMATCH, "options.below");
    options = lower;
    options.below = below;
    check_refused(options, KVLIFT_ERR_INVALID_ARGUMENT, "a location of options.below");
    kvlift_store_release(below);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    draw_from(1);
    ON_EACH_MEDIUM(another_identity);
    ON_EACH_MEDIUM(another_packing);
    ON_EACH_MEDIUM(what_cannot_be_packed);
    ON_EACH_MEDIUM(newer_format);
    ON_EACH_MEDIUM(something_else);
    ON_EACH_MEDIUM(too_little_space);
    ON_EACH_MEDIUM(network_file_system);
    ON_MEDIUM(MEMORY, memory_on_a_disk);
    ON_EACH_MEDIUM(wrong_locations);
    ON_EACH_MEDIUM(wrong_options);
    ON_EACH_MEDIUM(wrong_tier_below);
    return end_tests();
}
