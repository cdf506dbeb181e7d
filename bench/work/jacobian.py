"""The action and Jacobian of examples/policy, beside torch.func.jacrev."""

import itertools

import torch
from timing import fastest
from torch.nn import functional

from work import ROUNDS, Row, build_example, must_agree

GOAL, WIDTHS = 5, [48, 512, 256, 128, 12]


def rows(options):
    built, sensors = build_example("policy/policy.yaml"), torch.randn(WIDTHS[0])
    layers = [(torch.randn(m, n) / n**0.5, 0.1 * torch.randn(m)) for n, m in itertools.pairwise(WIDTHS)]
    tensors = {"sensors": sensors}
    for number, (weight, bias) in enumerate(layers, 1):
        tensors |= {f"w{number}": weight.T, f"b{number}": bias}
    kernel = built.kernel(tensors, "policy")

    def policy(h: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        for layer in layers[:-1]:
            h = functional.silu(functional.linear(h, *layer))
        action = functional.linear(h, *layers[-1]).tanh()
        return action, action

    eager = torch.func.jacrev(policy, has_aux=True)
    compiled = torch.compile(eager, fullgraph=True, dynamic=False)
    kernel.call("forward")
    for peer in (eager, compiled):
        for name, wanted in zip(("gain", "action"), peer(sensors)):
            must_agree(kernel.tensors[name], wanted, name)
    ours, *theirs = fastest([kernel.entry("forward"), lambda: eager(sensors), lambda: compiled(sensors)], ROUNDS)
    name = f"policy {', '.join(map(str, WIDTHS))}"
    yield Row("Jacobian", name, GOAL, ours, "torch.func.jacrev", theirs[0], built.operations())
    yield Row("Jacobian", name, 1, ours, "torch.func.jacrev, compiled", theirs[1], built.operations())
