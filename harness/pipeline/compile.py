"""Builds a solution without judging it. This needs no GPU, and a problem only for constructor arguments."""

import contextlib
import math
import time
from typing import Any

from harness.clients.jit_cache import JitCache
from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerClient, WorkerError
from harness.pipeline.settling import fails_anywhere
from harness.pipeline.stages import recording, report_caught_build_failure, require_valid_syntax, timed_stage
from harness.pipeline.surroundings import record_surroundings
from harness.process.locks import BuildPauser
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Result, new_result
from harness.spec.job import CompileJob, Progress, no_progress
from harness.spec.languages import uses_triton
from harness.worker.protocol import Construct, CountKernels, Load, Request, StartDryRun, TriggerBuild

# A call that only looks for a build ahead of the judge gets this long. The judge makes any that it misses.
_SEARCH_SECONDS = 5


def compile_solution(runtime: Runtime, job: CompileJob, progress: Progress = no_progress) -> Result:
    result = new_result(job.problem, job.solution, job.policy)
    result.versions = runtime.versions
    progress("loading")
    worker = None
    with recording(result), timed_stage(result, "load"):
        require_valid_syntax(result, job.solution)
        if is_dry_run := job.is_for_gpu and uses_triton(job.solution.files.values()):
            runtime.expect_meta_tensors()
        with (
            contextlib.closing(
                runtime.start_worker(job.problem, job.solution, job.policy, None, progress)
            ) as worker,
            contextlib.closing(BuildPauser(worker.child.signal, progress)) as pauser,
        ):
            worker.pauser, result.build = pauser, worker.builds.record
            try:
                obstacle = _dry_run(runtime, worker, job) if is_dry_run else _reach_builds(worker, job)
            finally:
                result.containment = worker.containment
        if worker.builds.last_failed:
            raise EvaluationError("compile_error", Code.COMPILE_ERROR, str(result.build.diagnostics[0]))
        if job.only_fill_cache and obstacle and obstacle.status == "timeout":
            raise obstacle
        if not result.build.count:
            message = f"No build was reached. {obstacle or 'The solution compiled nothing.'}"
            if not job.problem:
                message += "\nIf it builds in __init__ or in forward, name its problem with --problem."
            raise EvaluationError("not_run", Code.NO_BUILD, message)
        report_caught_build_failure(result)
        result.status = "compiled"
    record_surroundings(runtime, job, result, worker)
    return result


def _dry_run(runtime: Runtime, worker: WorkerClient, job: CompileJob) -> WorkerError | None:
    """Compile the Triton kernels that one call launches, and return what stopped that call."""
    capability, record = runtime.builds.toolchain.native_archs[0], worker.builds.record
    cache, started = JitCache(runtime, job, job.solution, capability), time.perf_counter()
    cache.restore(worker)
    worker.post(StartDryRun(capability))
    if job.only_fill_cache:
        limit = job.policy.call_timeout
        worker.timeout = min(worker.timeout, limit.floor if limit else math.inf)
    failed_import = _load(worker, job)
    obstacle = failed_import or _construct(worker, job) or _call(worker, job)
    # An extension's functions get no real tensors here, so they may lead the call astray.
    # With GPUs of several kinds, the judge's may be of another.
    is_certain = not record.count and len(runtime.builds.toolchain.native_archs) == 1
    is_rejected = bool(
        obstacle
        and is_certain
        and (obstacle.diagnostic or (job.only_fill_cache and fails_anywhere(obstacle, job)))
    )
    if failed_import and not is_rejected:
        _require_importable(failed_import, worker, job)
    if not is_rejected and obstacle and (obstacle.is_fatal or not worker.recovers()):
        return obstacle
    count = worker.ask(CountKernels())
    is_raised = is_rejected or bool(obstacle and obstacle.diagnostic and not job.only_fill_cache)
    # Before the path is set, since a worker that is stopped in this must settle nothing.
    if not is_raised:
        cache.save(worker)
        record.keys.append(cache.key)
    if (count or is_rejected) and not record.count:
        record.path, record.seconds = "triton", time.perf_counter() - started
    record.count += count
    if obstacle and is_raised:
        raise obstacle
    return obstacle


def _reach_builds(worker: WorkerClient, job: CompileJob) -> WorkerError | None:
    """Import, construct and call the solution until it has built something, and return what stopped that."""
    if obstacle := _load(worker, job):
        _require_importable(obstacle, worker, job)
        return obstacle
    # A first call on meta tensors imports much of torch, which takes seconds.
    may_build = any("cpp_extension" in text for text in job.solution.files.values())
    if job.only_fill_cache and (worker.builds.record.count or not may_build):
        return None
    if (obstacle := _construct(worker, job)) or worker.builds.record.count:
        return obstacle
    if job.only_fill_cache:
        worker.timeout = min(worker.timeout, _SEARCH_SECONDS)
    return _call(worker, job)


def _load(worker: WorkerClient, job: CompileJob) -> WorkerError | None:
    try:
        worker.ask(Load(job.problem, job.solution, job.constants, seed=0))
    except WorkerError as error:
        return error
    return None


def _require_importable(error: WorkerError, worker: WorkerClient, job: CompileJob) -> None:
    """Raise EvaluationError unless the import may have failed for something that this machine lacks."""
    # Without the problem, a name may be missing only because the reference would have defined it.
    if not (
        error.status in ("not_run", "harness_error")
        or worker.builds.last_failed
        or error.exception == "ModuleNotFoundError"
        or (error.exception == "NameError" and not job.problem)
    ):
        raise EvaluationError("compile_error", error.finding.code, str(error))


def _construct(worker: WorkerClient, job: CompileJob) -> WorkerError | None:
    return _obstacle(worker, Construct("main", job.constants, seed=0), job)


def _call(worker: WorkerClient, job: CompileJob) -> WorkerError | None:
    mode = job.problem.mode_under(job.policy) if job.problem else job.policy.timing.mode
    return _obstacle(worker, TriggerBuild("main", job.constants, mode == "train"), job)


def _obstacle(worker: WorkerClient, request: Request[Any], job: CompileJob) -> WorkerError | None:
    try:
        worker.ask(request)
    except WorkerError as error:
        return None if error.exception == "KeyError" and not job.problem else error
    return None
