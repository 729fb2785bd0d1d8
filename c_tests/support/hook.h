/* For tests that watch or fail a libc function by defining it themselves.
 *
 * The library could reach the kernel without calling that function, and the test would then inject
 * nothing. So each such test must also check that its hook ran. */
#pragma once

/* Gives a hook its second name. glibc has `pwrite64` beside `pwrite`, and so on, and the library
 * may call either. On a 64-bit machine the two take the same arguments. */
#define ALSO_HOOK_64(name) __asm__(".globl " #name "64\n.set " #name "64, " #name)
