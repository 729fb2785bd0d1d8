#define _GNU_SOURCE
#include "call_counts.h"

#include "support/files.h"
#include "support/forbid.h"
#include "support/hook.h"
#include "support/intercept.h"
#include "support/watch.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t seen_lock = PTHREAD_MUTEX_INITIALIZER;
static calls seen;
mirror src, dst;

static void count_call(unsigned *counter) {
    pthread_mutex_lock(&seen_lock);
    ++*counter;
    pthread_mutex_unlock(&seen_lock);
}

calls take_calls(void) {
    pthread_mutex_lock(&seen_lock);
    const calls taken = seen;
    seen = (calls){0};
    pthread_mutex_unlock(&seen_lock);
    return taken;
}

/* Only the test's own pool files are unlinked, which tells them from what NIXL or CUDA reads. */
static void count_io(int fd, size_t size) {
    struct stat file;
    if (!is_block_io(size) || fstat(fd, &file) != 0 || file.st_nlink != 0) return;
    count_call(fcntl(fd, F_GETFL) & O_DIRECT ? &seen.direct_io : &seen.buffered_io);
}

ssize_t pread(int fd, void *bytes, size_t size, off_t offset) {
    count_io(fd, size);
    return syscall(SYS_pread64, fd, bytes, size, offset);
}
ALSO_HOOK_64(pread);

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    count_io(fd, size);
    return syscall(SYS_pwrite64, fd, bytes, size, offset);
}
ALSO_HOOK_64(pwrite);

static bool lies_in(const mirror *m, const void *address) {
    return (uintptr_t)address - (uintptr_t)m->memory < m->size;
}

static void count_copies(void *const *to, void *const *from, size_t count) {
    for (size_t i = 0; i < count; i++) {
        count_call(&seen.engine_copies);
        if (lies_in(&src, from[i]) && lies_in(&dst, to[i])) count_call(&seen.pool_to_pool_copies);
    }
}

static int (*real_copy)(void *, void *, size_t, void *);

static int copy(void *to, void *from, size_t size, void *stream) {
    count_copies(&to, &from, 1);
    return real_copy(to, from, size, stream);
}

atomic_uint rectangles;

static void count_rectangle(void *to, void *from) {
    rectangles++;
    count_copies(&to, &from, 1);
}

/* cuMemcpyBatchAsync, as CUDA 13 and CUDA 12.8 declare it. */
static int (*real_batch_13)(void **, void **, size_t *, size_t, void *, size_t *, size_t, void *);
static int (*real_batch_12)(void **, void **, size_t *, size_t, void *, size_t *, size_t, size_t *,
                            void *);

static int batch_13(void **to, void **from, size_t *sizes, size_t count, void *attributes,
                    size_t *indices, size_t attribute_count, void *stream) {
    count_copies(to, from, count);
    return real_batch_13(to, from, sizes, count, attributes, indices, attribute_count, stream);
}

static int batch_12(void **to, void **from, size_t *sizes, size_t count, void *attributes,
                    size_t *indices, size_t attribute_count, size_t *failed, void *stream) {
    count_copies(to, from, count);
    return real_batch_12(to, from, sizes, count, attributes, indices, attribute_count, failed,
                         stream);
}

/* The present context's kernels from kernels/strided.cu. Its others hash, or copy spans. */
static void *copy_kernels[64];
atomic_size_t copy_kernel_count;
static int (*real_get_function)(void **, void *, const char *);

static int get_function(void **kernel, void *module, const char *name) {
    const int status = real_get_function(kernel, module, name);
    if (status == 0 && strstr(name, "strided")) {
        CHECK(copy_kernel_count < COUNT(copy_kernels));
        copy_kernels[copy_kernel_count++] = *kernel;
    }
    return status;
}

static void count_launch(void *kernel, void *stream) {
    (void)stream;
    for (size_t i = 0; i < copy_kernel_count; i++)
        if (copy_kernels[i] == kernel) count_call(&seen.copy_kernels);
}

void *intercept(const char *name, void *real) {
    if (strcmp(name, "cuMemcpyAsync") == 0) {
        real_copy = real;
        return copy;
    }
    if (strcmp(name, "cuMemcpyBatchAsync_v2") == 0) {
        real_batch_13 = real;
        return batch_13;
    }
    if (strcmp(name, "cuMemcpyBatchAsync") == 0) {
        real_batch_12 = real;
        return batch_12;
    }
    if (strcmp(name, "cuModuleGetFunction") == 0) {
        real_get_function = real;
        return get_function;
    }
    return watch_rectangles(name, watch_launches(name, real, count_launch), count_rectangle);
}
