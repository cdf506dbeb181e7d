"""A training step beside PyTorch's, after comparing their losses."""

import random
from collections.abc import Callable

import torch
from networks import Network, Transformer
from timing import fastest

from work import ROUNDS, Row, build_all
from work.products import RUN_TIME_SIZES

RATE = 1e-4
COMPARED_STEPS = 3
GOALS = {"CNN": 3, "MLP": 1.7, "transformer": 1.3}

Step = Callable[[], torch.Tensor]


def networks(seed: int) -> list[Network | Transformer]:
    draw = random.Random(seed)

    def cnn() -> Network:
        side, first = draw.randint(20, 36), draw.randint(6, 16)
        layers = [(first, draw.choice([3, 5])), (draw.randint(12, 32), 3)]
        return Network(
            draw.randint(16, 64), (draw.choice([1, 3]), side, side), layers, [10], draw.choice(["sgd", "adam"])
        )

    def mlp() -> Network:
        widths = [draw.randint(48, 256) for _ in range(draw.randint(1, 2))] + [draw.randint(4, 20)]
        return Network(draw.randint(16, 64), (draw.randint(200, 1000),), [], widths, draw.choice(["sgd", "adam"]))

    fixed = [Network(32, (1, 28, 28), [(8, 3), (16, 3)], [10]), Network(16, (3, 32, 32), [(32, 3), (64, 3)], [10])]
    fixed += [Network(32, (784,), [], [128, 10], "sgd"), Transformer(8, 64, 128, 4, 2)]
    heads = draw.randint(2, 6)
    transformer = Transformer(draw.randint(3, 12), draw.randint(32, 100), heads * draw.choice([16, 24, 32]), heads, 2)
    return [*fixed, cnn(), cnn(), mlp(), mlp(), transformer]


def in_layout(tensors: dict, layout: torch.memory_format) -> dict:
    return {
        name: value.clone(memory_format=layout) if value.dim() == 4 else value.clone()
        for name, value in tensors.items()
    }


def eager_step(network: Network, parameters: dict, data: dict) -> Step:
    leaves = [value.requires_grad_() for value in parameters.values()]
    # PyTorch's fused optimizers need a gradient in the layout of its parameter, which autograd ensures.
    optimizer = (torch.optim.Adam if network.optimizer == "adam" else torch.optim.SGD)(leaves, lr=RATE, fused=True)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = network.loss(parameters, **data)
        loss.backward()
        optimizer.step()
        return loss

    return step


def compiled_step(network: Network, parameters: dict, data: dict) -> Step:
    """Forward, backward and update, compiled as one graph."""
    moments = {name: (torch.zeros_like(value), torch.zeros_like(value)) for name, value in parameters.items()}
    count = torch.zeros(())

    def step() -> torch.Tensor:
        gradients, loss = torch.func.grad_and_value(network.loss)(parameters, data["x"], data["label"])
        if network.optimizer == "adam":
            count.add_(1)
            rate, scale = RATE / (1 - 0.9**count), (1 - 0.999**count).rsqrt()
        for name, gradient in gradients.items():
            if network.optimizer == "adam":
                mean, square = moments[name]
                mean.lerp_(gradient, 0.1)
                square.lerp_(gradient * gradient, 0.001)
                parameters[name].sub_(rate * mean / (square.sqrt() * scale + 1e-8))
            else:
                parameters[name].sub_(RATE * gradient)
        return loss

    return torch.compile(step, fullgraph=True, dynamic=False)


def peers(network: Network, parameters: dict, data: dict) -> dict[str, Step]:
    torch.compiler.reset()
    layouts = {"": torch.contiguous_format} | (
        {", channels last": torch.channels_last} if network.kind == "CNN" else {}
    )
    return {
        f"PyTorch {name}{suffix}": make(network, in_layout(parameters, layout), in_layout(data, layout))
        for suffix, layout in layouts.items()
        for name, make in (("eager", eager_step), ("compiled", compiled_step))
    }


def rows(options):
    drawn = networks(options.seed)
    specs = [network.spec(f"{network.optimizer}(lr={RATE})") for network in drawn]
    fixed = [spec.replace("[batch", f"[{network.batch}") for network, spec in zip(drawn, specs)]
    built = build_all("training", fixed + specs)
    for network, compiled_in, any_batch in zip(drawn, built, built[len(drawn) :]):
        parameters, data = network.parameters(), network.batch_of_data()
        kernels = [compiled_in.kernel(parameters | data), any_batch.kernel(parameters | data, batch=network.batch)]
        steps = peers(network, parameters, data)
        for _ in range(COMPARED_STEPS):
            losses = [step().item() for step in steps.values()]
            for kernel in kernels:
                kernel.call("train_step")
                losses.append(kernel.tensors["loss"].item())
            assert max(losses) - min(losses) <= 1e-4 * losses[0], f"the losses of {network} differ: {losses}"
        ours, open_batch, *theirs = fastest([*(k.entry("train_step") for k in kernels), *steps.values()], ROUNDS)
        name, (time, peer) = f"{network.kind} {network}", min(zip(theirs, steps))
        yield Row("Training step", name, GOALS[network.kind], ours, peer, time, compiled_in.operations("train_step"))
        if ours > 100e-6:
            yield Row("Run-time sizes", f"training {name}", RUN_TIME_SIZES, open_batch, "compiled in", ours)
