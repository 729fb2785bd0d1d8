#include "stress_tally.h"

struct tally tally;
