/* Every export, with NULL in each pointer in turn: it is accepted where the header allows that, and
 * otherwise refused by name with no output written. */
#include "support/calls.h"

static outcome valid, spoilt;

/* A field may be named without its struct, unless another struct of the call has it too. */
static const char *shortest_name(const pointer *p) {
    const char *field = strrchr(p->name, '.');
    for (const pointer *other = valid.pointers; field && other < valid.pointers + valid.count;
         other++)
        if (other != p && strstr(other->name, field)) field = NULL;
    return field ? field + 1 : p->name;
}

static void with_null(size_t index, const pointer *p) {
    CASE("%s with NULL for %s", valid.function, p->name);
    make_call(index, (change){.name = p->name, .to_null = true}, &spoilt);
    char cause[64];
    const char *const copy = "copies[0].";
    if (strncmp(p->name, copy, strlen(copy)) == 0)
        snprintf(cause, sizeof cause, "copies[0]: %s is NULL", p->name + strlen(copy));
    else snprintf(cause, sizeof cause, "%s is NULL", shortest_name(p));
    if (p->traits & OPTIONAL) CHECK(spoilt.status == valid.status);
    else CHECK(spoilt.status == KVLIFT_ERR_INVALID_ARGUMENT && strstr(spoilt.text, cause));
    CHECK(spoilt.status == KVLIFT_OK || !spoilt.wrote_output);
}

int main(int argc, char **argv) {
    if (has_argument(argc, argv, "list")) {
        list_calls();
        return 0;
    }
    calls_open(call_group_from(argc, argv));
    size_t tried = 0;
    for (size_t index = 0; CASE("call %zu", index), make_call(index, (change){0}, &valid);
         index++) {
        if (!valid.function) continue;
        CASE("%s as it should be called", valid.function);
        CHECK(valid.status == valid.usual && (valid.status == KVLIFT_OK || !valid.wrote_output));
        for (size_t i = 0; i < valid.count; i++, tried++) with_null(index, &valid.pointers[i]);
    }
    printf("%zu pointers\n", tried);
    calls_close();
    return 0;
}
