/* Runs each kernel along each of its paths, on little data and with no stream held, and checks the
 * bytes. It is also meant for compute-sanitizer, with each of the tools memcheck, racecheck and
 * synccheck. kvlift asks the driver questions that it may refuse, so those errors are left out:
 *
 *     compute-sanitizer --tool memcheck --report-api-errors no --error-exitcode 1 gpu/kernels */
#include "support/cuda.h"
#include "support/draw.h"
#include "support/launches.h"
#include "support/span_list.h"
#include "support/storages.h"

enum {
    SYSTEM = KVLIFT_STORAGE_SYSTEM,
    PINNED = KVLIFT_STORAGE_PINNED,
    DEVICE = KVLIFT_STORAGE_DEVICE
};
enum { MOST_MOVED = 700 };

static const int32_t ROUTES[][2] = {{PINNED, DEVICE}, {DEVICE, PINNED}, {DEVICE, DEVICE}};

static kvlift_context *context;
static void *stream;

typedef struct job {
    uint32_t blocks, layers, page, heads, cell_bytes;
    /* The destination's; the source's is "BLFTH". */
    const char *order;
} job;

static const job JOBS[] = {
    /* Each width of access, with runs along two axes. */
    {3, 2, 3, 2, 3, "L|BFHT"},
    {3, 2, 3, 2, 6, "L|BFHT"},
    {3, 2, 3, 2, 12, "L|BFHT"},
    {3, 2, 3, 2, 24, "L|BFHT"},
    {3, 2, 3, 2, 48, "L|BFHT"},
    /* Runs that start within a line of the host's, and enough of them for several CTAs. */
    {90, 2, 1, 1, 656, "LFBTH"},
    /* The largest argument, and ids in a table. */
    {300, 1, 1, 1, 16, "LFBTH"},
    {MOST_MOVED, 2, 1, 1, 16, "LFBTH"},
    /* Blocks that take two launches to hash. */
    {2, 2, 1, 1, 70000, "LFBTH"},
};

static mirror open_end(const job *j, const char *order, int32_t storage, uint64_t seed) {
    geometry g = {.blocks = j->blocks + 2,
                  .layers = j->layers,
                  .roles = 2,
                  .page = j->page,
                  .heads = j->heads};
    add_tensor(&g, &(tensor){.order = order,
                             .roles = {{.role = 0, .cell_bytes = j->cell_bytes},
                                       {.role = 1, .cell_bytes = j->cell_bytes}}});
    return mirror_of(context, &g, NULL, storage, seed, NULL);
}

static void transfer(const job *j, modelled_copy c, int32_t method, uint32_t flags) {
    static uint32_t ids[2][MOST_MOVED + 2];
    for (int end = 0; end < 2; end++) random_ids(ids[end], j->blocks, j->blocks + 2, false);
    c.from.ids = ids[0];
    c.to.ids = ids[1];
    c.from.count = c.to.count = j->blocks;
    expect_batch(ONE_COPY(c));
    const digest_list digests = digests_of_batch(ONE_COPY(c), flags);
    kvlift_transfer_options options = on_stream(stream);
    options.flags |= flags;
    options.preferences = &(kvlift_preferences){sizeof(kvlift_preferences), .gpu_method = method};
    if (flags & KVLIFT_FLAG_KEEP_DIGESTS) options.expected_digests = digests.digests;
    copy_and_wait(c.from, c.to, &options);
    CHECK(mirror_matches(c.dst));
    free_digest_list(digests);
}

static void fill(mirror *m) {
    const kvlift_fill_options options = {sizeof options, KVLIFT_FLAG_STREAM, stream,
                                         KVLIFT_FILL_SEQUENCE, 0};
    kvlift_request *request = NULL;
    CHECK_OK(kvlift_fill(&BLOCKS(m->pool, 2, 0), &options, &request));
    wait_and_release(request);
    expect_fill(m, BLOCKS(m->pool, 2, 0), &options);
    CHECK(mirror_matches(m));
}

/* Some ids are -1, and the last is just past its pool. */
static void with_device_ids(const job *j, modelled_copy c, uint32_t id_bytes) {
    const prepared_copy p = prepare(c, KVLIFT_FLAG_SKIP_IDS, 0);
    launch_ids ids = ids_open(j->blocks, id_bytes, id_bytes == 4 ? DEVICE : SYSTEM, DEVICE);
    ids_draw(&ids, &p, true);
    ids.values[0][j->blocks - 1] = 0;
    ids.values[1][j->blocks - 1] = j->blocks + 2;
    ids_store(&ids);
    const kvlift_launch launch = launch_of(&ids, NULL, stream);
    CHECK_OK(kvlift_prepared_launch(p.handle, &launch, NULL));
    CHECK_CUDA(cuStreamSynchronize(stream));
    expect_launch(&p, &ids, NULL);
    CHECK(kvlift_prepared_check(p.handle) == KVLIFT_ERR_OUT_OF_RANGE && mirror_matches(c.dst));
    kvlift_prepared_release(p.handle);
    ids_close(&ids);
}

static void strided_and_blake3(const job *j, int32_t from, int32_t to) {
    CASE("job %td, storage %d to %d", j - JOBS, from, to);
    mirror src = open_end(j, "BLFTH", from, 1), dst = open_end(j, j->order, to, 2);
    const modelled_copy c = any_blocks(&src, &dst);
    transfer(j, c, KVLIFT_METHOD_KERNEL, KVLIFT_FLAG_KEEP_DIGESTS);
    if (from == to) {
        transfer(j, c, KVLIFT_METHOD_KERNEL, KVLIFT_FLAG_KEEP_DIGESTS | KVLIFT_FLAG_LAYER_DIGESTS);
        fill(&dst);
    } else {
        transfer(j, c, KVLIFT_METHOD_KERNEL, KVLIFT_FLAG_BY_LAYER);
    }
    with_device_ids(j, c, to == PINNED ? 8 : 4);
    CHECK(mirror_matches(&src));
    mirror_close(&src);
    mirror_close(&dst);
}

/* The pieces are in the launch's argument, and then in a table. */
static void spans(void) {
    mirror host = open_bytes(context, PINNED, 1 << 20, 3),
           device = open_bytes(context, DEVICE, 1 << 20, 4);
    for (unsigned count = 40; count <= 400; count *= 10) {
        CASE("%u spans", count);
        span_list list = span_list_open(&host, &device, count);
        for (unsigned n = 0; n < count; n++) {
            const unsigned shift = below(16), distance = IDS(0, 4, 1)[n % 3];
            add_span(&list, n % DIRECTIONS, below(one_in(4) ? 5000 : 40), shift,
                     (shift + distance) % 16);
        }
        check_spans(&list, context, stream);
    }
    mirror_close(&host);
    mirror_close(&device);
}

int main(void) {
    require_gpu();
    context = new_context();
    stream = new_stream();
    draw_from(1);
    for (const job *j = JOBS; j < JOBS + COUNT(JOBS); j++)
        for (size_t r = 0; r < COUNT(ROUTES); r++)
            strided_and_blake3(j, ROUTES[r][0], ROUTES[r][1]);
    spans();
    kvlift_context_release(context);
    return 0;
}
