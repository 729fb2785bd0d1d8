/* Reports each kernel launch or 2-D copy, whichever of the driver's calls makes it.
 *
 * A test's `intercept` passes its two arguments to these, which return the function to call. */
#pragma once

/* `before` is called just before the launch is queued. */
void *watch_launches(const char *name, void *real, void (*before)(void *kernel, void *stream));
/* `seen` gets the first byte at each end of a rectangle. */
void *watch_rectangles(const char *name, void *real, void (*seen)(void *to, void *from));
