import torch
from torch.nn import functional


def _reduction(reduce):
    def op(x, axes=(), keepdims=1, noop_with_empty_axes=0):
        if noop_with_empty_axes and not axes:
            return x * 1
        return reduce(x, dim=list(axes or range(x.dim())), keepdim=bool(keepdims))

    return op


def _product(x, dim, keepdim):
    for axis in sorted(dim, reverse=True):
        x = x.prod(axis, keepdim, dtype=x.dtype)
    return x


def _l1(x, **where):
    return torch.linalg.vector_norm(x, 1, **where) if x.is_floating_point() else x.abs().sum(**where)


def _position(find):
    def op(x, axis=0, keepdims=1, select_last_index=0):
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return op


def _cumsum(x, axis, reverse=0, exclusive=0):
    y = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis, dtype=x.dtype)
    return y - x if exclusive else y


def _topk(x, k, axis=-1, largest=1):
    if x.is_floating_point():
        return tuple(x.topk(k, axis, bool(largest)))
    # topk promises no order among ties, which integers are full of.
    return tuple(part.narrow(axis, 0, k) for part in x.sort(dim=axis, descending=bool(largest), stable=True))


def _sample_cdf(x, random):
    return torch.searchsorted(x.cumsum(-1), random, out_int32=True).clamp_(max=x.shape[-1] - 1)


def _averaged(loss):
    def op(x, target, reduction="mean", **settings):
        if reduction == "batch_mean":
            return loss(x, target, reduction="sum", **settings) / len(x)
        return loss(x, target, reduction=reduction, **settings)

    return op


def _class_loss(loss, x, labels, weights, reduction, ignore_index):
    if weights is None and reduction != "element_mean":
        return loss(x, labels.long(), reduction=reduction, ignore_index=ignore_index)
    # PyTorch does not differentiate class weights, so they are applied here.
    weight = weights[labels.long()] * (labels != ignore_index)
    losses = loss(x, labels.long(), reduction="none", ignore_index=ignore_index) * weight
    return losses if reduction == "none" else losses.sum() / (weight.sum() if reduction == "mean" else 1)


def _nll_loss(x, labels, weights=None, reduction="mean", ignore_index=-100):
    return _class_loss(functional.nll_loss, x, labels, weights, reduction, ignore_index)


def _softmax_cross_entropy(x, labels, weights=None, reduction="mean", ignore_index=-100):
    if labels.is_floating_point():
        weighted = labels if weights is None else (labels.movedim(1, -1) * weights).movedim(-1, 1)
        loss = functional.cross_entropy(x, weighted) / (x.shape[1] if reduction == "element_mean" else 1)
    else:
        loss = _class_loss(functional.cross_entropy, x, labels, weights, reduction, ignore_index)
    return loss, lambda: x.log_softmax(1)


def _cross_entropy(p, target, reduction="mean"):
    return -(target * p.where(p > 0, 1).log()).sum() / (len(p) if reduction == "mean" else 1)


TWINS = {
    "reduce_sum": _reduction(torch.sum),
    "reduce_mean": _reduction(torch.mean),
    "reduce_max": _reduction(torch.amax),
    "reduce_min": _reduction(torch.amin),
    "reduce_prod": _reduction(_product),
    "reduce_l1": _reduction(_l1),
    "reduce_l2": _reduction(torch.linalg.vector_norm),
    "reduce_sum_square": _reduction(lambda x, **where: x.square().sum(**where)),
    "reduce_log_sum": _reduction(lambda x, **where: x.sum(**where).log()),
    "reduce_log_sum_exp": _reduction(torch.logsumexp),
    "argmax": _position(torch.argmax),
    "argmin": _position(torch.argmin),
    "cumsum": _cumsum,
    "topk": _topk,
    "sample_cdf": _sample_cdf,
    "multinomial": lambda x, sample_size=1, **_: x.softmax(1).multinomial(sample_size, replacement=True),
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "hardmax": lambda x, axis=-1: torch.zeros_like(x).scatter_(axis, x.argmax(axis, keepdim=True), 1),
    "lp_norm": lambda x, axis=-1, p=2: functional.normalize(x, p, axis),
    "mse_loss": _averaged(functional.mse_loss),
    "huber_loss": _averaged(functional.huber_loss),
    "binary_cross_entropy": _averaged(functional.binary_cross_entropy_with_logits),
    "cross_entropy": _cross_entropy,
    "nll_loss": _nll_loss,
    "softmax_cross_entropy": _softmax_cross_entropy,
}
