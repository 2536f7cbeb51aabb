"""One solution on one problem: load, build, check, time, record."""

import contextlib
import dataclasses

from harness import recording
from harness.build.service import Progress
from harness.judgement import Judgement
from harness.keeper import Keeper
from harness.options import Options
from harness.policy import Policy
from harness.problem import Problem
from harness.result import Finding, Result
from harness.solution import Solution
from harness.timing.seat import Seat
from harness.workshop import Workshop


def judge(
    workshop: Workshop,
    problem: Problem,
    solution: Solution,
    policy: Policy,
    options: Options | None = None,
    progress: Progress = lambda _: None,
    keeper: Keeper | None = None,
    paired: bool = False,
    seat: Seat | None = None,
) -> Result:
    """Raises UsageError for an unknown case or constant. All else ends in the result's status.

    A `paired` judge checks while others do, on the same device. `seat` is its place among them.
    """
    result = recording.new_result(workshop.versions, problem, solution, policy)
    options = options or Options()
    run = Judgement(workshop, problem, solution, policy, options, result, progress, keeper, paired, seat)
    with recording.concluding(result, options.discreet), contextlib.closing(run), run.short_of_memory():
        run.choose_device()
        recording.check_syntax(result, solution)
        with run.preparing():
            with recording.stage(result, "start", progress, "starting"):
                run.start_workers()
            with recording.stage(result, "reference", progress, "preparing the reference"):
                run.prepare_reference()
            with recording.stage(result, "load", progress, "loading the solution"):
                run.load_solution()
        with run.turn():
            with recording.stage(result, "reference", progress, "preparing the reference"):
                run.warm_reference()
            if options.sanitize:
                with recording.stage(result, "sanitize", progress, "running compute-sanitizer"):
                    run.sanitize()
            with recording.stage(result, "check", progress, "checking"):
                run.check()
            with recording.stage(result, "time", progress, "timing"):
                run.time()
            with recording.stage(result, "profile", progress, "finding which kernels ran"):
                run.profile()
            with recording.stage(result, "check", progress, "trying extreme inputs"):
                run.check_stability()
        result.status = "pass"
    return result


def audit_problem(
    workshop: Workshop,
    problem: Problem,
    policy: Policy,
    options: Options | None = None,
    progress: Progress = lambda _: None,
) -> list[Finding]:
    """What would make a pass on this problem mean little. Raises Stop where the reference can't run."""
    run = Judgement(
        workshop, problem, None, policy, dataclasses.replace(options or Options(), seed=0), Result(), progress
    )
    with contextlib.closing(run), run.short_of_memory():
        progress("auditing")
        run.choose_device()
        run.start_workers()
        run.prepare_reference()
        with run.turn():
            run.try_reference()
            return run.audit()
