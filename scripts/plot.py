"""Draws the plots of docs/performance.md from `kvlift bench --json`, run on a GPU."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

Report = dict[str, Any]

KVLIFT, GREY, ORANGE = "#0b62d6", "#777777", "#d9730d"
WAYS = [
    ("contiguous_gb_per_s", "one contiguous copy", GREY, "--"),
    ("kvlift_gb_per_s", "kvlift", KVLIFT, "o-"),
    ("zero_copy_gb_per_s", "zero-copy kernel", ORANGE, "s-"),
    ("batch_gb_per_s", "cuMemcpyBatchAsync", "#2e8b57", "^-"),
    ("loop_gb_per_s", "cuMemcpyAsync loop", "#a03590", "v-"),
]
ROUTES = ["device-to-pinned", "pinned-to-device", "device-to-device"]


def size_label(size: int) -> str:
    return f"{size / 2**20:g} MiB" if size >= 2**20 else f"{size / 2**10:g} KiB"


def draw_routes(report: Report) -> Figure:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, route in zip(figure.subplots(1, len(ROUTES)), ROUTES):
        rows = [row for row in report["results"] if row["route"] == route]
        if not rows:
            sys.exit(f"the report has no results for {route}")
        sizes = [row["region_bytes"] for row in rows]
        for key, label, color, style in WAYS:
            axes.plot(
                sizes,
                [row[key] for row in rows],
                style,
                color=color,
                label=label,
                zorder=2 + (color == KVLIFT),
            )
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes, [size_label(size) for size in sizes])
        axes.set(title=route.replace("-", " "), xlabel="contiguous region", ylabel="GB/s", ylim=(0, None))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(WAYS))
    return figure


def draw_gemm(report: Report) -> Figure:
    rows = [
        row
        for study in report["studies"]
        if study["study"] == "gemm"
        for row in study["rows"]
        if "load" in row
    ]
    if not rows:
        sys.exit("the report has no gemm study")
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    slowdown, share = figure.subplots(1, 2, sharey=True)
    colors = {"kvlift": KVLIFT, "one contiguous copy": GREY, "zero-copy kernel": ORANGE}
    for index, (way, color) in enumerate(colors.items()):
        own = [row for row in rows if row["way"] == way]
        places = [place + 0.28 * (index - 1) for place in range(len(own))]
        bars = slowdown.barh(places, [row["slowdown"] for row in own], 0.26, color=color, label=way)
        slowdown.bar_label(bars, fmt="%.2f×", padding=3)
        bars = share.barh(places, [100 * row["share_of_link"] for row in own], 0.26, color=color)
        share.bar_label(bars, fmt="%.0f%%", padding=3)
        slowdown.set_yticks(
            range(len(own)), [f"{row['route'].replace('-', ' ')}\n{row['load']}" for row in own]
        )
    slowdown.invert_yaxis()
    slowdown.set(
        title="Slowdown of the matrix products", xscale="log", xlim=(0.5, 3 * slowdown.get_xlim()[1])
    )
    slowdown.xaxis.set_major_formatter("{x:g}×")
    share.set(title="Share of the link meanwhile", xlim=(0, 115))
    share.xaxis.set_major_formatter("{x:g}%")
    figure.legend(loc="outside lower center", ncols=len(colors))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("folder", type=Path, help="where to write routes.svg and gemm.svg")
    parser.add_argument("--format", default="svg", choices=["svg", "png"])
    arguments = parser.parse_args()
    report = json.loads(arguments.report.read_text())
    # The same report then gives the same files.
    rcParams.update(
        {"svg.hashsalt": "kvlift", "svg.fonttype": "none", "font.size": 9, "legend.frameon": False}
    )
    rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    for name, figure in {"routes": draw_routes(report), "gemm": draw_gemm(report)}.items():
        figure.suptitle(report["hardware"])
        figure.savefig(arguments.folder / f"{name}.{arguments.format}", metadata={"Date": None})


if __name__ == "__main__":
    main()
