"""One verdict, stage by stage. `STAGES` reads from top to bottom, and the first failure ends it."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from harness.checks import CHECKS
from harness.checks.base import Step, skip_on_oom
from harness.checks.runner import CheckRunner
from harness.checks.tf32 import run_allowing_for_tf32
from harness.clients.jit_cache import JitCache
from harness.clients.model import ModelClient
from harness.clients.runtime import Runtime
from harness.clients.spare import SpareWorkers
from harness.clients.worker import WorkerClient, WorkerError
from harness.pipeline.stages import (
    Stage,
    report_caught_build_failure,
    timed_stage,
)
from harness.probes.run import Probed, run_probes
from harness.process.leases import DeviceLease, JudgeSlot, Need, SetAside, SharedDeviceLease
from harness.results.codes import Code
from harness.results.schema import SOLUTION_FAILURES, EvaluationError, Result
from harness.spec.job import Job, Progress
from harness.targets.base import Target
from harness.timing import measure, noise
from harness.timing.baselines import COMPILE, Baseline
from harness.timing.profile import analyse, profile_of
from harness.timing.rates import add_rates
from harness.timing.sampling import Sampler
from harness.trials.inputs import import_libraries
from harness.trials.memory import DeviceMemory
from harness.trials.pair import ModelPair
from harness.trials.reference import MAIN, Reference
from harness.trials.seeds import Seeds
from harness.trials.session import ReferenceSession
from harness.trials.trial import Instance
from harness.trials.warm_up import record_work, warm_up
from harness.worker.protocol import Load, LoadLibraries

# A judge and its two workers, and then the most spare workers that it can have.
_PROCESSES_PER_JUDGE, _SPARES_PER_JUDGE = 3, 2
# On a shared device, the judge keeps at most this much cached, and a reference's worker this much in buffers.
_MAX_KEPT_BYTES = 1 << 30
# With less of a shared device free than this, a failure may come from an allocation that nothing checked.
_LOW_FREE_SHARE = 0.2

# Gives a job's solution its worker, for as long as the evaluation lasts.
Lender = Callable[[Job, Target, DeviceLease, Progress], contextlib.AbstractContextManager[WorkerClient]]


@contextlib.contextmanager
def too_large_is_not_run(memory: DeviceMemory) -> Iterator[None]:
    try:
        yield
    except (WorkerError, torch.OutOfMemoryError) as error:
        if not memory.is_short(error):
            raise
        message = (
            f"Both sides and the harness's copies don't fit on this device ({str(error)[:160]})."
            " Shrink the problem with --set."
        )
        raise EvaluationError("not_run", Code.OUT_OF_MEMORY, message) from None


@contextlib.contextmanager
def _crowded_is_not_run(memory: DeviceMemory) -> Iterator[None]:
    """The body must close the solution's worker, since only then does others' use of the device show."""
    try:
        yield
    except WorkerError as error:
        if not (error.is_failed_allocation and memory.is_taken_by_others()):
            raise
        message = (
            f"Other processes hold over half of the GPU's memory ({str(error)[:160]})."
            " Judge it again once they have ended."
        )
        raise EvaluationError("not_run", Code.OUT_OF_MEMORY, message) from None


def lease_for(job: Job, target: Target, slot: JudgeSlot | None, progress: Progress) -> DeviceLease:
    if slot:
        return SharedDeviceLease(target.uuid or target.type, progress, slot, target, job.patience)
    return DeviceLease(target.uuid, progress)


def preload_libraries(runtime: Runtime, job: Job) -> None:
    """The judge needs the problem's libraries to draw inputs, so it imports them while the workers do."""
    import_libraries(runtime.start_libraries(job.problem, job.policy), job.policy)


class Evaluation:
    """The state that one job's stages share. Each public method after `run` is a stage."""

    pair: ModelPair
    checks: CheckRunner
    # The models that are timed.
    main: Instance

    def __init__(
        self,
        runtime: Runtime,
        job: Job,
        result: Result,
        session: ReferenceSession,
        spares: SpareWorkers,
        lend_worker: Lender,
        slot: JudgeSlot | None,
        progress: Progress,
    ) -> None:
        self.job, self.slot, self.target = job, slot, session.target
        self._runtime, self._result, self._session, self._progress = runtime, result, session, progress
        self._lease = lease_for(job, self.target, slot, progress)
        self.may_not_run = self.target.may_not_run(job.solution)
        self.is_reference_warm = False
        self.probed: Probed | None = None
        self._solution: ModelClient | None = None
        self._memory = DeviceMemory(session)
        self._baselines: list[Baseline] = []
        self._spares, self._lend_worker = spares, lend_worker
        self._jit_cache = JitCache(runtime, job, job.solution, self.target.architecture)
        self._sampler: Sampler | None = None
        self._cleanup = contextlib.ExitStack()

    @property
    def solution_worker(self) -> WorkerClient | None:
        return self._solution.worker if self._solution else None

    @property
    def reference_reads(self) -> set[str]:
        return self._session.reads

    def run(self) -> None:
        keep_reference = False
        try:
            with (
                _crowded_is_not_run(self._memory),
                self._cleanup,
                too_large_is_not_run(self._memory),
                self._reporting_low_memory(),
            ):
                for stage in STAGES:
                    self._run_stage(stage)
            keep_reference = True
        except EvaluationError as error:
            keep_reference = error.status in SOLUTION_FAILURES
            raise
        except SetAside:
            message = f"A call held up the timings of other solutions for {self.job.patience:g} s."
            raise EvaluationError("not_run", Code.SET_ASIDE, message) from None
        finally:
            try:
                self._finish(keep_reference)
            finally:
                self._result.stages |= self._lease.close()

    def _run_stage(self, stage: Stage["Evaluation"]) -> None:
        with timed_stage(self._result, stage.name):
            if stage.wanted(self):
                self._progress(stage.activity)
                if stage.need is Need.EXCLUSIVE_DEVICE:
                    self._settle_spares()
                self._lease.acquire(stage.need)
                stage.run(self)

    @contextlib.contextmanager
    def _reporting_low_memory(self) -> Iterator[None]:
        """Note if other judges on the device may have affected the outcome, so the job can be run again."""
        is_low = False
        try:
            yield
        except Exception:
            is_low = bool(self.slot) and self.target.free_memory_share() < _LOW_FREE_SHARE
            raise
        finally:
            if self.slot and (is_low or self._memory.copy_lacked_memory):
                self._result.report(
                    Code.MEMORY_LOW, "The device's memory was nearly full during this evaluation."
                )

    def _finish(self, keep_reference: bool) -> None:
        if self._solution:
            self._result.containment = self._solution.worker.containment
        if self._memory.solution:
            self._memory.solution.buffers.clear()
        keep_buffers = not self.slot or self._session.buffer_bytes <= _MAX_KEPT_BYTES
        self._session.end(keep_reference, keep_buffers)
        # Freeing memory waits for every context that is being made on the device.
        if not self.slot or self.target.reserved_bytes() > _MAX_KEPT_BYTES:
            self.target.release_cached_memory()
        self._settle_spares()

    def _settle_spares(self) -> None:
        """Keep them from disturbing a timing. On a shared device, the lease stops them instead."""
        if not self.slot:
            self._spares.wait()

    def start_workers(self) -> None:
        job, seeds = self.job, Seeds(self._result.seed or 0, self.job.shares_seed)
        self.target.check_usable(self._result)
        preload_libraries(self._runtime, job)
        # The solution starts first, so that it compiles while everything else is made ready.
        self._solution = self._start_solution(seeds)
        self._result.build = self._solution.worker.builds.record
        # A judge with a slot has no build to wait for, and the solution may never need these.
        if not self.slot:
            self._solution.worker.post(LoadLibraries())
        self._session.begin(seeds, self._lease, self._progress)
        self._memory.solution = self._solution
        self._reference = Reference(self._session, self._memory)
        self._solution_weights = self._reference.weight_draws.construct(
            self._solution, MAIN, self._session.workload
        )
        self.pair = ModelPair(
            self._runtime, job, self._result, self._reference, self._solution, self._progress
        )
        self.checks = CheckRunner(CHECKS, self.pair)
        self.target.activate()
        self._spares.refill(self.target, self._lease)

    def _start_solution(self, seeds: Seeds) -> ModelClient:
        job = self.job
        worker = self._cleanup.enter_context(self._lend_worker(job, self.target, self._lease, self._progress))
        client = ModelClient(worker, self.target)
        self._jit_cache.restore(worker)
        constants = self._session.workload.constants
        self._import = worker.post(Load(job.problem, job.solution, constants, seeds.fixed("load")))
        return client

    def import_solution(self) -> None:
        with self._not_run_without_gpu():
            self.pair.solution.worker.wait(self._import)

    def prepare_reference(self) -> None:
        self._reference.prepare()
        self.main = Instance(MAIN, self.job.workloads[0], self._reference.inputs)
        problem = self.job.problem
        used = [*(f"input {number}" for number in problem.inputs), *problem.outputs]
        if used:
            message = f"The problem's own settings were used for {', '.join(used)}."
            self._result.report(Code.PROBLEM_SETTINGS, message)
        if self._reference.inputs.check_outputs and not problem.rules:
            self._result.report(Code.PROBLEM_SETTINGS, "The problem's own check_outputs judged the outputs.")

    def warm_reference(self) -> None:
        self.is_reference_warm = True
        with self.pair.seeds.for_check("warm-up"):
            warm_up(self._reference, self.pair.new_call(self.main), self.pair.draw(self.main))
        record_work(self._reference)
        self.checks.run_step(Step.REFERENCE, self.main)
        self._session.has_run = True

    def load_solution(self) -> None:
        with self._not_run_without_gpu():
            self.pair.models.match_weights(
                self.main, self._reference.weights, self._solution_weights.result()
            )

    def check_cases(self) -> None:
        with self._not_run_without_gpu():
            run_allowing_for_tf32(self.checks.run_cases, self.pair, self.main)
        report_caught_build_failure(self._result)
        self._jit_cache.save(self.pair.solution.worker)

    def start_baselines(self) -> None:
        options = self.job.options
        named = {**dict.fromkeys([COMPILE] * options.against_compile), **options.against}
        for name, solution in named.items():
            self._baselines.append(baseline := Baseline(self.pair, name, solution))
            self._cleanup.callback(baseline.client.close)
            if solution:
                self._lease.watch(baseline.client.worker)
        self._prepare_baselines(self.main)
        for baseline in self._baselines:
            baseline.save_jit_cache()

    def _prepare_baselines(self, instance: Instance) -> None:
        for baseline in (each for each in self._baselines if not each.has_failed):
            baseline.prepare(instance)

    def warm_up(self) -> None:
        self._sampler = self._warm_sampler(self.main)

    def _warm_sampler(self, instance: Instance) -> Sampler | None:
        sampler = Sampler(self.pair, instance, self._baselines)
        return sampler if skip_on_oom(lambda *_: sampler.warm_up(), "timing", self.pair, instance) else None

    def _measure(self, sampler: Sampler | None) -> None:
        if sampler:
            skip_on_oom(lambda pair, _: measure.measure(pair, sampler), "timing", self.pair, sampler.instance)

    def time(self) -> None:
        self._measure(self._sampler)
        for workload in self.job.timed_workloads[1:]:
            # The next models may take the place of those that the comparisons need.
            self.compare_timed_calls()
            instance = self.checks.checked_cases.get(workload.case, self.main)
            if workload.phase == "forward":
                self.pair.models.construct(instance)
                self._prepare_baselines(instance)
            try:
                with instance.running(workload):
                    self._sampler = self._warm_sampler(instance)
                    self._measure(self._sampler)
                    self.compare_timed_calls()
            except EvaluationError as error:
                raise error.within(f"In the {workload.phase} pass of case {workload.case!r}") from None
        measure.subtract_clock_overhead(self.pair)
        of_judges = (
            (_PROCESSES_PER_JUDGE + _SPARES_PER_JUDGE) * self.slot.count
            if self.slot
            else _PROCESSES_PER_JUDGE + len(self._spares.workers)
        )
        self.target.report_conditions(self._result, of_judges + len(self._baselines))

    def compare_timed_calls(self) -> None:
        if sampler := self._sampler:
            skip_on_oom(lambda *_: sampler.compare_remaining(), "timing", self.pair, sampler.instance)

    def profile(self) -> None:
        measure.trace(self.pair, self.main)
        if self.may_not_run and not self.pair.traces[1].kernels:
            message = "The solution's GPU code didn't run on this CPU. Only its fallback did."
            raise EvaluationError("not_run", Code.NO_GPU, message)
        self.checks.run_step(Step.TRACED, self.main)
        if self._result.timing:
            measure.add_traces(self.pair, self._result.timing)
            add_rates(self.pair, self.main, self._result.timing)
        noise.report(self._result)
        if self.job.options.profile:
            self._result.profile = profile_of(*self.pair.traces, self._result.timing)

    def analyse_kernels(self) -> None:
        assert self._result.profile
        self._result.profile.analyses = analyse(self.pair, self.main)

    def probe(self) -> None:
        self.probed = run_probes(self.pair, self.main, lambda: self._start_solution(self.pair.seeds))
        if (worker := self._memory.solution and self._memory.solution.worker) and worker.recovers():
            self._jit_cache.save(worker)

    @contextlib.contextmanager
    def _not_run_without_gpu(self) -> Iterator[None]:
        """Give `not_run` to a CUDA solution on a CPU. What it does after compiling says nothing about it."""
        builds = self.pair.solution.worker.builds

        def built_cuda_in_vain() -> bool:
            return builds.used_cuda and not self.target.runs_cuda

        try:
            yield
        except EvaluationError as error:
            if "cannot find -lcuda:" in f"{error}:" and not self._runtime.toolchain.has_gpus:
                message = "The solution links to NVIDIA's driver, which this machine lacks."
                raise EvaluationError("not_run", Code.NO_GPU, message) from None
            if error.status in ("compile_error", "problem_error") or error is builds.error:
                raise
            raised_unbuilt = (
                isinstance(error, WorkerError) and error.status == "runtime_error" and not builds.record.count
            )
            if self.may_not_run and raised_unbuilt:
                message = f"The solution has GPU code, and was given a CPU. {error}"
                raise EvaluationError("not_run", Code.NO_GPU, message) from None
            if not built_cuda_in_vain():
                raise
        if built_cuda_in_vain() and builds.last_failed:
            raise EvaluationError("compile_error", Code.COMPILE_ERROR, str(builds.record.diagnostics[0]))
        if built_cuda_in_vain():
            message = "The CUDA sources compile, and there is no GPU here to run them on."
            raise EvaluationError("not_run", Code.NO_GPU, message)


def _check_stage(name: str, activity: str, need: Need, step: Step) -> Stage[Evaluation]:
    """Return a stage that runs one step's checks, and is left out if none of them is enabled."""
    return Stage(
        name,
        activity,
        need,
        lambda state: state.checks.run_step(step, state.main),
        lambda state: any(check.step is step and check.enabled(state.job) for check in CHECKS),
    )


def _has_idle_time(state: Evaluation) -> bool:
    """Return whether to warm the reference while the solution compiles.

    A judge with a slot gets solutions that are built already, and one that may not run here may not need it.
    """
    return not state.slot and not state.may_not_run


def _may_spare_reference(state: Evaluation) -> bool:
    """Return whether a failed import can settle the verdict before the reference is constructed.

    That takes a reference which is known to work. Without a slot, it is constructed during the build anyway.
    """
    return bool(state.slot) and state.pair.reference.session.has_run


def _is_still_cold(state: Evaluation) -> bool:
    return not state.is_reference_warm


def _is_timed(state: Evaluation) -> bool:
    return state.job.policy.timing.enabled


def _is_traced(state: Evaluation) -> bool:
    return state.job.policy.traces_kernels


def _is_probed(state: Evaluation) -> bool:
    return state.job.policy.probes != "none"


def _has_baselines(state: Evaluation) -> bool:
    return _is_timed(state) and bool(state.job.options.against_compile or state.job.options.against)


def _profiles_a_gpu(state: Evaluation) -> bool:
    return _is_traced(state) and state.job.options.profile and not state.target.runs_on_host


_CPU, _SHARED, _ALONE = Need.CPU, Need.SHARED_DEVICE, Need.EXCLUSIVE_DEVICE
STAGES: tuple[Stage[Evaluation], ...] = (
    Stage("start", "starting", _CPU, Evaluation.start_workers),
    Stage("load", "loading the solution", _CPU, Evaluation.import_solution, _may_spare_reference),
    Stage("reference", "preparing the reference", _CPU, Evaluation.prepare_reference),
    Stage("reference", "preparing the reference", _SHARED, Evaluation.warm_reference, _has_idle_time),
    Stage("load", "loading the solution", _CPU, Evaluation.load_solution),
    Stage("reference", "preparing the reference", _SHARED, Evaluation.warm_reference, _is_still_cold),
    _check_stage("sanitize", "running compute-sanitizer", _SHARED, Step.SANITIZE),
    Stage("check", "checking", _SHARED, Evaluation.check_cases),
    Stage("time", "compiling the baselines", _SHARED, Evaluation.start_baselines, _has_baselines),
    Stage("time", "warming up", _SHARED, Evaluation.warm_up, _is_timed),
    _check_stage("check", "checking", _ALONE, Step.EXCLUSIVE),
    Stage("time", "timing", _ALONE, Evaluation.time, _is_timed),
    # The device is kept from the timing on, because pausing the other judges again is slower than tracing.
    Stage("profile", "finding which kernels ran", _ALONE, Evaluation.profile, _is_traced),
    Stage("profile", "reading the GPU's counters", _ALONE, Evaluation.analyse_kernels, _profiles_a_gpu),
    Stage("time", "comparing the timed calls", _SHARED, Evaluation.compare_timed_calls, _is_timed),
    _check_stage("check", "trying extreme inputs", _SHARED, Step.LAST),
    Stage("probe", "probing other calls", _SHARED, Evaluation.probe, _is_probed),
)
