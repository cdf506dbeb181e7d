import functools

import torch
from kernels import TYPES
from torch.nn import functional

SAME_NAME = """add sub mul maximum minimum abs neg sign floor ceil round reciprocal square sqrt rsqrt exp expm1 log log1p
erf sin cos tan asin acos atan sinh cosh asinh acosh atanh tanh sigmoid fmod pow greater less logical_and logical_or
logical_xor logical_not bitwise_and bitwise_or bitwise_xor"""


def float_type(name, like):
    """A float type stays float64 where the rest of the twin runs in it."""
    return torch.float64 if name == "f32" and like.dtype == torch.float64 else TYPES[name]


def _cast(x, to):
    return x.to(float_type(to, x), copy=True)


def _prelu(x, slope):
    if x.dim() > 1 and slope.numel() == x.shape[1] and slope.shape == (x.shape[1], *[1] * (x.dim() - 2)):
        return functional.prelu(x, slope.flatten())
    return torch.where(x > 0, x, slope * x)


def _hard_sigmoid(x, alpha=0.2, beta=0.5):
    return functional.hardtanh(torch.add(beta, x, alpha=alpha), 0, 1)


def _shrink(x, bias=0, lambd=0.5):
    return functional.hardshrink(x, lambd) if bias == 0 else torch.where(x.abs() > lambd, x - bias * x.sign(), 0)


def _spread(parameter, x, axis, block_size):
    if not torch.is_tensor(parameter) or (parameter.numel() == 1 and not block_size):
        return parameter
    if block_size:
        return parameter.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return parameter.reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim()))


def _quantize(x, scale, zero_point=0, axis=1, block_size=0, output_dtype=None):
    if x.dtype == torch.float32 and not torch.is_tensor(scale):
        return torch.quantize_per_tensor(x, scale, zero_point, torch.quint8).int_repr()
    is_signed = output_dtype == "i8" or getattr(zero_point, "dtype", None) == torch.int8
    steps = (x / _spread(scale, x, axis, block_size)).round() + _spread(zero_point, x, axis, block_size)
    return steps.clamp(-128, 127).to(torch.int8) if is_signed else steps.clamp(0, 255).to(torch.uint8)


def _dequantize(x, scale, zero_point=0, axis=1, block_size=0):
    return (x.to(scale.dtype) - _spread(zero_point, x, axis, block_size)) * _spread(scale, x, axis, block_size)


def _is_inf(x, detect_negative=1, detect_positive=1):
    return x.isinf() if detect_negative and detect_positive else x.isposinf() if detect_positive else x.isneginf()


def _dropout(x, ratio=0.5, training_mode=0, mask=None):
    if mask is not None:
        return x * mask / (1 - ratio * training_mode), mask
    return torch.native_dropout(x, ratio, bool(training_mode))


TWINS = {
    **{name: getattr(torch, name) for name in SAME_NAME.split()},
    "div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "mod": torch.remainder,
    "pow_scalar": lambda x, exponent: x.pow(exponent),
    "add_n": lambda *data: functools.reduce(torch.add, data),
    "mean_n": lambda *data: functools.reduce(torch.add, data) / len(data),
    "scalar_mad": lambda x, s=1, b=0: torch.add(b, x, alpha=s),
    "clip": lambda x, min=None, max=None: x.clamp(min, max),
    "where": lambda condition, x, y: torch.where(condition.bool(), x, y),
    "cast": _cast,
    "identity": torch.clone,
    "stop_gradient": lambda x: x.detach().clone(),
    "quantize_linear": _quantize,
    "dequantize_linear": _dequantize,
    "relu": lambda x, beta=1: x.relu() if beta == 1 else beta * x.relu(),
    "relu6": functional.relu6,
    "leaky_relu": lambda x, alpha=0.01, beta=1: (
        functional.leaky_relu(x, alpha) if beta == 1 else beta * functional.leaky_relu(x, alpha / beta)
    ),
    "prelu": _prelu,
    "thresholded_relu": lambda x, alpha=1: functional.threshold(x, alpha, 0),
    "shrink": _shrink,
    "elu": functional.elu,
    "celu": functional.celu,
    "selu": lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: torch.ops.aten.elu(x, alpha, gamma),
    "softsign": functional.softsign,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": functional.hardswish,
    "swish": lambda x, alpha=1: functional.silu(x) if alpha == 1 else functional.silu(alpha * x) / alpha,
    "softplus": functools.partial(functional.softplus, threshold=100),
    "gelu": functional.gelu,
    "gelu_fast": functools.partial(functional.gelu, approximate="tanh"),
    "equal": torch.eq,
    "greater_or_equal": torch.ge,
    "less_or_equal": torch.le,
    "is_inf": _is_inf,
    "is_nan": torch.isnan,
    "dropout": _dropout,
    "bernoulli": lambda x, dtype=None: x.bernoulli().to(TYPES[dtype] if dtype else x.dtype),
    "random_uniform": lambda shape, low=0, high=1, **_: torch.empty(shape).uniform_(low, high),
    "random_normal": lambda shape, mean=0, scale=1, **_: torch.empty(shape).normal_(mean, scale),
}
