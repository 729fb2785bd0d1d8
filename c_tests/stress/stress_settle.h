/* Compares each of the stress test's jobs with the model, once it has ended. */
#pragma once

#include "stress_submit.h"

/* Checks a job's result and its blocks, and brings the model up to date. */
void settle(job *j);
/* The context's counters agree with the jobs that were settled since `forget_counters`. */
void check_counters(void);
void forget_counters(void);
