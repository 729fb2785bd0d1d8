/* Pools at a path, and what a test does to their files behind kvlift's back. */
#pragma once

#include "mirror.h"

#include <sys/types.h>

/* What follows the blocks in a file that kvlift has made. */
enum { STAMP_BYTES = 224 };

/* Whether a read or write of this size is of blocks. kvlift also reads and writes the stamp, and
 * probes a file with calls of no bytes or one. */
static inline bool is_block_io(size_t size) { return size > 1 && size != STAMP_BYTES; }

/* Moves into a new, empty folder, so that variants of a test can run side by side. */
void enter_own_folder(void);
/* The folder must be empty again. */
void leave_own_folder(void);

/* By the program's arguments, its files use NIXL ("nixl"), threads ("threads") or else io_uring. */
kvlift_context *context_for_engine(int argc, char **argv);

kvlift_status open_at(kvlift_context *context, kvlift_layout_config config, const char *path,
                      int32_t mode, kvlift_pool **pool);
/* The same, where it must succeed. */
kvlift_pool *pool_at(kvlift_context *context, kvlift_layout_config config, const char *path,
                     int32_t mode);

off_t size_of_file(const char *path);
/* The caller frees it. A zero follows the bytes. */
unsigned char *read_file(const char *path);
/* Empties the file, or makes it, and writes the bytes. */
void write_file(const char *path, const void *bytes, size_t size);
/* As `cp` does it. */
void copy_file(const char *from, const char *to);
