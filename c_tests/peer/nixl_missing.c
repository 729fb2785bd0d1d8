/* Without a usable NIXL the caller is told how to get it, and all else works. */
#include "support/mirror.h"

static void refused(const char *library, const char *cause) {
    kvlift_nixl_options nixl = KVLIFT_NIXL_OPTIONS_INIT;
    kvlift_context_options options = KVLIFT_CONTEXT_OPTIONS_INIT;
    kvlift_context *context = NULL;
    nixl.library = library;
    options.nixl = &nixl;
    CHECK(kvlift_context_new(&options, &context) == KVLIFT_ERR_NIXL_UNAVAILABLE && !context);
    if (strstr(kvlift_last_error(), "-DKVLIFT_NIXL=ON")) return;
    CHECK(strstr(kvlift_last_error(), cause) && strstr(kvlift_last_error(), "pip install"));
}

/* The argument is a shared library that lacks NIXL's symbols, as a NIXL before 1.5 lacks some of
 * them. */
int main(int argc, char **argv) {
    CHECK(argc == 2 && setenv("KVLIFT_NIXL_LIBRARY", "/no/such/nixl.so", 1) == 0);
    refused(NULL, "/no/such/nixl.so: No such file");
    refused("absent.so", "absent.so: No such file");
    refused("/dev/null", "/dev/null");
    refused(argv[1], "too old");

    kvlift_context *context = new_context();
    mirror m = mirror_open(context, default_config(), KVLIFT_STORAGE_FILE, 1);
    kvlift_metadata metadata = {0};
    CHECK_REFUSED(kvlift_context_export(context, NULL, 0, &metadata), KVLIFT_ERR_NIXL_UNAVAILABLE,
                  "without options.nixl");
    CHECK_REFUSED(kvlift_context_get_notification_fd(context, &(int){0}),
                  KVLIFT_ERR_NIXL_UNAVAILABLE, "without options.nixl");
    copy_and_wait(BLOCKS(m.pool, 0), BLOCKS(m.pool, 1), NULL);
    expect_copy(&m, BLOCKS(m.pool, 0), &m, BLOCKS(m.pool, 1));
    CHECK(mirror_matches(&m) && !metadata.data);
    mirror_close(&m);
    kvlift_context_release(context);
    return 0;
}
