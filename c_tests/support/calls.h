/* A valid call of every export, in which a test can change one pointer. calls.sh holds the list to
 * the header. */
#pragma once

#include "check.h"

enum {
    OPTIONAL = 1,
    OUTPUT = 2,
    SIZED = 4,
    UNWRITTEN = 0xA5,
    MOST_POINTERS = 32,
    MOST_OUTPUT = 8192
};

/* An argument, or a pointer inside one, under the name that messages give it. */
typedef struct pointer {
    const char *name;
    unsigned traits;
    /* Of a sized struct or an output. */
    size_t size, alignment;
    /* What an output holds after the call. */
    unsigned char bytes[MOST_OUTPUT];
} pointer;

typedef struct change {
    /* NULL changes nothing. */
    const char *name;
    bool to_null;
    /* Otherwise it is a sized struct. It declares this size, and unreadable memory follows it. */
    uint32_t struct_size;
    /* If not 0, its bytes from here on are zero. */
    size_t zero_from;
    /* Its last byte, if it is longer than the header's. */
    unsigned char last_byte;
} change;

typedef struct outcome {
    const char *function;
    kvlift_status status;
    /* The status with nothing changed: only a call that needs CUDA fails. */
    kvlift_status usual;
    /* The message of a failure, or else a description of the layout, context or string that was
     * made. */
    char text[2048];
    bool wrote_output;
    size_t count;
    pointer pointers[MOST_POINTERS];
} outcome;

/* The calls that need NIXL, those that need device memory, and the others. */
typedef enum call_group { PLAIN_CALLS, PEER_CALLS, DEVICE_CALLS } call_group;
/* By the program's arguments: "peers", "gpu" or neither. */
call_group call_group_from(int argc, char **argv);

/* Makes what one group's calls need. Unless that is a GPU, it hides any. */
void calls_open(call_group group);
void calls_close(void);

/* Makes call `index`, waits for its request and releases what it gave. False past the last call.
 * `out->function` is NULL for a call of another group. */
bool make_call(size_t index, change change, outcome *out);

/* Prints each function, and each of its pointers. It needs no `calls_open`. */
void list_calls(void);
