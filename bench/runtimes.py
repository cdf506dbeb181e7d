"""The inference runtimes, on one thread and in float32. Each gives a call, and the results that it wrote."""

import functools
import shutil
import subprocess
from pathlib import Path

import ncnn
import numpy
import openvino
import pnnx
from models import ROOT, session_of


def bound(session, inputs: dict):
    outputs, binding = session.run(None, inputs), session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    for port, value in zip(session.get_outputs(), outputs):
        binding.bind_output(port.name, "cpu", 0, value.dtype, value.shape, value.ctypes.data)
    return functools.partial(session.run_with_iobinding, binding), outputs


def onnx_runtime(file: Path, inputs: dict):
    return bound(session_of(file, optimised=True), inputs)


def open_vino(file: Path, inputs: dict):
    core = openvino.Core()
    model = core.read_model(file)
    model.reshape({name: list(value.shape) for name, value in inputs.items() if value.shape})
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    outputs = list(request.infer(inputs).values())
    # The method of the base class, which does not convert its arguments.
    return functools.partial(openvino._pyopenvino.InferRequest.infer, request, {}, True, False), outputs


def converted_for_ncnn(file: Path, inputs: dict) -> ncnn.Net:
    folder = ROOT / "out/bench/ncnn" / file.stem
    folder.mkdir(parents=True, exist_ok=True)
    for part in file.parent.glob(f"{file.name}*"):
        shutil.copyfile(part, folder / part.name)
    shapes = ",".join(f"{list(value.shape)}{value.dtype.kind}{8 * value.itemsize}" for value in inputs.values())
    command = [pnnx.EXEC_PATH, file.name, "inputshape=" + shapes.replace(" ", ""), "fp16=0", "ncnnparam=p", "ncnnbin=b"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(folder / "p")) or net.load_model(str(folder / "b")):
        raise RuntimeError("ncnn lacks some of its layers")
    return net


def nc_nn(file: Path, inputs: dict):
    net, pools = converted_for_ncnn(file, inputs), [ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()]
    net.opt.blob_allocator, net.opt.workspace_allocator = pools
    given = [(f"in{number}", ncnn.Mat(value[0]).clone()) for number, value in enumerate(inputs.values())]
    names = sorted(net.output_names(), key=lambda name: (len(name), name))

    def call(pools=pools) -> list:
        extractor = net.create_extractor()
        for name, value in given:
            extractor.input(name, value)
        return [extractor.extract(name)[1] for name in names]

    return call, list(map(numpy.array, call()))


RUNTIMES = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino, "ncnn": nc_nn}
