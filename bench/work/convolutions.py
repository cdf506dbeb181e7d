"""Padded 3×3 convolutions on NHWC images, beside oneDNN in the faster of that layout and its own."""

import ctypes
import random

import torch
from native import Native, native, peers

from work import Row, build_all, must_agree, race, spec_of
from work.products import RUN_TIME_SIZES

IMAGE, FILTERS, RESULT = range(3)
PASSES = {RESULT: ("", 2.5), IMAGE: ("input gradient of ", 2), FILTERS: ("weight gradient of ", 2)}


def spec_for(written: int, batch, channels: int, filters: int, side, groups: int) -> str:
    """Filters are prepared beforehand, as oneDNN's are, unless it is their gradient that is wanted."""
    body = f'y = conv(x, w, pads=[1, 1, 1, 1], group={groups}, layout="NHWC")'
    weights = {"params" if written == FILTERS else "consts": {"w": (filters, channels // groups, 3, 3)}}
    return spec_of(body, ["x", "w", ""][written], inputs={"x": (batch, side, side, channels)}, **weights)


def onednn(written: int, is_blocked: bool, shape: tuple, tensors: list) -> Native:
    sizes = (ctypes.c_int64 * 6)(*shape[:4], 3, shape[4])
    data = (ctypes.c_void_p * 3)(*(tensor.data_ptr() for tensor in tensors))
    call = Native(peers().run_onednn, ctypes.c_void_p(peers().new_convolution(written, is_blocked, sizes, data)))
    call()
    peers().fetch_result(call.argument, written)
    return call


def rows(options):
    draw = random.Random(options.seed)
    dense = [(1, 64, 64, 56, 1), (1, 256, 256, 14, 1)]
    dense += [(draw.randint(1, 4), *(8 * draw.randint(6, 24) for _ in "cm"), draw.randint(20, 60), 1) for _ in range(2)]
    channels = 8 * draw.randint(4, 40)
    depthwise = [(1, 96, 96, 56, 96), (1, channels, channels, draw.randint(14, 56), channels)]
    cases = [(written, *shape) for shape in dense for written in PASSES] + [(RESULT, *shape) for shape in depthwise]
    open_cases = [(RESULT, "batch", c, m, "side", groups) for _, c, m, _, groups in dense]
    built = build_all("convolutions", [spec_for(*case) for case in cases + open_cases])
    for (written, *shape), fixed in zip(cases, built):
        batch, channels, filters, side, groups = shape
        x, w = torch.randn(batch, side, side, channels), torch.randn(filters, channels // groups, 3, 3)
        tensors = {"x": x, "w": w, "grad_y": torch.randn(batch, side, side, filters)}
        kernel, entry = fixed.kernel(tensors), "forward" if written == RESULT else "backward"
        kernel.call("forward")
        kernel.call(entry)
        prefix, goal = PASSES[written] if groups == 1 else ("depthwise ", 1.2)
        name, calls = f"{prefix}{batch}×{side}², {channels}→{filters}", {}
        for peer, is_blocked in (("oneDNN", False), ("oneDNN, blocked", True)):
            theirs = [tensor.clone() for tensor in tensors.values()]
            calls[peer] = onednn(written, is_blocked, shape, theirs)
            must_agree(kernel.tensors[["grad_x", "grad_w", "y"][written]], theirs[written], name)
        ours = native(kernel.entry(entry))
        yield Row("Convolution", name, goal, *race(ours, calls), fixed.operations(entry))
        if written == RESULT and groups == 1:
            any_size = built[len(cases) + dense.index(tuple(shape))].kernel(tensors, batch=batch, side=side)
            times = race(native(any_size.entry(entry)), {"compiled in": ours})
            must_agree(any_size.tensors["y"], kernel.tensors["y"], name)
            yield Row("Run-time sizes", f"convolution {name}", RUN_TIME_SIZES, *times)
