"""The library from C and from LuaJIT: the demo's CNN beside PyTorch eager, and what a call and a node cost."""

import ctypes
import os
import random
import subprocess
from dataclasses import dataclass

import torch
from kernels import ROOT
from native import Native
from networks import Network
from timing import fastest

from work import ROUNDS, Row
from work.training import COMPARED_STEPS, RATE, eager_step, in_layout

FOLDER = ROOT / "out/bench/library_graph"
# Ours has the demo's weight decay too, which is too small to show in the compared losses.
DEMO = Network(32, (1, 28, 28), [(16, 3), (32, 3)], [10], "adam")
CHAIN_LENGTH = 1000
TRAINING_GOAL, LARGE_GOAL, CALL_SECONDS, NODE_SECONDS = 1.5, 1 / 1.15, 150e-9, 300e-9


@dataclass
class InLua:
    """A round is long beside the trip through the pipe."""

    process: subprocess.Popen
    name: str

    def __call__(self) -> None:
        self.repeat(1)

    def repeat(self, count: int) -> str:
        print(self.name, count, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"{self.name} failed in LuaJIT"
        return answer


def overheads(in_c, in_lua, large_count: int):
    small = {
        "add of 4 floats, from C": in_c("small_call"),
        "add of 4 floats into a result, from C": in_c("shaped_call"),
        "max_pool of 4 floats with its options, from C": in_c("call_with_options"),
        "add of 4 floats, from LuaJIT": in_lua("small_call"),
    }
    for name, time in zip(small, fastest(list(small.values()), ROUNDS)):
        yield Row("Library call", name, 1, time, "the limit", CALL_SECONDS)
    chains = {
        f"add of 4 floats, {name}, from {language}": caller(f"chain_{name}")
        for language, caller in (("C", in_c), ("LuaJIT", in_lua))
        for name in ("eval", "backward")
    }
    for name, time in zip(chains, fastest(list(chains.values()), ROUNDS)):
        yield Row("Graph node", name, 1, time / CHAIN_LENGTH, "the limit", NODE_SECONDS)
    direct, *others = fastest([in_c("large_call"), in_c("large_eval"), in_lua("large_call")], ROUNDS)
    for way, time in zip(("as a node", "from LuaJIT"), others):
        yield Row("Library call", f"add of {large_count} floats, {way}", LARGE_GOAL, time, "a call from C", direct)


def training(in_c, in_lua, loss_in_c, parameters: dict, data: dict):
    steps = {
        f"PyTorch eager{suffix}": eager_step(DEMO, in_layout(parameters, layout), in_layout(data, layout))
        for suffix, layout in (("", torch.contiguous_format), (", channels last", torch.channels_last))
    }
    ours = {"C": in_c("train_step"), "LuaJIT": in_lua("train_step")}
    for step in steps.values():
        step()
    for _ in range(COMPARED_STEPS):
        for step in ours.values():
            step()
        losses = [loss_in_c(), float(ours["LuaJIT"].repeat(0)), *(step().item() for step in steps.values())]
        assert max(losses) - min(losses) <= 1e-4 * losses[0], f"the losses differ: {losses}"
    times = fastest([*ours.values(), *steps.values()], ROUNDS)
    theirs, peer = min(zip(times[len(ours) :], steps))
    for language, time in zip(ours, times):
        yield Row("Graph", f"training step of the demo's CNN, from {language}", TRAINING_GOAL, time, peer, theirs)


def rows(options):
    FOLDER.mkdir(parents=True, exist_ok=True)
    source, built = ROOT / "bench/work/library_graph.c", ROOT / "out/lib"
    linking = [f"-L{built}", f"-Wl,-rpath,{built}", "-lopforge"]
    subprocess.check_call(
        ["cc", "-O2", "-shared", "-fPIC", f"-I{built}/include", "-o", FOLDER / "work.so", source, *linking]
    )
    parameters, data = DEMO.parameters(), DEMO.batch_of_data()
    values = b"".join(tensor.numpy().tobytes() for tensor in (*parameters.values(), data["x"], data["label"].int()))
    (FOLDER / "values").write_bytes(values)
    large_count = random.Random(options.seed).randint(1 << 19, 1 << 21)

    library = ctypes.CDLL(str(FOLDER / "work.so"))
    library.loss.restype = ctypes.c_double
    assert library.start(values, DEMO.batch, ctypes.c_double(RATE), CHAIN_LENGTH, large_count) == 0

    def in_c(name: str) -> Native:
        assert name == "train_step" or getattr(library, name)() == 0, f"{name} failed"
        return Native(getattr(library, name), None)

    arguments = map(str, (FOLDER / "values", DEMO.batch, RATE, CHAIN_LENGTH, large_count))
    with subprocess.Popen(
        ["luajit", ROOT / "bench/work/library_graph.lua", *arguments],
        env=os.environ | {"LUA_PATH": f"{ROOT}/out/lib/?.lua;{ROOT}/examples/library/?.lua"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def in_lua(name: str) -> InLua:
            return InLua(process, name)

        yield from training(in_c, in_lua, library.loss, parameters, data)
        yield from overheads(in_c, in_lua, large_count)
