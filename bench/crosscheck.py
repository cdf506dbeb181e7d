"""Holds every op's values and gradients, whole networks and the optimizers against PyTorch in float64."""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from kernels import ROOT, Kernel, build
from networks import Network
from samples import ELEMENTWISE, ONE_SUM, RECURRENT, WHOLE_GRAPH, as_tuple, load, read_cases, share_of_bound, twin_of
from twins import RANDOM, TWINS

FOLDER = ROOT / "out/bench/crosscheck"
IN_FLOAT64, SHARDS = 1e-9, 4
MANY_SUMS = RECURRENT | {"attention"}
OPTIMIZERS = [
    ("sgd", torch.optim.SGD, {"lr": 0.1}),
    ("sgd", torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ("sgd", torch.optim.SGD, {"lr": 0.1, "momentum": 0.5, "dampening": 0.3}),
    ("adam", torch.optim.Adam, {"lr": 0.01}),
    ("adam", torch.optim.Adam, {"lr": 0.02, "betas": [0.8, 0.9], "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("adamw", torch.optim.AdamW, {"lr": 0.02, "eps": 1e-5}),
]


def widened(tensors: dict) -> dict:
    return {
        name: value.double().clone().requires_grad_() if value.dtype in (torch.float32, torch.float64) else value
        for name, value in tensors.items()
    }


def check_op(library, folder, case: dict) -> float:
    kernel, inputs = load(case, library, folder)
    leaves, twin = widened(inputs), twin_of(case)
    if case["op"] == "dropout":
        twin = twin_of(
            case | {"call": case["call"][:-1] + ", mask=mask)", "sizes": case["sizes"] | {"mask": kernel.tensors["y1"]}}
        )
    wanted = {f"y{slot}": y() if callable(y) else y for slot, y in enumerate(as_tuple(twin(*leaves.values())))}
    if case["op"] in RANDOM:
        return 0 if kernel.tensors["y0"].shape == wanted["y0"].shape else torch.inf
    if case["has_gradient"]:
        seeds = {name: kernel.tensors[f"grad_{name}"].normal_() for name in wanted if f"grad_{name}" in kernel.tensors}
        kernel.call("backward")
        floats = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
        total = sum((wanted[name] * seed).sum() for name, seed in seeds.items())
        (total + 0 * sum(leaf.sum() for leaf in floats.values())).backward()
        wanted |= {f"grad_{name}": leaf.grad for name, leaf in floats.items()}
    largest = max(value.numel() for value in wanted.values())
    other_bound = WHOLE_GRAPH if case["op"] in MANY_SUMS else ONE_SUM
    return max(
        share_of_bound(
            kernel.tensors[name],
            value.detach(),
            ELEMENTWISE if case["elementwise"] and value.numel() == largest else other_bound,
        )
        for name, value in wanted.items()
    )


def check_ops(seed: int, target: str, pattern: str) -> dict[str, float]:
    cases = [case for case in read_cases(seed) if re.search(pattern, case["op"])]
    for op in sorted({case["op"] for case in cases} - TWINS.keys()):
        print(f"{op} has no twin in bench/twins, so only its example holds it")
    cases = [case for case in cases if case["op"] in TWINS]
    shards = [(FOLDER / f"ops-{shard}", cases[shard::SHARDS]) for shard in range(min(SHARDS, len(cases)))]

    def compiled(folder, own):
        spec = "kernels:\n" + "".join(case["text"].removeprefix("kernels:\n") for case in own)
        return build(spec, folder, ["--target", target])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        libraries = list(pool.map(compiled, *zip(*shards)))
    return {
        f"{case['call']} in {case['type']}, {case['sizes']}": check_op(library, folder, case)
        for library, (folder, own) in zip(libraries, shards)
        for case in own
    }


def check_training(number: int, target: str) -> tuple[str, float]:
    name, make, settings = OPTIMIZERS[number]
    text = f"{name}({', '.join(f'{key}={value}' for key, value in settings.items())})"
    side, filters, width = (int(torch.randint(least, most, ())) for least, most in ((9, 20), (3, 20), (10, 70)))
    network = Network(7, (2, side, side + 1), [(filters, 3), (width // 3, 3)][: number % 3], [width, 5], name)
    parameters, data, folder = network.parameters(), network.batch_of_data(), FOLDER / f"training-{number}"
    kernel = Kernel(
        build(network.spec(text), folder, ["--target", target]), folder, "work", {"batch": 7}, parameters | data
    )
    leaves, inputs = widened(parameters), widened(data)
    network.loss(leaves, **inputs).backward()
    kernel.tensors["grad_loss"].fill_(1)
    kernel.call("forward")
    kernel.call("backward")
    shares = [
        share_of_bound(kernel.tensors[f"grad_{key}"], leaf.grad, WHOLE_GRAPH)
        for key, leaf in (leaves | {"x": inputs["x"]}).items()
    ]
    # Adam magnifies the rounding of small gradients, in PyTorch's float32 too, so steps are compared in float64.
    folder = FOLDER / f"training-{number}-f64"
    library = build(network.spec(text).replace("f32", "f64"), folder, ["--target", target])
    kernel = Kernel(library, folder, "work", {"batch": 7}, leaves | inputs)
    optimizer = make(leaves.values(), **settings)
    for _ in range(4):
        optimizer.zero_grad()
        network.loss(leaves, **inputs).backward()
        optimizer.step()
        kernel.call("train_step")
    shares += [share_of_bound(kernel.tensors[key], leaf.detach(), IN_FLOAT64) for key, leaf in leaves.items()]
    return f"gradients and 4 steps of {text} on {network}", max(shares)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="draws the sizes and the values")
    parser.add_argument("--target", default="native")
    parser.add_argument("--ops", default="", help="a pattern for the names of the ops to check, instead of everything")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    shares = check_ops(options.seed, options.target, options.ops) | dict(
        check_training(number, options.target) for number in range(0 if options.ops else len(OPTIMIZERS))
    )
    failed = [label for label, share in shares.items() if not share <= 1]
    for label in sorted(shares, key=shares.__getitem__, reverse=True)[: len(failed) + 3]:
        print(f"{shares[label]:.3g} of its bound: {label}")
    print(f"{len(shares) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
