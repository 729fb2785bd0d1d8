/* The stress test's random numbers. */
#pragma once

#include <stdint.h>

/* Each thread has its own sequence. */
void roll_from(uint64_t seed);
uint32_t roll(uint32_t limit);
/* 0, or up to a millisecond. */
uint64_t short_timeout(void);
