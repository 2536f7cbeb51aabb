"""The shipped problems, with their CUDA, Triton and C++ solutions."""

import dataclasses

import pytest
from conftest import BRIEF, ROOT, codes, judge
from kernel_tables import tables

from harness.pipeline.compile import compile_solution
from harness.results.storage import read_folders
from harness.spec import catalog
from harness.spec.job import CompileJob, Job, Options
from harness.spec.policy import Policy

PROBLEMS = [
    catalog.find_problem(path.parent.name) for path in sorted(catalog.SHIPPED.glob("problems/*/model.py"))
]


def each_entry(*authors):
    entries = [
        pytest.param(problem, solution, id=f"{problem.name}-{solution.author}")
        for problem in PROBLEMS
        for solution in catalog.find_solutions(problem)
        if solution.author in authors
    ]
    return pytest.mark.parametrize(("problem", "solution"), entries)


@each_entry("cpu")
@pytest.mark.slow
def test_the_cpp_entry_passes_every_further_case(runtime, problem, solution):
    for position, case in enumerate(sorted(problem.cases.keys() - {"main"})):
        policy = Policy(timing=BRIEF.timing, probes="none" if position else "fail")
        result = judge(runtime, Job(problem, solution, policy, Options(case=case, seed=0)))
        assert (result.status, result.custom_kernels and result.custom_kernels.ran) == ("pass", True), (
            result.findings
        )
        assert result.build.reason is None
        assert problem.name != "pearson_correlation" or "unstable" not in codes(result)


@pytest.mark.nvcc
@each_entry("kernel-harness")
def test_the_cuda_solution_builds_the_slim_way(runtime, problem, solution):
    result = compile_solution(runtime, CompileJob(solution))
    assert (result.status, result.build.reason) == ("compiled", None), result.findings
    assert {kernel.spill_bytes for kernel in result.build.kernels} == {0}


@pytest.mark.gpu
@each_entry("kernel-harness", "triton")
def test_the_gpu_entry_passes(runtime, problem, solution):
    result = judge(runtime, Job(problem, solution, Policy(probes="fail"), Options(seed=0)))
    assert result.status == "pass", result.findings
    assert result.custom_kernels.ran
    assert [each for each in result.findings if each.severity != "note" and each.code in codes(result)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "device", [pytest.param("emulated", marks=pytest.mark.nvcc), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_the_fused_convolutions_are_right_across_tiles(runtime, device):
    """The emulator would otherwise shrink it to one tile."""
    problem = dataclasses.replace(catalog.find_problem("resnet_block"), cases={"main": {}})
    (solution,) = (each for each in catalog.find_solutions(problem) if each.author == "kernel-harness")
    policy = dataclasses.replace(BRIEF if device == "emulated" else Policy(), precision="tf32")
    sizes = {"batch_size": 2, "height": 15, "width": 17}
    result = judge(runtime, Job(problem, solution, policy, Options(device, constants=sizes, seed=0)))
    assert result.status == "pass", result.findings
    assert any("convolve_twice" in name for name in result.custom_kernels.names)
    assert not any("height=" in each.message for each in result.findings)


def test_the_page_shows_the_published_result_of_every_entry():
    results = list(read_folders([ROOT / "results/h100", ROOT / "results/cpu"], pytest.fail))
    shipped = [(each.name, entry.author) for each in PROBLEMS for entry in catalog.find_solutions(each)]
    assert sorted((result.problem.name, result.author) for result in results) == sorted(shipped)
    assert tables(results) in (ROOT / "docs/measurements.md").read_text()
