"""Compiles CUDA sources to the PTX committed beside them, with NVRTC from its Python package."""

import argparse
import ctypes
import sys
import sysconfig
from pathlib import Path

OPTIONS = [b"--gpu-architecture=compute_75", b"--std=c++17"]


def load_nvrtc() -> ctypes.CDLL:
    folder = Path(sysconfig.get_path("purelib"), "nvidia", "cuda_nvrtc", "lib")
    # NVRTC opens this one by name, which finds it only if it is loaded already.
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.0"))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def read_output(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def compile_to_ptx(nvrtc: ctypes.CDLL, source: Path) -> str:
    """Exits on a warning as well as on an error."""
    program = ctypes.c_void_p()
    name = source.name.encode()
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), name, 0, None, None)
    words = [*OPTIONS, b"--include-path=" + bytes(source.parent)]
    options = (ctypes.c_char_p * len(words))(*words)
    status = status or nvrtc.nvrtcCompileProgram(program, len(words), options)
    log = read_output(nvrtc, program, "ProgramLog")
    if status or log.strip():
        sys.exit(f"{source}: NVRTC status {status}\n{log}")
    return read_output(nvrtc, program, "PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--write", action="store_true", help="rewrite the PTX files")
    mode.add_argument("--check", action="store_true", help="fail if a PTX file is out of date")
    parser.add_argument("sources", nargs="+", type=Path)
    arguments = parser.parse_args()
    nvrtc = load_nvrtc()
    for source in arguments.sources:
        ptx, target = compile_to_ptx(nvrtc, source), source.with_suffix(".ptx")
        if arguments.write:
            target.write_text(ptx)
        elif target.read_text() != ptx:
            sys.exit(f"{target} is out of date: run scripts/generate")


if __name__ == "__main__":
    main()
