"""Writes a result as FlashInfer's traces, with a line for each workload."""

import json
import re
from collections.abc import Iterator

from harness.results.codes import Code
from harness.results.schema import SOLUTION_FAILURES, LargestErrors, Result
from harness.spec.problem import MAIN_CASE, Problem

_BY_CODE: dict[str, str] = {Code.SHAPE_MISMATCH: "INCORRECT_SHAPE", Code.DTYPE_MISMATCH: "INCORRECT_DTYPE"}
_BY_STATUS = {"compile_error": "COMPILE_ERROR", "timeout": "TIMEOUT", "incorrect": "INCORRECT_NUMERICAL"}


def as_traces(result: Result, problem: Problem) -> str:
    """A pass gives each timed workload, and a failure the workload that failed."""
    workloads = problem.rules.workloads if problem.rules else {}
    common = {
        "environment": {
            "hardware": (result.device or {}).get("name", "unknown"),
            "libs": {name: version for name, version in result.versions.items() if version},
        },
        "timestamp": result.time,
        "log": "\n".join(f"{each.code}: {each.message}" for each in result.findings),
    }
    traces = (
        {
            "definition": problem.name,
            "workload": workloads[case],
            "solution": result.solution and result.solution.name,
            "evaluation": evaluation | common,
        }
        for case, evaluation in _evaluations(result)
    )
    return "".join(f"{json.dumps(each)}\n" for each in traces)


def _evaluations(result: Result) -> Iterator[tuple[str, dict[str, object]]]:
    for timing in (each for each in result.timings if each.phase == "forward"):
        times = {"latency_ms": timing.solution.median_ms, "reference_latency_ms": timing.reference.median_ms}
        performance = times | {"speedup_factor": timing.speedup}
        case = timing.case or MAIN_CASE
        yield case, {"status": "PASSED", "correctness": _errors(result, case), "performance": performance}
    if result.status in SOLUTION_FAILURES:
        cause = result.findings[0]
        status = _BY_CODE.get(cause.code) or _BY_STATUS.get(result.status, "RUNTIME_ERROR")
        named = re.match(r"In case '([^']*)'", cause.message)
        case = named[1] if named else result.settings["case"]
        errors = _errors(result, case) if status == "INCORRECT_NUMERICAL" else None
        yield case, {"status": status, "correctness": errors}


def _errors(result: Result, case: str) -> dict[str, float | str]:
    errors = vars(result.largest_errors.get(case, LargestErrors(None, None)))
    return {f"max_{kind}_error": "Infinity" if each is None else each for kind, each in errors.items()}
