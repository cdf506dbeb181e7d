"""Reads a checkpoint of train.c in PyTorch, tests the same network there, and writes one that train.c can read.

Usage: python in_torch.py CHECKPOINT COPY
"""

import gzip
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

DATASET = Path("/usr/share/datasets/fashion-mnist")


def read_idx(name: str, header: int) -> torch.Tensor:
    return torch.frombuffer(bytearray(gzip.decompress((DATASET / name).read_bytes())), dtype=torch.uint8)[header:]


def logits(tensors: dict[str, torch.Tensor], image: torch.Tensor) -> torch.Tensor:
    def normed_conv(x: torch.Tensor, name: str) -> torch.Tensor:
        norm = [tensors[f"{name}_{part}"] for part in ("mean", "var", "scale", "shift")]
        return functional.batch_norm(functional.conv2d(x, tensors[name], padding=1), *norm)

    x = normed_conv(image, "stem").relu()
    for entrance, block in (("widen", "a"), ("deepen", "b")):
        x = normed_conv(functional.max_pool2d(x, 2), entrance).relu()
        x = (x + normed_conv(normed_conv(x, f"{block}1").relu(), f"{block}2")).relu()
    return x.flatten(1) @ tensors["head"] + tensors["head_bias"]


def main(checkpoint: str, copy: str) -> None:
    tensors = load_file(checkpoint)
    images = read_idx("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 128 - 0.57
    guesses = torch.cat([logits(tensors, batch).argmax(1) for batch in images.split(100)])
    right = guesses == read_idx("t10k-labels-idx1-ubyte.gz", 8)
    print(f"Test accuracy {100 * right.double().mean():.2f}% in PyTorch, at step {tensors['control.step']}")
    save_file(tensors, copy)


if __name__ == "__main__":
    main(*sys.argv[1:])
