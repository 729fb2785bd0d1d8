/* Memory and files that are made, read and written without kvlift.
 *
 * A file is an unlinked one in the working folder. It is known by a range of addresses that cannot
 * be read, so that tests treat it as they treat device memory. */
#pragma once

#include "check.h"

void *raw_allocate(int32_t storage, size_t size);
void raw_free(int32_t storage, void *memory);
/* One end is of this storage, and the other is system memory. */
void raw_copy(int32_t storage, void *to, const void *from, size_t size);

kvlift_memory *raw_register(kvlift_context *context, int32_t storage, void *address, size_t size);

/* The descriptor of the file that `address` lies in. */
int raw_fd(const void *address);
