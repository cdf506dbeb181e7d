"""The OpenCL target on a GPU, beside PyTorch on the same card in strict float32, replayed as a CUDA graph."""

import ctypes
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from kernels import Kernel
from networks import Network, Transformer
from torch.nn import functional

from work import Row, build_all, must_agree, race, spec_of
from work.training import COMPARED_STEPS, RATE

CL_DEVICE_TYPE_GPU, CL_MEM_COPY_HOST_PTR = 4, 32
BANDWIDTH_GOAL, CONTRACTION_GOAL, TRAINING_GOAL = 0.85, 0.8, 2
WARM_UP_COUNT = 3


class Queue:
    """An OpenCL command queue on the first GPU."""

    def __init__(self) -> None:
        self.api = ctypes.CDLL("libOpenCL.so.1")
        for name in ("clCreateContext", "clCreateCommandQueue", "clCreateBuffer"):
            getattr(self.api, name).restype = ctypes.c_void_p
        platforms, count, device = (ctypes.c_void_p * 16)(), ctypes.c_uint(), ctypes.c_void_p()
        self.api.clGetPlatformIDs(len(platforms), platforms, ctypes.byref(count))
        gpu_type = ctypes.c_uint64(CL_DEVICE_TYPE_GPU)
        statuses = (
            self.api.clGetDeviceIDs(ctypes.c_void_p(platform), gpu_type, 1, ctypes.byref(device), None)
            for platform in platforms[: count.value]
        )
        assert 0 in statuses, "no OpenCL platform has a GPU"
        self.context = ctypes.c_void_p(self.api.clCreateContext(None, 1, ctypes.byref(device), None, None, None))
        self.handle = ctypes.c_void_p(self.api.clCreateCommandQueue(self.context, device, ctypes.c_uint64(0), None))

    def upload_tensors(self, kernel: Kernel) -> None:
        """Gives `kernel` a device buffer for every tensor, so that its calls copy nothing."""
        flags = ctypes.c_uint64(CL_MEM_COPY_HOST_PTR)
        for member, tensor in kernel.tensors.items():
            if member != "prepared":
                size, data = ctypes.c_size_t(tensor.nbytes), ctypes.c_void_p(tensor.data_ptr())
                setattr(kernel.args, f"opencl_{member}", self.api.clCreateBuffer(self.context, flags, size, data, None))

    def download_tensor(self, kernel: Kernel, member: str) -> torch.Tensor:
        tensor, buffer = kernel.tensors[member], ctypes.c_void_p(getattr(kernel.args, f"opencl_{member}"))
        extent = (ctypes.c_size_t(0), ctypes.c_size_t(tensor.nbytes), ctypes.c_void_p(tensor.data_ptr()))
        assert self.api.clEnqueueReadBuffer(self.handle, buffer, 1, *extent, 0, None, None) == 0
        return tensor

    def wrap_entry(self, kernel: Kernel, entry: str) -> "AsynchronousCall":
        return AsynchronousCall(kernel.entry(entry), lambda: self.api.clFinish(self.handle))


@dataclass
class AsynchronousCall:
    """Repeated calls are enqueued back to back, with one synchronisation after the last."""

    enqueue: Callable
    synchronize: Callable

    def __call__(self) -> None:
        self.repeat(1)

    def repeat(self, count: int) -> None:
        for _ in range(count):
            assert not self.enqueue()
        assert not self.synchronize()


def capture_graph(function: Callable) -> tuple[AsynchronousCall, torch.Tensor]:
    """The replay of `function` as a CUDA graph, and the tensor that each replay writes."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UP_COUNT):
            function()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function()
    return AsynchronousCall(graph.replay, torch.cuda.synchronize), result


def sample_ops(seed: int) -> list[tuple[str, float, str, dict, Callable]]:
    """Each case is a name, a goal, a body, the shapes of its inputs, and the same function in PyTorch."""
    generator = random.Random(seed)
    row_count, width = generator.randint(20000, 40000), 128 * generator.randint(8, 16)
    matrix, shape = {"x": (row_count, width)}, f"{row_count}×{width}"
    cases = [
        (f"gelu {shape}", BANDWIDTH_GOAL, "y = gelu(x)", matrix, functional.gelu),
        (f"softmax {shape}", BANDWIDTH_GOAL, "y = softmax(x)", matrix, lambda x: x.softmax(-1)),
        (f"transpose {shape}", BANDWIDTH_GOAL, "y = transpose(x)", matrix, lambda x: x.T.contiguous()),
        (f"matrix-vector product {shape}", BANDWIDTH_GOAL, "y = x @ v", matrix | {"v": (width,)}, torch.mv),
        (
            f"layer norm {shape}",
            BANDWIDTH_GOAL,
            "y = layer_norm(x, scale)",
            matrix | {"scale": (width,)},
            lambda x, scale: functional.layer_norm(x, scale.shape, scale),
        ),
    ]
    for m, n, k in [(4096, 4096, 4096), [generator.randint(500, 3000) for _ in "mnk"]]:
        cases.append((f"matmul {m}×{n}×{k}", CONTRACTION_GOAL, "y = a @ b", {"a": (m, k), "b": (k, n)}, torch.mm))
    for batch, channels, side in [(32, 64, 56), (generator.randint(8, 32), 32 * generator.randint(3, 8), 28)]:
        shapes = {"x": (batch, channels, side, side), "w": (channels, channels, 3, 3)}
        name, body = f"convolution {batch}×{side}², {channels}→{channels}", "y = conv(x, w, pads=[1, 1, 1, 1])"
        cases.append((name, CONTRACTION_GOAL, body, shapes, lambda x, w: functional.conv2d(x, w, padding=1)))
    heads = dict.fromkeys("qkv", (8, 12, 512, 64))
    attention = functional.scaled_dot_product_attention
    return [*cases, ("attention 8×12×512×64", CONTRACTION_GOAL, "y = attention(q, k, v)", heads, attention)]


def measure_ops(queue: Queue, kind: str, seed: int) -> Iterator[Row]:
    cases = sample_ops(seed)
    specs = [spec_of(body, inputs=shapes) for _, _, body, shapes, _ in cases]
    for (name, goal, _, shapes, function), built in zip(cases, build_all("gpu", specs, ["--target", "opencl"])):
        inputs = {member: torch.randn(shape) for member, shape in shapes.items()}
        kernel = built.kernel(inputs, opencl_queue=queue.handle)
        queue.upload_tensors(kernel)
        operands = [tensor.cuda() for tensor in inputs.values()]
        replay, expected = capture_graph(lambda function=function, operands=operands: function(*operands))
        times = race(queue.wrap_entry(kernel, "forward"), {"PyTorch": replay})
        must_agree(queue.download_tensor(kernel, "y"), expected.cpu(), name)
        yield Row(kind, name, goal, *times)
        kernel.call("release")


def create_training_step(network: Network | Transformer, parameters: dict, data: dict) -> Callable[[], torch.Tensor]:
    leaves = {name: value.cuda().requires_grad_() for name, value in parameters.items()}
    batch = {name: value.cuda() for name, value in data.items()}
    optimizer = torch.optim.Adam(leaves.values(), lr=RATE, fused=True, capturable=True)

    def run_step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = network.loss(leaves, **batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return run_step


def measure_training(queue: Queue, kind: str) -> Iterator[Row]:
    networks = [Network(256, (784,), [], [128, 10]), Network(128, (3, 32, 32), [(32, 3), (64, 3)], [10])]
    networks.append(Transformer(8, 64, 128, 4, 2))
    specs = [network.spec(f"adam(lr={RATE})").replace("[batch", f"[{network.batch}") for network in networks]
    for network, built in zip(networks, build_all("gpu_training", specs, ["--target", "opencl"])):
        parameters, data = network.parameters(), network.batch_of_data()
        kernel = built.kernel(parameters | data, opencl_queue=queue.handle)
        queue.upload_tensors(kernel)
        ours, theirs = queue.wrap_entry(kernel, "train_step"), create_training_step(network, parameters, data)
        for _ in range(COMPARED_STEPS):
            ours()
            losses = queue.download_tensor(kernel, "loss").item(), theirs().item()
            assert math.isclose(*losses, rel_tol=1e-4), f"the losses of {network} differ: {losses}"
        times = race(ours, {"PyTorch": capture_graph(theirs)[0]})
        yield Row(kind, f"training {network.kind} {network}", TRAINING_GOAL, *times)
        kernel.call("release")


def rows(options) -> Iterator[Row]:
    if torch.cuda.is_available():
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        queue, kind = Queue(), torch.cuda.get_device_name()
        yield from measure_ops(queue, kind, options.seed)
        yield from measure_training(queue, kind)
