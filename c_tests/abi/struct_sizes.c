/* Every sized struct of every export, as an older and a newer header would make it. Unreadable
 * memory follows each, so a byte too many is a crash. */
#include "support/calls.h"

enum { LARGEST = 4096 };

static outcome valid, got, wanted;
static size_t call;

static void resize(const pointer *p, change how, outcome *out) {
    CASE("%s with %s of %u bytes", valid.function, p->name, how.struct_size);
    how.name = p->name;
    make_call(call, how, out);
    CHECK(out->status == KVLIFT_OK || !out->wrote_output);
}

static bool same_outcome(const outcome *a, const outcome *b) {
    for (size_t i = 0; i < a->count; i++)
        if (a->pointers[i].traits & OUTPUT &&
            memcmp(a->pointers[i].bytes, b->pointers[i].bytes, a->pointers[i].size))
            return false;
    return a->status == b->status && strcmp(a->text, b->text) == 0;
}

/* A message may name a struct inside another by its field alone. */
static const char *field_of(const pointer *p) {
    return strchr(p->name, '.') ? strrchr(p->name, '.') + 1 : p->name;
}

static void impossible_sizes(const pointer *p) {
    const uint32_t grain = (uint32_t)p->alignment, size = (uint32_t)p->size;
    const uint32_t sizes[] = {
        0, 1, grain / 2, size - grain / 2, size + 1, LARGEST + grain, UINT32_MAX - grain + 1};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        char cause[80];
        snprintf(cause, sizeof cause, "%s.struct_size is %u", field_of(p), sizes[i]);
        resize(p, (change){.struct_size = sizes[i]}, &got);
        CHECK(got.status == KVLIFT_ERR_INVALID_ARGUMENT && strstr(got.text, cause) &&
              strstr(got.text, "_INIT"));
    }
}

static void as_input(const pointer *p) {
    const uint32_t grain = (uint32_t)p->alignment, size = (uint32_t)p->size;
    for (uint32_t shorter = grain; shorter < size; shorter += grain) {
        resize(p, (change){.struct_size = size, .zero_from = shorter}, &wanted);
        resize(p, (change){.struct_size = shorter}, &got);
        CHECK(same_outcome(&got, &wanted));
    }
    const uint32_t longer[] = {size + grain, LARGEST};
    for (size_t i = 0; i < COUNT(longer); i++) {
        resize(p, (change){.struct_size = longer[i]}, &got);
        CHECK(same_outcome(&got, &valid));
        char cause[80];
        snprintf(cause, sizeof cause, "%s sets a field at byte %u", field_of(p), longer[i] - 1);
        resize(p, (change){.struct_size = longer[i], .last_byte = 1}, &got);
        CHECK(got.status == KVLIFT_ERR_UNSUPPORTED && strstr(got.text, cause));
    }
}

/* It keeps its size, gets the fields that both sides know, and zeros after them. */
static void output_of_size(const pointer *p, uint32_t size, unsigned char last_byte) {
    resize(p, (change){.struct_size = size, .last_byte = last_byte}, &got);
    CHECK(got.status == valid.status);
    if (got.status != KVLIFT_OK) return;
    const unsigned char *bytes = got.pointers[p - valid.pointers].bytes;
    const size_t known = size < p->size ? size : p->size;
    CHECK(memcmp(bytes, &size, 4) == 0 && memcmp(bytes + 4, p->bytes + 4, known - 4) == 0);
    CHECK(all_bytes_are(bytes + known, size - known, 0));
}

static void as_output(const pointer *p) {
    for (size_t size = p->alignment; size <= p->size + p->alignment; size += p->alignment)
        output_of_size(p, (uint32_t)size, 0);
    output_of_size(p, (uint32_t)(p->size + p->alignment), 1);
    output_of_size(p, LARGEST, 1);
}

/* In an array, each tensor's own size says where the next one starts. */
static void tensors_of_other_ages(void) {
    char *json[3];
    const uint32_t sizes[] = {sizeof(kvlift_tensor), offsetof(kvlift_tensor, tokens_per_cell),
                              sizeof(kvlift_tensor) + 16};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        CASE("two tensors of %u bytes", sizes[i]);
        uint64_t array[32] = {0};
        for (uint32_t t = 0; t < 2; t++) {
            static const int64_t shapes[2][2] = {{8, 16}, {8, 4}};
            const kvlift_tensor tensor = {sizes[i], 2, "BD", shapes[t], .allocation = t};
            memcpy((char *)array + t * sizes[i], &tensor, sizeof tensor);
        }
        kvlift_layout *layout = NULL;
        CHECK_OK(kvlift_layout_from_tensors((const void *)array, 2, &layout));
        CHECK_OK(kvlift_layout_to_json(layout, &json[i]));
        CHECK(i == 0 || strcmp(json[i], json[0]) == 0);
        kvlift_layout_release(layout);
    }
    for (size_t i = 0; i < COUNT(json); i++) kvlift_string_release(json[i]);
}

int main(int argc, char **argv) {
    calls_open(call_group_from(argc, argv));
    size_t tried = 0;
    for (; make_call(call, (change){0}, &valid); call++) {
        for (const pointer *p = valid.pointers; p < valid.pointers + valid.count; p++) {
            if (!(p->traits & SIZED)) continue;
            CHECK(valid.status == valid.usual);
            impossible_sizes(p);
            (p->traits & OUTPUT ? as_output : as_input)(p);
            tried++;
        }
    }
    printf("%zu structs\n", tried);
    tensors_of_other_ages();
    calls_close();
    return 0;
}
