"""Stock is the definition: the same source is built both ways, and must come out the same."""

import pytest
from conftest import DOUBLING
from machine_code import find_cuobjdump, kernels_in
from stock_builds import DEVICE_SOURCE, SOURCES

from harness.build.request import Request
from harness.judge import judge
from harness.options import Options
from harness.policy import Policy
from harness.problem import load_problem
from harness.solution import load_solution


def test_values_and_exceptions_are_stocks(stock, workshop, write):
    expected = stock.table()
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
    request = Request("device", {"device.cu": DEVICE_SOURCE}, ["device.cu"], [], [], [], [], True, {})
    built = workshop.build(request, Policy(), lambda _: None)
    library = stock.library()
    assert (built.outcome.path, built.outcome.errors) == ("slim", [])
    assert len(kernels_in(library)) == 3
    assert kernels_in(built.library) == kernels_in(library)
