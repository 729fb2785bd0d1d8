#!/usr/bin/env python3
"""Times vLLM's first token and its decoding with kvlift, with vLLM's own offloading, and with no connector.

The model has random weights, by default in the shape of Llama-3.1-8B. The engines share the GPU and take turns.
Each figure is the median of the repeats, after one that is not counted. A first token that comes from a connector
must equal, with its log-probability, the one that comes from vLLM's own cache.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vllm_engine import Decoding, Engine, EngineProcess, Reply, prompt_of

import kvlift

LLAMA_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}
# A row, the connector that kvlift is compared with, and the most that kvlift's time may be of that one's.
TARGETS = [("miss", "none", 1.02), ("memory", "vllm", 0.7), ("disk", "vllm", 0.7)]
DECODE_TARGET = 0.97
UNITS = {"decode": "tokens/s", "small kernels": "µs"}
# By row, and then by connector.
Figures = dict[str, dict[str, list[float]]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "--measures",
        nargs="+",
        choices=["memory", "disk", "decode"],
        default=["memory", "decode"],
        help="what to time",
    )
    add(
        "--connectors",
        nargs="+",
        choices=["none", "vllm", "kvlift", "packed"],
        default=["none", "vllm", "kvlift"],
        help="with what; packed is kvlift with lossless packing, and kvlift has none",
    )
    add("--disk", type=Path, default=Path.cwd(), help="a folder on the disk to measure")
    add("--tokens", type=int, nargs="+", default=[8192, 32768], help="the prompts' lengths, in whole blocks")
    add("--repeats", type=int, default=3, help="of each figure")
    add("--memory-size", type=kvlift.parse_size, default="12GiB", help="each connector's host memory")
    add("--disk-size", type=kvlift.parse_size, default="24GiB", help="room for all repeats of all prompts")
    add("--cache-size", type=kvlift.parse_size, default="7GiB", help="each engine's KV cache on the GPU")
    add("--pause", type=float, default=2.5, help="seconds for a prompt's blocks to reach the disk")
    add("--batch", type=int, default=32, help="the requests that decode")
    add("--decoded", type=int, default=512, help="the tokens that each decodes")
    add("--others", type=int, default=16, help="the prompts that arrive meanwhile, of which half hit")
    add("--other-tokens", type=int, default=2048, help="their length")
    add("--model", type=json.loads, default={}, help="JSON that changes the model's config.json")
    add("--engine", type=json.loads, default={}, help="JSON with further arguments of vllm.LLM")
    return parser.parse_args()


def transfer_config(
    connector: str, options: argparse.Namespace, memory: Path, disk: Path | None
) -> dict[str, Any]:
    settings: dict[str, Any]
    if connector in ("kvlift", "packed"):
        names = {"kv_connector": "KvliftConnector", "kv_connector_module_path": "kvlift.vllm"}
        settings = {"memory": str(memory), "memory_size": options.memory_size}
        settings["packing"] = "lossless" if connector == "packed" else "none"
        if disk:
            settings.update(disk=str(disk), disk_size=options.disk_size)
    else:
        names = {"kv_connector": "OffloadingConnector"}
        settings = {"cpu_bytes_to_use": options.memory_size}
        if disk:
            settings.update(
                spec_name="TieringOffloadingSpec", secondary_tiers=[{"type": "fs", "root_dir": str(disk)}]
            )
    return {**names, "kv_role": "kv_both", "kv_connector_extra_config": settings}


@contextlib.contextmanager
def running(
    options: argparse.Namespace, *, has_graphs: bool = False, disk: Path | None = None
) -> Iterator[dict[str, EngineProcess]]:
    """An engine for each connector, with nothing in host memory."""
    with contextlib.ExitStack() as resources:
        memory = Path(resources.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        engines = {}
        for connector in options.connectors:
            arguments = {
                "model": options.model_folder,
                "load_format": "dummy",
                "skip_tokenizer_init": True,
                "enable_prefix_caching": True,
                "enforce_eager": not has_graphs,
                "max_model_len": max(*options.tokens, options.other_tokens, options.decoded + 128) + 64,
                "max_num_seqs": 2 * options.batch,
                "kv_cache_memory_bytes": options.cache_size,
                # With the cache's size given, this is only how much must be free at start.
                "gpu_memory_utilization": 0.05,
                **options.engine,
            }
            if connector != "none":
                folder = disk and disk / connector
                arguments["kv_transfer_config"] = transfer_config(
                    connector, options, memory / connector, folder
                )
            elif disk:
                continue
            # vLLM's own file tier needs the seed to hit after a restart.
            variables = {"PYTHONHASHSEED": "0"} if connector == "vllm" else {}
            engines[connector] = EngineProcess(arguments, variables)
            resources.callback(engines[connector].close)
        for engine in engines.values():
            engine.started.result()
        yield engines


def turns(
    options: argparse.Namespace, engines: dict[str, EngineProcess]
) -> Iterator[tuple[list[int], str, EngineProcess]]:
    for tokens in options.tokens:
        for repeat in range(options.repeats + 1):
            for connector, engine in engines.items():
                yield prompt_of(repeat, tokens), connector, engine


def compute(engine: EngineProcess, prompt: list[int], pause: float) -> tuple[Reply, Reply]:
    """A miss, and a hit in vLLM's own cache. Afterwards only the connector has the prompt."""
    miss, own = (engine.call(Engine.first_token, prompt) for _ in range(2))
    if (miss.cached, own.cached) != (0, len(prompt) - 1):
        raise SystemExit(
            f"a miss and a hit had {miss.cached} and {own.cached} of {len(prompt)} tokens cached"
        )
    engine.call(Engine.empty_own_cache, pause)
    return miss, own


def load(engine: EngineProcess, prompt: list[int], own: Reply, pause: float) -> Reply:
    """From the same bytes, the same kernels give the same logits as after a hit in vLLM's own cache."""
    hit: Reply = engine.call(Engine.first_token, prompt)
    if (hit.cached, hit.token, hit.logprob) != (own.cached, own.token, own.logprob):
        raise SystemExit(f"a connector's hit gave {hit}, but vLLM's own cache gave {own}")
    engine.call(Engine.empty_own_cache, pause)
    return hit


def time_memory(options: argparse.Namespace, figures: Figures) -> None:
    with running(options) as engines:
        for prompt, connector, engine in turns(options, engines):
            miss, own = compute(engine, prompt, 0.3)
            replies = {"miss": miss, "own cache": own}
            if connector != "none":
                replies["memory"] = load(engine, prompt, own, 0)
            for case, reply in replies.items():
                figures[f"{case} {len(prompt) - 1}"][connector].append(reply.milliseconds)


def time_disk(options: argparse.Namespace, figures: Figures) -> None:
    with tempfile.TemporaryDirectory(dir=options.disk) as disk:
        with running(options, disk=Path(disk)) as engines:
            own_hits = [
                compute(engine, prompt, options.pause)[1] for prompt, _, engine in turns(options, engines)
            ]
        with running(options, disk=Path(disk)) as engines:
            for (prompt, connector, engine), own in zip(turns(options, engines), own_hits, strict=True):
                hit = load(engine, prompt, own, options.pause)
                figures[f"disk {len(prompt) - 1}"][connector].append(hit.milliseconds)


def time_decode(options: argparse.Namespace, figures: Figures) -> None:
    """With no connector the hits are in vLLM's own cache, so the model computes the same either way."""
    tokens = options.other_tokens
    with running(options, has_graphs=True) as engines:
        for repeat in range(options.repeats + 1):
            others = [prompt_of(f"{repeat} {index}", tokens) for index in range(options.others)]
            for connector, engine in engines.items():
                for prompt in others[::2]:
                    engine.call(Engine.first_token, prompt)
                if connector != "none":
                    engine.call(Engine.empty_own_cache)
                decoding: Decoding = engine.call(Engine.decode, options.batch, options.decoded, others)
                figures["small kernels"][connector].append(engine.call(Engine.time_small_kernels))
                hits = decoding.others_cached
                if hits != [0 if index % 2 else tokens for index in range(len(others))]:
                    size = "--cache-size" if connector == "none" else "--memory-size"
                    raise SystemExit(
                        f"with the connector {connector}, every other prompt should have hit, but their "
                        f"cached tokens were {hits}. Is {size} large enough for all requests?"
                    )
                # These blocks were loaded or saved beside the decoding.
                own_hits = [engine.call(Engine.first_token, prompt) for prompt in others[-2:]]
                engine.call(Engine.empty_own_cache, 0)
                for prompt, own in zip(others[-2:], own_hits, strict=True) if connector != "none" else ():
                    load(engine, prompt, own, 0)
                figures["decode"][connector].append(decoding.tokens_per_second)
                figures["start of decoding"][connector].append(decoding.start_milliseconds)


def print_row(figures: Figures, row: str, baseline: str, target: float | None) -> None:
    counted = {connector: measured[1:] for connector, measured in figures[row].items()}
    medians = {connector: statistics.median(measured) for connector, measured in counted.items()}
    text = ", ".join(
        f"{connector} {medians[connector]:.1f} ({min(measured):.1f} to {max(measured):.1f})"
        for connector, measured in counted.items()
    )
    if target and {"kvlift", baseline} <= medians.keys():
        ratio = medians["kvlift"] / medians[baseline]
        is_met = ratio >= target if row == "decode" else ratio <= target
        text += f"; {ratio:.3f} of {baseline}, target {target}: {'met' if is_met else 'MISSED'}"
    if {"packed", "kvlift"} <= medians.keys():
        text += f"; packed is {medians['packed'] / medians['kvlift']:.3f} of kvlift"
    if medians:
        print(f"{row}, {UNITS.get(row, 'ms')}: {text}")


def print_figures(options: argparse.Namespace, figures: Figures) -> None:
    for tokens in options.tokens:
        print_row(figures, f"own cache {tokens}", "none", None)
        for row, baseline, target in TARGETS:
            print_row(figures, f"{row} {tokens}", baseline, target)
    print_row(figures, "start of decoding", "none", None)
    print_row(figures, "small kernels", "none", None)
    print_row(figures, "decode", "none", DECODE_TARGET)
    sys.stdout.flush()


def main() -> None:
    options = parse_arguments()
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    with tempfile.TemporaryDirectory() as options.model_folder:
        Path(options.model_folder, "config.json").write_text(json.dumps({**LLAMA_8B, **options.model}))
        for measure in options.measures:
            figures: Figures = defaultdict(lambda: defaultdict(list))
            {"memory": time_memory, "disk": time_disk, "decode": time_decode}[measure](options, figures)
            print_figures(options, figures)


if __name__ == "__main__":
    main()
