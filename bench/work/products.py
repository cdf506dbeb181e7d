"""Row-major matrix products, with any packing included, beside OpenBLAS and libxsmm."""

import ctypes
import random

import torch
from native import Native, address, native, peers
from timing import fastest

from work import ROUNDS, Row, build_all, must_agree, spec_of

CUBES = [8, 16, 32, 64, 128, 256, 1024]
DRAWN = [(2, 16), (2, 16), (24, 128), (128, 400), (400, 1024)]
SMALL, LARGEST_FOR_LIBXSMM, SHARE_OF_PEAK, RUN_TIME_SIZES = 16, 256, 0.9, 1 / 1.15


def rows(options):
    draw = random.Random(options.seed)
    shapes = [(size,) * 3 for size in CUBES] + [tuple(draw.randint(*limits) for _ in "mnk") for limits in DRAWN]
    specs = [spec_of("y = a @ b", inputs={"a": (m, k), "b": (k, n)}) for m, n, k in [*shapes, "mnk"]]
    *fixed, any_size = build_all("products", specs)
    for (m, n, k), built in zip(shapes, fixed):
        tensors, wanted = {"a": torch.randn(m, k), "b": torch.randn(k, n)}, torch.empty(m, n)
        kernels = [built.kernel(tensors), any_size.kernel(tensors, m=m, n=n, k=k)]
        product = ctypes.c_void_p(peers().new_product(m, n, k, *map(address, [*tensors.values(), wanted])))
        calls = [native(kernel.entry("forward")) for kernel in kernels] + [Native(peers().run_openblas, product)]
        calls += [Native(peers().run_libxsmm, product)] * (max(m, n, k) <= LARGEST_FOR_LIBXSMM)
        name, operations, is_small = f"{m}×{n}×{k}", 2 * m * n * k, max(m, n, k) <= SMALL
        for call in calls:
            call()
        for kernel in kernels:
            must_agree(kernel.tensors["y"], wanted, name)
        ours, open_sizes, openblas, *libxsmm = fastest(calls, ROUNDS)
        yield Row("Matmul", name, 3 if is_small else 1, ours, "OpenBLAS", openblas, operations)
        if is_small:
            yield Row("Matmul", name, 1, ours, "libxsmm", libxsmm[0], operations)
        else:
            yield Row("Matmul", name, SHARE_OF_PEAK, ours, "the peak", operations / options.peak, operations)
        if ours > 100e-6:
            yield Row("Run-time sizes", f"matmul {name}", RUN_TIME_SIZES, open_sizes, "compiled in", ours, operations)
