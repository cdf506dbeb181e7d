"""Elementwise ops and row passes: in cache beside PyTorch and ONNX Runtime, and from memory beside a copy."""

import functools
import random

import onnx
import torch
from models import session_of
from native import native
from runtimes import bound

from work import Row, build_all, must_agree, race, spec_of

# Our call, the goal on 64K elements, ONNX's op, and PyTorch's call.
OPS = {
    "gelu": ("gelu(x)", 2, "Gelu", lambda x, w, y: torch._C._nn.gelu(x, out=y)),
    "layer norm": ("layer_norm(x, w, w)", 2, "LayerNormalization", lambda x, w, y: torch.layer_norm(x, w.shape, w, w)),
    "exp": ("exp(x)", 1.7, "Exp", lambda x, w, y: torch.exp(x, out=y)),
    "relu": ("relu(x)", 1.5, "Relu", lambda x, w, y: torch.clamp_min(x, 0, out=y)),
    "sigmoid": ("sigmoid(x)", 1.1, "Sigmoid", lambda x, w, y: torch.sigmoid(x, out=y)),
    "tanh": ("tanh(x)", 1.1, "Tanh", lambda x, w, y: torch.tanh(x, out=y)),
    "softmax": ("softmax(x)", 1.1, "Softmax", lambda x, w, y: torch.softmax(x, -1, out=y)),
}
SMALL, IN_CACHE, IN_MEMORY = 1 << 10, 1 << 16, 1 << 24
GOAL_IF_SMALL, SHARE_OF_BANDWIDTH = 4, 0.8


def onnx_runtime(op: str, x: torch.Tensor, w: torch.Tensor):
    inputs = ["x", "w", "w"] if op == "LayerNormalization" else ["x"]
    x_port, y_port = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name in "xy")
    weights = [onnx.numpy_helper.from_array(w.numpy(), "w")]
    graph = onnx.helper.make_graph([onnx.helper.make_node(op, inputs, ["y"])], op, [x_port], [y_port], weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9)
    return bound(session_of(model.SerializeToString(), optimised=True), {"x": x.numpy()})


def rows(options):
    draw = random.Random(options.seed)
    cases = []
    for name in OPS:
        width = draw.choice([256, 384, 512, 768])
        cases += [(name, count, (max(count // width, 1), width)) for count in (SMALL, IN_CACHE, IN_MEMORY)]
    specs = [spec_of(f"y = {OPS[name][0]}", inputs={"x": shape}, params={"w": shape[1:]}) for name, _, shape in cases]
    for (name, count, shape), built in zip(cases, build_all("streams", specs)):
        _, goal, onnx_op, pytorch = OPS[name]
        kernel = built.kernel({"x": torch.randn(shape), "w": torch.randn(shape[1])})
        x, w, y = (kernel.tensors[name] for name in "xwy")
        ours, label = native(kernel.entry("forward")), f"{name}, {shape[0]}×{shape[1]}"
        wanted = pytorch(x, w, y).clone()
        y.zero_()
        ours()
        must_agree(y, wanted, label)
        if count == IN_MEMORY:
            copy = functools.partial(y.numpy().__setitem__, ..., x.numpy())
            yield Row("Streaming", label, SHARE_OF_BANDWIDTH, *race(ours, {"memcpy": copy}))
        else:
            peers = {"PyTorch": functools.partial(pytorch, x, w, y), "ONNX Runtime": onnx_runtime(onnx_op, x, w)[0]}
            yield Row("Elementwise", label, goal if count == IN_CACHE else GOAL_IF_SMALL, *race(ours, peers))
