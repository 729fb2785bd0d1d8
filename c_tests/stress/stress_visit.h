/* The stress test's requests are shared: any thread may wait for one, cancel it or release it. */
#pragma once

#include <stdbool.h>

/* Submits a job for any thread to visit, or helps one along if there is no room. */
void start_job(void);
/* Waits for, polls, cancels or adds a callback to any thread's job. */
void visit_job(void);
/* Sees every job to its end. One that has no request needs its destination unregistered first. */
void finish_jobs(bool unregistered);
