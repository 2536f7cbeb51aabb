"""What a stage is, and how running stages always ends in a result with a status. Imports no torch."""

import contextlib
import dataclasses
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar, get_args

from harness.process.leases import Need
from harness.results.codes import Code, Severity
from harness.results.schema import Diagnostic, EvaluationError, Result, resolve_sensitive
from harness.spec.job import Job
from harness.spec.solution import Solution

State = TypeVar("State")


@dataclass(frozen=True)
class Stage(Generic[State]):
    # Its key in a result's `stages`. The seconds of stages with the same name are added up.
    name: str
    # What progress reports say while it runs.
    activity: str
    # The runner acquires this before the stage starts. A stage never takes a lock itself.
    need: Need
    run: Callable[[State], None]
    wanted: Callable[[State], bool] = lambda state: True


@contextlib.contextmanager
def timed_stage(result: Result, name: str) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    finally:
        result.stages[name] = round(result.stages.get(name, 0) + time.perf_counter() - started, 4)


@contextlib.contextmanager
def recording(result: Result, redact: bool = False) -> Iterator[None]:
    """Turn any exception of the body into the result's status, and then put its findings in final form."""
    with timed_stage(result, "total"):
        try:
            yield
        except EvaluationError as error:
            if error.diagnostic:
                result.build.diagnostics.insert(0, error.diagnostic)
                error = EvaluationError(
                    "compile_error", Code.COMPILE_ERROR, f"{error.context}{error.diagnostic}"
                )
            result.status = error.status
            result.findings.insert(0, error.finding)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            result.status = "harness_error"
            message = f"The harness failed with {error!r:.500} at {place.filename}:{place.lineno}."
            result.report(Code.INTERNAL_ERROR, f"{message} Please report this.")
    if result.status != "pass":
        result.timing, result.timings = None, []
    if result.status == "compile_error" and result.build.diagnostics and not result.findings[0].file:
        first = result.build.diagnostics[0]
        result.findings[0] = dataclasses.replace(result.findings[0], file=first.file, line=first.line)
    result.probes = [
        dataclasses.replace(each, reason=each.reason and resolve_sensitive(each.reason, redact))
        for each in result.probes
    ]
    result.findings = sorted(
        (
            dataclasses.replace(each, message=resolve_sensitive(each.message, redact))
            for each in result.findings
        ),
        key=lambda finding: get_args(Severity).index(finding.severity),
    )


def require_valid_syntax(result: Result, solution: Solution) -> None:
    """Compile the solution's Python, which runs none of it."""
    if not solution.source.strip():
        raise EvaluationError("compile_error", Code.MISSING_MODEL, "There is no code. Send a whole solution.")
    if solution.is_cut_off:
        last = solution.source.rstrip().count("\n") + 1
        message = f"The reply was cut off, and its code stops at line {last}. Send the whole solution."
        raise EvaluationError("compile_error", Code.TRUNCATED_REPLY, message).at(str(solution.path), last)
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(solution.source, str(solution.path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, lines = getattr(error, "lineno", None), solution.source.split("\n")
        source = lines[line - 1].strip()[:200] if line and line <= len(lines) else None
        message = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        result.build.diagnostics.append(diagnostic := Diagnostic(str(solution.path), line, message, source))
        raise EvaluationError("compile_error", Code.SYNTAX_ERROR, str(diagnostic)) from None


def require_set_rules(job: Job, capability: str | None) -> None:
    if obstacle := job.problem.obstacle(capability):
        raise EvaluationError(
            "not_run", Code.UNSUPPORTED_PROBLEM, f"{job.problem.name} can't be judged here. {obstacle}"
        )
    if job.solution.capability not in (None, capability):
        message = (
            f"The solution is built only for GPUs of compute capability {job.solution.capability}."
            ' Judge it on one, or add "LOCAL" to its target_hardware.'
        )
        raise EvaluationError("not_run", Code.NO_GPU, message)
    for text in job.problem.rules.forbidden if job.problem.rules else ():
        if (start := job.solution.source.find(text)) >= 0:
            error = EvaluationError(
                "invalid", Code.FORBIDDEN, f"The problem forbids {text}, which the solution names."
            )
            raise error.at(str(job.solution.path), job.solution.source.count("\n", 0, start) + 1)


def report_caught_build_failure(result: Result) -> None:
    if result.build.diagnostics:
        message = f"A build failed and the solution went on without it: {result.build.diagnostics[0]}"
        result.report(Code.BUILD_FAILED, message)
