import math

import torch
from torch.nn import functional


def in_any_layout(op):
    """Lets an op on NCHW take NHWC."""

    def laid_out(x, *tensors, layout=None, **settings):
        if layout != "NHWC":
            return op(x, *tensors, **settings)
        results = op(x.movedim(-1, 1), *tensors, **settings)
        if torch.is_tensor(results):
            return results.movedim(1, -1)
        y, *others = results
        others = [other() if callable(other) else other for other in others]
        return y.movedim(1, -1), *(other.movedim(1, -1) if other.dim() > 2 else other for other in others)

    return laid_out


def activated(y, activation):
    return y.relu() if activation == "relu" else y


def _by_channel(values, x):
    return values.view(-1, *[1] * (x.dim() - 2))


def _scale_bias(x, scale, b):
    return torch.addcmul(_by_channel(b, x), x, _by_channel(scale, x))


def _layer_norm(x, scale, b=None, axis=-1, epsilon=1e-5):
    axes = list(range(x.dim()))[axis:]
    return (
        functional.layer_norm(x, x.shape[axis:], scale, b, epsilon),
        lambda: x.mean(axes, keepdim=True),
        lambda: (x.var(axes, correction=0, keepdim=True) + epsilon).rsqrt(),
    )


def _batch_norm(x, scale, b, mean, variance, epsilon=1e-5, momentum=0.9, training_mode=0):
    if not training_mode:
        # PyTorch does not differentiate the statistics.
        standard = (x - _by_channel(mean, x)) * _by_channel((variance + epsilon).rsqrt(), x)
        return _scale_bias(standard, scale, b), mean, variance
    axes = [0, *range(2, x.dim())]
    return (
        functional.batch_norm(x, None, None, scale, b, training=True, eps=epsilon),
        lambda: momentum * mean + (1 - momentum) * x.mean(axes),
        lambda: momentum * variance + (1 - momentum) * x.var(axes, correction=0),
    )


def _group_norm(x, scale, bias, num_groups, epsilon=1e-5):
    return torch.group_norm(x.contiguous(), num_groups, scale, bias, epsilon)


def _pooled_norm(x, scale, b, pool=1, epsilon=1e-5):
    groups = x.split(pool if pool > 0 else len(x))
    return torch.cat([torch.batch_norm(group, scale, b, None, None, True, 0, epsilon, False) for group in groups])


def _lrn(x, size, alpha=1e-4, beta=0.75, bias=1):
    # With an even size, ONNX's window reaches further up and PyTorch's further down.
    if size % 2 == 0:
        return functional.local_response_norm(x.flip(1), size, alpha, beta, bias).flip(1)
    return functional.local_response_norm(x, size, alpha, beta, bias)


def _gemm(a, b, c=None, alpha=1, beta=1, trans_a=0, trans_b=0):
    a, b = a.T if trans_a else a, b.T if trans_b else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _attention(q, k, v, mask=None, past_key=None, past_value=None, nonpad_kv_seqlen=None, is_causal=0, scale=None,
               q_num_heads=None, kv_num_heads=None, softcap=0, left_window_size=-1, qk_matmul_output_mode=0,
               offset=0):  # fmt: skip
    is_flat = q.dim() == 3
    if is_flat:
        q, k, v = (
            x.unflatten(2, (n, -1)).transpose(1, 2) for x, n in zip((q, k, v), (q_num_heads, *[kv_num_heads] * 2))
        )
    if past_key is not None:
        k, v, offset = torch.cat([past_key, k], 2), torch.cat([past_value, v], 2), past_key.shape[2]
    shares = q.shape[1] // k.shape[1]

    def stages():
        scores = q @ k.repeat_interleave(shares, 1).mT * (scale or q.shape[3] ** -0.5)
        capped = softcap * (scores / softcap).tanh() if softcap else scores
        limit = k.shape[2] if nonpad_kv_seqlen is None else nonpad_kv_seqlen.clamp(0, k.shape[2]).view(-1, 1, 1, 1)
        keys = torch.arange(k.shape[2])
        own = torch.arange(q.shape[2])[:, None] + (offset if nonpad_kv_seqlen is None else limit - q.shape[2])
        seen = (
            (keys < limit)
            & ((keys <= own) | (not is_causal))
            & ((keys >= own - left_window_size) | (left_window_size < 0))
        )
        biased = (
            capped if mask is None else capped + mask if mask.is_floating_point() else capped.where(mask, -math.inf)
        )
        biased = biased.where(seen, -math.inf)
        return scores, capped, biased, torch.ops.aten._safe_softmax(biased, -1)

    if softcap or offset or nonpad_kv_seqlen is not None or left_window_size >= 0:
        y = stages()[3] @ v.repeat_interleave(shares, 1)
    else:
        y = functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=bool(is_causal), scale=scale, enable_gqa=shares > 1
        )
    return y.transpose(1, 2).flatten(2) if is_flat else y, k, v, lambda: stages()[qk_matmul_output_mode]


def _rotary_embedding(x, cosines, sines, positions=None, interleaved=0, rotary_embedding_dim=0, num_heads=0):
    heads, axis = (x, 1) if x.dim() == 4 else (x.unflatten(2, (num_heads, -1)), 2)
    cosines, sines = ((table if positions is None else table[positions]).unsqueeze(axis) for table in (cosines, sines))
    turning = heads[..., :rotary_embedding_dim] if rotary_embedding_dim else heads
    one, other = (turning[..., ::2], turning[..., 1::2]) if interleaved else turning.chunk(2, -1)
    pairs = torch.stack([one * cosines - other * sines, other * cosines + one * sines], -1 if interleaved else -2)
    y = torch.cat([pairs.flatten(-2), heads[..., rotary_embedding_dim:]], -1) if rotary_embedding_dim else pairs
    return y.reshape(x.shape)


TWINS = {
    "layer_norm": _layer_norm,
    "rms_norm": lambda x, scale, axis=-1, epsilon=1e-5: functional.rms_norm(x, x.shape[axis:], scale, epsilon),
    "scale_bias": in_any_layout(_scale_bias),
    "instance_norm": in_any_layout(lambda x, scale, b, epsilon=1e-5: _group_norm(x, scale, b, x.shape[1], epsilon)),
    "batch_norm": in_any_layout(_batch_norm),
    "group_norm": in_any_layout(_group_norm),
    "pooled_norm": in_any_layout(_pooled_norm),
    "lrn": in_any_layout(_lrn),
    "matmul": torch.matmul,
    "gemm": _gemm,
    "dense": lambda x, w, b=None, activation=None: activated(functional.linear(x, w.T, b), activation),
    "einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "attention": _attention,
    "rotary_embedding": _rotary_embedding,
}
