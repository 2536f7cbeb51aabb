"""Opens and closes a result, so that whatever happens in between ends in a status."""

import contextlib
import dataclasses
import time
import traceback
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime

from harness.build.service import Progress
from harness.build.session import BuildSession
from harness.discretion import resolved
from harness.policy import Policy
from harness.problem import Problem
from harness.result import Diagnostic, Identity, Result, Stop
from harness.solution import Solution

_SEVERITIES = ("error", "warning", "note")


def new_result(
    versions: dict[str, str | None], problem: Problem | None, solution: Solution, policy: Policy
) -> Result:
    return Result(
        problem=Identity(problem.name, problem.hash) if problem else None,
        solution=Identity(solution.name, solution.hash, str(solution.path)),
        policy=Identity(policy.name, policy.hash),
        author=solution.author,
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        versions=versions,
    )


def stopped(stop: Stop, problem: Problem | None, solution: Solution, policy: Policy) -> Result:
    """The result where no judge gave one."""
    result = new_result({}, problem, solution, policy)
    result.status, result.findings = stop.status, [stop.finding]
    return result


@contextlib.contextmanager
def concluding(result: Result, discreet: bool = False) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    except Stop as stop:
        result.status = stop.status
        result.findings.insert(0, stop.finding)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        result.status = "harness_error"
        result.add(
            "internal_error",
            "error",
            f"The harness failed with {error!r:.500} at {place.filename}:{place.lineno}. Please report this.",
        )
    if result.status != "pass":
        result.timing = None
    if result.status == "compile_error" and result.build.diagnostics and not result.findings[0].file:
        first = result.build.diagnostics[0]
        result.findings[0] = dataclasses.replace(result.findings[0], file=first.file, line=first.line)
    result.findings = [
        dataclasses.replace(each, message=resolved(each.message, discreet)) for each in result.findings
    ]
    result.findings.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    result.stages["total"] = round(time.perf_counter() - started, 4)


@contextlib.contextmanager
def stage(result: Result, name: str, progress: Progress, activity: str) -> Iterator[None]:
    progress(activity)
    started = time.perf_counter()
    try:
        yield
    finally:
        result.stages[name] = round(result.stages.get(name, 0) + time.perf_counter() - started, 4)


def check_syntax(result: Result, solution: Solution) -> None:
    """Compiling runs none of it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(solution.source, str(solution.path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None)
        lines = solution.source.split("\n")
        source = lines[line - 1].strip()[:200] if line and line <= len(lines) else None
        result.build.diagnostics.append(
            Diagnostic(
                str(solution.path), line, f"{type(error).__name__}: {getattr(error, 'msg', error)}", source
            )
        )
        raise Stop("compile_error", "syntax_error", str(result.build.diagnostics[0])) from None


def note_caught_failure(result: Result, builds: BuildSession) -> None:
    if builds.record.diagnostics:
        result.add(
            "build_failed",
            "warning",
            f"A build failed and the solution went on without it: {builds.record.diagnostics[0]}",
        )
