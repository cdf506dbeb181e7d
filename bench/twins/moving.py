"""Where PyTorch would give a view, these copy it, as a kernel with an output has to."""

import numpy
import torch
from kernels import TYPES
from torch.nn import functional

from .layers import in_any_layout
from .windows import last_axis_first

REDUCTIONS = {"mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _copy(x):
    return x.clone(memory_format=torch.contiguous_format)


def _unsqueeze(x, axes):
    for axis in sorted(axis % (x.dim() + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return _copy(x)


def _split(x, split=None, axis=0, num_outputs=None):
    return tuple(torch.split_with_sizes_copy(x, split, axis) if split else map(_copy, x.chunk(num_outputs, axis)))


def _slice(x, starts, ends, axes=None, steps=None):
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps or [1] * len(starts)):
        if step > 0:
            x = torch.ops.aten.slice(x, axis, start, end, step)
        else:
            x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step], dtype=torch.long))
    return _copy(x)


def _slice_set(x, values, starts, axes=None, steps=None):
    y, window = x.clone(), [slice(None)] * x.dim()
    for start, axis, step in zip(starts, axes or range(len(starts)), steps or [1] * len(starts)):
        first = start % x.shape[axis]
        end = first + values.shape[axis] * step
        window[axis] = slice(first, end, step) if step > 0 else torch.arange(first, end, step)
    y[tuple(window)] = values
    return y


def _copy_strided(target, x, count, length, offset=0, stride=None, target_offset=0, target_stride=None):
    blocks, y = x.as_strided((count, length), (stride or length, 1), offset), target.clone()
    if (target_stride or length) >= length:
        y.as_strided((count, length), (target_stride or length, 1), target_offset).copy_(blocks)
        return y
    for number, block in enumerate(blocks):
        y.view(-1).narrow(0, target_offset + number * target_stride, length).copy_(block)
    return y


def _pad(x, pads, constant_value=0, axes=None, mode="constant"):
    if mode == "constant":
        return functional.pad(x, last_axis_first(pads), value=constant_value)
    for axis, before, after in zip(axes or range(x.dim()), pads, pads[len(pads) // 2 :]):
        kept = numpy.arange(max(-before, 0), x.shape[axis] + min(after, 0))
        x = x.index_select(axis, torch.from_numpy(numpy.pad(kept, (max(before, 0), max(after, 0)), mode)))
    return x


def _depth_to_space(x, blocksize, mode="DCR"):
    ordered = x if mode == "CRD" else x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(ordered, blocksize)


def _space_to_depth(x, blocksize):
    blocks = x.unflatten(3, (-1, blocksize)).unflatten(2, (-1, blocksize))
    return _copy(blocks.permute(0, 3, 5, 1, 2, 4)).flatten(1, 3)


def _one_hot(indices, depth, values=(0, 1), axis=-1, dtype="f32"):
    places = indices.long().unsqueeze(axis)
    shape = [depth if position == axis % places.dim() else size for position, size in enumerate(places.shape)]
    marks = torch.where((places >= -depth) & (places < depth), values[1], values[0]).to(TYPES[dtype])
    return torch.full(shape, values[0], dtype=TYPES[dtype]).scatter_(axis, places % depth, marks)


def _gather(x, indices, axis=0):
    picked = x.index_select(axis, indices.flatten())
    return picked.view(*x.shape[:axis], *indices.shape, *x.shape[axis:][1:])


def _gather_nd(x, indices, batch_dims=0):
    if batch_dims:
        return torch.stack([_gather_nd(*sample, batch_dims - 1) for sample in zip(x, indices)])
    return x[indices.unbind(-1)]


def _only_the_last(updates, write):
    """PyTorch credits an overwritten update with a gradient too, which the result does not depend on."""
    turns = torch.arange(updates.numel(), dtype=updates.dtype).view(updates.shape)
    return (
        updates.where(torch.isin(turns, write(turns)), updates.detach()) if updates.dtype == torch.float64 else updates
    )


def _scatter_elements(x, indices, updates, axis=0, reduction="none"):
    indices = indices.long()
    if reduction == "add":
        return x.scatter_add(axis, indices, updates)
    if reduction == "none":
        last = _only_the_last(updates, lambda turns: torch.full_like(x, -1).scatter(axis, indices, turns))
        return x.scatter(axis, indices, last)
    return x.scatter_reduce(axis, indices, updates, REDUCTIONS[reduction])


def _scatter_nd(x, indices, updates, reduction="none"):
    places = indices.long().unbind(-1)
    if reduction == "none" and x.dtype != torch.float64:
        return x.index_put(places, updates)
    cells = torch.arange(x.numel()).view(x.shape)[places]
    return _scatter_elements(x.flatten(), cells.flatten(), updates.flatten(), 0, reduction).view(x.shape)


def _tensor_scatter(cache, update, write_indices, axis=-2, mode="linear"):
    y, length = cache.clone(), update.shape[axis]
    for sample, first in enumerate(write_indices.tolist()):
        if mode == "linear":
            y[sample : sample + 1].narrow(axis, first, length).copy_(update[sample : sample + 1])
        else:
            places = torch.arange(first, first + length) % cache.shape[axis]
            y[sample : sample + 1].index_copy_(axis, places, update[sample : sample + 1])
    return y


def _compress(x, condition, axis=None):
    x, axis, places = x.flatten() if axis is None else x, axis or 0, condition.nonzero()[:, 0]
    room = [0, 0] * (x.dim() - 1 - axis) + [0, len(condition) - len(places)]
    return functional.pad(x.index_select(axis, places), room), lambda: torch.tensor(len(places))


TWINS = {
    "reshape": lambda x, shape: _copy(x).view([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "flatten": lambda x, axis=1: _copy(x).view(x.shape[:axis].numel(), -1),
    "squeeze": lambda x, axes=None: _copy(x.squeeze(axes) if axes else x.squeeze()),
    "unsqueeze": _unsqueeze,
    "expand": lambda x, shape: _copy(x.expand(torch.broadcast_shapes(x.shape, shape))),
    "tile": lambda x, repeats: x.repeat(repeats),
    "transpose": lambda x, perm=None: _copy(x.permute(perm or list(reversed(range(x.dim()))))),
    "concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "split": _split,
    "slice": _slice,
    "slice_set": _slice_set,
    "copy_strided": _copy_strided,
    "pad": _pad,
    "depth_to_space": in_any_layout(_depth_to_space),
    "space_to_depth": in_any_layout(_space_to_depth),
    "trilu": lambda x, k=0, upper=1: x.triu(k) if upper else x.tril(k),
    "full": lambda shape, value=0, dtype="f32": torch.full(shape, value, dtype=TYPES[dtype]),
    "range": lambda start, limit, delta=1, dtype=None: torch.arange(start, limit, delta, dtype=TYPES.get(dtype)),
    "shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "size": lambda x: torch.tensor(x.numel()),
    "one_hot": _one_hot,
    "gather": _gather,
    "embedding": lambda table, indices: functional.embedding(indices, table),
    "gather_elements": lambda x, indices, axis=0: x.gather(axis, indices.long()),
    "gather_nd": _gather_nd,
    "scatter_elements": _scatter_elements,
    "scatter_nd": _scatter_nd,
    "tensor_scatter": _tensor_scatter,
    "compress": _compress,
}
