import math

import torch
from torch.nn import functional

from .layers import activated, in_any_layout


def last_axis_first(pads):
    half = len(pads) // 2
    return [pad for axis in reversed(range(half)) for pad in (pads[axis], pads[half + axis])]


def _as_oihw(w, filter_layout):
    return (
        w if filter_layout == "OIHW" else w.transpose(0, 1) if filter_layout == "IOHW" else w.movedim((-1, -2), (0, 1))
    )


def _halves(totals, auto_pad):
    before = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
    return before + [total - first for total, first in zip(totals, before)]


def _conv(x, w, b=None, strides=None, dilations=None, pads=None, auto_pad=None, group=1, filter_layout="OIHW",
          flip=False, activation=None):  # fmt: skip
    rank, w = x.dim() - 2, _as_oihw(w, filter_layout)
    w = w.flip(list(range(2, w.dim()))) if flip else w
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if auto_pad:
        axes = zip(x.shape[2:], w.shape[2:], strides, dilations)
        pads = _halves([max((math.ceil(i / s) - 1) * s + (k - 1) * d + 1 - i, 0) for i, k, s, d in axes], auto_pad)
    if pads[:rank] != pads[rank:]:
        x, pads = functional.pad(x, last_axis_first(pads)), [0] * rank
    return activated(torch.convolution(x, w, b, strides, pads[:rank], dilations, False, [0] * rank, group), activation)


def _conv_transpose(x, w, b=None, strides=None, dilations=None, pads=None, auto_pad=None, group=1, output_padding=None,
                    filter_layout="IOHW", activation=None):  # fmt: skip
    rank, w = x.dim() - 2, _as_oihw(w, filter_layout).transpose(0, 1)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * rank
    y = torch.convolution(x, w, b, strides, pads[:rank], dilations, True, output_padding or [0] * rank, group)
    if auto_pad:
        excess = [o - i * s for o, i, s in zip(y.shape[2:], x.shape[2:], strides)]
        y = functional.pad(y, [-pad for pad in last_axis_first(_halves(excess, auto_pad))])
    return activated(y, activation)


def _max_pool(x, kernel_shape, strides=1, dilations=1, pads=(0, 0), ceil_mode=0):
    pool = getattr(functional, f"max_pool{len(kernel_shape)}d")

    def indices():
        planes = torch.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(kernel_shape))
        within = pool(x, kernel_shape, strides, pads[0], dilations, ceil_mode=bool(ceil_mode), return_indices=True)[1]
        return within + planes * x.shape[2:].numel()

    return pool(x, kernel_shape, strides, pads[0], dilations, ceil_mode=bool(ceil_mode)), indices


def _avg_pool(x, kernel_shape, strides=1, pads=(0, 0), ceil_mode=0, count_include_pad=0):
    pool = getattr(functional, f"avg_pool{len(kernel_shape)}d")
    return pool(x, kernel_shape, strides, pads[0], bool(ceil_mode), bool(count_include_pad))


def _mean_variance(x):
    variance, mean = torch.var_mean(x, list(range(2, x.dim())), correction=0, keepdim=True)
    return torch.cat([mean, variance], 2)


def _resize(x, scales=None, sizes=None, mode="nearest", coordinate_transformation_mode=None, antialias=0, **_):
    if mode == "nearest":
        return functional.interpolate(x, scale_factor=scales[2:])
    aligned = coordinate_transformation_mode == "align_corners"
    return functional.interpolate(x, sizes, mode="bi" + mode, align_corners=aligned, antialias=bool(antialias))


def _largest_corner(x, sample, box, bins, ratio):
    """ONNX's max mode, which torchvision lacks: the largest weighted corner of any sample."""
    picks = []
    for side, length, count in zip((1, 0), x.shape[2:], bins):
        cell = float(box[side + 2] - box[side]) / count
        samples = ratio or math.ceil(cell)
        if samples <= 0:
            return x.new_zeros(x.shape[1], *bins)
        position = box[side] + (torch.arange(count * samples, dtype=x.dtype) + 0.5) * cell / samples
        held = position.clamp(0, length - 1)
        weights = torch.stack([1 - held.frac(), held.frac()], 1) * ((position >= -1) & (position <= length))[:, None]
        places = torch.stack([held.long(), (held.long() + 1).clamp(max=length - 1)], 1)
        picks.append((places.view(count, -1), weights.view(count, -1)))
    (rows, row_weights), (columns, column_weights) = picks
    return (x[sample][:, rows][..., columns] * row_weights[..., None, None] * column_weights).amax((2, 4))


def _roi_align(x, rois, batch_indices, mode="avg", output_height=1, output_width=1, sampling_ratio=0, spatial_scale=1,
               coordinate_transformation_mode="half_pixel"):  # fmt: skip
    from torchvision.ops import roi_align

    bins, rois = (output_height, output_width), rois.detach()
    if mode == "max":
        boxes = zip(batch_indices, rois * spatial_scale - 0.5)
        return torch.stack([_largest_corner(x, sample, box, bins, sampling_ratio) for sample, box in boxes])
    boxes = torch.cat([batch_indices[:, None], rois], 1)
    return roi_align(x, boxes, bins, spatial_scale, sampling_ratio, coordinate_transformation_mode == "half_pixel")


TWINS = {
    "conv": in_any_layout(_conv),
    "depthwise_conv": in_any_layout(lambda x, *weights, **settings: _conv(x, *weights, group=x.shape[1], **settings)),
    "conv_transpose": in_any_layout(_conv_transpose),
    "max_pool": in_any_layout(_max_pool),
    "avg_pool": in_any_layout(_avg_pool),
    "global_max_pool": in_any_layout(lambda x: x.amax(list(range(2, x.dim())), keepdim=True)),
    "global_avg_pool": in_any_layout(lambda x: x.mean(list(range(2, x.dim())), keepdim=True)),
    "global_mean_variance_pool": in_any_layout(_mean_variance),
    "resize": _resize,
    "upsample": _resize,
    "roi_align": in_any_layout(_roi_align),
}
