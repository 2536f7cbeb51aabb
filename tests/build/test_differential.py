"""The fast build must behave like PyTorch's own, so each source here is built both ways."""

import contextlib

import pytest
from conftest import DOUBLING, SOURCES, judge
from machine_code import find_cuobjdump, kernels_in
from stock_builds import DEVICE_SOURCE, StockBuilds

from harness.build.protocol import BuildRequest
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job, Options
from harness.spec.policy import Policy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stock")]


@pytest.fixture(scope="module")
def stock(runtime, tmp_path_factory):
    with contextlib.closing(StockBuilds(tmp_path_factory.mktemp("stock"), runtime.toolchain)) as builds:
        yield builds


def test_values_and_exceptions_match_a_stock_build(stock, runtime, write):
    expected = stock.table()
    assert {"TypeError", "IndexError", "RuntimeError", "ValueError: a value"} <= set(expected)
    write("api.cpp", (SOURCES / "api.cpp").read_text())
    compare = (
        f"\nfor call, ours, theirs in zip(CALLS, TABLE, {expected!r}):\n    assert ours == theirs, (call[0],"
        " ours, theirs)\nModelNew = Model\n"
    )
    solution = load_solution(write("calls.py", (SOURCES / "api_calls.py").read_text() + compare))
    result = judge(
        runtime, Job(load_problem(write("problem.py", DOUBLING)), solution, Policy(checks=()), Options("cpu"))
    )
    assert (result.status, result.build.reason) == ("pass", None), result.findings


@pytest.mark.nvcc
@pytest.mark.skipif(not find_cuobjdump(), reason="needs cuobjdump")
def test_machine_code_matches_a_stock_build(stock, runtime):
    request = BuildRequest("device", {"device.cu": DEVICE_SOURCE}, ["device.cu"], [], [], [], [], True, {})
    built = runtime.builds.build(request, Policy(), lambda _: None)
    library = stock.library()
    assert (built.outcome.path, built.outcome.errors) == ("slim", [])
    assert len(kernels_in(library)) == 3
    assert kernels_in(built.library) == kernels_in(library)
