"""The GPT of examples/gpt beside PyTorch: its loss from the same start, its training step, and its decoding."""

import functools
import sys

import torch
from kernels import ROOT
from timing import fastest
from torch.nn import functional

from work import ROUNDS, Row, build_example, must_agree, race

STEP_GOAL, DECODING_GOAL = 1.3, 3
LAYERS, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
RATE, DECAY, CLIP_NORM = 1e-3, 0.1, 1.0
COMPARED_STEPS, SAME_LOSS = 30, 1e-4
STACKED = ["norms", "qkv", "out", "up", "down"]
WEIGHTS = ["tokens", "places", "head", *STACKED]


def unstacked(tensors: dict) -> dict:
    """A tensor of its own for each layer, as PyTorch would have them."""
    weights = {}
    for name in WEIGHTS:
        parts = (
            {f"{name}{i}": part for i, part in enumerate(tensors[name])} if name in STACKED else {name: tensors[name]}
        )
        weights |= {key: part.clone() for key, part in parts.items()}
    return weights


def logits_of(weights: dict, h: torch.Tensor, attend) -> torch.Tensor:
    def norm(value: torch.Tensor, number: int) -> torch.Tensor:
        return functional.layer_norm(value, [WIDTH], weights[f"norms{number}"])

    for i in range(LAYERS):
        q, k, v = (norm(h, 2 * i) @ weights[f"qkv{i}"]).unflatten(2, (3, HEADS, -1)).transpose(1, 3).unbind(2)
        h = h + attend(i, q, k, v).transpose(1, 2).flatten(2) @ weights[f"out{i}"]
        h = h + functional.gelu(norm(h, 2 * i + 1) @ weights[f"up{i}"]) @ weights[f"down{i}"]
    return norm(h, 2 * LAYERS) @ weights["head"]


def loss_of(weights: dict, token: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
    h = functional.embedding(token, weights["tokens"]) + weights["places"]
    logits = logits_of(weights, h, lambda _, *heads: functional.scaled_dot_product_attention(*heads, is_causal=True))
    return functional.cross_entropy(logits.flatten(0, 1), following.flatten())


def trainer(weights: dict, loss_function):
    leaves = [value.requires_grad_() for value in weights.values()]
    groups = [
        {"params": [leaf for leaf in leaves if leaf.dim() == rank], "weight_decay": decay}
        for rank, decay in ((1, 0), (2, DECAY))
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, fused=True)

    def step(token: torch.Tensor, following: torch.Tensor) -> float:
        optimizer.zero_grad()
        loss = loss_function(weights, token, following)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(leaves, CLIP_NORM, foreach=True)
        optimizer.step()
        return loss.item()

    return step


def training_row(built, kernel) -> Row:
    text = torch.tensor(list((ROOT / "docs/ops.md").read_bytes())).unfold(0, CONTEXT + 1, 1)
    losses = {"PyTorch eager": loss_of, "PyTorch compiled": torch.compile(loss_of, fullgraph=True, dynamic=False)}
    steps, history = {name: trainer(unstacked(kernel.tensors), loss) for name, loss in losses.items()}, []
    for _ in range(COMPARED_STEPS):
        windows = text[torch.randint(len(text), (BATCH,))]
        batch = windows[:, :-1].contiguous(), windows[:, 1:].contiguous()
        kernel.tensors["token"][:], kernel.tensors["next"][:] = batch
        kernel.call("train_step")
        history.append([kernel.tensors["loss"].item(), *(step(*batch) for step in steps.values())])
    ours, *others = torch.tensor(history, dtype=torch.float64).T
    gap = max((ours / theirs - 1).abs().max() for theirs in others)
    print(f"The loss went from {ours[0]:.4f} to {ours[-1]:.4f}, within {gap:.1e} of PyTorch's", file=sys.stderr)
    assert gap <= SAME_LOSS, "the losses differ"
    times = race(kernel.entry("train_step"), {name: functools.partial(step, *batch) for name, step in steps.items()})
    operations = built.operations("train_step", "--kernel", "gpt", "--size", f"batch={BATCH}")
    return Row("GPT", f"training step; {BATCH}×{CONTEXT} tokens", STEP_GOAL, *times, operations)


def decode_slices(weights: dict, cache: torch.Tensor, token: torch.Tensor, pos: int) -> torch.Tensor:
    def attend(layer: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        keys, values = cache[layer]
        keys[:, :, pos : pos + 1], values[:, :, pos : pos + 1] = k, v
        return functional.scaled_dot_product_attention(q, keys[:, :, : pos + 1], values[:, :, : pos + 1])

    return logits_of(weights, weights["tokens"][token] + weights["places"][pos], attend).log_softmax(-1)


def decode_masked(weights: dict, cache: list, token: torch.Tensor, pos: torch.Tensor) -> torch.Tensor:
    """All its shapes are fixed, which suits the compiler."""

    def attend(layer: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        keys, values = cache[layer]
        keys[:, :, pos], values[:, :, pos] = k, v
        return functional.scaled_dot_product_attention(q, keys, values, (torch.arange(CONTEXT) <= pos)[None])

    return logits_of(weights, weights["tokens"][token] + weights["places"][pos], attend).log_softmax(-1)


@torch.no_grad()
def decoding_rows(built, trained):
    kernel = built.kernel({name: trained.tensors[name] for name in WEIGHTS}, "decoder", pos=CONTEXT - 1)
    weights, forward = unstacked(trained.tensors), kernel.entry("forward")
    tokens = list(trained.tensors["token"][0].long().view(CONTEXT, 1, 1))
    token, codes = kernel.tensors["token"].numpy(), list(map(int, tokens))

    def ours() -> torch.Tensor:
        for kernel.args.pos, token[0, 0] in enumerate(codes):
            forward()
        return kernel.tensors["log_prob"]

    def peer(decode, places):
        cache = [[torch.zeros(1, HEADS, CONTEXT, WIDTH // HEADS) for _ in "kv"] for _ in range(LAYERS)]
        return lambda: [decode(cache, token, pos) for token, pos in zip(tokens, places)][-1]

    compiled = torch.compile(lambda *given: decode_masked(weights, *given), fullgraph=True, dynamic=False)
    peers = {
        "PyTorch eager": peer(torch.inference_mode()(functools.partial(decode_slices, weights)), range(CONTEXT)),
        "PyTorch compiled": peer(compiled, list(torch.arange(CONTEXT)[:, None])),
    }
    for name, call in peers.items():
        must_agree(ours(), call(), name, 1e-4)
    own, *others = fastest([ours, *peers.values()], ROUNDS)
    for name, seconds in zip(peers, others):
        yield Row("GPT", f"decoding, a token of {CONTEXT}", DECODING_GOAL, own / CONTEXT, name, seconds / CONTEXT)


def rows(options):
    built = build_example("gpt/gpt.yaml")
    kernel = built.kernel({}, "gpt", batch=BATCH, seed=options.seed)
    kernel.call("init")
    yield training_row(built, kernel)
    yield from decoding_rows(built, kernel)
