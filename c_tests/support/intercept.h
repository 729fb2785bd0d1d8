/* Stands between kvlift and the real CUDA driver, by defining dlsym for the whole process. A test
 * that wants this lists intercept.c among its own sources. */
#pragma once

/* The test defines this. It gets each driver function as that is looked up, and returns it, a
 * function to call in its place, or NULL to hide it. */
void *intercept(const char *name, void *real);
