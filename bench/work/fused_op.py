"""The autograd.Function of examples/torch_op, forward and backward, beside the same formula in PyTorch."""

import functools
import random
import runpy
import subprocess

import torch
from kernels import ROOT

from work import Row, must_agree, race


def both_passes(function, inputs: list, grad_y: torch.Tensor) -> tuple:
    y = function(*inputs)
    return y.detach(), *torch.autograd.grad(y, inputs, grad_y)


def rows(options):
    subprocess.run(["make", "-s", "-C", ROOT, "out/examples/torch_op/libsnake.so"], check=True)
    example, draw = runpy.run_path(ROOT / "examples/torch_op/snake.py"), random.Random(options.seed)
    formula, shape = example["in_pytorch"], (draw.randint(2, 8), draw.randint(24, 96), draw.randint(500, 3000))
    inputs = [torch.randn(shape, requires_grad=True), (torch.rand(shape[1], 1) + 0.5).requires_grad_()]
    run = functools.partial(both_passes, inputs=inputs, grad_y=torch.randn(shape))
    ours = functools.partial(run, example["Snake"].apply)
    for name, peer in (("eager", formula), ("compiled", torch.compile(formula, fullgraph=True, dynamic=False))):
        for got, wanted in zip(ours(), run(peer), strict=True):
            must_agree(got, wanted, "snake")
        times = race(ours, {f"PyTorch {name}": functools.partial(run, peer)})
        yield Row("From PyTorch", f"snake and its gradients, {'×'.join(map(str, shape))}", 1, *times)
