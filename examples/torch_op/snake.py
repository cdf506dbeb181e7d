"""The op of snake.yaml as a PyTorch function. `make torch-op` builds its library, and runs this file."""

import ctypes
from pathlib import Path

import torch

library = ctypes.CDLL(Path(__file__).resolve().parents[2] / "out/examples/torch_op/libsnake.so")
library.workspace_size.restype = ctypes.c_size_t
library.forward.restype = library.backward.restype = ctypes.c_char_p


def shape_of(x: torch.Tensor) -> ctypes.Array:
    return (ctypes.c_int64 * 3)(*x.shape)


def call(function, *tensors: torch.Tensor | None) -> None:
    addresses = [None if tensor is None else ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
    if problem := function(shape_of(tensors[0]), *addresses):
        raise RuntimeError(problem.decode())


class Snake(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x: torch.Tensor, alpha: torch.Tensor) -> torch.Tensor:
        is_fit = all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in (x, alpha))
        if not is_fit or x.dim() != 3 or alpha.shape != (x.shape[1], 1):
            raise ValueError("expected x: float32[batch, channels, time] and alpha: float32[channels, 1], on the CPU")
        x, alpha = x.contiguous(), alpha.contiguous()
        # Each call has a workspace of its own, since `backward` reads it as `forward` left it.
        y, workspace = torch.empty_like(x), x.new_empty(library.workspace_size(shape_of(x)), dtype=torch.uint8)
        call(library.forward, x, alpha, y, workspace)
        ctx.save_for_backward(x, alpha, y, workspace)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad_y: torch.Tensor) -> tuple:
        saved = ctx.saved_tensors
        gradients = [torch.empty_like(of) if wanted else None for of, wanted in zip(saved, ctx.needs_input_grad)]
        call(library.backward, *saved, grad_y.contiguous(), *gradients)
        return tuple(gradients)


def in_pytorch(x: torch.Tensor, alpha: torch.Tensor) -> torch.Tensor:
    return x + torch.sin(alpha * x) ** 2 / alpha


def main() -> None:
    """Holds a small network with the op against the same one in PyTorch alone."""
    layer, alpha = torch.nn.Conv1d(2, 6, 3), (torch.rand(6, 1) + 0.5).requires_grad_()
    x, results = torch.randn(3, 2, 101), []
    for snake in (Snake.apply, in_pytorch):
        loss = snake(snake(layer(x), alpha)[:, :, ::2], alpha.detach()).square().mean()
        results.append([loss, *torch.autograd.grad(loss, [alpha, *layer.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
    print("The loss and its gradients are PyTorch's.")


if __name__ == "__main__":
    main()
