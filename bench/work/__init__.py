"""Each module has a function `rows(options)`, which measures one kind of work."""

import functools
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from kernels import ROOT, Kernel, build
from timing import fastest

ROUNDS = 15
SAME_RESULT = 2e-5


@dataclass
class Row:
    """`ours` and `theirs` are seconds, or whatever `unit` names."""

    kind: str
    name: str
    goal: float
    ours: float
    peer: str
    theirs: float
    operations: int = 0
    unit: str = "µs"

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def race(ours: Callable, peers: dict[str, Callable]) -> tuple[float, str, float]:
    """Our time, and the name and time of the fastest peer."""
    own, *others = fastest([ours, *peers.values()], ROUNDS)
    theirs, name = min(zip(others, peers))
    return own, name, theirs


def must_agree(got, wanted, what: str, bound: float = SAME_RESULT) -> None:
    got, wanted = torch.as_tensor(got), torch.as_tensor(wanted)
    assert (got - wanted).abs().max() <= bound * wanted.abs().max(), f"the results of {what} differ"


@functools.cache
def explanation(spec: Path, *options: str) -> str:
    return subprocess.check_output([ROOT / "out/bin/opforge", "explain", spec, *options], text=True)


def operations_of(spec: Path, entry: str, *options: str) -> int:
    """Those that the generated code performs, which with Winograd's algorithm are fewer than the formula's."""
    return int(re.search(rf"^{entry}: (\d+) ALU", explanation(spec, *options), re.MULTILINE)[1])


@dataclass
class Built:
    """A spec, compiled. Its kernel is `work` unless another is named."""

    library: object
    folder: Path

    def kernel(self, tensors: dict, name: str = "work", **sizes: int) -> Kernel:
        return Kernel(self.library, self.folder, name, sizes, tensors)

    def operations(self, entry: str = "forward", *options: str) -> int:
        return operations_of(self.folder / "spec.yaml", entry, *options)


def build_all(kind: str, specs: list[str], options: tuple | list = ()) -> list[Built]:
    def one(number: int) -> Built:
        folder = ROOT / f"out/bench/{kind}/{number}"
        return Built(build(specs[number], folder, list(options)), folder)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(one, range(len(specs))))


def build_example(spec: str) -> Built:
    """`spec` is a path within examples/."""
    return build_all(Path(spec).parent.name, [(ROOT / "examples" / spec).read_text()])[0]


def spec_of(body: str, grad: str = "", **sections: dict) -> str:
    """The sections map names to shapes of floats, and the body assigns `y`."""
    lines = ["kernels:", "  work:", f"    body: '{body}'", "    outputs: [y]", f"    grad: [{grad}]" * bool(grad)]
    for section, shapes in sections.items():
        lines += [f"    {section}:"] * bool(shapes)
        lines += [f"      {name}: f32[{', '.join(map(str, shape))}]" for name, shape in shapes.items()]
    return "\n".join(lines) + "\n"
