"""The OpenCL target beside CLBlast, with both on the same queue and buffers."""

import ctypes
import random

import torch
from kernels import ROOT
from native import address

from work import Row, build_all, must_agree, race, spec_of


def cases(seed: int, peer) -> list[tuple]:
    """A name, the goal, the body, the shapes of its inputs, and CLBlast's call on those and the result."""
    draw, found = random.Random(seed), []
    for m, n, k in [(512, 512, 512), [draw.randint(100, 700) for _ in "mnk"]]:

        def product(a, b, y, sizes=(m, n, k)):
            return peer.multiply(*sizes, a, b, y)

        found.append((f"matmul {m}×{n}×{k}", 1, "y = a @ b", {"a": (m, k), "b": (k, n)}, product))
    for m, n, k in [(128, 256, 784), [draw.randint(32, 400) for _ in "mnk"]]:

        def layer(a, b, bias, y, sizes=(m, n, k)):
            return peer.multiply(*sizes, a, b, y) or peer.add_bias_and_rectify(*sizes[:2], bias, y)

        shapes = {"a": (m, k), "b": (k, n), "bias": (n,)}
        found.append((f"dense layer {m}×{n}×{k}", 2, "y = relu(dense(a, b, bias))", shapes, layer))
    for n, c, m, side in [(1, 64, 64, 56), (draw.randint(2, 8), draw.randint(8, 64), draw.randint(16, 96), 28)]:

        def convolution(x, w, y, sizes=(n, c, m, side)):
            return peer.convolve(*sizes, x, w, y)

        shapes, body = {"x": (n, c, side, side), "w": (m, c, 3, 3)}, "y = conv(x, w, pads=[1, 1, 1, 1])"
        found.append((f"convolution {n}×{side}², {c}→{m}", 1, body, shapes, convolution))
    return found


def rows(options):
    peer, device = ctypes.CDLL(str(ROOT / "out/bench/clblast.so")), ctypes.create_string_buffer(256)
    peer.open_queue.restype = peer.new_buffer.restype = ctypes.c_void_p
    queue, drawn = peer.open_queue(device, ctypes.c_size_t(255)), cases(options.seed, peer)
    kind = "OpenCL on " + device.value.decode().split("-")[0]
    specs = [spec_of(body, inputs=shapes) for _, _, body, shapes, _ in drawn]
    for (name, goal, _, shapes, theirs), built in zip(drawn, build_all("opencl", specs, ["--target", "opencl"])):
        kernel = built.kernel({member: torch.randn(shape) for member, shape in shapes.items()}, opencl_queue=queue)
        buffers, results = [], []
        for member in [*shapes, "y"]:
            tensor = kernel.tensors[member]
            buffers.append(ctypes.c_void_p(peer.new_buffer(address(tensor), ctypes.c_size_t(tensor.nbytes))))
            setattr(kernel.args, f"opencl_{member}", buffers[-1])
        calls = [
            lambda kernel=kernel: kernel.status_of("forward") or peer.finish(),
            lambda theirs=theirs, buffers=buffers: theirs(*buffers) or peer.finish(),
        ]
        for call in calls:
            results.append(torch.empty_like(tensor))
            assert call() == peer.read_buffer(buffers[-1], address(results[-1]), ctypes.c_size_t(tensor.nbytes)) == 0
        must_agree(*results, name)
        yield Row(kind, name, goal, *race(calls[0], {"CLBlast": calls[1]}))
        kernel.call("release")
