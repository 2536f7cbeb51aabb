"""Stock is the definition: the same source is built both ways, and must come out the same."""

import concurrent.futures
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import DOUBLING
from machine_code import find_cuobjdump, kernels_in
from stock import build_with_stock

from harness.build.request import Request
from harness.judge import judge
from harness.options import Options
from harness.policy import Policy
from harness.problem import load_problem
from harness.solution import load_solution

SOURCES = Path(__file__).parent / "sources"


@pytest.fixture(scope="module")
def stock(workshop, tmp_path_factory):
    """Both stock builds, begun at once since each takes a minute or two."""
    folder = tmp_path_factory.mktemp("stock")
    script = (
        f"import json, runpy; print(json.dumps(runpy.run_path({str(SOURCES / 'api_calls.py')!r})['TABLE']))"
    )
    environment = {**os.environ, **workshop.toolchain.environment(), "TORCH_EXTENSIONS_DIR": str(folder)}
    (folder / "device.py").write_text(
        f"from torch.utils.cpp_extension import load\nload('device', {str(folder / 'device.cu')!r},"
        " is_python_module=False)"
    )
    (folder / "device.cu").write_text("#include <torch/types.h>\n" + (SOURCES / "device_code.cu").read_text())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield {
            "table": pool.submit(subprocess.check_output, [sys.executable, "-c", script], env=environment),
            "device": pool.submit(build_with_stock, folder / "device.py", workshop.toolchain),
            "source": (folder / "device.cu").read_text(),
        }


def test_values_and_exceptions_are_stocks(stock, workshop, write):
    expected = json.loads(stock["table"].result())
    assert {"TypeError", "IndexError", "RuntimeError", "ValueError: a value"} <= set(expected)
    write("api.cpp", (SOURCES / "api.cpp").read_text())
    compare = (
        f"\nfor call, ours, theirs in zip(CALLS, TABLE, {expected!r}):\n    assert ours == theirs, (call[0],"
        " ours, theirs)\nModelNew = Model\n"
    )
    solution = load_solution(write("calls.py", (SOURCES / "api_calls.py").read_text() + compare))
    result = judge(
        workshop, load_problem(write("problem.py", DOUBLING)), solution, Policy(checks=()), Options("cpu")
    )
    assert (result.status, result.build.reason) == ("pass", None), result.findings


@pytest.mark.nvcc
@pytest.mark.skipif(not find_cuobjdump(), reason="needs cuobjdump")
def test_machine_code_is_stocks(stock, workshop):
    request = Request("device", {"device.cu": stock["source"]}, ["device.cu"], [], [], [], [], True, {})
    built = workshop.build(request, Policy(), lambda _: None)
    _, (library,) = stock["device"].result()
    assert (built.outcome.path, built.outcome.errors) == ("slim", [])
    assert len(kernels_in(library)) == 3
    assert kernels_in(built.library) == kernels_in(library)
