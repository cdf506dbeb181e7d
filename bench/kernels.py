"""Generates and compiles a spec, and calls its kernels on PyTorch tensors."""

import ctypes
import functools
import os
import re
import shlex
import subprocess
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
MEMBER = re.compile(r"^  (?:const )?(\w+) (\*?)(\w+);(?: /\* ([\w, ]+): (\w+)\[(.*)\])?", re.MULTILINE)
OPENCL_MEMBER = re.compile(r"struct _cl_\w+ \*(?:opencl_)?(\w+);")
SELECTION = re.compile(r"\(([^()?]*) \? ([^:]*) : ([^()]*)\)")
TYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}


def build(spec: str, folder: Path, options: list[str]) -> ctypes.CDLL:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spec.yaml").write_text(spec)
    subprocess.check_output([ROOT / "out/bin/opforge", "gen", folder / "spec.yaml", "-o", folder, *options])
    # One translation unit, because each one that includes the intrinsics costs half a second.
    source = "".join(f'#include "{path.name}"\n' for path in sorted(folder.glob("*.c")))
    compiler = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-march=native", "-shared", "-fPIC", f"-I{folder}"]
    subprocess.run(
        [*compiler, "-xc", "-", "-o", folder / "kernels.so", "-lm", *["-lOpenCL"] * ("opencl" in options)],
        input=source.encode(),
        check=True,
    )
    return ctypes.CDLL(str(folder / "kernels.so"))


class Kernel:
    """A kernel with its arguments struct filled in. `sizes` may set controls too. Other tensors are allocated."""

    def __init__(self, library: ctypes.CDLL, folder: Path, name: str, sizes: dict, tensors: dict):
        members = MEMBER.findall(header := (folder / f"{name}.h").read_text())
        layout = [(member, ctypes.c_void_p if star else ctypes.c_int64) for _, star, member, *_ in members]
        layout += [(f"opencl_{member}", ctypes.c_void_p) for member in OPENCL_MEMBER.findall(header)]
        self.library, self.name = library, name
        self.args = type("Args", (ctypes.Structure,), {"_fields_": layout})(**sizes)
        self.tensors: dict[str, torch.Tensor] = {}
        for _, _, member, role, element, shape in members:
            if role:
                # Shapes in a header are arithmetic on the sizes.
                names = {"max": max, "min": min, "div": lambda a, b: a // b, "mod": lambda a, b: a % b, **sizes}
                arithmetic = SELECTION.sub(r"(\2 if \1 else \3)", shape.replace(" / ", " // "))
                dimensions = eval(f"[{arithmetic}]", {"__builtins__": {}}, names)
                self.attach(member, tensors.get(member, torch.zeros(dimensions, dtype=TYPES[element])))
        for buffer in ("workspace", "prepared", "optimizer"):
            if hasattr(self.args, buffer):
                size = getattr(library, f"{name}_{buffer}_size")
                size.restype = ctypes.c_size_t
                self.attach(buffer, torch.zeros(size(ctypes.byref(self.args)), dtype=torch.uint8))
        self.call("prepare")

    def attach(self, member: str, tensor: torch.Tensor) -> None:
        self.tensors[member] = tensor.detach().clone(memory_format=torch.contiguous_format)
        setattr(self.args, member, self.tensors[member].data_ptr())

    def entry(self, name: str):
        return functools.partial(getattr(self.library, f"{self.name}_{name}"), ctypes.byref(self.args))

    def status_of(self, entry: str) -> int:
        return self.entry(entry)()

    def call(self, entry: str) -> None:
        if status := self.status_of(entry):
            raise RuntimeError(f"{self.name}_{entry} returned {status}")
