"""Times every op, forward and backward, at a small and a large size: generated, in the library and in PyTorch."""

import argparse
import functools
import itertools
import math
import random
import re
import statistics
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from kernels import ROOT, Kernel, build
from library import Call
from samples import as_tuple, draw, load, read_cases, shapes_of, twin_of
from timing import fastest
from torch.fx.experimental.proxy_tensor import make_fx
from twins import RANDOM, TWINS

FOLDER = ROOT / "out/bench/ops"
# The elements of an op's largest tensor.
SCALES = {"small": 1 << 10, "large": 1 << 20}
# How each size of a sample grows with the others.
GROWTH = {"a": 0.35, "b": 0.4, "c": 0.4, "h": 0.65, "w": 0.65, "k": 1, "m": 1, "n": 1}
# Both sides compute in float32 here; crosscheck.py holds the real bounds.
SAME_RESULT = 1e-3
# On work that takes this long, the library should take no more than this many times as long as generated code.
LONG_WORK, CLOSE_ENOUGH = 100e-6, 1.15


class Row(NamedTuple):
    case: dict
    scale: str
    entry: str
    generated: float
    library: float
    pytorch: float
    luajit: float
    graph: float | None


def sized(case: dict, elements: int, seed: int) -> dict:
    """The case at drawn sizes, grown until its largest tensor has about this many elements."""
    spread = random.Random(f"{seed} {case['op']} {elements}")
    factors, scale = {name: spread.uniform(0.8, 1.25) for name in case["sizes"]}, 2.0
    while True:
        case = case | {"sizes": {name: math.ceil(factor * scale ** GROWTH[name]) for name, factor in factors.items()}}
        largest = max(map(math.prod, shapes_of(case)), default=0)
        largest = max(largest, as_tuple(twin_of(case)(*draw(case, (0.1, 0.9), (0, 1)).values()))[0].numel())
        if largest >= 0.8 * elements:
            return case
        scale *= 1.5 if largest < elements / 16 else 1.08


def compiled(cases: list[dict], folder):
    def with_sizes(case):
        text = re.sub(r"    sizes: .*\n", "", case["text"].removeprefix("kernels:\n"))
        return re.sub(
            r'equation="[^"]*"|\b[a-z]\b(?!=)', lambda found: str(case["sizes"].get(found[0], found[0])), text
        )

    return build("kernels:\n" + "".join(map(with_sizes, cases)), folder, [])


def peers(case: dict, inputs: dict) -> list[tuple]:
    """PyTorch's ways to run the case, as a function and its arguments: images may be channels-last."""
    twin, tensors = TWINS[case["op"]], list(inputs.values())
    if hasattr(twin, "prepare"):
        return [(twin.prepared, twin.prepare(*tensors))]
    ways = [(twin_of(case), tensors)]
    if tensors and tensors[0].dim() == 4 and re.search("conv|pool|norm|resize|upsample|roi", case["op"]):
        last = [x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x for x in tensors]
        ways.append((twin_of(case), last))
    return ways


def backwards_of(function, tensors, count: int) -> list:
    """PyTorch's backward pass through autograd, and as a trace of its kernels, which spares it the engine."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    results = [y for y in as_tuple(function(*leaves))[:count] if y.requires_grad]
    seeds, leaves = [torch.randn_like(y) for y in results], [x for x in leaves if x.requires_grad]

    def backward(*given):
        gradients = torch.autograd.grad(results, leaves, given, retain_graph=True, allow_unused=True)
        # Where autograd hands back a view, or one tensor for several inputs, a kernel has to write each gradient.
        taken, written = {seed.untyped_storage().data_ptr() for seed in given}, []
        for gradient in (gradient for gradient in gradients if gradient is not None):
            memory = gradient.untyped_storage()
            is_view = memory.data_ptr() in taken or memory.nbytes() < gradient.nbytes
            written.append(gradient.clone(memory_format=torch.contiguous_format) if is_view else gradient)
            taken.add(memory.data_ptr())
        return written

    return results and [functools.partial(way, *seeds) for way in (backward, make_fx(backward)(*seeds).forward)]


def timings(generated, called, theirs: list, call: Call, seeds: list | None = None) -> tuple:
    """In the order of a `Row`."""
    with call.as_node(seeds) as node:
        ours = [generated, called, call.in_luajit(), *filter(None, [node])]
        times = fastest(ours + theirs)
    return times[0], times[1], min(times[len(ours) :]), times[2], node and times[3]


def measure(case: dict, library, folder) -> list[tuple]:
    plain, inputs = load(case | {"name": case["name"] + "_plain"}, library, folder)
    ways, rows = peers(case, inputs), []
    call = Call(case, inputs, sum(re.fullmatch(r"y\d+", name) is not None for name in plain.tensors))
    call.check(call.forward())
    with torch.no_grad():
        wanted = as_tuple(ways[0][0](*ways[0][1]))[0].double()
        for got in () if case["op"] in RANDOM | {"dropout"} else (plain.tensors["y0"], call.results[0]):
            agrees = torch.isclose(got.double(), wanted, SAME_RESULT, SAME_RESULT * wanted.abs().max())
            assert agrees.double().mean() > 1 - SAME_RESULT, f"{case['call']} differs from PyTorch"
        forwards = [functools.partial(function, *arguments) for function, arguments in ways]
        rows.append(("forward", *timings(plain.entry("forward"), call.forward, forwards, call)))
    if case["has_gradient"]:
        kernel = Kernel(library, folder, case["name"], {}, inputs)
        seeds = [tensor.normal_() for name, tensor in kernel.tensors.items() if name.startswith("grad_y")]
        kernel.call("forward")
        if backwards := [backward for way in ways for backward in backwards_of(*way, len(seeds))]:
            in_library = call.backward(seeds, [x for x in inputs.values() if x.is_floating_point()])
            call.check(in_library())
            rows.append(("backward", *timings(kernel.entry("backward"), in_library, backwards, call, seeds)))
    return rows


def without_gradients(case: dict) -> dict:
    text = re.sub(r"    grad: .*\n", "", case["text"]).replace(case["name"], case["name"] + "_plain")
    return case | {"text": text}


def measure_all(seed: int, pattern: str) -> list[Row]:
    cases = [case for case in read_cases(seed, "timed") if case["op"] in TWINS and re.search(pattern, case["op"])]
    groups = {scale: [sized(case, elements, seed) for case in cases] for scale, elements in SCALES.items()}

    def both_ways(scale):
        with_gradients = [case for case in groups[scale] if case["has_gradient"]]
        return compiled(with_gradients + list(map(without_gradients, groups[scale])), FOLDER / scale)

    with ThreadPoolExecutor() as pool:
        libraries = dict(zip(SCALES, pool.map(both_ways, SCALES)))
    return [
        Row(case, scale, *measured)
        for scale in SCALES
        for case in groups[scale]
        for measured in measure(case, libraries[scale], FOLDER / scale)
    ]


def summarise(labels: list[str], ratios: list[float], goal: float) -> None:
    if ratios:
        short, mean = sum(ratio < goal for ratio in ratios), statistics.geometric_mean(ratios)
        print(f"| {' | '.join(labels)} | {len(ratios)} | {min(ratios):.2f} | {short} | {mean:.2f} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="draws the sizes and the values")
    parser.add_argument("--ops", default="", help="a pattern for the names of the ops to time")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)
    rows = measure_all(options.seed, options.ops)
    print("| Op | Pass | Size | Generated, µs | Library, µs | PyTorch, µs | LuaJIT, µs | As a node, µs | First input |")
    print("|---|---|---|--:|--:|--:|--:|--:|---|")
    for case, scale, entry, *times in sorted(rows, key=lambda row: row.pytorch / max(row.generated, row.library)):
        shape = "×".join(map(str, next(iter(shapes_of(case)), case["sizes"].values())))
        print(
            "|",
            " | ".join([case["op"], entry, scale, *(f"{time * 1e6:.1f}" if time else "" for time in times), shape]),
            "|",
        )
    print("\n| Speed of | Beside | Rows | Count | Lowest | Short | Geometric mean |\n|---|---|---|--:|--:|--:|--:|")
    for ours in ("generated", "library"):
        for group in [*itertools.product(SCALES, ("forward", "backward")), ()]:
            own = [row for row in rows if not group or (row.scale, row.entry) == group]
            summarise([ours, "PyTorch", " ".join(group) or "all"], [row.pytorch / getattr(row, ours) for row in own], 1)
    ratios = [row.generated / row.library for row in rows if row.generated > LONG_WORK]
    summarise(["library", "generated", "over 100 µs"], ratios, 1 / CLOSE_ENOUGH)
    return 0


if __name__ == "__main__":
    sys.exit(main())
