#include "stress_dice.h"

#include "support/mirror.h"

static _Thread_local uint64_t dice;

void roll_from(uint64_t seed) { dice = (2 * seed + 1) * UINT64_C(0x9e3779b97f4a7c15); }

uint32_t roll(uint32_t limit) { return (uint32_t)(next_random(&dice) >> 32) % limit; }

uint64_t short_timeout(void) { return roll(2) ? 0 : roll(MILLISECOND); }
