/* kvlift moves an LLM's KV-cache blocks between GPU memory, host memory, disk and other machines.
 * SPDX-License-Identifier: Apache-2.0
 * Generated from src/ffi by cbindgen: do not edit.
 *
 * What holds for every function:
 *
 * Pointers. Each is NULL or valid for its type until the call returns, as is each pointer inside a
 * struct. A handle is unreleased and a stream undestroyed for that long.
 *
 * Errors. A status other than KVLIFT_OK leaves a message for kvlift_last_error, and no output is
 * written, except by kvlift_request_poll. The common ones, not repeated below, are
 * KVLIFT_ERR_INVALID_ARGUMENT for a NULL that is not allowed, an unknown constant or a bad
 * struct_size; KVLIFT_ERR_UNSUPPORTED for a flag or field of a later release; KVLIFT_ERR_SYSTEM if a
 * thread cannot start; and KVLIFT_ERR_INTERNAL.
 *
 * Threads. Any function may be called from any thread, on the same handles at once. The calling
 * thread's current CUDA context is left as it was.
 *
 * Ownership. Release each handle once, in any order: objects live as long as others need them.
 *
 * Freeing. The last use of device or pinned memory that kvlift allocated, or of a context that
 * started CUDA, frees as cudaFree does: that waits for every stream, and other threads' CUDA calls
 * may wait with it. It happens in the last release, or in the background if work was in flight.
 *
 * Fork. In the child of a process that has a context, calls fail with KVLIFT_ERR_UNSUPPORTED,
 * releases do nothing, and memory that kvlift allocated is not mapped.
 *
 * Structs. One that starts with struct_size may grow in later releases. Initialise it with its
 * _INIT macro, also when it is an output. Zero means the default. Any other struct never grows:
 * start it from zeros. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * The most ids in one `kvlift_blocks`.
 */
#define KVLIFT_MAX_BLOCK_COUNT 16777216

/**
 * The size of a digest in hexadecimal: 64 characters and a NUL.
 */
#define KVLIFT_DIGEST_HEX_SIZE 65

/**
 * A request failed.
 */
#define KVLIFT_LOG_ERROR 1

/**
 * The right bytes move, but by a worse route than intended.
 */
#define KVLIFT_LOG_WARNING 2

/**
 * Reopen the file, or make it if it is missing or empty. Another user's file or link is refused.
 */
#define KVLIFT_OPEN_CREATE 0

/**
 * Reopen the file, which must exist.
 */
#define KVLIFT_OPEN_EXISTING 1

/**
 * As `KVLIFT_OPEN_EXISTING`, for reading only.
 */
#define KVLIFT_OPEN_READ_ONLY 2

/**
 * One allocation, as [block][layer][role]; each block is padded to `alignment`.
 */
#define KVLIFT_LAYOUT_FULLY_CONTIGUOUS 0

/**
 * One allocation a layer, each as [block][role].
 */
#define KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST 1

/**
 * One allocation a layer, each as [role][block].
 */
#define KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST 2

/**
 * A region is [token][head].
 */
#define KVLIFT_HEAD_ORDER_NHD 0

/**
 * A region is [head][token].
 */
#define KVLIFT_HEAD_ORDER_HND 1

/**
 * Any memory that the CPU can read. It needs no CUDA.
 */
#define KVLIFT_STORAGE_SYSTEM 1

/**
 * Page-locked host memory, as from `cudaHostAlloc` or `cudaHostRegister`.
 */
#define KVLIFT_STORAGE_PINNED 2

/**
 * Memory of the context's GPU, including managed memory and virtual-memory mappings.
 */
#define KVLIFT_STORAGE_DEVICE 3

/**
 * A range of a regular file; see `kvlift_memory_register_file` and `kvlift_pool_open_file`.
 */
#define KVLIFT_STORAGE_FILE 4

/**
 * A peer's pool; see `kvlift_peer_get_pool`.
 */
#define KVLIFT_STORAGE_REMOTE 5

/**
 * With no `devices`: peers of the same user on this machine, and no network port. With `devices`:
 * whichever UCX finds best for each peer, of shared memory, RDMA and TCP.
 */
#define KVLIFT_TRANSPORT_AUTOMATIC 0

/**
 * TCP on `devices`, or else on loopback, where every user of the machine can connect.
 */
#define KVLIFT_TRANSPORT_TCP 1

/**
 * Peers of the same user on this machine, whatever `devices` is. No network port opens.
 */
#define KVLIFT_TRANSPORT_SHARED_MEMORY 2

/**
 * The most bytes in a notification, counting 32 for each digest.
 */
#define KVLIFT_MAX_NOTIFICATION_SIZE 16777216

/**
 * The options' `stream` is given. The work starts after what is queued there, and what is queued
 * later sees its result.
 */
#define KVLIFT_FLAG_STREAM 1

/**
 * The options' `stream` is given, and the work starts after what is queued there. Later work on
 * the stream does not wait, so compute overlaps it. This overrides `KVLIFT_FLAG_STREAM`.
 */
#define KVLIFT_FLAG_START_AFTER 2

/**
 * For transfers with a peer: hash each source block, and put the digests in the notification. One
 * is then sent even if the options have none.
 */
#define KVLIFT_FLAG_SEND_DIGESTS 4

/**
 * For transfers: hash each source block, and keep the digests in the request, for
 * `kvlift_request_get_digests`. Unlike `digests_out`, that lets the caller give up on it at any time.
 */
#define KVLIFT_FLAG_KEEP_DIGESTS 8

/**
 * For transfers: hash the destination's blocks in place of the source's. Every digest, given or
 * expected, and every index of a bad block then goes by the destination's `ids`. What is hashed is the
 * destination or a private copy on its way there, so the digests are of the bytes delivered.
 */
#define KVLIFT_FLAG_HASH_DESTINATION 16

/**
 * For transfers with a peer: let NIXL write from pool to pool where the runs are long, which saves a copy.
 * That write can outlast a request that fails, so leave both the source and the destination of
 * `kvlift_request_get_unsettled_blocks` alone.
 */
#define KVLIFT_FLAG_PEER_IN_PLACE 32

/**
 * Host threads, disk queues and staging serve a higher priority first, and equal ones in turn.
 */
#define KVLIFT_PRIORITY_NORMAL 0

#define KVLIFT_PRIORITY_HIGH 1

#define KVLIFT_PRIORITY_LOW -1

/**
 * Every byte is `value`.
 */
#define KVLIFT_FILL_CONSTANT 0

/**
 * The byte that lies i bytes after its region's start is (block + layer + i) mod 256.
 */
#define KVLIFT_FILL_SEQUENCE 1

/**
 * The most bytes of metadata.
 */
#define KVLIFT_MAX_METADATA_SIZE 16777216

/**
 * Element types are never converted. A transfer between two that are named and differ is refused.
 */
#define KVLIFT_DTYPE_UNNAMED 0

#define KVLIFT_DTYPE_F32 1

#define KVLIFT_DTYPE_F16 2

#define KVLIFT_DTYPE_BF16 3

#define KVLIFT_DTYPE_F8_E4M3 4

#define KVLIFT_DTYPE_F8_E5M2 5

#define KVLIFT_DTYPE_F8_E8M0 6

#define KVLIFT_DTYPE_F4_E2M1 7

#define KVLIFT_DTYPE_I8 8

#define KVLIFT_DTYPE_U8 9

/**
 * Native paths between memories and to files; NIXL for peers, and for GPUDirect Storage if allowed.
 */
#define KVLIFT_POLICY_AUTOMATIC 0

/**
 * Native paths wherever one exists.
 */
#define KVLIFT_POLICY_PREFER_NATIVE 1

/**
 * NIXL wherever the context has it.
 */
#define KVLIFT_POLICY_PREFER_NIXL 2

/**
 * The most requests that one context can have in flight.
 */
#define KVLIFT_MAX_REQUESTS_IN_FLIGHT 65536

/**
 * A timeout that never comes.
 */
#define KVLIFT_FOREVER UINT64_MAX

/**
 * Between system or pinned memories.
 */
#define KVLIFT_STRATEGY_MEMCPY 1

#define KVLIFT_STRATEGY_CUDA_ASYNC_H2D 2

#define KVLIFT_STRATEGY_CUDA_ASYNC_D2H 3

#define KVLIFT_STRATEGY_CUDA_ASYNC_D2D 4

#define KVLIFT_STRATEGY_CUDA_BLOCKING_H2D 5

#define KVLIFT_STRATEGY_CUDA_BLOCKING_D2H 6

#define KVLIFT_STRATEGY_CUDA_BLOCKING_D2D 7

/**
 * Native I/O from a file to memory.
 */
#define KVLIFT_STRATEGY_FILE_READ 8

/**
 * Native I/O to a file, from memory or from another file.
 */
#define KVLIFT_STRATEGY_FILE_WRITE 9

/**
 * Through NIXL, from a file or a peer.
 */
#define KVLIFT_STRATEGY_NIXL_READ 10

/**
 * Through NIXL, to a file or a peer, or between memories.
 */
#define KVLIFT_STRATEGY_NIXL_WRITE 11

/**
 * As a preference: choose by the size of the job and of its runs. No route reports it.
 */
#define KVLIFT_METHOD_AUTOMATIC 0

/**
 * Merged runs go to the GPU's copy engine, which takes no SMs.
 */
#define KVLIFT_METHOD_COPY_ENGINE 1

/**
 * One kernel reads the source and writes the destination; across the link it takes eight SMs.
 */
#define KVLIFT_METHOD_KERNEL 2

/**
 * A kernel gathers into or scatters from staging on the GPU, and the copy engine crosses the link.
 */
#define KVLIFT_METHOD_STAGED 3

/**
 * The CPU copies, on several threads if the job is large.
 */
#define KVLIFT_METHOD_CPU 4

/**
 * Two hops: the CPU between system memory and pinned staging, and the GPU from there.
 */
#define KVLIFT_METHOD_BOUNCE 5

/**
 * File I/O through io_uring.
 */
#define KVLIFT_METHOD_IO_URING 6

/**
 * File I/O on threads: it is buffered, in short runs or parts of sectors, or io_uring is not allowed.
 */
#define KVLIFT_METHOD_IO_THREADS 7

/**
 * File I/O through NIXL's POSIX backend.
 */
#define KVLIFT_METHOD_POSIX 8

/**
 * Between the GPU and a file through NIXL's GPUDirect Storage backend.
 */
#define KVLIFT_METHOD_GDS 9

/**
 * We write through NIXL's UCX backend.
 */
#define KVLIFT_METHOD_UCX 10

/**
 * A pull: we ask, and the owner writes through UCX. A read over TCP could crash the owner.
 */
#define KVLIFT_METHOD_OWNER_WRITES 11

/**
 * Where layers do not divide evenly, the first stages get one more, as in TensorRT-LLM.
 */
#define KVLIFT_SPARE_LAYERS_FIRST 0

/**
 * The stages before the last do, as in vLLM.
 */
#define KVLIFT_SPARE_LAYERS_BEFORE_LAST 1

/**
 * The last stages do, as in SGLang.
 */
#define KVLIFT_SPARE_LAYERS_LAST 2

/**
 * Worker threads, staging buffers and preferences, for one GPU or none.
 */
typedef struct kvlift_context kvlift_context;

/**
 * Pure geometry: where each byte of a block lies. It has no memory and no context.
 */
typedef struct kvlift_layout kvlift_layout;

/**
 * A registered range of memory: borrowed from the caller, or allocated by kvlift.
 */
typedef struct kvlift_memory kvlift_memory;

/**
 * Another context, usually in another process, and the pools that it exported.
 */
typedef struct kvlift_peer kvlift_peer;

/**
 * A layout bound to memory.
 */
typedef struct kvlift_pool kvlift_pool;

/**
 * A transfer, fill or checksum in progress, and then its result.
 */
typedef struct kvlift_request kvlift_request;

/**
 * `KVLIFT_OK`, or one of `KVLIFT_ERR_*`. Later releases may add errors.
 */
typedef int32_t kvlift_status;

/**
 * From `start` up to but not including `end`.
 */
typedef struct kvlift_range {
    uint32_t start;
    uint32_t end;
} kvlift_range;

/**
 * Says which bytes a transfer, fill or checksum is about. Nothing in it is used after the call.
 * A NULL range selects all; a selection with no ids or an empty range selects nothing.
 */
typedef struct kvlift_blocks {
    const struct kvlift_pool *pool;
    const uint32_t *ids;
    size_t count;
    const struct kvlift_range *layers;
    const struct kvlift_range *roles;
    /**
     * Counts through the listed blocks taken end to end. It may not cut a cell of several tokens.
     */
    const struct kvlift_range *tokens;
    const struct kvlift_range *heads;
} kvlift_blocks;

/**
 * A `cudaStream_t` or `CUstream` of the context's GPU. 0 and `cudaStreamLegacy` are the legacy
 * default stream, even in code compiled for per-thread streams; `cudaStreamPerThread` is the
 * calling thread's.
 */
typedef void *kvlift_stream;

typedef struct kvlift_checksum_options {
    uint32_t struct_size;
    /**
     * `KVLIFT_FLAG_*`, or 0.
     */
    uint32_t flags;
    /**
     * As for a transfer.
     */
    kvlift_stream stream;
} kvlift_checksum_options;

/**
 * The BLAKE3 hash of a block's selected bytes in logical order: by layer, role, token and head.
 * Equal contents give an equal digest in every layout and storage.
 */
typedef struct kvlift_digest {
    uint8_t bytes[32];
} kvlift_digest;

/**
 * How transfers should run. No preference changes which bytes arrive.
 */
typedef struct kvlift_preferences {
    uint32_t struct_size;
    /**
     * One of `KVLIFT_POLICY_*`. In a context without NIXL, all three give the native routes.
     */
    int32_t policy;
    /**
     * `KVLIFT_METHOD_AUTOMATIC`, or `COPY_ENGINE`, `KERNEL` or `STAGED` to use that method
     * wherever it applies.
     */
    int32_t gpu_method;
    /**
     * 1 if a transfer must have ended when its call returns; otherwise 0.
     */
    uint32_t force_blocking;
    /**
     * 1 to try GPUDirect Storage between the GPU and files. Where it is used, the route is blocking.
     */
    uint32_t allow_gds;
    /**
     * 1 to let NIXL read and write device memory in place for peers, if `nixl.devices` has an RDMA
     * adapter or the context prefers NIXL. The context needs it too, and the automatic transport.
     */
    uint32_t allow_gpu_rdma;
} kvlift_preferences;

/**
 * Switches NIXL on for a context. No socket is opened before the first export or import.
 */
typedef struct kvlift_nixl_options {
    uint32_t struct_size;
    /**
     * One of `KVLIFT_TRANSPORT_*`.
     */
    int32_t transport;
    /**
     * The path of `libnixl_capi.so`. Default: `$KVLIFT_NIXL_LIBRARY`, or else the loader's search.
     */
    const char *library;
    /**
     * The network devices to listen and connect on, as UCX names them: "eth0" or
     * "mlx5_0:1,mlx5_1:1". Whoever can reach them can read and write this process. Default: none.
     */
    const char *devices;
    /**
     * A peer that takes longer than this over one answer is lost. Default: 30 s.
     */
    uint64_t timeout_ns;
} kvlift_nixl_options;

typedef struct kvlift_context_options {
    uint32_t struct_size;
    /**
     * The CUDA ordinal of the GPU. It is not looked at until something needs CUDA.
     */
    uint32_t device;
    /**
     * The caller's name for this process or rank, reported in block descriptors.
     */
    uint64_t worker_id;
    /**
     * Threads for host copies and checksums, up to 256. Default: one a core, at most 8.
     */
    uint32_t host_threads;
    /**
     * How many streams can have staged transfers in flight at once, up to 64. Default: 8.
     */
    uint32_t staging_lanes;
    /**
     * The size of a slot of staging: a multiple of 4096, up to 1 GiB. Default: 16 MiB. Each kind of
     * staging has its own lanes, of four slots each, made on first need.
     */
    uint64_t staging_slot_bytes;
    /**
     * For transfers that bring none of their own. Copied; NULL gives the defaults.
     */
    const struct kvlift_preferences *preferences;
    /**
     * Copied. NULL leaves NIXL off: there are no peers, and every route is native.
     */
    const struct kvlift_nixl_options *nixl;
} kvlift_context_options;

/**
 * A context's options, with the defaults filled in, and the memory that it has taken.
 */
typedef struct kvlift_context_info {
    uint32_t struct_size;
    uint32_t device;
    uint64_t worker_id;
    uint32_t host_threads;
    uint32_t staging_lanes;
    uint64_t staging_slot_bytes;
    /**
     * Staging allocated so far. It is kept until the context goes, so these are also the peaks.
     */
    uint64_t host_staging_bytes;
    uint64_t device_staging_bytes;
} kvlift_context_info;

typedef struct kvlift_gpu_info {
    uint32_t struct_size;
    /**
     * The newest CUDA that the driver supports, as 12080 for 12.8.
     */
    uint32_t driver_version;
    /**
     * Valid until the context handle is released.
     */
    const char *name;
    uint64_t total_bytes;
    uint64_t free_bytes;
    uint32_t multiprocessors;
    /**
     * Where pinned memory is placed, or -1 if the system names no node for this GPU.
     */
    int32_t numa_node;
    /**
     * 1 if the driver has `cuMemcpyBatchAsync`.
     */
    uint32_t has_batch_copy;
    uint32_t reserved;
} kvlift_gpu_info;

/**
 * Gets one of `KVLIFT_LOG_*` and a message that is valid during the call. Calls come from any
 * thread, one at a time. That may be one that is inside a kvlift call, so the callback must
 * not submit or wait for work.
 */
typedef void (*kvlift_log_callback)(void *user_data, int32_t level, const char *message);

/**
 * A context's transfers on one route, since it was made. Refused calls and fills are not counted.
 */
typedef struct kvlift_counters {
    uint32_t struct_size;
    uint32_t reserved;
    /**
     * All that were submitted.
     */
    uint64_t requests;
    uint64_t in_flight;
    /**
     * Moved by the requests that succeeded.
     */
    uint64_t bytes;
    /**
     * Requests that failed, other than by being cancelled.
     */
    uint64_t failures;
    uint64_t cancellations;
} kvlift_counters;

/**
 * A layout of a named kind. A region, one block's share of one layer and role, has
 * `page_size * inner_dim * dtype_width_bytes` bytes.
 */
typedef struct kvlift_layout_config {
    uint32_t struct_size;
    /**
     * One of `KVLIFT_LAYOUT_*`.
     */
    int32_t kind;
    uint32_t num_blocks;
    /**
     * At most 16384.
     */
    uint32_t num_layers;
    /**
     * Roles: 2 for keys and values, 1 for an MLA latent.
     */
    uint32_t outer_dim;
    /**
     * Tokens in a block.
     */
    uint32_t page_size;
    /**
     * Elements in a token: heads times head size.
     */
    uint32_t inner_dim;
    /**
     * 1, 2, 4 or 8.
     */
    uint32_t dtype_width_bytes;
    /**
     * Divides `inner_dim`; 0 means 1.
     */
    uint32_t num_heads;
    /**
     * One of `KVLIFT_HEAD_ORDER_*`.
     */
    int32_t head_order;
    /**
     * A power of two; 0 means 1. Memory that kvlift allocates for the layout starts on it too.
     */
    uint32_t alignment;
    /**
     * One of `KVLIFT_DTYPE_*`, of that width.
     */
    int32_t dtype;
} kvlift_layout_config;

/**
 * The logical dimensions that ids and ranges count in.
 */
typedef struct kvlift_layout_info {
    uint32_t struct_size;
    uint32_t num_blocks;
    uint32_t num_layers;
    uint32_t num_roles;
    uint32_t page_size;
    uint32_t num_heads;
    /**
     * How many memories a pool of this layout takes.
     */
    uint32_t num_allocations;
    uint32_t reserved;
    /**
     * The bytes in a block, padding left out.
     */
    uint64_t block_bytes;
} kvlift_layout_info;

/**
 * A range of one of a layout's allocations.
 */
typedef struct kvlift_location {
    uint32_t allocation;
    uint32_t reserved;
    size_t offset;
    size_t size;
} kvlift_location;

/**
 * Contiguous bytes of a pool. The CPU can follow `address` only in system or pinned storage.
 */
typedef struct kvlift_view {
    void *address;
    size_t size;
} kvlift_view;

typedef struct kvlift_memory_info {
    uint32_t struct_size;
    /**
     * One of `KVLIFT_STORAGE_*`.
     */
    int32_t storage;
    /**
     * NULL in a file.
     */
    void *address;
    size_t size;
    /**
     * Where it starts in its file; otherwise 0.
     */
    uint64_t file_offset;
} kvlift_memory_info;

/**
 * What a peer sent. Only kvlift makes these.
 */
typedef struct kvlift_notification {
    /**
     * The library's, which says which fields of later releases it has.
     */
    uint32_t struct_size;
    uint32_t reserved;
    /**
     * The sending context's.
     */
    uint64_t worker_id;
    const void *data;
    size_t size;
    /**
     * With `KVLIFT_FLAG_SEND_DIGESTS`, one for each source block of the transfer.
     */
    const struct kvlift_digest *digests;
    size_t digest_count;
} kvlift_notification;

/**
 * Bytes to pass to peers over a channel of your own.
 */
typedef struct kvlift_metadata {
    const void *data;
    size_t size;
} kvlift_metadata;

typedef struct kvlift_peer_info {
    uint32_t struct_size;
    uint32_t num_pools;
    uint64_t worker_id;
    /**
     * Unique to one life of the peer's context. Valid until the handle is released.
     */
    const char *name;
    /**
     * 1 once the peer has been removed, has timed out or has been found dead; import it again.
     */
    uint32_t lost;
    uint32_t reserved;
} kvlift_peer_info;

/**
 * Where one role of one layer lies. The cell of block b, token t and head h starts at byte
 * `offset + b * block_stride + t / tokens_per_cell * token_stride + h * head_stride` of its allocation.
 */
typedef struct kvlift_plane {
    uint32_t allocation;
    /**
     * One of `KVLIFT_DTYPE_*`.
     */
    int32_t dtype;
    uint64_t offset;
    uint64_t cell_bytes;
    uint64_t block_stride;
    uint64_t token_stride;
    uint64_t head_stride;
    /**
     * For formats that interleave tokens within a cell. It divides `page_size`; 0 means 1.
     */
    uint32_t tokens_per_cell;
    uint32_t reserved;
} kvlift_plane;

typedef struct kvlift_planes_config {
    uint32_t struct_size;
    uint32_t num_blocks;
    /**
     * At most 16384.
     */
    uint32_t num_layers;
    /**
     * Keys, values, scales and so on; at most 8.
     */
    uint32_t num_roles;
    uint32_t page_size;
    uint32_t num_heads;
    /**
     * `num_layers * num_roles` of them: layer 0's roles, then layer 1's.
     */
    const struct kvlift_plane *planes;
    /**
     * NULL, or `num_allocations` sizes that the planes must stay within.
     */
    const uint64_t *allocation_sizes;
    uint32_t num_allocations;
    /**
     * For memory that kvlift allocates. A power of two; 0 means 1.
     */
    uint32_t alignment;
} kvlift_planes_config;

/**
 * Names a block among all the pools of all workers.
 */
typedef struct kvlift_block_descriptor {
    uint32_t struct_size;
    uint32_t block_id;
    uint64_t block_set_id;
    uint64_t worker_id;
    /**
     * One of `KVLIFT_STORAGE_*`.
     */
    int32_t storage;
    /**
     * For a remote pool, the storage that it has in its owner; otherwise as `storage`.
     */
    int32_t owner_storage;
} kvlift_block_descriptor;

/**
 * One rank's cache, for a preset.
 */
typedef struct kvlift_preset_config {
    uint32_t struct_size;
    uint32_t num_blocks;
    uint32_t num_layers;
    /**
     * 2 for keys and values, or 1 for an MLA latent; 0 means 2. Scales add as many again.
     */
    uint32_t num_roles;
    /**
     * Tokens in a block.
     */
    uint32_t page_size;
    uint32_t num_heads;
    /**
     * Elements in one head's key.
     */
    uint32_t head_size;
    /**
     * 0 means `head_size`.
     */
    uint32_t value_head_size;
    /**
     * One of `KVLIFT_DTYPE_*`, which must be named.
     */
    int32_t dtype;
    /**
     * For each token and head. 0 means the preset's own: with FP4 one for each 16 elements, with 8-bit
     * elements 4 in "vllm.row_scales.*" and one for each 32 in "sglang.gpu.mxfp8", and otherwise none.
     */
    uint32_t scale_bytes;
    /**
     * For padded pages: the bytes from one block to the next, in the keys' tensor. 0 means no padding.
     */
    uint64_t block_stride;
    /**
     * For memory that kvlift allocates. A power of two; 0 means 1.
     */
    uint32_t alignment;
    /**
     * One of `KVLIFT_DTYPE_*`. 0 means the type of the preset's own scales, if it has only one.
     */
    int32_t scale_dtype;
    /**
     * For layers with gaps between them in one allocation: the bytes from one layer to the next, in
     * the keys' tensor. 0 means no gaps.
     */
    uint64_t layer_stride;
} kvlift_preset_config;

/**
 * Gets a request's final status; if that is a failure, `kvlift_last_error` has its message.
 */
typedef void (*kvlift_request_callback)(void *user_data, kvlift_status status);

typedef struct kvlift_transfer_options {
    uint32_t struct_size;
    /**
     * `KVLIFT_FLAG_*`, or 0.
     */
    uint32_t flags;
    /**
     * With either flag. Without a stream, the transfer is ordered with no other work.
     */
    kvlift_stream stream;
    /**
     * For this transfer alone; NULL gives the context's.
     */
    const struct kvlift_preferences *preferences;
    /**
     * One of `KVLIFT_PRIORITY_*`.
     */
    int32_t priority;
    uint32_t reserved;
    /**
     * NULL, or room for one digest a source block (see `KVLIFT_FLAG_HASH_DESTINATION`), which must last until the request ends, also past a
     * timeout or its release. They are written when it is seen to end, which a stream's order does not
     * promise, so `request` must be given. A block that did not arrive whole gets zeros.
     */
    struct kvlift_digest *digests_out;
    /**
     * NULL, or one digest a source block, copied at submit. A block that does not match fails the
     * request with `KVLIFT_ERR_DIGEST_MISMATCH`; see `kvlift_request_get_bad_blocks`.
     */
    const struct kvlift_digest *expected_digests;
    /**
     * NULL, or bytes for the remote pool's owner, copied at submit. It gets them only after every block
     * has arrived, and the request succeeds only once it has.
     */
    const void *notification;
    size_t notification_size;
    /**
     * For each answer of a peer, in place of the context's.
     */
    uint64_t peer_timeout_ns;
} kvlift_transfer_options;

/**
 * What a transfer would do.
 */
typedef struct kvlift_route_info {
    uint32_t struct_size;
    /**
     * One of `KVLIFT_STRATEGY_*`.
     */
    int32_t strategy;
    /**
     * One of `KVLIFT_METHOD_*`. `STAGED` falls back to `KERNEL` at submit if no lane is free.
     */
    int32_t method;
    /**
     * 2 if the bytes pass through staging in host memory, or are packed for a peer or by it; otherwise 1.
     */
    uint32_t hops;
    /**
     * 1 if the transfer has ended when its call returns.
     */
    uint32_t blocking;
    /**
     * 1 if the route has files, and all are accessed with `O_DIRECT`.
     */
    uint32_t direct_io;
    uint64_t bytes;
    /**
     * How many contiguous copies the bytes make, with neighbours merged.
     */
    uint64_t runs;
} kvlift_route_info;

/**
 * One rank of a tensor- and pipeline-parallel arrangement.
 */
typedef struct kvlift_shard {
    uint32_t struct_size;
    /**
     * Divides the model's KV heads, or is a multiple of them; 0 means 1.
     */
    uint32_t tp;
    /**
     * 0 means 1.
     */
    uint32_t pp;
    /**
     * `stage * tp` + the rank within the stage.
     */
    uint32_t rank;
    /**
     * NULL, or the layers in each of the `pp` stages.
     */
    const uint32_t *stage_layers;
    /**
     * One of `KVLIFT_SPARE_LAYERS_*`, unless `stage_layers` is given.
     */
    int32_t spare_layers;
    uint32_t reserved;
} kvlift_shard;

/**
 * Some layers and KV heads.
 */
typedef struct kvlift_share {
    struct kvlift_range layers;
    struct kvlift_range heads;
} kvlift_share;

/**
 * A tensor as a runtime holds it, or several alike.
 */
typedef struct kvlift_tensor {
    uint32_t struct_size;
    uint32_t element_bytes;
    /**
     * A letter for each axis: B blocks, L layers, F roles, T tokens, H heads, D a head's elements.
     * One left out has size 1. L and F may come before a bar, and then number separate allocations:
     * "L|FBTHD" is one tensor a layer.
     */
    const char *axes;
    /**
     * One for each letter.
     */
    const int64_t *shape;
    /**
     * In elements, one for each letter; those before a bar are ignored. NULL means dense.
     */
    const int64_t *strides;
    /**
     * In bytes, from the start of each of its allocations.
     */
    uint64_t offset;
    /**
     * The number of its first allocation.
     */
    uint32_t allocation;
    /**
     * One of `KVLIFT_DTYPE_*`.
     */
    int32_t dtype;
    /**
     * How many tokens one step along T stands for; 0 means 1.
     */
    uint32_t tokens_per_cell;
    uint32_t reserved;
} kvlift_tensor;

typedef struct kvlift_fill_options {
    uint32_t struct_size;
    /**
     * `KVLIFT_FLAG_*`, or 0.
     */
    uint32_t flags;
    /**
     * As for a transfer.
     */
    kvlift_stream stream;
    /**
     * One of `KVLIFT_FILL_*`.
     */
    int32_t pattern;
    /**
     * 0 to 255 for `KVLIFT_FILL_CONSTANT`; otherwise 0.
     */
    uint32_t value;
} kvlift_fill_options;

#define KVLIFT_OK 0

/**
 * An argument is NULL, is not one of its allowed values, or is not what it was said to be.
 */
#define KVLIFT_ERR_INVALID_ARGUMENT 1

/**
 * An id, an index or a range reaches past the end.
 */
#define KVLIFT_ERR_OUT_OF_RANGE 2

/**
 * The two sides of a transfer select different shapes.
 */
#define KVLIFT_ERR_SHAPE_MISMATCH 3

/**
 * A byte would be written twice, or both read and written.
 */
#define KVLIFT_ERR_OVERLAP 4

/**
 * JSON or a peer's metadata is malformed, incomplete, or of an unknown version.
 */
#define KVLIFT_ERR_BAD_FORMAT 5

/**
 * The call is well formed, but this release or this object cannot do it.
 */
#define KVLIFT_ERR_UNSUPPORTED 6

/**
 * The call needs CUDA, and there is no usable driver or no such GPU.
 */
#define KVLIFT_ERR_CUDA_UNAVAILABLE 7

/**
 * A CUDA call failed, or the GPU has faulted.
 */
#define KVLIFT_ERR_CUDA 8

/**
 * Host or device memory could not be allocated or pinned.
 */
#define KVLIFT_ERR_OUT_OF_MEMORY 9

/**
 * A wait ended before the work did. The work goes on.
 */
#define KVLIFT_ERR_TIMEOUT 10

/**
 * The operating system refused something.
 */
#define KVLIFT_ERR_SYSTEM 11

/**
 * A bug in kvlift.
 */
#define KVLIFT_ERR_INTERNAL 12

/**
 * A file could not be opened, read, written or made durable. The message has the OS's reason.
 */
#define KVLIFT_ERR_IO 13

/**
 * A block did not match its expected digest.
 */
#define KVLIFT_ERR_DIGEST_MISMATCH 14

/**
 * `kvlift_request_cancel` stopped some of the work.
 */
#define KVLIFT_ERR_CANCELLED 15

/**
 * Other streams have all the staging, or too many requests are in flight. Nothing was started; try
 * again when one has ended.
 */
#define KVLIFT_ERR_BUSY 16

/**
 * NIXL is missing or too old, or the context or this build has none. The message says what to do.
 */
#define KVLIFT_ERR_NIXL_UNAVAILABLE 17

/**
 * A NIXL call failed. NIXL prints its reason to standard error.
 */
#define KVLIFT_ERR_NIXL 18

/**
 * A peer is lost, did not answer in time, or refused. The message names it.
 */
#define KVLIFT_ERR_PEER 19

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Computes one digest for each of `blocks->count` blocks, and returns when all are done. A block
 * with no byte selected has the digest of no bytes. Nothing may write the blocks meanwhile.
 *
 * Ownership: borrows everything; NULL `options` gives the defaults.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE`; `KVLIFT_ERR_IO`; `KVLIFT_ERR_CUDA`; `KVLIFT_ERR_UNSUPPORTED` for
 * a remote pool; for a stream, as `kvlift_transfer`.
 */
kvlift_status kvlift_checksum(const struct kvlift_blocks *blocks,
                              const struct kvlift_checksum_options *options,
                              struct kvlift_digest *digests);

/**
 * As `kvlift_checksum`, but it runs and ends as a transfer does, in a stream's order if it is given
 * one. The request keeps the digests, for `kvlift_request_get_digests`.
 *
 * Ownership: the caller releases `*request`.
 * Threads: as `kvlift_transfer`.
 * Errors: as `kvlift_transfer`.
 */
kvlift_status kvlift_checksum_async(const struct kvlift_blocks *blocks,
                                    const struct kvlift_checksum_options *options,
                                    struct kvlift_request **request);

/**
 * Prints a digest in lower-case hexadecimal, as `b3sum` does.
 *
 * Ownership: `hex` is the caller's, with room for `KVLIFT_DIGEST_HEX_SIZE` characters.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_digest_to_hex(const struct kvlift_digest *digest, char *hex);

/**
 * Makes a context. Workers and CUDA start on first need, so this works on any machine.
 * Its threads get the cores and the priority that the calling thread has now, and take no signal.
 *
 * Ownership: the caller releases `*context`. `options` is copied; NULL gives the defaults.
 * Threads: any.
 * Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for an option outside its limits;
 * `KVLIFT_ERR_NIXL_UNAVAILABLE`, and then a context without `options.nixl` still works.
 */
kvlift_status kvlift_context_new(const struct kvlift_context_options *options,
                                 struct kvlift_context **context);

/**
 * Releases a context handle. The context lives on for its memories, pools and requests.
 *
 * Ownership: takes `context`. NULL is ignored.
 * Threads: any; see "Freeing" above.
 * Errors: none.
 */
void kvlift_context_release(struct kvlift_context *context);

/**
 * Reports the options in force.
 *
 * Ownership: borrows `context`.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_context_get_info(const struct kvlift_context *context,
                                      struct kvlift_context_info *info);

/**
 * Reports the preferences of transfers that bring none of their own.
 *
 * Ownership: borrows `context`.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_context_get_preferences(const struct kvlift_context *context,
                                             struct kvlift_preferences *preferences);

/**
 * Starts CUDA and loads the kernels, if that has not happened yet, and describes the GPU.
 *
 * Ownership: borrows `context`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_CUDA_UNAVAILABLE`, whose message says why; `KVLIFT_ERR_CUDA`.
 */
kvlift_status kvlift_context_get_gpu_info(const struct kvlift_context *context,
                                          struct kvlift_gpu_info *info);

/**
 * Sets where the context reports warnings, and each request that fails, also one that is waited
 * for. NULL, the default, discards them.
 *
 * Ownership: `user_data` is used until the callback is replaced, or the context and all its
 * memories, pools and requests have been released.
 * Threads: any. When this returns, the old callback is running on no other thread.
 * Errors: only the common ones.
 */
kvlift_status kvlift_context_set_log_callback(const struct kvlift_context *context,
                                              kvlift_log_callback callback,
                                              void *user_data);

/**
 * Reports the counters of the route from one `KVLIFT_STORAGE_*` to another.
 *
 * Ownership: borrows `context`.
 * Threads: any. A request that has been seen to end is included.
 * Errors: only the common ones.
 */
kvlift_status kvlift_context_get_counters(const struct kvlift_context *context,
                                          int32_t src_storage,
                                          int32_t dst_storage,
                                          struct kvlift_counters *counters);

/**
 * Registers `size` bytes of a regular file, from `offset` on, with the access that `fd` has.
 *
 * Nothing outside the range is written, so there is no stamp. If the file is truncated under a pool,
 * the blocks that it lost fail to read until the pool writes them again.
 *
 * Ownership: the caller releases `*memory`. kvlift keeps descriptors of its own, so `fd` may be
 * closed at once; its position and flags are never changed. As any `close` does, closing them
 * drops the process's `F_SETLK` locks on the file. A lock on the whole file by `fcntl` fails direct
 * writes of part of a sector: use `flock`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_IO` if `fd` is not open; `KVLIFT_ERR_OUT_OF_RANGE` if the file is shorter
 * than that; `KVLIFT_ERR_INVALID_ARGUMENT` if it is no regular file, or `size` is 0.
 */
kvlift_status kvlift_memory_register_file(const struct kvlift_context *context,
                                          int fd,
                                          uint64_t offset,
                                          uint64_t size,
                                          struct kvlift_memory **memory);

/**
 * Creates or reopens a pool in the file at `path`; `mode` is one of `KVLIFT_OPEN_*`.
 *
 * The file holds the layout's allocations end to end, each padded to 4096 bytes, and then a stamp
 * of the layout. If it is truncated or its stamp is overwritten, the pool fails from then on. A file with no
 * stamp gets one at its first write. Keep the layout and the digests yourself.
 *
 * A new file is private to its owner, reads as zeros, and has its space reserved where the file
 * system can do that. Processes may make one file at once.
 *
 * Ownership: the caller releases `*pool`. The file stays.
 * Threads: any.
 * Errors: `KVLIFT_ERR_IO`, also for lack of space, and then no new file is left behind;
 * `KVLIFT_ERR_SHAPE_MISMATCH` if the file has another layout or size, and `KVLIFT_ERR_BAD_FORMAT`
 * if its stamp is lost, damaged or newer. It is then left as it was.
 */
kvlift_status kvlift_pool_open_file(const struct kvlift_context *context,
                                    const struct kvlift_layout *layout,
                                    const char *path,
                                    int32_t mode,
                                    struct kvlift_pool **pool);

/**
 * Makes the blocks of every request that has ended survive a crash or a power cut, and returns
 * when they will. It waits for no request.
 *
 * Ownership: borrows `pool`.
 * Threads: any, also while others write.
 * Errors: `KVLIFT_ERR_IO`, after which written blocks may be lost and every later sync of this pool
 * fails too, or if a truncation has lost blocks; `KVLIFT_ERR_UNSUPPORTED` if the pool is not in a file.
 */
kvlift_status kvlift_pool_sync(const struct kvlift_pool *pool);

/**
 * Makes a layout of a named kind.
 *
 * Ownership: the caller releases `*layout`. `config` is copied.
 * Threads: any.
 * Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a field outside its limits, or a pool of 2^63 bytes
 * or more.
 */
kvlift_status kvlift_layout_new(const struct kvlift_layout_config *config,
                                struct kvlift_layout **layout);

/**
 * Releases a layout handle. Pools keep their layouts alive.
 *
 * Ownership: takes `layout`. NULL is ignored.
 * Threads: any.
 * Errors: none.
 */
void kvlift_layout_release(struct kvlift_layout *layout);

/**
 * Reports the configuration that makes this layout, with the defaults filled in.
 *
 * Ownership: borrows `layout`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_UNSUPPORTED` unless `kvlift_layout_new` made it, or its JSON.
 */
kvlift_status kvlift_layout_get_config(const struct kvlift_layout *layout,
                                       struct kvlift_layout_config *config);

/**
 * Reports a layout's dimensions.
 *
 * Ownership: borrows `layout`.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_layout_get_info(const struct kvlift_layout *layout,
                                     struct kvlift_layout_info *info);

/**
 * Reports the least size of one allocation. The padding after the last block is not needed.
 *
 * Ownership: borrows `layout`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE` unless `allocation` is below `num_allocations`.
 */
kvlift_status kvlift_layout_get_allocation_size(const struct kvlift_layout *layout,
                                                uint32_t allocation,
                                                size_t *size);

/**
 * Reports where a region lies. For its address, see `kvlift_pool_get_region`.
 *
 * Ownership: borrows `layout`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block, layer or role that the layout lacks;
 * `KVLIFT_ERR_UNSUPPORTED` if the region is not contiguous.
 */
kvlift_status kvlift_layout_get_region(const struct kvlift_layout *layout,
                                       uint32_t block,
                                       uint32_t layer,
                                       uint32_t role,
                                       struct kvlift_location *region);

/**
 * Prints a layout as versioned JSON, which every later release reads.
 *
 * Ownership: the caller frees `*json` with `kvlift_string_release`.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_layout_to_json(const struct kvlift_layout *layout, char **json);

/**
 * Makes a layout from what `kvlift_layout_to_json` printed.
 *
 * Ownership: the caller releases `*layout`. Borrows `json`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_BAD_FORMAT` for malformed JSON, a missing or invalid field, or a newer
 * version.
 */
kvlift_status kvlift_layout_from_json(const char *json, struct kvlift_layout **layout);

/**
 * Registers the caller's memory, after checking that all of it is of that `KVLIFT_STORAGE_*`.
 * It may span several allocations or pins. Read-only memory can only be a source.
 *
 * Ownership: the caller releases `*memory`, and keeps the range allocated (and pinned, if it is
 * so registered) while work on it may be in flight; `kvlift_memory_unregister` ends that.
 * Threads: any. The first device memory loads the kernels, which may wait for the GPU.
 * Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for an empty range, or naming the first byte that is not
 * of that storage, or lies past the end of a mapped file; `KVLIFT_ERR_OUT_OF_MEMORY` for more
 * shared memory than its tmpfs can hold;
 * `KVLIFT_ERR_CUDA_UNAVAILABLE` for pinned or device memory with no driver.
 */
kvlift_status kvlift_memory_register(const struct kvlift_context *context,
                                     int32_t storage,
                                     void *address,
                                     size_t size,
                                     struct kvlift_memory **memory);

/**
 * Registers the caller's ranges, one for each of a layout's allocations, and binds the layout to them:
 * `kvlift_memory_register` and `kvlift_pool_new` in one call.
 *
 * Ownership: the caller releases `*pool`, and keeps the ranges allocated until `kvlift_pool_unregister`.
 * Threads: as `kvlift_memory_register`.
 * Errors: those of both calls.
 */
kvlift_status kvlift_pool_register(const struct kvlift_context *context,
                                   const struct kvlift_layout *layout,
                                   int32_t storage,
                                   const struct kvlift_view *memories,
                                   size_t count,
                                   struct kvlift_pool **pool);

/**
 * Allocates memory of a `KVLIFT_STORAGE_*`, aligned to 256 bytes, and filled with zeros.
 * Host memory is on huge pages where the system has them, and pinned memory on the GPU's NUMA node.
 *
 * Ownership: the caller releases `*memory`. It is freed once no handle, pool or work uses it.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_MEMORY`, also for more than the machine or the process's cgroup has
 * left; `KVLIFT_ERR_CUDA_UNAVAILABLE`; `KVLIFT_ERR_INVALID_ARGUMENT` if `size` is 0.
 */
kvlift_status kvlift_memory_allocate(const struct kvlift_context *context,
                                     int32_t storage,
                                     size_t size,
                                     struct kvlift_memory **memory);

/**
 * Reports a memory's storage, address and size.
 *
 * Ownership: borrows `memory`.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_memory_get_info(const struct kvlift_memory *memory,
                                     struct kvlift_memory_info *info);

/**
 * Closes every pool over this memory to new work, and waits for the work in flight. After
 * `KVLIFT_OK`, kvlift never touches the range through it again, and the caller may free it.
 *
 * Ownership: borrows `memory`; the caller still releases it, and its pools.
 * Threads: any, also while others submit.
 * Errors: `KVLIFT_ERR_TIMEOUT` if work is still in flight: keep the range, and call again. In
 * an exit handler, once NIXL has shut down, that comes within a second whatever the timeout.
 */
kvlift_status kvlift_memory_unregister(const struct kvlift_memory *memory, uint64_t timeout_ns);

/**
 * As `kvlift_memory_unregister`, for all of a pool's memories. That closes other pools over them too.
 *
 * Ownership: borrows `pool`; the caller still releases it.
 * Threads: any, also while others submit.
 * Errors: `KVLIFT_ERR_TIMEOUT` if work is still in flight: keep the ranges, and call again.
 * `KVLIFT_ERR_UNSUPPORTED` for a remote pool.
 */
kvlift_status kvlift_pool_unregister(const struct kvlift_pool *pool,
                                     uint64_t timeout_ns);

/**
 * Releases a memory handle. Pools keep their memories alive.
 *
 * Ownership: takes `memory`. NULL is ignored.
 * Threads: any; see "Freeing" above.
 * Errors: none.
 */
void kvlift_memory_release(struct kvlift_memory *memory);

/**
 * Sends bytes to a peer. The request succeeds once they wait in its context.
 *
 * Ownership: `data` is copied. The caller releases `*request`; `request` may be NULL.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE` for too many bytes; `KVLIFT_ERR_PEER` if the peer is lost.
 */
kvlift_status kvlift_peer_notify(const struct kvlift_peer *peer,
                                 const void *data,
                                 size_t size,
                                 struct kvlift_request **request);

/**
 * Takes the oldest notification from any peer, waiting up to `timeout_ns` for one: 0 only looks,
 * and `KVLIFT_FOREVER` has no limit. Past 65,536 or 256 MiB untaken, senders are refused.
 *
 * Ownership: the caller passes `*notification` to `kvlift_notification_release`.
 * Threads: any; each notification goes to one.
 * Errors: `KVLIFT_ERR_TIMEOUT` if none came; `KVLIFT_ERR_NIXL_UNAVAILABLE`.
 */
kvlift_status kvlift_context_wait_notification(const struct kvlift_context *context,
                                               uint64_t timeout_ns,
                                               struct kvlift_notification **notification);

/**
 * Gives a descriptor that is readable while a notification is waiting, for `poll` or `epoll`.
 *
 * Ownership: the context's. Do not read or close it.
 * Threads: any; every call gives the same descriptor.
 * Errors: `KVLIFT_ERR_NIXL_UNAVAILABLE`.
 */
kvlift_status kvlift_context_get_notification_fd(const struct kvlift_context *context, int *fd);

/**
 * Frees a notification, with its bytes and digests.
 *
 * Ownership: takes `notification`. NULL is ignored.
 * Threads: any.
 * Errors: none.
 */
void kvlift_notification_release(struct kvlift_notification *notification);

/**
 * Lets peers read and write these pools, and describes them in `*metadata`. The first export or
 * import makes the context listen: by default on a Unix socket, for the same user only. A pool is
 * served until it is released or its memory is unregistered; keep out of the blocks that peers are
 * using. `count` may be 0, for notifications alone.
 *
 * Ownership: the caller passes `*metadata` to `kvlift_metadata_release`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_NIXL_UNAVAILABLE`; `KVLIFT_ERR_NIXL`, as for a device that does not exist;
 * `KVLIFT_ERR_UNSUPPORTED` for a file or remote pool; `KVLIFT_ERR_OUT_OF_RANGE` past 1,024 pools.
 */
kvlift_status kvlift_context_export(const struct kvlift_context *context,
                                    struct kvlift_pool *const *pools,
                                    size_t count,
                                    struct kvlift_metadata *metadata);

/**
 * Frees what `kvlift_context_export` gave, and zeroes `*metadata`. The pools stay exported.
 *
 * Ownership: takes the bytes. NULL and zeroed metadata are ignored.
 * Threads: any.
 * Errors: none.
 */
void kvlift_metadata_release(struct kvlift_metadata *metadata);

/**
 * Connects to the context that exported `data`, and returns once it has answered. Import again
 * after a peer is lost: the same bytes if its context still lives, or else its new ones.
 *
 * Ownership: the caller releases `*peer`. `data` is copied.
 * Threads: any.
 * Errors: `KVLIFT_ERR_BAD_FORMAT` for truncated, damaged or newer metadata; `KVLIFT_ERR_PEER` if it
 * cannot be reached, does not answer in time, or only one side uses the network;
 * `KVLIFT_ERR_NIXL_UNAVAILABLE`; `KVLIFT_ERR_NIXL`;
 * `KVLIFT_ERR_OUT_OF_RANGE` past `KVLIFT_MAX_METADATA_SIZE`.
 */
kvlift_status kvlift_peer_import(const struct kvlift_context *context,
                                 const void *data,
                                 size_t size,
                                 struct kvlift_peer **peer);

/**
 * Describes a peer.
 *
 * Ownership: borrows `peer`.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_peer_get_info(const struct kvlift_peer *peer, struct kvlift_peer_info *info);

/**
 * Gives one of a peer's pools, in the order of its export, to use as one end of transfers.
 *
 * Ownership: the caller releases `*pool`, which works on after the peer handle is released.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE`.
 */
kvlift_status kvlift_peer_get_pool(const struct kvlift_peer *peer,
                                   uint32_t index,
                                   struct kvlift_pool **pool);

/**
 * Makes a peer lost now: its requests in flight soon fail with `KVLIFT_ERR_PEER`, and so do new
 * ones. It does not stop that peer from using our pools.
 *
 * Ownership: borrows `peer`; the caller still releases it and its pools.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_peer_remove(const struct kvlift_peer *peer);

/**
 * Releases a peer handle. The connection is kept for later imports, until either context goes.
 *
 * Ownership: takes `peer`. NULL is ignored.
 * Threads: any; see "Freeing" above.
 * Errors: none.
 */
void kvlift_peer_release(struct kvlift_peer *peer);

/**
 * Makes any layout, from its planes.
 *
 * Ownership: the caller releases `*layout`. `config` and its arrays are copied.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OVERLAP` if two cells share a byte; `KVLIFT_ERR_OUT_OF_RANGE` for a plane that
 * leaves its allocation; `KVLIFT_ERR_INVALID_ARGUMENT` for a field outside its limits, or an
 * allocation with no plane.
 */
kvlift_status kvlift_layout_from_planes(const struct kvlift_planes_config *config,
                                        struct kvlift_layout **layout);

/**
 * Reports one plane of a layout, however that was made. An axis of one has stride 0.
 *
 * Ownership: borrows `layout`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a layer or role that the layout lacks.
 */
kvlift_status kvlift_layout_get_plane(const struct kvlift_layout *layout,
                                      uint32_t layer,
                                      uint32_t role,
                                      struct kvlift_plane *plane);

/**
 * Binds a layout to memories: one for each of its allocations, all of one context and storage.
 *
 * Ownership: the caller releases `*pool`, which keeps the layout and the memories alive.
 * Threads: any.
 * Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a wrong `count`, or a memory that is too small,
 * unregistered or unlike the first; `KVLIFT_ERR_OVERLAP` if two of them share used bytes;
 * `KVLIFT_ERR_UNSUPPORTED` if they are in different files; `KVLIFT_ERR_OUT_OF_RANGE` for too many pools.
 */
kvlift_status kvlift_pool_new(const struct kvlift_layout *layout,
                              struct kvlift_memory *const *memories,
                              size_t count,
                              struct kvlift_pool **pool);

/**
 * Allocates what a layout needs, as `kvlift_memory_allocate` does, and binds the layout to it.
 *
 * Ownership: the caller releases `*pool`. Its memory is freed once no handle or work uses it.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_MEMORY`; `KVLIFT_ERR_CUDA_UNAVAILABLE`.
 */
kvlift_status kvlift_pool_allocate(const struct kvlift_context *context,
                                   const struct kvlift_layout *layout,
                                   int32_t storage,
                                   struct kvlift_pool **pool);

/**
 * Releases a pool handle. Transfers in flight go on, and keep the pool alive.
 *
 * Ownership: takes `pool`. NULL is ignored.
 * Threads: any; see "Freeing" above.
 * Errors: none.
 */
void kvlift_pool_release(struct kvlift_pool *pool);

/**
 * Gives a new handle to a pool's layout.
 *
 * Ownership: the caller releases `*layout`.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_pool_get_layout(const struct kvlift_pool *pool, struct kvlift_layout **layout);

/**
 * Gives a new handle to the memory behind one of the layout's allocations.
 *
 * Ownership: the caller releases `*memory`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE` unless `allocation` is below `num_allocations`;
 * `KVLIFT_ERR_UNSUPPORTED` for a remote pool.
 */
kvlift_status kvlift_pool_get_memory(const struct kvlift_pool *pool,
                                     uint32_t allocation,
                                     struct kvlift_memory **memory);

/**
 * Reports the address and size of one block's share of one layer and role.
 *
 * Ownership: the view is valid while the pool's memory is.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block, layer or role that the pool lacks;
 * `KVLIFT_ERR_UNSUPPORTED` for a file or remote pool, or a region that is not contiguous.
 */
kvlift_status kvlift_pool_get_region(const struct kvlift_pool *pool,
                                     uint32_t block,
                                     uint32_t layer,
                                     uint32_t role,
                                     struct kvlift_view *view);

/**
 * Reports the address and size of a whole block, padding left out.
 *
 * Ownership: the view is valid while the pool's memory is.
 * Threads: any.
 * Errors: `KVLIFT_ERR_UNSUPPORTED` if the block is not contiguous, or is in a file or remote;
 * `KVLIFT_ERR_OUT_OF_RANGE`.
 */
kvlift_status kvlift_pool_get_block(const struct kvlift_pool *pool,
                                    uint32_t block,
                                    struct kvlift_view *view);

/**
 * Reports a block's descriptor.
 *
 * Ownership: borrows `pool`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block that the pool lacks.
 */
kvlift_status kvlift_pool_get_descriptor(const struct kvlift_pool *pool,
                                         uint32_t block,
                                         struct kvlift_block_descriptor *descriptor);

/**
 * Sets the id that descriptors report for this pool. By default it is unique within the context.
 *
 * Ownership: borrows `pool`.
 * Threads: any.
 * Errors: only the common ones.
 */
kvlift_status kvlift_pool_set_block_set_id(const struct kvlift_pool *pool, uint64_t block_set_id);

/**
 * Reads preferences from JSON such as {"gpu_method": "staged"}. A missing field takes its default.
 *
 * Ownership: borrows `json`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_BAD_FORMAT` for malformed JSON, or an unknown field or value.
 */
kvlift_status kvlift_preferences_from_json(const char *json,
                                           struct kvlift_preferences *preferences);

/**
 * Prints preferences as JSON.
 *
 * Ownership: the caller frees `*json` with `kvlift_string_release`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a field that is not one of its allowed values.
 */
kvlift_status kvlift_preferences_to_json(const struct kvlift_preferences *preferences, char **json);

/**
 * Makes the layout that a runtime uses, by a name such as "trtllm.hnd" or "vllm.packed.nhd".
 *
 * Ownership: the caller releases `*layout`. `config` is copied.
 * Threads: any.
 * Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a field outside its limits, or an unknown name; then the
 * message lists the known ones.
 */
kvlift_status kvlift_layout_from_preset(const char *preset,
                                        const struct kvlift_preset_config *config,
                                        struct kvlift_layout **layout);

/**
 * Returns the name of a preset. Later releases may number them differently.
 *
 * Ownership: a static string.
 * Threads: any.
 * Errors: none; an index past the last gives NULL.
 */
const char *kvlift_preset_name(size_t index);

/**
 * Reports, without waiting, whether a request has ended (`*done` is true) or is still running.
 *
 * Ownership: borrows `request`.
 * Threads: any, also while others wait.
 * Errors: the request's own status and message, if it has failed. `*done` is then true all the same.
 */
kvlift_status kvlift_request_poll(const struct kvlift_request *request,
                                  bool *done);

/**
 * Waits up to `timeout_ns` for a request to end: 0 only looks, and `KVLIFT_FOREVER` has no limit.
 *
 * Ownership: borrows `request`; the caller still releases it.
 * Threads: several may wait on one request at once, and all get the same result.
 * Errors: `KVLIFT_ERR_TIMEOUT` if it is still running: it is not cancelled, so leave its blocks
 * alone. Otherwise the request's own status and message, if it has failed.
 */
kvlift_status kvlift_request_wait(const struct kvlift_request *request, uint64_t timeout_ns);

/**
 * Makes later work on `stream` wait for a request to end, and does not block the host. The stream
 * goes on after a failure too, so check the request before trusting what it computed.
 * If NIXL touches device memory for the request (`allow_gpu_rdma`), this waits on the host instead.
 *
 * Ownership: borrows `request`, which may be released at once.
 * Threads: any.
 * Errors: `KVLIFT_ERR_CUDA_UNAVAILABLE`; `KVLIFT_ERR_UNSUPPORTED` for a stream under graph capture.
 */
kvlift_status kvlift_stream_wait_request(kvlift_stream stream,
                                         const struct kvlift_request *request);

/**
 * Has `callback` called once when the request ends, or soon if it has ended.
 *
 * Ownership: borrows `request`, which may be released at once; `user_data` is used until the call.
 * Threads: any. A context's callbacks run one at a time on a thread of their own, which no
 * transfer waits for: they may call kvlift and CUDA, and release any handle.
 * Errors: `KVLIFT_ERR_BUSY` if the context has 1,048,576 callbacks still to run. After any error
 * the callback is never called.
 */
kvlift_status kvlift_request_add_callback(const struct kvlift_request *request,
                                          kvlift_request_callback callback,
                                          void *user_data);

/**
 * Gives a descriptor that becomes readable when the request ends, for `poll` or `epoll`.
 *
 * Ownership: the handle's, and closed by its release. Do not read or close it.
 * Threads: any; every call gives the same descriptor.
 * Errors: `KVLIFT_ERR_SYSTEM` if the process has no descriptor to spare.
 */
kvlift_status kvlift_request_get_fd(const struct kvlift_request *request, int *fd);

/**
 * Stops the copies, hashes, reads, writes and chunks for a peer that have not begun, and returns at once.
 * A pull also stops waiting for its peer. Wait for the request as
 * usual: it fails with `KVLIFT_ERR_CANCELLED` if anything was left out, and ends no sooner than its
 * stream reaches it. Work that is queued on the GPU cannot be stopped.
 *
 * Ownership: borrows `request`.
 * Threads: any, also while others wait.
 * Errors: only the common ones; cancelling a request that has ended does nothing.
 */
kvlift_status kvlift_request_cancel(const struct kvlift_request *request);

/**
 * Reports the digests of a `kvlift_checksum_async`, or of a transfer with `KVLIFT_FLAG_KEEP_DIGESTS`:
 * one for each block that it hashed. It does so after a failure too; a block that did not arrive whole has zeros.
 *
 * Ownership: `*digests` is the handle's, and valid until its release.
 * Threads: any.
 * Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running; `KVLIFT_ERR_UNSUPPORTED` if it keeps none.
 */
kvlift_status kvlift_request_get_digests(const struct kvlift_request *request,
                                         const struct kvlift_digest **digests,
                                         size_t *count);

/**
 * Reports which blocks did not arrive intact, as ascending indices into the source's `ids`, or with
 * `KVLIFT_FLAG_HASH_DESTINATION` the destination's. Every other block did. After an I/O failure or a mismatch the list is exact; after any other failure
 * it may name more blocks than were harmed. After a success it is empty.
 *
 * Ownership: `*indices` is the handle's, and valid until its release.
 * Threads: any.
 * Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running.
 */
kvlift_status kvlift_request_get_bad_blocks(const struct kvlift_request *request,
                                            const uint32_t **indices,
                                            size_t *count);

/**
 * Reports those of the bad blocks that may still be written: a push's, in the peer's pool, or a pull's
 * that had `KVLIFT_FLAG_PEER_IN_PLACE`. Do not reuse the blocks that their tokens go to. The list becomes
 * empty once the peer has answered after all, or its connection is gone.
 *
 * Ownership: `*indices` is the handle's, and valid until its release.
 * Threads: any.
 * Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running.
 */
kvlift_status kvlift_request_get_unsettled_blocks(const struct kvlift_request *request,
                                                  const uint32_t **indices,
                                                  size_t *count);

/**
 * Releases a request handle. This neither cancels the work nor waits for it.
 *
 * Ownership: takes `request`. NULL is ignored.
 * Threads: any; see "Freeing" above.
 * Errors: none.
 */
void kvlift_request_release(struct kvlift_request *request);

/**
 * Reports what `kvlift_transfer` would do with the same arguments, and moves nothing.
 *
 * Ownership: borrows everything.
 * Threads: any.
 * Errors: those with which `kvlift_transfer` would refuse the blocks and options.
 */
kvlift_status kvlift_route(const struct kvlift_blocks *src,
                           const struct kvlift_blocks *dst,
                           const struct kvlift_transfer_options *options,
                           struct kvlift_route_info *info);

/**
 * Returns a strategy's name, such as "cuda_async_h2d".
 *
 * Ownership: a static string.
 * Threads: any.
 * Errors: none; a number that is no strategy gives "unknown".
 */
const char *kvlift_strategy_name(int32_t strategy);

/**
 * Returns a method's name, such as "copy_engine".
 *
 * Ownership: a static string.
 * Threads: any.
 * Errors: none; a number that is no method gives "unknown".
 */
const char *kvlift_method_name(int32_t method);

/**
 * Reports which of a model's layers and KV heads a rank holds. MLA has one KV head.
 *
 * Ownership: borrows `shard`.
 * Threads: any.
 * Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a rank outside the arrangement;
 * `KVLIFT_ERR_INVALID_ARGUMENT` if the arrangement does not fit the model.
 */
kvlift_status kvlift_shard_get_share(uint32_t num_layers,
                                     uint32_t num_kv_heads,
                                     const struct kvlift_shard *shard,
                                     struct kvlift_share *share);

/**
 * Reports what `src` owes `dst`, as the ranges to select in each one's own pool. They are empty if it
 * owes nothing. Over all of `src`'s ranks, `dst` gets each layer and head once, also from replicas.
 *
 * Ownership: borrows both shards.
 * Threads: any.
 * Errors: as `kvlift_shard_get_share`.
 */
kvlift_status kvlift_shard_get_owed(uint32_t num_layers,
                                    uint32_t num_kv_heads,
                                    const struct kvlift_shard *src,
                                    const struct kvlift_shard *dst,
                                    struct kvlift_share *in_src,
                                    struct kvlift_share *in_dst);

/**
 * Returns the message of this thread's last failed call, or "" if none has failed.
 *
 * Ownership: kvlift's; valid until this thread's next failed call.
 * Threads: each has its own message.
 * Errors: none; never NULL.
 */
const char *kvlift_last_error(void);

/**
 * Returns a status's name, such as "KVLIFT_ERR_OVERLAP".
 *
 * Ownership: a static string.
 * Threads: any.
 * Errors: none; a number that is no status gives "unknown".
 */
const char *kvlift_status_name(kvlift_status status);

/**
 * Returns the loaded library's version, as "major.minor.patch".
 *
 * Ownership: a static string.
 * Threads: any.
 * Errors: none.
 */
const char *kvlift_version(void);

/**
 * Frees a string that a `*_to_json` function returned.
 *
 * Ownership: takes `string`, unchanged since it was returned. NULL is ignored.
 * Threads: any.
 * Errors: none.
 */
void kvlift_string_release(char *string);

/**
 * Makes a layout from tensors that agree on blocks, layers, tokens and heads. Each brings the next
 * roles: give keys and values first, and then scales.
 *
 * Ownership: the caller releases `*layout`. The tensors are copied.
 * Threads: any.
 * Errors: `KVLIFT_ERR_SHAPE_MISMATCH` if they disagree; `KVLIFT_ERR_UNSUPPORTED` unless D has stride
 * 1; those of `kvlift_layout_from_planes`.
 */
kvlift_status kvlift_layout_from_tensors(const struct kvlift_tensor *tensors,
                                         size_t count,
                                         struct kvlift_layout **layout);

/**
 * Copies `src` to `dst`, which select equally many layers, roles, tokens and heads, of equal size.
 *
 * Between system and device memory, or with `force_blocking`, the transfer has ended when this
 * returns. Otherwise it may go on: until it ends, do not write `src` or touch `dst`, except from
 * later work on a stream given with `KVLIFT_FLAG_STREAM`. A failure once bytes are moving is the
 * request's, also on a blocking route: it lets the stream go on. Its bad blocks then hold their old
 * bytes, zeros or parts of their own source, and it writes no more to this process's memory.
 *
 * Ownership: the caller releases `*request`. With a NULL `request`, a blocking route returns its
 * failure, and any other's reaches only the log callback and the counters. The ids and `options`
 * are copied; NULL `options` gives the defaults.
 * Threads: any. As in CUDA, this may block while the stream's queue is full.
 * Errors: `KVLIFT_ERR_PEER` for a peer that is lost; `KVLIFT_ERR_UNSUPPORTED` for two remote pools;
 * `KVLIFT_ERR_OUT_OF_RANGE`; `KVLIFT_ERR_SHAPE_MISMATCH`; `KVLIFT_ERR_OVERLAP` if `dst`
 * names a block twice or overlaps `src`; `KVLIFT_ERR_UNSUPPORTED` for a stream under graph capture;
 * `KVLIFT_ERR_CUDA_UNAVAILABLE` for a stream with no driver; `KVLIFT_ERR_IO` for a file that is
 * not open that way; `KVLIFT_ERR_BUSY` or `KVLIFT_ERR_OUT_OF_MEMORY` for lack of staging. None of
 * those changes a byte. `KVLIFT_ERR_CUDA` may. After any error nothing is in flight.
 */
kvlift_status kvlift_transfer(const struct kvlift_blocks *src,
                              const struct kvlift_blocks *dst,
                              const struct kvlift_transfer_options *options,
                              struct kvlift_request **request);

/**
 * Writes a pattern to the selected bytes. It runs and ends as a transfer does, on any local storage.
 *
 * Ownership: as `kvlift_transfer`. NULL `options` writes zeros.
 * Threads: as `kvlift_transfer`.
 * Errors: as `kvlift_transfer`.
 */
kvlift_status kvlift_fill(const struct kvlift_blocks *blocks,
                          const struct kvlift_fill_options *options,
                          struct kvlift_request **request);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

/* The version of this header; kvlift_version gives the library's. */
#define KVLIFT_VERSION_MAJOR 0
#define KVLIFT_VERSION_MINOR 2
#define KVLIFT_VERSION_PATCH 0

#define KVLIFT_BLOCK_DESCRIPTOR_INIT {sizeof(kvlift_block_descriptor), 0, 0, 0, 0, 0}
#define KVLIFT_CHECKSUM_OPTIONS_INIT {sizeof(kvlift_checksum_options), 0, NULL}
#define KVLIFT_CONTEXT_INFO_INIT {sizeof(kvlift_context_info), 0, 0, 0, 0, 0, 0, 0}
#define KVLIFT_CONTEXT_OPTIONS_INIT {sizeof(kvlift_context_options), 0, 0, 0, 0, 0, NULL, NULL}
#define KVLIFT_COUNTERS_INIT {sizeof(kvlift_counters), 0, 0, 0, 0, 0, 0}
#define KVLIFT_FILL_OPTIONS_INIT {sizeof(kvlift_fill_options), 0, NULL, 0, 0}
#define KVLIFT_GPU_INFO_INIT {sizeof(kvlift_gpu_info), 0, NULL, 0, 0, 0, 0, 0, 0}
#define KVLIFT_LAYOUT_CONFIG_INIT {sizeof(kvlift_layout_config), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
#define KVLIFT_LAYOUT_INFO_INIT {sizeof(kvlift_layout_info), 0, 0, 0, 0, 0, 0, 0, 0}
#define KVLIFT_MEMORY_INFO_INIT {sizeof(kvlift_memory_info), 0, NULL, 0, 0}
#define KVLIFT_NIXL_OPTIONS_INIT {sizeof(kvlift_nixl_options), 0, NULL, NULL, 0}
#define KVLIFT_PEER_INFO_INIT {sizeof(kvlift_peer_info), 0, 0, NULL, 0, 0}
#define KVLIFT_PLANES_CONFIG_INIT {sizeof(kvlift_planes_config), 0, 0, 0, 0, 0, NULL, NULL, 0, 0}
#define KVLIFT_PREFERENCES_INIT {sizeof(kvlift_preferences), 0, 0, 0, 0, 0}
#define KVLIFT_PRESET_CONFIG_INIT {sizeof(kvlift_preset_config), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
#define KVLIFT_ROUTE_INFO_INIT {sizeof(kvlift_route_info), 0, 0, 0, 0, 0, 0, 0}
#define KVLIFT_SHARD_INIT {sizeof(kvlift_shard), 0, 0, 0, NULL, 0, 0}
#define KVLIFT_TENSOR_INIT {sizeof(kvlift_tensor), 0, NULL, NULL, NULL, 0, 0, 0, 0, 0}
#define KVLIFT_TRANSFER_OPTIONS_INIT {sizeof(kvlift_transfer_options), 0, NULL, NULL, 0, 0, NULL, NULL, NULL, 0, 0}
