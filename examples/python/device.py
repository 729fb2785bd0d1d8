"""The CPU or the GPU: settings that make it repeatable, its streams, and its clock."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from failure import Failure


def prepare(device: str) -> str:
    """Makes every process choose the same, deterministic kernels. Returns what else they depend on."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    # Filling every new tensor would make recomputing look slower than it is.
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.set_grad_enabled(False)
    if device == "cpu":
        return f"PyTorch {torch.__version__} on the CPU ({torch.backends.cpu.get_cpu_capability()})"
    if not torch.cuda.is_available():
        raise Failure(f"--device is cuda, but PyTorch {torch.__version__} finds no GPU")
    # cuDNN picks an attention plan for each sequence length; PyTorch's own kernels are fixed.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"


def streams(device: str, names: Sequence[str]) -> Sequence[str]:
    """The streams to run on in turn. The CPU has one turn."""
    return names if device == "cuda" else ["cpu"]


@contextmanager
def turn(name: str) -> Iterator[None]:
    """Makes a stream of `streams` the current one. It follows the default stream's work, and vice versa."""
    if name == "cpu":
        yield
        return
    default = torch.cuda.default_stream()
    stream = default if name == "default" else torch.cuda.Stream()
    stream.wait_stream(default)
    with torch.cuda.stream(stream):
        print(f"on the {name} stream, whose handle is {torch.cuda.current_stream().cuda_stream:#x}")
        yield
    default.wait_stream(stream)


def seconds(device: str, work: Callable[[], object]) -> float:
    """The time from an idle device, through `work`, to an idle device."""
    if device == "cuda":
        torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def describe_memory(tensor: torch.Tensor) -> str:
    if not tensor.is_cuda:
        return "system memory"
    native = torch.cuda.get_allocator_backend() == "native"
    for segment in torch.cuda.memory_snapshot() if native else []:
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]:
            kind = "expandable" if segment.get("is_expandable") else "plain"
            return f"{kind} segments of PyTorch's allocator"
    return "device memory"
