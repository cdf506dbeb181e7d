"""Holds ONNX models against ONNX Runtime. It needs numpy and onnxruntime."""

import argparse
import ctypes
import functools
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent
MEMBER = re.compile(r"^  (?:const )?\w+ (\*?)(\w+);(?: /\* (input|output|size)(?: (.*?))?(?::| \*/))?", re.MULTILINE)
TYPES = {"float": "f4", "double": "f8", "int64": "i8", "int32": "i4", "int8": "i1", "uint8": "u1", "bool": "?"}
ELEMENTWISE, WHOLE_GRAPH, FRAMES = 1e-6, 1e-4, 100


def opforge(words: list, sizes: dict[str, int]) -> list[str]:
    """Runs the command, and gives the options that fix the sizes for which it asked."""
    command, fixed = [ROOT / "out/bin/opforge", *words], []
    while (run := subprocess.run(command + fixed, capture_output=True, text=True, check=False)).returncode:
        asked = set(re.findall(r"--dim (\S+)=N", run.stderr))
        if not asked:
            raise RuntimeError(run.stderr)
        fixed += [word for name in sorted(asked) for word in ("--dim", f"{name}={sizes.get(name, 1)}")]
    return fixed


class Model:
    """A model, generated and compiled. A size is 1 unless it is given, and stays open unless `gen` asks for it."""

    def __init__(self, file: Path, sizes: dict[str, int]):
        self.file, self.sizes, folder, start = file, sizes, ROOT / "out/bench/models" / file.stem, time.perf_counter()
        self.folder, self.fixed = folder, opforge(["gen", file, "--name", "model", "-o", folder], sizes)
        self.gen_seconds = time.perf_counter() - start
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-march=native", "-shared", "-fPIC", f"-I{folder}"]
        subprocess.run([*compiler, *folder.glob("*.c"), "-o", folder / "model.so", "-lm"], check=True)
        self.cc_seconds = time.perf_counter() - start - self.gen_seconds
        self.library, self.members = (
            ctypes.CDLL(str(folder / "model.so")),
            MEMBER.findall((folder / "model.h").read_text()),
        )

    def bind(self, tensors: list[numpy.ndarray], **controls: int):
        """Gives the call of `forward` on these inputs and outputs."""
        layout = [(name, ctypes.c_void_p if star else ctypes.c_int64) for star, name, *_ in self.members]
        args, pointers = type("Args", (ctypes.Structure,), {"_fields_": layout})(**controls), iter(tensors)
        for _, name, role, original in self.members:
            if role:
                setattr(
                    args, name, self.sizes.get(original or name, 1) if role == "size" else next(pointers).ctypes.data
                )
        args.memory = [tensors]
        for buffer in ("prepared", "workspace"):
            size = getattr(self.library, f"model_{buffer}_size")
            size.restype = ctypes.c_size_t
            args.memory.append(numpy.zeros(size(ctypes.byref(args)) + 64, "u1"))
            setattr(args, buffer, (args.memory[-1].ctypes.data + 63) // 64 * 64)
        assert self.library.model_prepare(ctypes.byref(args)) == 0
        return functools.partial(self.library.model_forward, ctypes.byref(args))


def models_in(places: list[Path], settings: list[str], make=Model) -> list:
    sizes = {name: int(value) for name, value in (setting.split("=") for setting in settings)}
    files = [file for place in places for file in (sorted(place.glob("*.onnx")) if place.is_dir() else [place])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda file: make(file, sizes), files))


def session_of(file: Path, optimised: bool) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    settings.log_severity_level = 3
    if not optimised:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(file, settings, providers=["CPUExecutionProvider"])


def draw(port, sizes: dict, random: numpy.random.Generator) -> numpy.ndarray:
    shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in port.shape]
    dtype = numpy.dtype(TYPES[port.type.removeprefix("tensor(").removesuffix(")")])
    if dtype.kind == "f":
        return random.normal(size=shape).astype(dtype)
    if not shape:
        return numpy.array(sizes.get(port.name, 1), dtype)
    # Wide integers are indices or masks, for which 0 and 1 are always in range.
    return random.integers(*((0, 2) if dtype.itemsize > 1 or dtype.kind == "b" else (0, 100)), shape).astype(dtype)


def share_of_bound(got: numpy.ndarray, wanted: numpy.ndarray) -> float:
    error = numpy.abs(got.astype("f8") - wanted).max(initial=0)
    if wanted.dtype.kind != "f":
        return error  # a quantised result may be one step away
    # ONNX Runtime's sigmoid is off by 1e-7, which is much where all its results are near zero.
    return error and error / max(WHOLE_GRAPH * numpy.abs(wanted).max(), ELEMENTWISE)


def check(model: Model, random: numpy.random.Generator) -> tuple[float, int]:
    """An output with the shape of an input, both past the first, is a state: it is fed back, through one buffer."""
    session = session_of(model.file, optimised=False)
    ports = session.get_inputs()
    theirs = [draw(port, model.sizes, random) for port in ports]
    results = session.run(None, {port.name: value for port, value in zip(ports, theirs)})
    inputs, outputs, states = [value.copy() for value in theirs], [numpy.zeros_like(y) for y in results], {}
    for slot, result in list(enumerate(results))[1:]:
        for position in range(1, len(ports)):
            is_alike = (inputs[position].shape, inputs[position].dtype) == (result.shape, result.dtype)
            if is_alike and position not in states and slot not in states.values():
                states[position], outputs[slot] = slot, inputs[position]
                inputs[position][...] = theirs[position][...] = 0
    forward, worst = model.bind(inputs + outputs), 0.0
    for _ in range(FRAMES if states else 2):
        for position, port in enumerate(ports):
            if position not in states:
                inputs[position][...] = theirs[position] = draw(port, model.sizes, random)
        results = session.run(None, {port.name: value for port, value in zip(ports, theirs)})
        assert forward() == 0
        worst = numpy.max([worst, *map(share_of_bound, outputs, results)])
        for position, slot in states.items():
            theirs[position] = results[slot]
    return worst, len(states)


def check_on(target: str, seed: int, file: Path, sizes: dict[str, int]) -> tuple[str, float]:
    """One call through `opforge run`, which also serves targets that this process cannot load."""
    session, random = session_of(file, optimised=False), numpy.random.default_rng(seed)
    inputs = {port.name: draw(port, sizes, random) for port in session.get_inputs()}
    with tempfile.TemporaryDirectory() as folder:
        words = ["run", file, "--target", target]
        for slot, (name, value) in enumerate(inputs.items()):
            numpy.save(f"{folder}/in{slot}.npy", value)
            words += ["--in", f"{name}={folder}/in{slot}.npy"]
        for slot, port in enumerate(session.get_outputs()):
            words += ["--out", f"{port.name}={folder}/out{slot}.npy"]
        opforge(words, sizes)
        wanted = enumerate(session.run(None, inputs))
        return file.stem, numpy.max([share_of_bound(numpy.load(f"{folder}/out{slot}.npy"), y) for slot, y in wanted])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX files, or folders of them")
    parser.add_argument("--size", action="append", default=[], help="NAME=N, for a named size or a scalar input")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--target", default="native")
    options = parser.parse_args()
    if options.target != "native":
        results = models_in(options.models, options.size, functools.partial(check_on, options.target, options.seed))
        print(*(f"{name} on {options.target}: {share:.3f} of the bound" for name, share in results), sep="\n")
        return 0 if results and all(share <= 1 for _, share in results) else 1
    models = models_in(options.models, options.size)
    columns = ["Model", "Error, of its bound", "States", "gen, s", "cc, s"]
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    random, shares = numpy.random.default_rng(options.seed), []
    for model in models:
        share, states = check(model, random)
        cells = [model.file.stem, f"{share:.3f}", str(states), f"{model.gen_seconds:.1f}", f"{model.cc_seconds:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        shares.append(share)
    return 0 if shares and all(share <= 1 for share in shares) else 1


if __name__ == "__main__":
    sys.exit(main())
