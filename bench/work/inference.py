"""ONNX models at batch 1, beside the fastest of ONNX Runtime, OpenVINO and ncnn; and what they need to start."""

import multiprocessing
import os
import pickle
import re
import statistics
import subprocess
import sys

import numpy
import onnx
from models import check, draw, session_of, share_of_bound
from runtimes import RUNTIMES

from work import Row, explanation, operations_of, race

GOALS = {"resnet18": 2, "mobilenet_v2": 1.3}
SMALL_MODEL_BYTES, SMALL_GOAL, SMALL_MEAN_GOAL, START_GOAL, MOST_CODE = 2 << 20, 1.2, 2, 50, 200e3
# Each runs in a new process, and prints the seconds from before it loads its library until it has a result.
FIRST_RESULT = "import ctypes, pickle, sys, time\ngiven = pickle.load(sys.stdin.buffer)\nstart = time.perf_counter()\n"
STARTS = {
    "ours": """library = ctypes.CDLL(sys.argv[1] + "/model.so")
args = (ctypes.c_int64 * 256)(*(x if isinstance(x, int) else x.ctypes.data for x in given))
assert library.model_prepare(args) == library.model_forward(args) == 0""",
    "theirs": """import onnxruntime
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads, settings.log_severity_level = 1, 3
onnxruntime.InferenceSession(sys.argv[1], settings).run(None, given)""",
}


def data_for(model, random) -> tuple[dict, list]:
    session = session_of(model.file, optimised=False)
    inputs = {port.name: draw(port, model.sizes, random) for port in session.get_inputs()}
    return inputs, session.run(None, inputs)


def is_right(runtime, model, inputs: dict, wanted: list) -> bool:
    """Tried in a process of its own, since a peer may crash on a model that it cannot convert."""

    def attempt() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        _, results = runtime(model.file, inputs)
        shares = [share_of_bound(got.reshape(y.shape), y) for got, y in zip(results, wanted, strict=True)]
        os._exit(not all(share <= 1 for share in shares))

    process = multiprocessing.get_context("fork").Process(target=attempt)
    process.start()
    process.join()
    return process.exitcode == 0


def seconds_to_start(who: str, path, given) -> float:
    program = f"{FIRST_RESULT}{STARTS[who]}\nprint(time.perf_counter() - start)"
    runs = (subprocess.check_output([sys.executable, "-c", program, path], input=pickle.dumps(given)) for _ in range(5))
    return min(map(float, runs))


def most_alive(model, inputs: dict) -> int:
    """The most bytes of the model's own tensors that exist at once, with its nodes run in order."""
    graph = (proto := onnx.load(model.file)).graph
    varying, last_use = set(inputs), {}
    for position, node in enumerate(graph.node):
        last_use |= dict.fromkeys(node.input, position)
        if node.op_type == "If" or varying & set(node.input):
            varying |= set(node.output)
    names = sorted(varying - {"", *inputs, *(port.name for port in graph.output)})
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = session_of(proto.SerializeToString(), optimised=False).run(names, inputs)
    sizes, alive, most = {name: value.nbytes for name, value in zip(names, values)}, {}, 0
    for position, node in enumerate(graph.node):
        alive |= {name: sizes[name] for name in node.output if name in sizes}
        most = max(most, sum(alive.values()))
        alive = {name: size for name, size in alive.items() if last_use.get(name, 0) > position}
    return most


def workspace_row(model, inputs: dict, words: list[str]) -> Row:
    text = explanation(model.file, *model.fixed, *words)
    ours = int(re.search(r"^  workspace: (\d+)", text, re.MULTILINE)[1])
    return Row("Workspace", model.file.stem, 1 / 1.25, ours, "alive at once", most_alive(model, inputs), unit="KB")


def footprint_rows(model, inputs: dict, forward):
    args = forward.args[0]._obj
    sizes = [getattr(args, name) for _, name, role, _ in model.members if role == "size"]
    tensors, *buffers = args.memory
    ours = seconds_to_start("ours", model.folder, [*sizes, *tensors, *buffers])
    theirs = seconds_to_start("theirs", model.file, inputs)
    yield Row("Start to first result", model.file.stem, START_GOAL, ours, "ONNX Runtime", theirs)
    sections = subprocess.check_output(["size", "-A", model.folder / "model.so"], text=True).split()
    yield Row("Code", model.file.stem, 1, int(sections[sections.index(".text") + 1]), "the limit", MOST_CODE, unit="KB")


def rows(options):
    random, small = numpy.random.default_rng(options.seed), []
    for model in options.models:
        assert check(model, random)[0] <= 1, f"{model.file} differs from ONNX Runtime"
        inputs, wanted = data_for(model, random)
        able = {name: runtime for name, runtime in RUNTIMES.items() if is_right(runtime, model, inputs, wanted)}
        if unable := sorted(RUNTIMES.keys() - able.keys()):
            print(f"{model.file.stem} does not run right on {' or '.join(unable)}", file=sys.stderr)
        forward = model.bind([*inputs.values(), *map(numpy.empty_like, wanted)])
        times = race(forward, {name: runtime(model.file, inputs)[0] for name, runtime in able.items()})
        is_small = (
            sum(part.stat().st_size for part in model.file.parent.glob(f"{model.file.name}*")) < SMALL_MODEL_BYTES
        )
        goal = next((goal for name, goal in GOALS.items() if name in model.file.stem), SMALL_GOAL if is_small else 1)
        sizes = {original or name for _, name, role, original in model.members if role == "size"}
        words = [word for name in sizes for word in ("--size", f"{name}={model.sizes.get(name, 1)}")]
        row = Row("Model", model.file.stem, goal, *times, operations_of(model.file, "forward", *model.fixed, *words))
        yield row
        yield workspace_row(model, inputs, words)
        if is_small:
            small.append(row)
            yield from footprint_rows(model, inputs, forward)
    if small:
        means = [statistics.geometric_mean(getattr(row, side) for row in small) for side in ("ours", "theirs")]
        yield Row(
            "Model", f"geometric mean of {len(small)} small ones", SMALL_MEAN_GOAL, means[0], "the fastest", means[1]
        )
