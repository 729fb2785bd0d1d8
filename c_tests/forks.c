/* H23: the child of a process with a context is refused and disturbs nothing; any other child works. */
#include "support/mirror.h"

#include <sys/wait.h>
#include <unistd.h>

enum { BLOCK = 1 << 20, POOL_BLOCKS = 16, FORKS = 10 };

static int argument_count;
static char **arguments;
static bool is_refused_child;

/* LeakSanitizer asks this. Such a child frees nothing, and lacks the threads that point to some of the heap. */
int __lsan_is_turned_off(void) { return is_refused_child; }

static void copy_between_all_storages(bool forking) {
    const storages kinds = storages_from(argument_count, arguments);
    kvlift_context *context = new_context();
    for (size_t i = 0; i < (forking ? FORKS : kinds.count); i++) {
        const int32_t from = kinds.kinds[i % kinds.count], to = kinds.kinds[(i + 1 + i / kinds.count) % kinds.count];
        CASE("storage %d to %d", from, to);
        mirror src = mirror_open(context, sized_config(POOL_BLOCKS, BLOCK), from, 2 * i);
        mirror dst = mirror_open(context, sized_config(POOL_BLOCKS, BLOCK), to, 2 * i + 1);
        const kvlift_blocks read = first_blocks(src.pool, POOL_BLOCKS - 1), written = first_blocks(dst.pool, POOL_BLOCKS - 1);
        kvlift_request *request = start_copy(read, written, NULL);
        const pid_t child = forking ? fork() : -1;
        if (child == 0) {
            is_refused_child = true;
            kvlift_context *another = NULL;
            CHECK_REFUSED(kvlift_transfer(&BLOCKS(src.pool, 0), &BLOCKS(dst.pool, POOL_BLOCKS - 1), NULL, NULL), KVLIFT_ERR_UNSUPPORTED, "fork");
            CHECK_REFUSED(kvlift_request_wait(request, KVLIFT_FOREVER), KVLIFT_ERR_UNSUPPORTED, "fork");
            CHECK_REFUSED(kvlift_context_new(NULL, &another), KVLIFT_ERR_UNSUPPORTED, "fork");
            kvlift_request_release(request);
            kvlift_pool_release(src.pool);
            kvlift_pool_release(dst.pool);
            kvlift_context_release(context);
            exit(0);
        }
        int status = -1;
        CHECK(!forking || (waitpid(child, &status, 0) == child && status == 0));
        wait_and_release(request);
        expect_copy(&src, read, &dst, written);
        CHECK(mirror_matches(&dst) && mirror_matches(&src));
        mirror_close(&src);
        mirror_close(&dst);
    }
    kvlift_context_release(context);
}

static void copy_without_forking(void) { copy_between_all_storages(false); }

int main(int argc, char **argv) {
    argument_count = argc, arguments = argv;
    in_a_child(copy_without_forking);
    copy_between_all_storages(true);
    return 0;
}
