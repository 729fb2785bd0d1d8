"""Tests the ctypes module against an installed kvlift. It needs a C compiler, and no PyTorch.

Usage: test_kvlift.py PREFIX [options of unittest]
"""

import ctypes
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import kvlift
import store
from failure import Failure

C_SCALARS: dict[object, str] = {
    None: "void",
    ctypes.c_int32: "int32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint8: "uint8_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_char_p: "char*",
    ctypes.c_void_p: "void*",
}

# The header's types that ctypes does not tell from another.
C_SYNONYMS = {
    r"\b(const|struct)\b": "",
    r"\bkvlift_(context|context_options|layout|memory|pool|preferences|request)\b": "void",
    r"\bkvlift_status\b": "int32_t",
    r"\bkvlift_stream\b": "void*",
    r"\bsize_t\b": C_SCALARS[ctypes.c_size_t],
}


def c_type(kind: Any) -> str:
    if kind in C_SCALARS:
        return C_SCALARS[kind]
    if issubclass(kind, ctypes.Structure):
        return "kvlift" + re.sub("([A-Z])", r"_\1", kind.__name__).lower()
    return c_type(kind._type_) + ("" if issubclass(kind, ctypes.Array) else "*")


def structs() -> Iterator[Any]:
    for value in vars(kvlift).values():
        if isinstance(value, type) and issubclass(value, ctypes.Structure) and ctypes.sizeof(value):
            yield value


class Header(unittest.TestCase):
    def setUp(self) -> None:
        self.path = prefix / "include/kvlift.h"
        self.text = re.sub(r"/\*.*?\*/", "", self.path.read_text(), flags=re.DOTALL)
        for pattern, synonym in C_SYNONYMS.items():
            self.text = re.sub(pattern, synonym, self.text)

    def declarations(self, pattern: str) -> list[tuple[str, str]]:
        """The type and name of each declaration in the part of the header that matches."""
        match = re.search(pattern, self.text, flags=re.MULTILINE)
        assert match, f"kvlift.h has no {pattern}"
        found = re.findall(r"(\w+[\s*]+)(\w+)(?:\[\d+\])?[;,()]", match[1])
        return [("".join(kind.split()), name) for kind, name in found]

    def test_constants_sizes_and_offsets_are_the_compilers(self) -> None:
        facts = {f"KVLIFT_{name}": value for name, value in vars(kvlift).items() if isinstance(value, int)}
        for struct in structs():
            facts[f"sizeof({c_type(struct)})"] = ctypes.sizeof(struct)
            for field, _ in struct._fields_:
                facts[f"offsetof({c_type(struct)}, {field})"] = getattr(struct, field).offset
        source = "".join(f'_Static_assert({c} == {value}u, "{c}");\n' for c, value in facts.items())
        compiler = shlex.split(os.environ.get("CC", "cc"))
        command = [*compiler, "-std=c11", "-fsyntax-only", "-include", str(self.path), "-xc", "-"]
        result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_fields_have_the_headers_types(self) -> None:
        for struct in structs():
            ours = [(c_type(kind), name) for name, kind in struct._fields_]
            self.assertEqual(ours, self.declarations(rf"typedef\s+{c_type(struct)} {{([^}}]*)}}"))

    def test_functions_have_the_headers_types(self) -> None:
        for name, types in kvlift.PROTOTYPES.items():
            theirs = self.declarations(rf"^(.*\bkvlift_{name}\([^)]*\));")
            self.assertEqual([c_type(kind) for kind in types], [kind for kind, _ in theirs], name)


HEADS, BLOCKS, PAGE, CELL = 2, 4, 16, 64
TOKENS = BLOCKS * PAGE - 11
HEAD_BYTES = BLOCKS * PAGE * CELL
BLOCK_BYTES = HEADS * PAGE * CELL


class Transfers(unittest.TestCase):
    """Between a buffer of [head][token] cells and a file of whole blocks."""

    def setUp(self) -> None:
        stack = ExitStack()
        self.addCleanup(stack.close)
        self.library = kvlift.Library(next(prefix.glob(f"lib*/**/{kvlift.SONAME}")))
        self.context = stack.enter_context(kvlift.context(self.library))
        self.path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "blocks"
        self.contents = bytes(i % 251 + 1 for i in range(HEADS * HEAD_BYTES))
        self.buffer = (ctypes.c_char * len(self.contents)).from_buffer_copy(self.contents)

        shape, strides = (HEADS, BLOCKS, PAGE, CELL // 2), (HEAD_BYTES // 2, PAGE * CELL // 2, CELL // 2, 1)
        tensor = kvlift.tensor("HBTD", shape, strides, 2, kvlift.DTYPE_BF16)
        layout = stack.enter_context(self.library.handle("layout", "layout_from_tensors", tensor, 1))
        view = kvlift.View(ctypes.addressof(self.buffer), len(self.buffer))
        pool = stack.enter_context(self.context.register(layout, kvlift.STORAGE_SYSTEM, [view]))
        self.ours = kvlift.blocks(pool, range(BLOCKS), TOKENS)

        config = kvlift.LayoutConfig(
            num_blocks=BLOCKS,
            num_layers=1,
            outer_dim=1,
            page_size=PAGE,
            inner_dim=HEADS * CELL // 2,
            dtype_width_bytes=2,
            num_heads=HEADS,
        )
        self.layout = stack.enter_context(self.library.handle("layout", "layout_new", config))
        pool = stack.enter_context(self.context.file_pool(self.layout, self.path, kvlift.OPEN_CREATE))
        self.file = kvlift.blocks(pool, range(BLOCKS), TOKENS)
        with self.context.transfer(self.ours, self.file) as request:
            self.digests = request.wait()

    def test_a_load_restores_the_selected_tokens_alone(self) -> None:
        self.buffer.raw = bytes(len(self.buffer))
        with self.context.transfer(self.file, self.ours, expected=self.digests):
            pass
        heads = (self.contents[head * HEAD_BYTES :][: TOKENS * CELL] for head in range(HEADS))
        self.assertEqual(self.buffer.raw, b"".join(head.ljust(HEAD_BYTES, b"\0") for head in heads))

    def test_a_flipped_bit_names_its_block_even_if_nobody_waits(self) -> None:
        damaged = bytearray(self.path.read_bytes())
        damaged[2 * BLOCK_BYTES + 5] ^= 1
        with self.path.open("r+b") as file:
            file.write(damaged)
        load = self.context.transfer(self.file, self.ours, expected=self.digests)
        with self.assertRaises(kvlift.Error) as raised, load:
            pass
        self.assertEqual(raised.exception.status, kvlift.ERR_DIGEST_MISMATCH)
        self.assertEqual(raised.exception.bad_blocks, [2])

    def test_too_few_digests_are_refused(self) -> None:
        load = self.context.transfer(self.file, self.ours, expected=self.digests[1:])
        with self.assertRaisesRegex(ValueError, "4 digests"), load:
            pass

    def test_stream_zero_is_a_stream(self) -> None:
        """With every GPU hidden, a stream is refused: so it did reach the library."""
        load = self.context.transfer(self.file, self.ours, stream=0)
        with self.assertRaisesRegex(kvlift.Error, "KVLIFT_ERR_CUDA_UNAVAILABLE"), load:
            pass

    def test_leaving_a_registration_waits_for_its_transfers(self) -> None:
        buffer = (ctypes.c_char * (16 << 20))()
        tensor = kvlift.tensor("BD", (2, len(buffer) // 4), (len(buffer) // 4, 1), 2, kvlift.DTYPE_BF16)
        buffer[len(buffer) // 2 - 1] = b"\x07"
        views = [kvlift.View(ctypes.addressof(buffer), len(buffer))]
        with (
            self.library.handle("layout", "layout_from_tensors", tensor, 1) as layout,
            self.context.register(layout, kvlift.STORAGE_SYSTEM, views) as pool,
        ):
            self.library.check(
                "transfer", kvlift.blocks(pool, [0], 1), kvlift.blocks(pool, [1], 1), None, None
            )
        self.assertEqual(buffer[len(buffer) - 1], b"\x07")

    def test_a_layout_prints_as_json(self) -> None:
        self.assertEqual(json.loads(self.library.layout_json(self.layout))["page_size"], PAGE)

    def test_a_missing_library_is_named(self) -> None:
        with self.assertRaisesRegex(OSError, "absent.so"):
            kvlift.Library(self.path.with_name("absent.so"))


class Folder(unittest.TestCase):
    def test_only_a_cache_is_cleared(self) -> None:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for path in (folder / store.MANIFEST, folder / store.LAYOUT):
                path.write_text('{"mine": 1}')
                with self.assertRaisesRegex(Failure, path.name):
                    store.clear(folder)
                self.assertEqual(path.read_text(), '{"mine": 1}')
                path.unlink()

            manifest = store.Manifest("model", "0", "float32", "cpu", 1, [7], 8, 1)
            store.Saved(folder, manifest, "{}", [bytes(32)], b"").write()
            for path in (folder / store.BLOCKS, folder / "notes"):
                path.touch()
            store.clear(folder)
            self.assertEqual([path.name for path in folder.iterdir()], ["notes"])


if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1], "include/kvlift.h").is_file():
        sys.exit(__doc__)
    prefix = Path(sys.argv.pop(1))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    unittest.main()
