#include "files.h"

#include "forbid.h"
#include "peer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[] = "kvlift-test-XXXXXX";

void enter_own_folder(void) { CHECK(mkdtemp(folder) && chdir(folder) == 0); }

void leave_own_folder(void) { CHECK(chdir("..") == 0 && rmdir(folder) == 0); }

kvlift_context *context_for_engine(int argc, char **argv) {
    if (has_argument(argc, argv, "threads")) forbid(SYS_io_uring_setup, EPERM);
    if (!has_argument(argc, argv, "nixl")) return new_context();
    require_nixl();
    return nixl_context((nixl_settings){.preferences.policy = KVLIFT_POLICY_PREFER_NIXL});
}

kvlift_status open_at(kvlift_context *context, kvlift_layout_config config, const char *path,
                      int32_t mode, kvlift_pool **pool) {
    kvlift_layout *layout = NULL;
    CHECK_OK(kvlift_layout_new(&config, &layout));
    const kvlift_status status = kvlift_pool_open_file(context, layout, path, mode, pool);
    kvlift_layout_release(layout);
    return status;
}

kvlift_pool *pool_at(kvlift_context *context, kvlift_layout_config config, const char *path,
                     int32_t mode) {
    kvlift_pool *pool = NULL;
    CHECK_OK(open_at(context, config, path, mode, &pool));
    return pool;
}

off_t size_of_file(const char *path) {
    struct stat found;
    CHECK(stat(path, &found) == 0);
    return found.st_size;
}

unsigned char *read_file(const char *path) {
    const size_t size = (size_t)size_of_file(path);
    unsigned char *bytes = calloc(size + 1, 1);
    const int fd = open(path, O_RDONLY);
    CHECK(bytes && read(fd, bytes, size) == (ssize_t)size && close(fd) == 0);
    return bytes;
}

void write_file(const char *path, const void *bytes, size_t size) {
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(write(fd, bytes, size) == (ssize_t)size && close(fd) == 0);
}

void copy_file(const char *from, const char *to) {
    unsigned char *bytes = read_file(from);
    write_file(to, bytes, (size_t)size_of_file(from));
    free(bytes);
}
