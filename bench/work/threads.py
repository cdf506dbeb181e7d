"""Two threads, on pthreadpool, beside one."""

import ctypes
import random

import numpy
import torch
from native import peers
from networks import Network, Transformer
from timing import fastest

from work import ROUNDS, Row, build_all, spec_of
from work.inference import data_for

GOAL, LEAST_SECONDS = 1.8, 1e-3


def beside_one(name: str, make):
    """`make` takes the controls, and gives a call and the arrays that it writes."""
    pool = peers().pthreadpool_create(ctypes.c_size_t(2))
    team = {"threads": 2, "pool": pool, "parallel_for": ctypes.cast(peers().parallel_for, ctypes.c_void_p).value}
    (two, results), (one, wanted) = make(team), make({})
    assert one() == two() == 0
    assert all(map(numpy.array_equal, results, wanted)), f"two threads change {name}"
    ours, alone = fastest([two, one], ROUNDS)
    peers().pthreadpool_destroy(ctypes.c_void_p(pool))
    if alone > LEAST_SECONDS:
        yield Row("Two threads", name, GOAL, ours, "one thread", alone)


def rows(options):
    draw = random.Random(options.seed)
    m, n, k = (draw.randint(400, 1000) for _ in "mnk")
    image = {"x": (draw.randint(2, 9), 64, 40, 40), "w": (96, 64, 3, 3)}
    forwards = {
        f"matmul {m}×{n}×{k}": ("y = a @ b", {"a": (m, k), "b": (k, n)}),
        f"convolution {image['x'][0]}×40², 64→96": ("y = relu(conv(x, w, pads=[1, 1, 1, 1]))", image),
        f"softmax of gelu, {4 * m}×{n}": ("y = softmax(gelu(x))", {"x": (4 * m, n)}),
    }
    networks = [Network(32, (3, 32, 32), [(16, 3), (32, 3)], [10]), Transformer(8, 64, 128, 4, 2)]
    specs = [spec_of(body, inputs=shapes) for body, shapes in forwards.values()]
    specs += [net.spec("adam(lr=1e-4)").replace("[batch", f"[{net.batch}") for net in networks]
    cases = [
        (name, "forward", {x: torch.randn(s) for x, s in shapes.items()}) for name, (_, shapes) in forwards.items()
    ]
    cases += [(f"training {net.kind} {net}", "train_step", net.parameters() | net.batch_of_data()) for net in networks]
    kernels = []
    for (name, entry, tensors), built in zip(cases, build_all("threads", specs)):

        def make_kernel(controls: dict, entry=entry, tensors=tensors, built=built):
            kernels.append(built.kernel(tensors, **controls))
            return kernels[-1].entry(entry), [
                kernels[-1].tensors[name].numpy() for name in (["y"] if entry == "forward" else tensors)
            ]

        yield from beside_one(name, make_kernel)
    for model in options.models:
        inputs, wanted = data_for(model, numpy.random.default_rng(options.seed))

        def make_model(controls: dict, model=model, inputs=inputs, wanted=wanted):
            outputs = list(map(numpy.empty_like, wanted))
            return model.bind([*inputs.values(), *outputs], **controls), outputs

        yield from beside_one(model.file.stem, make_model)
