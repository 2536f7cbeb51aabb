"""compute-sanitizer's reports become findings."""

from pathlib import Path

import pytest
from conftest import DOUBLING, SCALING, codes, solution_source
from hypothesis import given
from hypothesis import strategies as st

from harness import device
from harness.checks.sanitizing import findings_in
from harness.options import Options
from harness.policy import Policy
from harness.problem import load_problem
from harness.solution import load_solution
from harness.worker.protocol import WatchedRun

UNSAFE = f"""
from torch.utils.cpp_extension import load_inline
ops = load_inline("unsafe", "", {(Path(__file__).parent / "sources/unsafe.cu").read_text()!r})
"""
REPORTS = {
    ("bad_access", "error"): ["Invalid __global__ read of size 4 bytes", "    at k(float*)+0x70"],
    ("race", "error"): ["Error: Race reported between Write access at k(float*)+0x10", "    and Read access"],
    None: ["Program hit cudaErrorLaunchFailure (error 719)"],
}


@given(st.lists(st.sampled_from(list(REPORTS)), max_size=5))
def test_each_kind_is_reported_once(kinds):
    lines = ["COMPUTE-SANITIZER", *(line for kind in kinds for line in (*REPORTS[kind], "")), "ERROR SUMMARY"]
    found = list(findings_in("\n".join(f"========= {line}" for line in lines)))
    assert [(each.code, each.severity) for each in found] == sorted(set(kinds) - {None})
    assert all("k(float*)" in each.message for each in found)


def test_the_watched_process_builds_and_runs_every_case(workshop, write):
    # Stands in for the sanitizer: drops its flags, and runs the rest.
    program = write("unwatched", '#!/bin/sh\nwhile [ "$2" != -P ]; do shift; done\nexec "$@"\n')
    program.chmod(0o755)
    problem = load_problem(write("problem.py", DOUBLING))
    solution = load_solution(
        write("solution.py", solution_source("print(len(x))\nreturn ops.scale(x)", SCALING))
    )
    worker = workshop.start_worker(problem, solution, Policy(), None, print)
    try:
        reply = worker.ask(
            "sanitize",
            program=str(program),
            tool="memcheck",
            run=WatchedRun(problem, solution, device.cpu(), "fp32", [{"size": 3}, {}], False),
        )
    finally:
        worker.close()
    assert (reply["finished"], reply["output"].split()[-4:]) == (True, ["3", "3", "64", "64"])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [
        ("1, True", "incorrect", "bad_access"),
        ("0, False", "incorrect", "race"),
        ("0, True", "pass", "sanitized"),
    ],
)
def test_planted_faults(verdict, arguments, status, code):
    result = verdict(
        solution_source(f"return ops.twice(x, {arguments})", UNSAFE), options=Options("cuda", sanitize=True)
    )
    assert (result.status, codes(result)[0]) == (status, code), result.findings
    assert status == "pass" or "twice_kernel" in result.findings[0].message
