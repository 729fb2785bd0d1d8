/* KVLIFT_OPEN_CREATE puts blocks in no file that another user could have prepared, or can read. */
#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STRANGER = 54321, SERVICE = 54322 };
static const char PATH[] = "pool.kv", TARGET[] = "target.kv";
static kvlift_context *context;

static void plant(const char *path, off_t size, uid_t owner, gid_t group, mode_t mode) {
    write_file(path, "", 0);
    CHECK(truncate(path, size) == 0 && chown(path, owner, group) == 0 && chmod(path, mode) == 0);
}

static mode_t mode_of(const char *path) {
    struct stat found;
    CHECK(stat(path, &found) == 0);
    return found.st_mode & 0777;
}

static kvlift_status try_open(const char *path, int32_t mode) {
    kvlift_pool *pool = NULL;
    const kvlift_status status = open_at(context, default_config(), path, mode, &pool);
    kvlift_pool_release(pool);
    return status;
}

/* The file stays as it is. */
static void refused(const char *path, const char *cause) {
    const off_t size = size_of_file(path);
    const mode_t mode = mode_of(path);
    CHECK_REFUSED(try_open(path, KVLIFT_OPEN_CREATE), KVLIFT_ERR_IO, cause);
    CHECK(size_of_file(path) == size && mode_of(path) == mode);
}

static void our_own_files(void) {
    const mode_t modes[][2] = {{0666, 0600}, {0644, 0600}, {0600, 0600}, {0660, 0660}};
    for (size_t i = 0; i < COUNT(modes); i++) {
        CASE("an empty file of mode %o, behind a link", modes[i][0]);
        plant(TARGET, 0, geteuid(), getegid(), modes[i][0]);
        CHECK(symlink(TARGET, PATH) == 0);
        CHECK_OK(try_open(PATH, KVLIFT_OPEN_CREATE));
        CHECK(mode_of(TARGET) == modes[i][1] && unlink(PATH) == 0 && unlink(TARGET) == 0);
    }
    CASE("hard links");
    write_file(TARGET, "", 0);
    CHECK(link(TARGET, PATH) == 0);
    refused(PATH, "2 hard links");
    CHECK(unlink(PATH) == 0 && try_open(TARGET, KVLIFT_OPEN_CREATE) == KVLIFT_OK &&
          link(TARGET, PATH) == 0);
    CHECK_OK(try_open(PATH, KVLIFT_OPEN_CREATE));
    CHECK(unlink(PATH) == 0 && unlink(TARGET) == 0);

    CASE("a file that has only a descriptor");
    const int fd = open(PATH, O_RDWR | O_CREAT, 0600);
    char by_descriptor[32];
    snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d", fd);
    CHECK(unlink(PATH) == 0 && try_open(by_descriptor, KVLIFT_OPEN_CREATE) == KVLIFT_OK);
    CHECK(lseek(fd, 0, SEEK_END) == 4096 + STAMP_BYTES && close(fd) == 0);

    CASE("a FIFO, and a link to itself");
    CHECK(mkfifo(PATH, 0666) == 0);
    for (int32_t mode = KVLIFT_OPEN_CREATE; mode <= KVLIFT_OPEN_READ_ONLY; mode++)
        CHECK_REFUSED(try_open(PATH, mode), KVLIFT_ERR_INVALID_ARGUMENT, "not a regular file");
    CHECK(unlink(PATH) == 0 && symlink(PATH, PATH) == 0);
    CHECK_REFUSED(try_open(PATH, KVLIFT_OPEN_CREATE), KVLIFT_ERR_IO, "Too many levels");
    CHECK(unlink(PATH) == 0);
}

static void a_strangers_files(void) {
    CASE("a stranger's file: empty, of the right size, and a pool");
    plant(PATH, 0, STRANGER, STRANGER, 0666);
    refused(PATH, "a file of user 54321");
    plant(PATH, 4096, STRANGER, STRANGER, 0600);
    refused(PATH, "a file of user 54321");
    CHECK(unlink(PATH) == 0 && try_open(PATH, KVLIFT_OPEN_CREATE) == KVLIFT_OK &&
          chown(PATH, STRANGER, STRANGER) == 0);
    refused(PATH, "a file of user 54321");
    CHECK(try_open(PATH, KVLIFT_OPEN_EXISTING) == KVLIFT_OK &&
          try_open(PATH, KVLIFT_OPEN_READ_ONLY) == KVLIFT_OK);

    CASE("our link to a stranger's file");
    CHECK(rename(PATH, TARGET) == 0 && symlink(TARGET, PATH) == 0);
    refused(PATH, "a file of user 54321");
    CASE("a stranger's link to our file, also behind a link of ours");
    plant(TARGET, 0, 0, 0, 0644);
    CHECK(lchown(PATH, STRANGER, STRANGER) == 0 && symlink(PATH, "first") == 0);
    refused(PATH, "a symbolic link of user 54321");
    refused("first", "a symbolic link of user 54321");
    CHECK(unlink(PATH) == 0 && unlink(TARGET) == 0 && unlink("first") == 0);
}

static void roots_files(void) {
    CASE("files that root has prepared for a service");
    plant(PATH, 0, 0, 0, 0666);
    plant(TARGET, 0, 0, getegid(), 0660);
    CHECK(chmod(".", 0755) == 0 && seteuid(SERVICE) == 0);
    refused(PATH, "a file of user 0");
    CHECK_OK(try_open(TARGET, KVLIFT_OPEN_CREATE));
    CHECK(seteuid(0) == 0 && unlink(PATH) == 0 && unlink(TARGET) == 0);
}

int main(void) {
    enter_own_folder();
    context = new_context();
    our_own_files();
    const bool can_give_away =
        geteuid() == 0 && chown(".", STRANGER, STRANGER) == 0 && chown(".", 0, 0) == 0;
    if (can_give_away) {
        a_strangers_files();
        roots_files();
    }
    kvlift_context_release(context);
    leave_own_folder();
    if (!can_give_away) skip("only root can make another user's files");
    return 0;
}
