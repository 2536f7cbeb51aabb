"""A solution finds CUTLASS's headers by itself, and isn't blamed where there are none."""

import json
import os

import pytest
from conftest import DOUBLING, run, solution_source

from harness.spec.job import Options

SOURCE = """#include <{}>
__global__ void twice(float* x) {{ x[threadIdx.x] *= 2 * (cutlass::NumThreadsPerWarp / 32); }}
at::Tensor run(at::Tensor x) {{ auto y = x.clone(); twice<<<1, 64>>>(y.data_ptr<float>()); return y; }}"""
BUILD = """from torch.utils.cpp_extension import load_inline
ops = load_inline("cut", "at::Tensor run(at::Tensor x);", {!r}, functions="run")"""


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("header", "status"), [("cutlass/cutlass.h", "pass"), ("cutlass/fast.h", "compile_error")]
)
def test_the_extras_headers_are_found(verdict, header, status):
    pytest.importorskip("cutlass_library")
    source = solution_source("return ops.run(x)", BUILD.format(SOURCE.format(header)))
    assert (result := verdict(source, options=Options("emulated"))).status == status, result.findings


@pytest.mark.nvcc
def test_without_them_there_is_no_verdict(write, tmp_path):
    hide = write("hide/sitecustomize.py", "import sys\nsys.modules['cutlass_library'] = None").parent
    write("mine.py", solution_source("return ops.run(x)", BUILD.format(SOURCE.format("cute/tensor.hpp"))))
    write("twice.py", DOUBLING)
    environment = {name: each for name, each in os.environ.items() if not name.startswith("CUTLASS_")}
    flags = "--problem", "twice.py", "--solution", "mine.py", "--device", "emulated", "--json"
    result = json.loads(run(tmp_path, *flags, env=environment | {"PYTHONPATH": str(hide)}).stdout)
    assert (result["status"], "[cutlass] extra" in result["findings"][0]["message"]) == ("not_run", True)
