"""Small networks, each as a spec and as the same function in PyTorch."""

import re
from dataclasses import dataclass

import torch
from torch.nn import functional


def spec_of(network, body: list[str], x: str, label: str, optimizer: str) -> str:
    parameters = network.parameters()
    lines = [
        f"kernels:\n  work:\n    inputs:\n      x: {x}\n      label: {label}\n    params:",
        *(f"      {name}: f32{list(value.shape)}" for name, value in parameters.items()),
        "    body: |",
        *(f"      {line}" for line in body),
        f"    outputs: [loss]\n    grad: [x, {', '.join(parameters)}]",
        f"    train:\n      loss: loss\n      optimizer: {optimizer}\n",
    ]
    return "\n".join(lines)


@dataclass
class Network:
    batch: int
    sample: tuple[int, ...]  # channels, height and width for a CNN, or the width for an MLP
    convolutions: list[tuple[int, int]]  # filters and their size; each is followed by relu and a 2x2 max pool
    widths: list[int]  # of the dense layers, the last being the classes
    optimizer: str = "adam"

    @property
    def kind(self) -> str:
        return "CNN" if self.convolutions else "MLP"

    def __str__(self) -> str:
        layers = [f"conv {filters} {size}x{size}" for filters, size in self.convolutions] + list(map(str, self.widths))
        return f"{'x'.join(map(str, self.sample))}, {', '.join(layers)}; batch {self.batch}, {self.optimizer}"

    def parameters(self) -> dict[str, torch.Tensor]:
        shapes, (channels, *image) = [], self.sample
        for filters, size in self.convolutions:
            shapes.append(((filters, channels, size, size), filters))
            channels, image = filters, [side // 2 for side in image]
        inputs = channels * torch.Size(image).numel()
        for width in self.widths:
            shapes.append(((inputs, width), width))
            inputs = width
        values = {}
        for layer, (shape, outputs) in enumerate(shapes):
            values[f"w{layer}"] = torch.randn(shape) * (outputs / torch.Size(shape).numel()) ** 0.5
            values[f"b{layer}"] = torch.randn(outputs) * 0.1
        return values

    def batch_of_data(self) -> dict[str, torch.Tensor]:
        return {"x": torch.randn(self.batch, *self.sample), "label": torch.randint(self.widths[-1], (self.batch,))}

    def spec(self, optimizer: str) -> str:
        body, layer = ["h = x"], 0
        for layer, (_, size) in enumerate(self.convolutions):
            body.append(f"h = relu(conv(h, w{layer}, b{layer}, pads={[size // 2] * 4}))")
            body.append("h = max_pool(h, kernel_shape=[2, 2], strides=[2, 2])")
        body.append("h = flatten(h)")
        for position in range(len(self.widths)):
            layer = len(self.convolutions) + position
            body.append(f"h = dense({'relu(h)' if position else 'h'}, w{layer}, b{layer})")
        body.append("loss = softmax_cross_entropy(h, label)")
        return spec_of(self, body, f"f32[batch, {', '.join(map(str, self.sample))}]", "i64[batch]", optimizer)

    def loss(self, parameters: dict[str, torch.Tensor], x: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        values = iter(parameters.values())
        for _, size in self.convolutions:
            x = functional.conv2d(x, next(values), next(values), padding=size // 2)
            x = functional.max_pool2d(functional.relu(x, inplace=True), 2)
        x = x.flatten(1)
        for position in range(len(self.widths)):
            weight, bias = next(values), next(values)
            x = torch.addmm(bias, x.relu() if position else x, weight)
        return functional.cross_entropy(x, label)


@dataclass
class Transformer:
    """Encoder layers with the norm first, trained on the mean squared error."""

    batch: int
    tokens: int
    width: int
    heads: int
    layers: int
    optimizer: str = "adam"
    kind = "transformer"

    def __str__(self) -> str:
        return f"{self.layers} layers, width {self.width}, {self.heads} heads; {self.batch}×{self.tokens} tokens"

    def parameters(self) -> dict[str, torch.Tensor]:
        width, values = self.width, {}
        shapes = dict.fromkeys("qkvo", (width, width)) | {"up": (width, 4 * width), "down": (4 * width, width)}
        for layer in range(self.layers):
            for name, (inputs, outputs) in shapes.items():
                values[f"{name}{layer}"] = torch.randn(inputs, outputs) / inputs**0.5
                values[f"{name}_bias{layer}"] = torch.randn(outputs) * 0.1
            for name in ("first", "second"):
                values[f"{name}{layer}"], values[f"{name}_bias{layer}"] = torch.ones(width), torch.zeros(width)
        return values

    def batch_of_data(self) -> dict[str, torch.Tensor]:
        return {name: torch.randn(self.batch, self.tokens, self.width) for name in ("x", "label")}

    def spec(self, optimizer: str) -> str:
        block = """
            n = layer_norm(h, first)
            a = attention(dense(n, q), dense(n, k), dense(n, v), q_num_heads=HEADS, kv_num_heads=HEADS)
            h = h + dense(a, o)
            h = h + dense(gelu(dense(layer_norm(h, second), up)), down)
        """.replace("HEADS", str(self.heads))
        body = ["h = x"]
        for layer in range(self.layers):
            text = re.sub(r", (first|second|[qkvo]|up|down)\)", rf", \g<1>{layer}, \g<1>_bias{layer})", block)
            body += map(str.strip, text.strip().splitlines())
        shape = f"f32[batch, {self.tokens}, {self.width}]"
        return spec_of(self, [*body, "loss = mse_loss(h, label)"], shape, shape, optimizer)

    def loss(self, parameters: dict[str, torch.Tensor], x: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        for layer in range(self.layers):

            def apply(name: str, value: torch.Tensor, layer: int = layer) -> torch.Tensor:
                weight, bias = parameters[f"{name}{layer}"], parameters[f"{name}_bias{layer}"]
                if weight.dim() == 1:
                    return functional.layer_norm(value, weight.shape, weight, bias)
                return functional.linear(value, weight.T, bias)

            normed = apply("first", x)
            heads = [apply(name, normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for name in "qkv"]
            x = x + apply("o", functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
            x = x + apply("down", functional.gelu(apply("up", apply("second", x))))
        return functional.mse_loss(x, label)
