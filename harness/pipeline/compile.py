"""Builds a solution without judging it. This needs no GPU, and a problem only for constructor arguments."""

import contextlib

from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerClient, WorkerError
from harness.pipeline.stages import recording, report_caught_build_failure, require_valid_syntax, timed_stage
from harness.pipeline.surroundings import record_surroundings
from harness.process.locks import BuildPauser
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Result, new_result
from harness.spec.job import CompileJob, Progress, no_progress
from harness.worker.protocol import Construct, Load, TriggerBuild

# A call that only looks for a build ahead of the judge gets this long. The judge makes any that it misses.
_SEARCH_SECONDS = 5


def compile_solution(runtime: Runtime, job: CompileJob, progress: Progress = no_progress) -> Result:
    result = new_result(job.problem, job.solution, job.policy)
    result.versions = runtime.versions
    progress("loading")
    worker = None
    with recording(result), timed_stage(result, "load"):
        require_valid_syntax(result, job.solution)
        with (
            contextlib.closing(
                runtime.start_worker(job.problem, job.solution, job.policy, None, progress)
            ) as worker,
            contextlib.closing(BuildPauser(worker.child.signal, progress)) as pauser,
        ):
            worker.pauser, result.build = pauser, worker.builds.record
            try:
                obstacle = _reach_builds(worker, job)
            finally:
                result.containment = worker.containment
        if worker.builds.last_failed:
            raise EvaluationError("compile_error", Code.COMPILE_ERROR, str(result.build.diagnostics[0]))
        if not result.build.count:
            message = f"No build was reached. {obstacle or 'The solution compiled nothing.'}"
            if not job.problem:
                message += "\nIf it builds in __init__ or in forward, name its problem with --problem."
            raise EvaluationError("not_run", Code.NO_BUILD, message)
        report_caught_build_failure(result)
        result.status = "compiled"
    record_surroundings(runtime, job, result, worker)
    return result


def _reach_builds(worker: WorkerClient, job: CompileJob) -> WorkerError | None:
    """Import, construct and call the solution as far as possible, and return what stopped that.

    Raise EvaluationError for a failure that would happen on any machine.
    """
    try:
        worker.ask(Load(job.problem, job.solution, {}, seed=0))
    except WorkerError as error:
        # Without the problem, a name may be missing only because the reference would have defined it.
        if (
            error.status in ("not_run", "harness_error")
            or worker.builds.last_failed
            or error.exception == "ModuleNotFoundError"
            or (error.exception == "NameError" and not job.problem)
        ):
            return error
        raise EvaluationError("compile_error", error.finding.code, str(error)) from None
    # A first call on meta tensors imports much of torch, which takes seconds.
    may_build = any("cpp_extension" in text for text in job.solution.files.values())
    if job.only_fill_cache and (worker.builds.record.count or not may_build):
        return None
    try:
        worker.ask(Construct("main", {}, seed=0))
        if not worker.builds.record.count:
            if job.only_fill_cache:
                worker.timeout = min(worker.timeout, _SEARCH_SECONDS)
            worker.ask(TriggerBuild("main"))
    except WorkerError as error:
        return None if error.exception == "KeyError" and not job.problem else error
    return None
