#include "raw.h"

#include "cuda.h"

#include <sys/mman.h>
#include <unistd.h>

typedef struct file {
    const char *base;
    size_t size;
    int fd;
} file;

static file files[64];

static file *file_at(const void *address) {
    for (size_t i = 0; i < COUNT(files); i++)
        if ((uintptr_t)address - (uintptr_t)files[i].base < files[i].size) return &files[i];
    return NULL;
}

static void *new_file(size_t size) {
    char name[] = "kvlift-test-XXXXXX";
    const int fd = mkstemp(name);
    CHECK(fd >= 0 && unlink(name) == 0 && ftruncate(fd, (off_t)size) == 0);
    void *base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t unused = 0;
    while (files[unused].size) CHECK(++unused < COUNT(files));
    CHECK(base != MAP_FAILED);
    files[unused] = (file){base, size, fd};
    return base;
}

void *raw_allocate(int32_t storage, size_t size) {
    void *memory = NULL;
    if (storage == KVLIFT_STORAGE_FILE) memory = new_file(size);
    if (storage == KVLIFT_STORAGE_DEVICE) CHECK_CUDA(cuMemAlloc_v2(&memory, size));
    if (storage == KVLIFT_STORAGE_PINNED) CHECK_CUDA(cuMemHostAlloc(&memory, size, 0));
    if (storage == KVLIFT_STORAGE_SYSTEM) CHECK(posix_memalign(&memory, 4096, size) == 0);
    return memory;
}

void raw_free(int32_t storage, void *memory) {
    if (storage == KVLIFT_STORAGE_FILE) {
        file *f = file_at(memory);
        CHECK(close(f->fd) == 0 && munmap(memory, f->size) == 0);
        f->size = 0;
    }
    if (storage == KVLIFT_STORAGE_DEVICE) CHECK_CUDA(cuMemFree_v2(memory));
    if (storage == KVLIFT_STORAGE_PINNED) CHECK_CUDA(cuMemFreeHost(memory));
    if (storage == KVLIFT_STORAGE_SYSTEM) free(memory);
}

void raw_copy(int32_t storage, void *to, const void *from, size_t size) {
    if (storage == KVLIFT_STORAGE_FILE) {
        const file *written = file_at(to), *read = file_at(from);
        if (written)
            CHECK(pwrite(written->fd, from, size, (char *)to - written->base) == (ssize_t)size);
        else CHECK(pread(read->fd, to, size, (const char *)from - read->base) == (ssize_t)size);
    } else if (storage == KVLIFT_STORAGE_DEVICE) {
        /* A copy from pageable memory may return before it has landed. */
        CHECK_CUDA(cuMemcpy(to, from, size));
        CHECK_CUDA(cuStreamSynchronize(NULL));
    } else {
        memcpy(to, from, size);
    }
}

kvlift_memory *raw_register(kvlift_context *context, int32_t storage, void *address, size_t size) {
    kvlift_memory *memory = NULL;
    const file *f = storage == KVLIFT_STORAGE_FILE ? file_at(address) : NULL;
    if (f)
        CHECK_OK(kvlift_memory_register_file(context, f->fd, (uint64_t)((char *)address - f->base),
                                             size, &memory));
    else CHECK_OK(kvlift_memory_register(context, storage, address, size, &memory));
    return memory;
}

int raw_fd(const void *address) { return file_at(address)->fd; }
