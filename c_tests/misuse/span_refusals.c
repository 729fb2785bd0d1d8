/* A call with one bad span is refused whole, and the message names the span. Spans reach only
 * memory that the context has registered now: not what was released or unregistered, until that is
 * registered again. */
#include "support/cuda.h"
#include "support/span_list.h"
#include "support/storages.h"

enum { SIZE = 8192, PINNED = KVLIFT_STORAGE_PINNED, DEVICE = KVLIFT_STORAGE_DEVICE };

static kvlift_context *context;
static void *stream;
static mirror host, device;
/* Where their registered bytes start. */
static unsigned char *on_host, *on_gpu;

/* The span comes after two good ones, which read the first 100 bytes of each memory, and write the
 * next 100. */
static void refused(void *to, const void *from, size_t size, kvlift_status status,
                    const char *cause) {
    kvlift_request *request = NULL;
    CHECK_REFUSED(kvlift_transfer_spans(context, (void *[]){on_gpu + 100, on_host + 100, to},
                                        (const void *[]){on_host, on_gpu, from},
                                        (size_t[]){100, 100, size}, 3, stream, &request),
                  status, cause);
    CHECK_CUDA(cuStreamSynchronize(stream));
    CHECK(!request && mirror_matches(&host) && mirror_matches(&device));
}

static void unknown(void *address, size_t size) {
    refused(address, on_host + 1000, size, KVLIFT_ERR_OUT_OF_RANGE, "destinations[2] is 0x");
    refused(on_gpu + 1000, address, size, KVLIFT_ERR_OUT_OF_RANGE, "sources[2] is 0x");
}

static void copy_span(void *to, const void *from, size_t size, kvlift_request **request) {
    CHECK_OK(kvlift_transfer_spans(context, &to, &from, &size, 1, stream, request));
}

/* New bytes go there and back, to a new place each time. */
static void known(void *address) {
    static size_t place = 4000;
    host.expected[host.lead + 1000]++;
    mirror_store(&host);
    kvlift_request *there = NULL, *back = NULL;
    copy_span(address, on_host + 1000, 100, &there);
    copy_span(on_host + place, address, 100, &back);
    wait_and_release(there);
    wait_and_release(back);
    memcpy(host.expected + host.lead + place, host.expected + host.lead + 1000, 100);
    place += 100;
    CHECK(mirror_matches(&host));
}

static void bad_ranges(void) {
    CASE("%s", __func__);
    unknown(NULL, 1);
    unknown(on_gpu - 1, 2);
    unknown(on_gpu + SIZE - 99, 100);
    unknown(on_host + SIZE, 1);
    refused(on_gpu + 1000, on_host + 1000, SIZE_MAX, KVLIFT_ERR_OUT_OF_RANGE,
            "sizes[2] is 18446744073709551615");

    mirror pageable = open_bytes(context, KVLIFT_STORAGE_SYSTEM, SIZE, 3);
    unknown(pageable.memory + pageable.lead, 100);
    mirror_close(&pageable);
    kvlift_context *another = new_context();
    mirror foreign = open_bytes(another, PINNED, SIZE, 4);
    unknown(foreign.memory + foreign.lead, 100);
    mirror_close(&foreign);
    kvlift_context_release(another);
}

static void overlaps(void) {
    CASE("%s", __func__);
    refused(on_gpu + 199, on_host + 1000, 10, KVLIFT_ERR_OVERLAP,
            "destinations[0] overlaps destinations[2]");
    refused(on_gpu + 1000, on_host + 199, 10, KVLIFT_ERR_OVERLAP,
            "destinations[1] overlaps sources[2]");
    refused(on_host + 99, on_gpu + 1000, 1, KVLIFT_ERR_OVERLAP,
            "destinations[2] overlaps sources[0]");
    refused(on_gpu + 1009, on_gpu + 1000, 10, KVLIFT_ERR_OVERLAP,
            "destinations[2] overlaps sources[2]");
}

static void read_only(void) {
    CASE("%s", __func__);
    enum { PAGE = 2 << 20 };
    void *address = NULL;
    CHECK_CUDA(cuMemAddressReserve(&address, PAGE, 0, NULL, 0));
    map_device_memory(address, PAGE, CUDA_READ);
    kvlift_memory *memory = raw_register(context, DEVICE, address, PAGE);
    refused(address, on_host + 1000, 100, KVLIFT_ERR_INVALID_ARGUMENT, "read-only memory");
    kvlift_memory_release(memory);
}

static void registered_again(int32_t storage) {
    CASE("%s, storage %d", __func__, storage);
    unsigned char *bytes = raw_allocate(storage, 2048);
    unknown(bytes, 100);
    kvlift_memory *first = raw_register(context, storage, bytes, 1024),
                  *second = raw_register(context, storage, bytes + 1024, 1024);
    known(bytes + 924);
    known(bytes + 1024);
    unknown(bytes + 1000, 100);

    const gate held = gate_new();
    gate_hold(held, stream);
    copy_span(bytes, on_gpu, 100, NULL);
    CHECK_REFUSED(kvlift_memory_unregister(first, MILLISECOND), KVLIFT_ERR_TIMEOUT, "still in use");
    gate_open(held);
    CHECK_OK(kvlift_memory_unregister(first, PATIENCE));
    unknown(bytes, 100);
    known(bytes + 1024);

    /* One over both hides the second, which must be found again when that is gone. */
    kvlift_memory *whole = raw_register(context, storage, bytes, 2048);
    known(bytes + 1000);
    CHECK_OK(kvlift_memory_unregister(whole, PATIENCE));
    known(bytes + 1024);
    unknown(bytes + 1000, 100);
    kvlift_memory_release(whole);
    kvlift_memory_release(first);
    kvlift_memory_release(second);
    unknown(bytes + 1024, 100);

    second = raw_register(context, storage, bytes + 1024, 1024);
    known(bytes + 1024);
    CHECK_OK(kvlift_memory_unregister(second, PATIENCE));
    kvlift_memory_release(second);
    raw_free(storage, bytes);
}

static void allocated_by_kvlift(int32_t storage) {
    CASE("%s, storage %d", __func__, storage);
    kvlift_memory *memory = NULL;
    kvlift_memory_info info = KVLIFT_MEMORY_INFO_INIT;
    CHECK_OK(kvlift_memory_allocate(context, storage, 1000, &memory));
    CHECK_OK(kvlift_memory_get_info(memory, &info));
    known((char *)info.address + 900);
    kvlift_memory_release(memory);
    unknown(info.address, 100);
}

int main(void) {
    require_gpu();
    context = new_context();
    stream = new_stream();
    host = open_bytes(context, PINNED, SIZE, 1);
    device = open_bytes(context, DEVICE, SIZE, 2);
    on_host = host.memory + host.lead;
    on_gpu = device.memory + device.lead;
    bad_ranges();
    overlaps();
    read_only();
    for (int32_t storage = PINNED; storage <= DEVICE; storage++) {
        registered_again(storage);
        allocated_by_kvlift(storage);
    }
    mirror_close(&host);
    mirror_close(&device);
    kvlift_context_release(context);
    return 0;
}
