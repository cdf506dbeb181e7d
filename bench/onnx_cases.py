"""Writes the test cases of the installed onnx package to a folder, for `make suite-onnx ONNX_CASES=FOLDER`."""

import sys
import warnings
from pathlib import Path

import numpy
import onnx
from onnx.backend.test.case.node import collect_testcases

with warnings.catch_warnings(action="ignore"):
    cases = collect_testcases()
for case in cases:
    folder = Path(sys.argv[1], case.name, "test_data_set_0")
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder.parent / "model.onnx")
    for role, values in zip(("input", "output"), case.data_sets[0]):
        for position, value in enumerate(values):
            is_array = isinstance(value, numpy.ndarray | numpy.generic)
            tensor = onnx.numpy_helper.from_array(numpy.asarray(value)) if is_array else value
            if isinstance(tensor, onnx.TensorProto):
                onnx.save_tensor(tensor, folder / f"{role}_{position}.pb")
print(f"{len(cases)} cases of onnx {onnx.__version__}")
