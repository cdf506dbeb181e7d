import math

import torch
from torch.nn import functional

# With the number of values that each takes from activation_alpha and activation_beta.
ACTIVATIONS = {
    "Sigmoid": (torch.sigmoid, 0),
    "Tanh": (torch.tanh, 0),
    "Softsign": (functional.softsign, 0),
    "Softplus": (functional.softplus, 0),
    "LeakyRelu": (functional.leaky_relu, 1),
    "HardSigmoid": (lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1), 2),
    "ScaledTanh": (lambda x, alpha, beta: alpha * (beta * x).tanh(), 2),
}


def _rnn_step(drive, h, c, r, inner_bias, p, f, variant):
    return f[0](drive + h @ r.T + inner_bias), c


def _gru_step(drive, h, c, r, inner_bias, p, f, variant):
    (z, reset, n), (echo_z, echo_reset, echo_n) = drive.chunk(3, 1), (h @ r.T + inner_bias).chunk(3, 1)
    z, reset = f[0](z + echo_z), f[0](reset + echo_reset)
    recalled = reset * echo_n if variant else ((reset * h) @ r.T + inner_bias).chunk(3, 1)[2]
    return (1 - z) * f[1](n + recalled) + z * h, c


def _lstm_step(drive, h, c, r, inner_bias, p, f, variant):
    i, o, forget, g = (drive + h @ r.T + inner_bias).chunk(4, 1)
    i = f[0](i + p[0] * c)
    c = (1 - i if variant else f[0](forget + p[2] * c)) * c + i * f[1](g)
    return f[0](o + p[1] * c) * f[2](c, clip=math.inf), c


def _stepped(step, usual, x, w, r, b=None, sequence_lens=None, initial_h=None, initial_c=None, p=None,
             direction="forward", layout=0, clip=math.inf, input_forget=0, linear_before_reset=0, activations=None,
             activation_alpha=(), activation_beta=()):  # fmt: skip
    given, functions, results = (iter(activation_alpha), iter(activation_beta)), [], []
    for function, count in map(ACTIVATIONS.get, activations or usual * len(w)):
        settings = [next(values) for values in given[:count]]
        functions.append(
            lambda z, clip=clip, function=function, settings=settings: function(z.clamp(-clip, clip), *settings)
        )
    x = x.transpose(0, 1) if layout else x
    for d in range(len(w)):
        starts = (initial_h, initial_c)
        h, c = (x.new_zeros(x.shape[1], r.shape[2]) if start is None else start.select(layout, d) for start in starts)
        outer_bias, inner_bias = (0, 0) if b is None else b[d].chunk(2)
        own, outputs = (r[d], inner_bias, (0, 0, 0) if p is None else p[d].chunk(3), functions[d * len(usual) :]), {}
        for t in reversed(range(len(x))) if direction == "reverse" or d else range(len(x)):
            new_h, new_c = step(x[t] @ w[d].T + outer_bias, h, c, *own, input_forget or linear_before_reset)
            live = torch.tensor(True) if sequence_lens is None else (t < sequence_lens)[:, None]
            outputs[t], h, c = new_h * live, new_h.where(live, h), new_c.where(live, c)
        results.append((torch.stack([outputs[t] for t in range(len(x))]), h, c))
    y, h, c = (torch.stack(parts) for parts in zip(*results))
    return (y.permute(2, 1, 0, 3), h.transpose(0, 1), c.transpose(0, 1)) if layout else (y.transpose(0, 1), h, c)


def _layer(native, gate_order, step, usual, plain):
    """Uses PyTorch's own layer for the settings that it has. `prepare` puts the gates in its order."""

    def prepare(x, w, r, b):
        parts = [w[0], r[0], *b[0].chunk(2)]
        weights = [torch.cat([part.chunk(len(gate_order))[gate] for gate in gate_order]) for part in parts]
        return x, *weights

    def prepared(x, *weights):
        start = x.new_zeros(1, x.shape[1], weights[1].shape[1])
        is_training = torch.is_grad_enabled()
        y, *states = native(
            x, (start, start) if native is torch.lstm else start, weights, True, 1, 0, is_training, False, False
        )
        return y.unsqueeze(1), *states

    def op(*tensors, **settings):
        if settings == plain and len(tensors) == 4:
            return prepared(*prepare(*tensors))
        return _stepped(step, usual, *tensors, **settings)[: 3 if native is torch.lstm else 2]

    op.prepare, op.prepared = prepare, prepared
    return op


TWINS = {
    "lstm": _layer(torch.lstm, (0, 2, 3, 1), _lstm_step, ["Sigmoid", "Tanh", "Tanh"], {}),
    "gru": _layer(torch.gru, (1, 0, 2), _gru_step, ["Sigmoid", "Tanh"], {"linear_before_reset": 1}),
    "rnn": _layer(torch.rnn_tanh, (0,), _rnn_step, ["Tanh"], {}),
}
