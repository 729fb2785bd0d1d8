/* The property test's batches. Each case is a chain of them, in which each starts after the last.
 */
#pragma once

#include "property_pools.h"

void run_chains(const setup *the, unsigned long first_seed, unsigned long cases);
