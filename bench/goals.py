"""Measures each kind of work beside its fastest peer. Writes a table, sorted by distance from the goal, and a chart."""

import argparse
import importlib
import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

import torch
from kernels import ROOT
from matplotlib import pyplot
from models import models_in
from work import Row

# Inference forks, which it must do before any peer has started threads.
WORK = ["inference", "training", "convolutions", "products", "streams", "threads", "table", "opencl"]
WORK += ["audio", "gpt", "jacobian", "fused_op", "library_graph", "gpu"]
CHARTED = ["Model", "Training step", "Convolution"]
FOLDER = ROOT / "out/bench"


def peak() -> float:
    command = [ROOT / "out/bin/opforge", "bench", ROOT / "bench/accuracy.yaml", "--json", "--seconds", "0.01"]
    return max(json.loads(subprocess.check_output(command))["kernels"][0]["peak_gflops"] for _ in range(2)) * 1e9


def amount(value: float, unit: str) -> str:
    value *= 1e6 if unit == "µs" else 1e-3
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def line(row: Row, most: float) -> str:
    share = f"{row.operations / row.ours / most:.0%}" if row.operations else ""
    cells = [f"{row.ratio / row.goal:.2f}", f"{row.kind}: {row.name}", amount(row.ours, row.unit), share, row.peer]
    return f"| {' | '.join(cells)} | {amount(row.theirs, row.unit)} | {row.ratio:.2f} | {row.goal:.3g} |"


def write_table(rows: list[Row], most: float) -> None:
    table = [f"The peak is {most / 1e9:.0f} GFLOP/s.\n"]
    table += ["| Of the goal | Work | opforge | Of the peak | Against | Theirs | Ratio | Goal |"]
    table += ["|--:|---|--:|--:|---|--:|--:|--:|"]
    table += [line(row, most) for row in sorted(rows, key=lambda row: row.ratio / row.goal)]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "goals.md").write_text("\n".join(table) + "\n")


def chart(rows: list[Row], file: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "opforge", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 0.6 + 0.22 * len(rows)), layout="constrained")
    bars = axes.barh(
        range(len(rows)), [row.ratio for row in rows], color=[f"C{CHARTED.index(row.kind)}" for row in rows]
    )
    axes.bar_label(bars, [f"{row.ratio:.1f}× {row.peer.split(',')[0]}" for row in rows], padding=3)
    axes.set_yticks(range(len(rows)), [f"{row.kind}: {row.name}" for row in rows])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="Speed against the fastest peer, on one thread", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(right=1.5 * max(row.ratio for row in rows))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="*", type=Path, help="ONNX files, or folders of them")
    parser.add_argument("--size", action="append", default=[], help="NAME=N, for a named size or a scalar input")
    parser.add_argument("--seed", type=int, default=1, help="draws shapes and values")
    parser.add_argument("--work", default="", help=f"a pattern for some of {', '.join(WORK)}")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    options.peak, options.models, rows = peak(), models_in(options.places, options.size), []
    for name in filter(re.compile(options.work).search, WORK):
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        rows += importlib.import_module(f"work.{name}").rows(options)
        write_table(rows, options.peak)
    print((FOLDER / "goals.md").read_text())
    if charted := [row for kind in CHARTED for row in sorted(rows, key=lambda row: -row.ratio) if row.kind == kind]:
        chart(charted, FOLDER / "speed.svg")


if __name__ == "__main__":
    main()
