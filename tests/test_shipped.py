"""The shipped problems, with their CUDA and C++ solutions."""

import pytest
from conftest import BRIEF, codes

from harness import catalog
from harness.compiling import compile_solution
from harness.judge import judge
from harness.options import Options
from harness.policy import Policy

PROBLEMS = [
    catalog.find_problem(path.parent.name) for path in sorted(catalog.SHIPPED.glob("problems/*/model.py"))
]
each_problem = pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)


def entry(problem, author):
    return next(solution for solution in catalog.find_solutions(problem) if solution.author == author)


@each_problem
def test_the_cpp_entry_passes_every_further_case(workshop, problem):
    for case in problem.cases.keys() - {"main"}:
        result = judge(
            workshop, problem, entry(problem, "cpu"), Policy(timing=BRIEF.timing), Options(case=case, seed=0)
        )
        assert (result.status, result.custom_kernels and result.custom_kernels.ran) == ("pass", True), (
            result.findings
        )
        assert result.build.reason is None
        assert problem.name != "pearson_correlation" or "unstable" not in codes(result)


@pytest.mark.nvcc
@each_problem
def test_the_cuda_solution_builds_the_slim_way(workshop, problem):
    result = compile_solution(workshop, entry(problem, "kernel-harness"))
    assert (result.status, result.build.reason) == ("compiled", None), result.findings
    assert {kernel.spill_bytes for kernel in result.build.kernels} == {0}


@pytest.mark.gpu
@each_problem
def test_the_cuda_solution_passes(workshop, problem):
    result = judge(workshop, problem, entry(problem, "kernel-harness"), Policy(), Options(seed=0))
    assert result.status == "pass", result.findings
    assert result.custom_kernels.ran
    assert [finding for finding in result.findings if finding.severity != "note"] == []
