"""compute-sanitizer's reports become findings."""

import contextlib
import dataclasses

import pytest
from conftest import DOUBLING, SCALING, SOURCES, codes, solution_source
from hypothesis import given
from hypothesis import strategies as st

from harness import targets
from harness.checks.sanitizer import findings_in, sanitize
from harness.results.schema import EvaluationError, Result
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Options, Workload
from harness.spec.policy import Policy
from harness.worker.protocol import Sanitize

UNSAFE = f"""
from torch.utils.cpp_extension import load_inline
ops = load_inline("unsafe", "", {(SOURCES / "unsafe.cu").read_text()!r})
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


@contextlib.contextmanager
def watched(runtime, write, source, program):
    problem = load_problem(write("problem.py", DOUBLING))
    solution = load_solution(write("solution.py", source))
    with contextlib.closing(runtime.start_worker(problem, solution, Policy(), None, print)) as worker:
        workloads = [Workload("small", {"size": 3}), Workload("main", {})]
        yield worker, Sanitize(str(program), problem, solution, targets.cpu(), "fp32", workloads)


@pytest.mark.slow
def test_the_watched_process_builds_and_runs_every_case(runtime, write):
    # Stands in for the sanitizer: drops its flags, and runs the rest.
    program = write("unwatched", '#!/bin/sh\nwhile [ "$2" != -P ]; do shift; done\nexec "$@"\n')
    program.chmod(0o755)
    source = solution_source("print(len(x))\nreturn ops.scale(x)", SCALING)
    with watched(runtime, write, source, program) as (worker, request):
        reply = worker.ask(request)
    assert (reply.finished, reply.output.split()[-4:]) == (True, ["3", "3", "64", "64"])


# Its racecheck fails where cuBLAS is left unwatched, and otherwise reports races in the kernels named.
FRAGILE = """#!/bin/sh
case "$4 $*" in
  racecheck*kns=cublas*) echo "========= Error: Internal Sanitizer Error" > "$2"; exit 1;;
  racecheck*) for kernel in {kernels}; do
    echo "========= Error: Race reported between Write access at $kernel+0x10"
    printf '=========     and Read access at %s+0x20\\n=========\\n' $kernel
  done > "$2";;
esac
echo "========= SUMMARY" >> "$2"
touch "${{2%.log}}.done"
"""


@pytest.mark.parametrize("kernels", ["nvjet_tst", "nvjet_tst own_kernel sm90_xmma_fprop"])
def test_racecheck_watches_libraries_where_it_must_and_ignores_their_races(runtime, write, kernels):
    program = write("fragile", FRAGILE.format(kernels=kernels))
    program.chmod(0o755)
    result = Result()
    with watched(runtime, write, solution_source(), program) as (worker, request):
        if "own_kernel" in kernels:
            with pytest.raises(
                EvaluationError, match=r"Write access at own_kernel\S+ and Read access at own_kernel"
            ):
                sanitize(result, worker, request)
        else:
            sanitize(result, worker, request)
            assert codes(result) == ["sanitized"]
            assert "left out the main case" in result.findings[0].message


# It reports on a kernel only if that wasn't excluded by name.
REPORTING = """#!/bin/sh
case "$*" in
  *kns=cutlass_*) ;;
  *) printf '========= {report} at my_cutlass_gemm+0x10\\n=========\\n' > "$2";;
esac
echo "========= ERROR SUMMARY" >> "$2"
touch "${{2%.log}}.done"
"""


@pytest.mark.parametrize(
    ("report", "code"), [("Warning: Race reported", "race"), ("Out-of-order wgmma", "not_sanitized")]
)
def test_no_report_on_a_kernel_with_a_librarys_name_is_lost(runtime, write, report, code):
    program = write("reporting", REPORTING.format(report=report))
    program.chmod(0o755)
    result = Result()
    with watched(runtime, write, solution_source(), program) as (worker, request):
        sanitize(result, worker, dataclasses.replace(request, own_kernels=["my_cutlass_gemm"]))
    assert codes(result)[0] == code
    assert "my_cutlass_gemm" in result.findings[0].message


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
