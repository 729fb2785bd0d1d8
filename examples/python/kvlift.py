"""The part of kvlift.h that the example needs, through ctypes. It imports only the standard library."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SONAME = "libkvlift.so.0"

# Each integer is the header's constant of that name, after KVLIFT_.
OK = 0
ERR_DIGEST_MISMATCH = 14
STORAGE_SYSTEM = 1
STORAGE_DEVICE = 3
OPEN_CREATE = 0
OPEN_READ_ONLY = 2
LAYOUT_FULLY_CONTIGUOUS = 0
HEAD_ORDER_HND = 1
DTYPE_F32 = 1
DTYPE_F16 = 2
DTYPE_BF16 = 3
FLAG_STREAM = 1
FLAG_KEEP_DIGESTS = 8
FOREVER = 2**64 - 1


class Range(ctypes.Structure):
    _fields_ = (("start", c_uint32), ("end", c_uint32))


class Digest(ctypes.Structure):
    _fields_ = (("bytes", c_uint8 * 32),)


class View(ctypes.Structure):
    _fields_ = (("address", c_void_p), ("size", c_size_t))


class Blocks(ctypes.Structure):
    _fields_ = (
        ("pool", c_void_p),
        ("ids", POINTER(c_uint32)),
        ("count", c_size_t),
        ("layers", POINTER(Range)),
        ("roles", POINTER(Range)),
        ("tokens", POINTER(Range)),
        ("heads", POINTER(Range)),
    )


class SizedStruct(ctypes.Structure):
    """Starts as its _INIT macro leaves it: zero, but for struct_size."""

    def __init__(self, **fields: object) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class LayoutConfig(SizedStruct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("kind", c_int32),
        ("num_blocks", c_uint32),
        ("num_layers", c_uint32),
        ("outer_dim", c_uint32),
        ("page_size", c_uint32),
        ("inner_dim", c_uint32),
        ("dtype_width_bytes", c_uint32),
        ("num_heads", c_uint32),
        ("head_order", c_int32),
        ("alignment", c_uint32),
        ("dtype", c_int32),
    )


class Tensor(SizedStruct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("element_bytes", c_uint32),
        ("axes", c_char_p),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_uint64),
        ("allocation", c_uint32),
        ("dtype", c_int32),
        ("tokens_per_cell", c_uint32),
        ("reserved", c_uint32),
        ("layer_mask", POINTER(c_uint8)),
        ("layer_mask_size", c_size_t),
    )


class TransferOptions(SizedStruct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("flags", c_uint32),
        ("stream", c_void_p),
        ("preferences", c_void_p),
        ("priority", c_int32),
        ("reserved", c_uint32),
        ("digests_out", POINTER(Digest)),
        ("expected_digests", POINTER(Digest)),
        ("notification", c_void_p),
        ("notification_size", c_size_t),
        ("peer_timeout_ns", c_uint64),
        ("after", c_void_p),
    )


class RouteInfo(SizedStruct):
    _fields_ = (
        ("struct_size", c_uint32),
        ("strategy", c_int32),
        ("method", c_int32),
        ("hops", c_uint32),
        ("blocking", c_uint32),
        ("direct_io", c_uint32),
        ("bytes", c_uint64),
        ("runs", c_uint64),
    )


_OUT = POINTER(c_void_p)

# The result, and then the arguments, of each function after kvlift_. Handles are c_void_p.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "context_new": (c_int32, c_void_p, _OUT),
    "context_release": (None, c_void_p),
    "last_error": (c_char_p,),
    "layout_from_json": (c_int32, c_char_p, _OUT),
    "layout_from_tensors": (c_int32, POINTER(Tensor), c_size_t, _OUT),
    "layout_new": (c_int32, POINTER(LayoutConfig), _OUT),
    "layout_release": (None, c_void_p),
    "layout_to_json": (c_int32, c_void_p, POINTER(c_char_p)),
    "method_name": (c_char_p, c_int32),
    "pool_open_file": (c_int32, c_void_p, c_void_p, c_char_p, c_int32, _OUT),
    "pool_register": (c_int32, c_void_p, c_void_p, c_int32, POINTER(View), c_size_t, _OUT),
    "pool_release": (None, c_void_p),
    "pool_sync": (c_int32, c_void_p),
    "pool_unregister": (c_int32, c_void_p, c_uint64),
    "request_get_bad_blocks": (c_int32, c_void_p, POINTER(POINTER(c_uint32)), POINTER(c_size_t)),
    "request_get_digests": (c_int32, c_void_p, POINTER(POINTER(Digest)), POINTER(c_size_t)),
    "request_release": (None, c_void_p),
    "request_wait": (c_int32, c_void_p, c_uint64),
    "route": (c_int32, POINTER(Blocks), POINTER(Blocks), POINTER(TransferOptions), POINTER(RouteInfo)),
    "status_name": (c_char_p, c_int32),
    "string_release": (None, c_char_p),
    "transfer": (c_int32, POINTER(Blocks), POINTER(Blocks), POINTER(TransferOptions), _OUT),
}


class Error(Exception):
    """A failed call or transfer. `bad_blocks` are indices into a failed transfer's source ids."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.bad_blocks: list[int] = []


class Library:
    """libkvlift from `path`, or else from the loader's search. Raises OSError if it is not there."""

    def __init__(self, path: Path | None = None) -> None:
        library = ctypes.CDLL(str(path.absolute()) if path else SONAME)
        self._functions = {}
        for name, (result, *arguments) in PROTOTYPES.items():
            try:
                function = library[f"kvlift_{name}"]
            except AttributeError as error:
                raise OSError(str(error)) from None
            function.restype, function.argtypes = result, arguments
            self._functions[name] = function

    def call(self, name: str, *arguments: object) -> Any:
        return self._functions[name](*arguments)

    def check(self, name: str, *arguments: object) -> None:
        """Calls a function that returns a status, and raises its failure."""
        status = self.call(name, *arguments)
        if status != OK:
            message = self.call("last_error").decode(errors="replace")
            raise Error(status, f"{self.call('status_name', status).decode()}: {message}")

    @contextmanager
    def handle(self, kind: str, name: str, *arguments: object) -> Iterator[c_void_p]:
        """Holds the handle of that `kind` which a function gives through its last argument."""
        handle = c_void_p()
        self.check(name, *arguments, byref(handle))
        try:
            yield handle
        finally:
            self.call(f"{kind}_release", handle)
            handle.value = None  # kvlift refuses a later use, since it refuses NULL.

    def layout_json(self, layout: c_void_p) -> str:
        text = c_char_p()
        self.check("layout_to_json", layout, byref(text))
        try:
            return ctypes.string_at(text).decode()
        finally:
            self.call("string_release", text)


def tensor(axes: str, shape: Sequence[int], strides: Sequence[int], element_bytes: int, dtype: int) -> Tensor:
    """Describes a tensor to kvlift_layout_from_tensors. Strides count elements, as PyTorch's do."""
    rank = len(axes.replace("|", ""))
    if not len(shape) == len(strides) == rank:
        raise ValueError(f"{axes} has {rank} axes, but {len(shape)} sizes and {len(strides)} strides")
    return Tensor(
        axes=axes.encode(),
        shape=(c_int64 * rank)(*shape),
        strides=(c_int64 * rank)(*strides),
        element_bytes=element_bytes,
        dtype=dtype,
    )


def blocks(pool: c_void_p, ids: Sequence[int], tokens: int) -> Blocks:
    """Selects the first `tokens` tokens of those blocks, taken end to end."""
    return Blocks(
        pool=pool, ids=(c_uint32 * len(ids))(*ids), count=len(ids), tokens=ctypes.pointer(Range(0, tokens))
    )


@dataclass(frozen=True)
class Request:
    """A transfer in progress."""

    _library: Library
    _handle: c_void_p

    def wait(self) -> list[bytes]:
        """Waits on the host. Returns each source block's digest, or raises the transfer's failure."""
        try:
            self._library.check("request_wait", self._handle, FOREVER)
        except Error as error:
            indices, count = POINTER(c_uint32)(), c_size_t()
            self._library.check("request_get_bad_blocks", self._handle, byref(indices), byref(count))
            error.bad_blocks = indices[: count.value]
            raise
        digests, count = POINTER(Digest)(), c_size_t()
        self._library.check("request_get_digests", self._handle, byref(digests), byref(count))
        return [bytes(digest) for digest in digests[: count.value]]


@dataclass(frozen=True)
class Context:
    """A kvlift_context on the first GPU, if it comes to need one."""

    library: Library
    _handle: c_void_p

    @contextmanager
    def register(self, layout: c_void_p, storage: int, views: Sequence[View]) -> Iterator[c_void_p]:
        """Lends memory to kvlift as a pool. Leaving waits for its transfers, after which it may be freed."""
        array = (View * len(views))(*views)
        with self.library.handle(
            "pool", "pool_register", self._handle, layout, storage, array, len(array)
        ) as pool:
            try:
                yield pool
            finally:
                self.library.check("pool_unregister", pool, FOREVER)

    @contextmanager
    def file_pool(self, layout: c_void_p, path: Path, mode: int) -> Iterator[c_void_p]:
        name = os.fsencode(path)
        with self.library.handle("pool", "pool_open_file", self._handle, layout, name, mode) as pool:
            yield pool

    def route(self, src: Blocks, dst: Blocks) -> RouteInfo:
        info = RouteInfo()
        self.library.check("route", src, dst, None, info)
        return info

    @contextmanager
    def transfer(
        self, src: Blocks, dst: Blocks, stream: int | None = None, expected: Sequence[bytes] | None = None
    ) -> Iterator[Request]:
        """Starts a transfer with digests. Leaving waits for it, and raises its failure.

        `stream` is a cudaStream_t, where 0 is the default stream, or None to order it with nothing.
        """
        options = TransferOptions(flags=FLAG_KEEP_DIGESTS)
        if stream is not None:
            options.flags, options.stream = options.flags | FLAG_STREAM, stream
        if expected is not None:
            if [len(digest) for digest in expected] != [ctypes.sizeof(Digest)] * src.count:
                raise ValueError(f"expected must be {src.count} digests of {ctypes.sizeof(Digest)} bytes")
            options.expected_digests = (Digest * src.count).from_buffer_copy(b"".join(expected))
        with self.library.handle("request", "transfer", src, dst, options) as handle:
            request = Request(self.library, handle)
            try:
                yield request
            finally:
                # Also after an exception: the blocks are in use until the request ends.
                self.library.call("request_wait", handle, FOREVER)
            request.wait()


@contextmanager
def context(library: Library) -> Iterator[Context]:
    with library.handle("context", "context_new", None) as handle:
        yield Context(library, handle)
