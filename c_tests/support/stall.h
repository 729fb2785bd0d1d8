/* Stops a context's one worker in a page fault, which a handler resolves when the test chooses. */
#pragma once

#include "check.h"

/* The context has `host_threads = 1`. Returns once that thread has stopped. */
void stall_worker(kvlift_context *context);
void resume_worker(void);
