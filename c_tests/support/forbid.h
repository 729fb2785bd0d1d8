/* Makes the kernel fail a system call of this process from now on, as a container's filter does. */
#pragma once

#include <stdint.h>
#include <sys/syscall.h>

void forbid(long call, int error);
/* Only where this argument has one of these bits. */
void forbid_with(long call, unsigned argument, uint32_t bits, int error);
