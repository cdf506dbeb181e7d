"""The table's samples: their kernels, input that they accept, and what PyTorch makes of it."""

import json
import subprocess

import torch
from kernels import ROOT, TYPES, Kernel
from twins import TWINS

ELEMENTWISE, ONE_SUM, WHOLE_GRAPH = 1e-6, 2e-5, 1e-4
# Past the normal distribution, ranges on which logarithms, roots and their kin are defined.
FLOAT_RANGES = [None, (0.1, 3), (0.1, 0.9), (1.1, 2)]
RECURRENT = {"lstm", "gru", "rnn"}
# These take probabilities.
NEVER_NEGATIVE = {"sample_cdf", "bernoulli"}


def read_cases(seed: int, *options: str) -> list[dict]:
    cases = json.loads(subprocess.check_output(["lua5.4", "bench/op_cases.lua", str(seed), *options], cwd=ROOT))
    return [case | {"sizes": dict(case["sizes"])} for case in cases]


def shapes_of(case: dict) -> list[list[int]]:
    return [eval(declared["shape"], {}, case["sizes"]) for declared in case["inputs"]]


def draw(case: dict, floats: tuple[float, float] | None, integers: tuple[int, int]) -> dict[str, torch.Tensor]:
    inputs = {}
    for declared, shape in zip(case["inputs"], shapes_of(case)):
        dtype = TYPES[declared["type"]]
        if dtype.is_floating_point:
            values = torch.empty(shape).uniform_(*floats) if floats else torch.randn(shape)
        else:
            values = torch.randint(*((0, 2) if dtype == torch.bool else integers), shape)
        # With larger weights a recurrence is chaotic, and rounding decides its result.
        is_weight = case["op"] in RECURRENT and len(shape) == 3 and inputs
        inputs[declared["name"]] = (values / shape[2] ** 0.5 if is_weight else values).to(dtype)
    return inputs


def twin_of(case: dict):
    """The case as a function of its inputs."""
    names = ", ".join(declared["name"] for declared in case["inputs"])
    return eval(f"lambda {names}: {case['call']}", {**TWINS, **case["sizes"]})


def as_tuple(results) -> tuple:
    return results if isinstance(results, tuple) else (results,)


def load(case: dict, library, folder) -> tuple[Kernel, dict]:
    """Runs the kernel on the widest ranges that give it no error status and only finite results."""
    limits = sorted({size for shape in shapes_of(case) for size in shape if size > 0} | {1, 5}, reverse=True)
    for floats in FLOAT_RANGES[2:] if case["op"] in NEVER_NEGATIVE else FLOAT_RANGES:
        for integers in [*((0, limit) for limit in limits), (1, 9)]:
            inputs = draw(case, floats, integers)
            kernel = Kernel(library, folder, case["name"], case["sizes"], inputs)
            if kernel.status_of("forward") == 0:
                break
        if kernel.tensors["y0"].isfinite().all():
            break
    return kernel, inputs


def share_of_bound(got: torch.Tensor, wanted: torch.Tensor, bound: float) -> float:
    if got.shape != wanted.shape or not got.is_floating_point():
        return 0 if got.shape == wanted.shape and torch.equal(got, wanted.to(got.dtype)) else torch.inf
    if got.numel() == 0:
        return 0
    magnitude = wanted.abs().nan_to_num(posinf=0)
    allowed = bound * (
        magnitude.clamp(min=1) if bound == ELEMENTWISE else magnitude.max() if magnitude.max() > 1e-12 else 1
    )
    is_same = (got == wanted) | (got.isnan() & wanted.isnan())
    return ((got - wanted).abs() / allowed).nan_to_num(torch.inf).where(~is_same, 0).max().item()
