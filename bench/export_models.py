"""Writes torchvision's ResNet-18, MobileNetV2 and SqueezeNet, with drawn weights, from both of PyTorch's exporters."""

import sys
from pathlib import Path

import torch
import torchvision

torch.manual_seed(1)
folder, image = Path(sys.argv[1]), torch.randn(1, 3, 224, 224)
folder.mkdir(parents=True, exist_ok=True)
for name in ("resnet18", "mobilenet_v2", "squeezenet1_1"):
    network = torchvision.models.get_model(name)
    # Some passes in training give batch norm statistics that keep the activations in range.
    with torch.no_grad():
        for _ in range(40):
            network(torch.randn(2, 3, 224, 224))
    for exporter, dynamo in (("torchscript", False), ("dynamo", True)):
        torch.onnx.export(network.eval(), (image,), folder / f"{name}_{exporter}.onnx", dynamo=dynamo, verbose=False)
