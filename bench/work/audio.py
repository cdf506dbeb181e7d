"""The models of examples/audio, block by block with their state, beside ONNX Runtime."""

import itertools
import time
from collections.abc import Callable

import numpy
import onnx
import torch
from models import session_of
from onnx import helper, numpy_helper

from work import ROUNDS, Row, build_example, must_agree

GOAL, BLOCK, BLOCKS = 2, 64, 750
HIDDEN, CHANNELS, LAYERS = 32, 16, 8


class Graph:
    """An ONNX model from `x` and its states to `y` and their next values."""

    def __init__(self):
        self.nodes, self.constants, self.states = [], [], {}

    def name_of(self, value) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(numpy.asarray(value), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, op: str, *inputs, outputs: tuple = (), **attributes) -> str:
        outputs = outputs or (f"value{len(self.nodes)}",)
        self.nodes.append(helper.make_node(op, list(map(self.name_of, inputs)), outputs, **attributes))
        return outputs[0]

    def stream(self, x: numpy.ndarray, y: numpy.ndarray) -> Callable:
        """A call that does the next block. Two bindings take turns, so that no state is copied."""

        def ports(first: str, prefix: str) -> list:
            shapes = {first: x.shape} | {prefix + name: shape for name, shape in self.states.items()}
            return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, size) for name, size in shapes.items()]

        graph = helper.make_graph(self.nodes, "audio", ports("x", ""), ports("y", "next_"), self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        session = session_of(model.SerializeToString(), optimised=True)
        sides = [{name: numpy.zeros(shape, numpy.float32) for name, shape in self.states.items()} for _ in range(2)]
        bindings = [session.io_binding() for _ in sides]
        for binding, old, new in zip(bindings, sides, sides[::-1]):
            for name, value in ({"x": x} | old).items():
                binding.bind_input(name, "cpu", 0, value.dtype, value.shape, value.ctypes.data)
            for name, value in ({"y": y} | {f"next_{name}": value for name, value in new.items()}).items():
                binding.bind_output(name, "cpu", 0, value.dtype, value.shape, value.ctypes.data)
        turns = itertools.cycle(bindings)
        return lambda memory=sides: session.run_with_iobinding(next(turns))


def recurrent() -> tuple[dict, Graph, tuple]:
    shapes = {"w": (1, 3 * HIDDEN, 1), "r": (1, 3 * HIDDEN, HIDDEN), "b": (1, 6 * HIDDEN), "mix": (HIDDEN,)}
    weights, graph = {name: 0.2 * torch.randn(shape) for name, shape in shapes.items()}, Graph()
    graph.states["h"] = (1, 1, HIDDEN)
    inputs = ["x", weights["w"], weights["r"], weights["b"], "", "h"]
    steps = graph.add("GRU", *inputs, outputs=("steps", "next_h"), hidden_size=HIDDEN, linear_before_reset=1)
    graph.add("Add", "x", graph.add("MatMul", steps, weights["mix"]), outputs=("y",))
    return weights, graph, (BLOCK, 1, 1)


def dilated() -> tuple[dict, Graph, tuple]:
    shapes = {
        "spread": (CHANNELS, 1),
        "w": (LAYERS, CHANNELS, CHANNELS, 3),
        "b": (LAYERS, CHANNELS),
        "mix": (CHANNELS,),
    }
    weights, graph = {name: 0.1 * torch.randn(shape) for name, shape in shapes.items()}, Graph()
    h = graph.add("Mul", weights["spread"], "x")
    for layer in range(LAYERS):
        past, reach = f"past{layer}", 2 << layer
        graph.states[past] = (1, CHANNELS, reach)
        seen = graph.add("Concat", past, h, axis=2)
        graph.add("Slice", seen, [BLOCK], [BLOCK + reach], [2], outputs=(f"next_{past}",))
        filtered = graph.add("Conv", seen, weights["w"][layer], weights["b"][layer], dilations=[1 << layer])
        h = graph.add("Add", h, graph.add("Tanh", filtered))
    graph.add("MatMul", weights["mix"][None], h, outputs=("y",))
    return weights, graph, (1, 1, BLOCK)


def play(call: Callable, x: numpy.ndarray, y: numpy.ndarray, signal: numpy.ndarray) -> tuple[numpy.ndarray, ...]:
    """The result of each block, and its seconds."""
    results, seconds = numpy.empty_like(signal), numpy.empty(len(signal))
    for number, block in enumerate(signal):
        x.flat = block
        start = time.perf_counter()
        call()
        seconds[number] = time.perf_counter() - start
        results[number] = y.ravel()
    return results, seconds


def rows(options):
    built, signal, idle = build_example("audio/effects.yaml"), torch.randn(BLOCKS, BLOCK).numpy(), Graph()
    idle.add("Identity", "x", outputs=("y",))
    for make in (recurrent, dilated):
        weights, graph, shape = make()
        kernel = built.kernel(weights, make.__name__, samples=BLOCK)
        x, y = (kernel.tensors[name].view(shape).numpy() for name in "xy")
        calls = [kernel.entry("forward"), graph.stream(x, y), idle.stream(x, y)]
        must_agree(*(play(call, x, y, signal)[0] for call in calls[:2]), make.__name__, 1e-4)
        ours, theirs, empty = numpy.array([[play(c, x, y, signal)[1] for c in calls] for _ in range(ROUNDS)]).swapaxes(
            0, 1
        )
        # Calling the peer from Python is not held against it.
        theirs -= empty.mean(1).min()
        for name, measure, goal in (("mean", numpy.mean, GOAL), ("worst", numpy.max, 1)):
            times = [measure(seconds, 1).min() for seconds in (ours, theirs)]
            what = f"{make.__name__}, {name} of {BLOCKS} blocks of {BLOCK}"
            yield Row("Audio", what, goal, times[0], "ONNX Runtime, less an empty call", times[1])
