/* Kinds of machine that tell a process more or less about its own mappings. */
#pragma once

#include <stdbool.h>

/* Runs `part` in four children: as this process is, on a kernel that cannot be asked about a single
 * address, without root's privileges, and with both restrictions. */
void on_every_host(void (*part)(void));

/* From now on, as on a kernel before 6.11. */
void lose_address_queries(void);
/* From now on, as in a container with no /proc. Returns false where that is not allowed. */
bool lose_proc(void);
