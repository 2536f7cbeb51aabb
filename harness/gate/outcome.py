"""Turns one solution's result into the gate's outcome: passed, failed, skipped or an error."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from harness.gate.baseline import Baseline, slowdown
from harness.gate.selection import UnreadableFile
from harness.results.codes import Code
from harness.results.schema import SOLUTION_FAILURES, Finding, Identity, Result

Kind = Literal["passed", "failed", "skipped", "error"]
# A slowdown must show in this many evaluations in a row.
_SLOW_RUNS = 3


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    result: Result

    @property
    def problem(self) -> str:
        return self.result.problem.name if self.result.problem else ""

    @property
    def path(self) -> str:
        return (self.result.solution and self.result.solution.path) or ""

    @property
    def cause(self) -> Finding | None:
        if self.kind == "passed":
            return None
        errors = [each for each in self.result.findings if each.severity == "error"]
        return next(iter(errors or [each for each in self.result.findings if each.severity == "note"]), None)

    @property
    def lacks_only_a_gpu(self) -> bool:
        return self.kind == "skipped" and bool(self.cause and self.cause.code == Code.NO_GPU)


def of_unreadable(file: UnreadableFile) -> Outcome:
    name = file.path.stem
    findings = [Finding(str(Code.BAD_PROBLEM), "error", file.message)]
    result = Result(
        status="problem_error",
        findings=findings,
        problem=Identity(name, ""),
        solution=Identity(name, "", str(file.path)),
    )
    return Outcome("error", result)


def decide(judge: Callable[[], Result], baseline: Baseline | None, require_gpu: bool) -> Outcome:
    result = judge()
    if baseline and result.timing:
        result = _compare_with_baseline(baseline, result, judge)
    if result.status == "not_run" and require_gpu:
        result.findings[0] = dataclasses.replace(result.findings[0], severity="error")
        return Outcome("failed", result)
    if result.status == "not_run":
        return Outcome("skipped", result)
    if result.status == "pass":
        return Outcome(
            "failed" if any(each.code == Code.SLOWDOWN for each in result.findings) else "passed", result
        )
    return Outcome("failed" if result.status in SOLUTION_FAILURES else "error", result)


def _compare_with_baseline(baseline: Baseline, result: Result, judge: Callable[[], Result]) -> Result:
    earlier = baseline.find(result)
    if isinstance(earlier, str):
        result.report(Code.NO_BASELINE, earlier)
        return result
    for _ in range(_SLOW_RUNS - 1):
        if not slowdown(result, earlier):
            return result
        result = judge()
    if message := slowdown(result, earlier):
        result.findings.insert(0, Finding(str(Code.SLOWDOWN), "error", message))
    return result
