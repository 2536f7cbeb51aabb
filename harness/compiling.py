"""Builds a solution without judging it. Needs no GPU, and a problem only for constructor arguments."""

import contextlib

from harness import recording
from harness.build.service import Progress
from harness.calm import Brake
from harness.policy import Policy
from harness.problem import Problem
from harness.result import Result, Stop
from harness.solution import Solution
from harness.worker.handle import Fault, Worker
from harness.workshop import Workshop


def compile_solution(
    workshop: Workshop,
    solution: Solution,
    problem: Problem | None = None,
    policy: Policy | None = None,
    progress: Progress = lambda _: None,
    thorough: bool = True,
) -> Result:
    """Unless `thorough`, a solution that builds at import isn't constructed."""
    policy = policy or Policy()
    result = recording.new_result(workshop.versions, problem, solution, policy)
    with recording.concluding(result), recording.stage(result, "load", progress, "loading"):
        recording.check_syntax(result, solution)
        with (
            contextlib.closing(workshop.start_worker(problem, solution, policy, None, progress)) as worker,
            contextlib.closing(Brake(worker.child.signal, progress)) as brake,
        ):
            worker.give_way, worker.seconds_lost = brake.give_way, lambda: brake.seconds_lost
            result.build = worker.builds.record
            obstacle = _reach_builds(worker, solution, problem, thorough)
            result.containment = worker.containment
        if worker.builds.last_failed:
            raise Stop("compile_error", "compile_error", str(result.build.diagnostics[0]))
        if not result.build.count:
            cause = f" {obstacle}" if obstacle else " The solution compiled nothing."
            remedy = (
                ""
                if problem
                else "\nIf it builds in __init__ or in forward, name its problem with --problem."
            )
            raise Stop("not_run", "no_build", f"No build was reached.{cause}{remedy}")
        recording.note_caught_failure(result, worker.builds)
        result.status = "compiled"
    return result


def _reach_builds(
    worker: Worker, solution: Solution, problem: Problem | None, thorough: bool
) -> Fault | None:
    """Goes as far as it can, and gives what stopped it. Raises where that would stop it anywhere."""
    try:
        worker.ask("load", problem=problem, solution=solution, constants={}, seed=0)
    except Fault as fault:
        # Without the problem, a name may be missing only because the reference would have defined it.
        if (
            fault.status in ("not_run", "harness_error")
            or worker.builds.last_failed
            or fault.exception == "ModuleNotFoundError"
            or (fault.exception == "NameError" and not problem)
        ):
            return fault
        raise Stop("compile_error", fault.finding.code, str(fault)) from None
    if worker.builds.record.count and not thorough:
        return None
    try:
        worker.ask("construct", instance="main", constants={}, seed=0)
        if not worker.builds.record.count:
            worker.ask("reach_build", instance="main", constants={})
    except Fault as fault:
        return None if fault.exception == "KeyError" and not problem else fault
    return None
