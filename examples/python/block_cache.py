"""A transformers cache that kvlift reads and writes in place.

The default cache moves to new tensors at every step, and they end in the middle of a block. This one
stays at its addresses and holds whole blocks. Attention therefore sees the same strides whether the
cache was computed or loaded, and so runs the same kernels.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_void_p
from dataclasses import dataclass

import torch
from transformers.cache_utils import Cache, DynamicLayer

import kvlift

PAGE_SIZE = 16
DTYPES = {torch.float32: kvlift.DTYPE_F32, torch.float16: kvlift.DTYPE_F16, torch.bfloat16: kvlift.DTYPE_BF16}


def block_count(tokens: int) -> int:
    return -(-tokens // PAGE_SIZE)


class Layer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values, as the first tokens of a [role][head][token][element] tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__()
        self.tensor = tensor
        self.dtype, self.device, self.is_initialized = tensor.dtype, tensor.device, True
        self.set_length(0)

    def set_length(self, tokens: int) -> None:
        self.keys, self.values = self.tensor[:1, :, :tokens], self.tensor[1:, :, :tokens]

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_args: object, **_kwargs: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start = self.get_seq_length()
        self.set_length(start + keys.shape[-2])
        self.keys[:, :, start:] = keys
        self.values[:, :, start:] = values
        return self.keys, self.values


class BlockCache(Cache):  # type: ignore[misc]
    """Room for one sequence of `tokens` tokens, in a tensor a layer from PyTorch's allocator."""

    def __init__(
        self, layers: int, heads: int, head_size: int, tokens: int, dtype: torch.dtype, device: str
    ) -> None:
        shape = (2, heads, block_count(tokens) * PAGE_SIZE, head_size)
        self.tensors = [torch.zeros(shape, dtype=dtype, device=device) for _ in range(layers)]
        super().__init__(layers=[Layer(tensor) for tensor in self.tensors])

    def set_length(self, tokens: int) -> None:
        for layer in self.layers:
            layer.set_length(tokens)

    def erase(self) -> None:
        for tensor in self.tensors:
            tensor.zero_()
        self.set_length(0)

    def describe(self) -> kvlift.Tensor:
        """The tensors' shapes and strides, with the token axis cut into blocks."""
        view = self.tensors[0].unflatten(2, (-1, PAGE_SIZE))
        shape, strides = (len(self.tensors), *view.shape), (0, *view.stride())
        return kvlift.tensor("L|FHBTD", shape, strides, view.element_size(), DTYPES[view.dtype])

    def file_layout(self, tokens: int) -> kvlift.LayoutConfig:
        """A layout for the first `tokens` tokens on disk, where each block is one aligned piece."""
        first = self.tensors[0]
        roles, heads, _, head_size = first.shape
        return kvlift.LayoutConfig(
            kind=kvlift.LAYOUT_FULLY_CONTIGUOUS,
            num_blocks=block_count(tokens),
            num_layers=len(self.tensors),
            outer_dim=roles,
            page_size=PAGE_SIZE,
            inner_dim=heads * head_size,
            dtype_width_bytes=first.element_size(),
            num_heads=heads,
            head_order=kvlift.HEAD_ORDER_HND,
            alignment=4096,
            dtype=DTYPES[first.dtype],
        )


@dataclass(frozen=True)
class Mover:
    """Moves the first `tokens` tokens of a registered cache to or from a file pool.

    Inside `with offload(...)` or `with load(...)`, the model may go on at once. Leaving waits for the
    transfer and raises its failure, so trust nothing that was computed until then.
    """

    context: kvlift.Context
    cache: BlockCache
    pool: c_void_p
    tokens: int

    def select(self, pool: c_void_p) -> kvlift.Blocks:
        return kvlift.blocks(pool, range(block_count(self.tokens)), self.tokens)

    @contextmanager
    def offload(self, file: c_void_p) -> Iterator[kvlift.Request]:
        with self._transfer(self.pool, file, None) as request:
            yield request

    @contextmanager
    def load(self, file: c_void_p, digests: Sequence[bytes]) -> Iterator[None]:
        with self._transfer(file, self.pool, digests):
            self.cache.set_length(self.tokens)
            yield

    @contextmanager
    def _transfer(
        self, src: c_void_p, dst: c_void_p, expected: Sequence[bytes] | None
    ) -> Iterator[kvlift.Request]:
        stream = torch.cuda.current_stream().cuda_stream if self.cache.tensors[0].is_cuda else None
        with self.context.transfer(self.select(src), self.select(dst), stream, expected) as request:
            if stream is None:
                request.wait()  # On the CPU, no stream holds the model back.
            yield request


@contextmanager
def register(context: kvlift.Context, cache: BlockCache, tokens: int) -> Iterator[Mover]:
    """Lends the cache's tensors to kvlift, and keeps them alive until they have been unregistered."""
    storage = kvlift.STORAGE_DEVICE if cache.tensors[0].is_cuda else kvlift.STORAGE_SYSTEM
    views = [kvlift.View(tensor.data_ptr(), tensor.nbytes) for tensor in cache.tensors]
    with (
        context.library.handle("layout", "layout_from_tensors", cache.describe(), 1) as layout,
        context.register(layout, storage, views) as pool,
    ):
        yield Mover(context, cache, pool, tokens)
