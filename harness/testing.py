"""Assertions for users' own test suites."""

import unittest
from typing import Any

from harness.evaluator import Examples, Function, ProblemLike, SolutionLike, evaluate, evaluate_function
from harness.results.schema import SOLUTION_FAILURES, Result

_DEFAULTS: dict[str, Any] = {"policy": "release", "timed": False}


def assert_correct(
    problem: ProblemLike, solution: SolutionLike, *, require_run: bool = True, **options: Any
) -> Result:
    """Raise AssertionError unless the solution passes.

    This takes the options of `harness.evaluate`, but its policy is `release` and it times nothing. It also
    fails if this machine can't run the solution. With `require_run=False`, that skips the test instead.
    """
    __tracebackhide__ = True
    return _require_pass(evaluate(problem, solution, **_DEFAULTS | options), require_run)


def assert_matches(
    reference: Function, solution: Function, inputs: Examples, *, require_run: bool = True, **options: Any
) -> Result:
    """Do as `assert_correct` does, for the arguments of `harness.evaluate_function`."""
    __tracebackhide__ = True
    result = evaluate_function(reference, solution, inputs, **_DEFAULTS | options)
    return _require_pass(result, require_run)


def _require_pass(result: Result, require_run: bool) -> Result:
    __tracebackhide__ = True
    if result.status == "pass":
        return result
    lines = [f"{finding.code}: {finding.message}" for finding in result.findings]
    report = "\n".join([f"{result.status} (seed={result.seed})", *lines])
    if result.status == "not_run" and not require_run:
        # pytest honours this too, so it needn't be installed.
        raise unittest.SkipTest(report)
    raise AssertionError(report) if result.status in (*SOLUTION_FAILURES, "not_run") else RuntimeError(report)
