"""A verdict from the emulator. Large problems run at smaller shapes, and a failure there may be the shape's.

1. The checks run at a small shape.
2. A few blocks of each launch run at the true shape, without values. That shows bad launches and accesses.
3. A slight error is certain if it stays the same when every size doubles.
4. Any other failure that the small shape may have caused is tried again at one that is nearer to the truth,
   and then at each case that is small enough as it is.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.build.diagnostics import demangled
from harness.checks.runner import RunningCheck
from harness.clients.observations import FaultError, Observations, TooLongError
from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerClient, WorkerError
from harness.correctness.tolerance import FLOORS
from harness.pipeline.evaluate import Evaluation
from harness.pipeline.shrinking import Constants, Shrinker, named_sizes
from harness.results.codes import Code
from harness.results.schema import SOLUTION_FAILURES, EvaluationError, Result
from harness.results.storage import cached_on_disk
from harness.spec.constants import literal_sizes
from harness.spec.job import Job, Progress, Shrinking, Workload
from harness.targets.base import Target
from harness.targets.cuda import base_name
from harness.trials.examine import MismatchError
from harness.worker.protocol import Cost, Load, MeasureCost, SampleBlocks

# The operations of one call. At this size the forty calls of `strict` take a few seconds.
_BUDGET = 2e6
# These are multiples of it: what runs unshrunk, a shape with one long size, and a second try.
_AS_GIVEN, _LONG, _LARGEST = 8, 20, 150
# The steps that the emulator allows for each operation, at first and once the problem has been made tiny.
_STEPS, _PATIENT_STEPS, _TINY = 150, 1500, 1 / 30
# A network that can't be shrunk may still run, where torch does most of its work.
_MAX_COST, _MAX_STEPS_FOR_COST = 4e9, 1e9
_SAMPLE_SECONDS = 30
# A kernel that assumes whole tiles goes out of bounds, or leaves a tail unwritten. It doesn't fail like this.
_WRONG_LOGIC = (
    Code.VALUE_MISMATCH,
    Code.NONFINITE_MISMATCH,
    Code.IMPRECISE,
    Code.RACE,
    Code.DIVERGENT_BARRIER,
    Code.INPUT_MUTATED,
    Code.DTYPE_MISMATCH,
    Code.DEVICE_MISMATCH,
    Code.STRUCTURE_MISMATCH,
    Code.REPLAYED_OUTPUT,
    Code.CONSTANT_OUTPUT,
    Code.RANDOM_MISMATCH,
    Code.STATE_MISMATCH,
)
_WHOLE_TILES = 128
# An error that the shape causes falls to 0.71 of itself, or less, when the sizes double.
_SAME_ERROR = 0.1
_CAUSES = (Code.LAUNCH_FAILED, Code.RACE, Code.UNSET_SHARED_MEMORY)


@dataclass
class _Attempt:
    job: Job
    modulus: int
    # Whether it kept every size that the solution names.
    keeps_named: bool
    # By case, its shape with every shrunken size doubled.
    doubled: Mapping[str, Constants]
    error: EvaluationError | None = None
    check: RunningCheck = field(default_factory=lambda: RunningCheck(""))
    observations: Observations | None = None
    # What a GPU's reference may err by, through cuDNN's TF32. The CPU's doesn't.
    tf32_error: float = 0
    config_count: int = 0

    @property
    def is_shrunk(self) -> bool:
        return bool(self.job.shrinking.cases.get(self.check.case))

    @property
    def needed_driver(self) -> str | None:
        """What the emulator lacks for another kernel language, if the outcome may be down to that."""
        if not self.observations or (self.error and self.error.status not in SOLUTION_FAILURES):
            return None
        is_unexplained = not self.observations.launched or isinstance(self.error, WorkerError)
        is_source_fault = self.error and self.error.status == "compile_error"
        return self.observations.missing_driver if is_unexplained and not is_source_fault else None

    @property
    def may_be_the_shape(self) -> bool:
        if (
            not self.error
            or self.error.status == "compile_error"
            or self.error.finding.code == Code.IMPORT_FAILED
        ):
            return False
        # A slight error can fade as a size grows, as that of dividing by n instead of n - 1 does.
        if isinstance(self.error, MismatchError) and self.error.is_slight:
            return self.is_shrunk
        code = self.error.finding.code
        is_logic = code in _WRONG_LOGIC or (code == Code.UNWRITTEN_OUTPUT and self.modulus >= _WHOLE_TILES)
        is_failure = self.error.status in (*SOLUTION_FAILURES, "problem_error")
        return (
            is_failure
            and self.is_shrunk
            and self.check.kind == "first"
            and not (is_logic and self.keeps_named)
        )


class Emulation:
    def __init__(
        self, runtime: Runtime, job: Job, result: Result, target: Target, progress: Progress
    ) -> None:
        timing = dataclasses.replace(job.policy.timing, enabled=False)
        self._job = dataclasses.replace(
            job, policy=dataclasses.replace(job.policy, timing=timing, call_timeout=None)
        )
        self._runtime, self._result, self._target, self._progress = runtime, result, target, progress
        self._cases = [each for each in job.workloads if each.phase == "forward"]
        self._measurer: WorkerClient | None = None

    def run(self, prepare: Callable[[Job], Evaluation]) -> None:
        """Raise EvaluationError unless the solution passes. `prepare` makes the evaluation of a job."""
        try:
            attempt = self._settle(prepare)
        finally:
            self._close_measurer()
        hazards = list(attempt.observations.hazards.values()) if attempt.observations else []
        if attempt.error and attempt.error.status not in SOLUTION_FAILURES:
            raise attempt.error
        if attempt.observations and attempt.observations.launched:
            self._report_shapes(attempt.job)
        causes = _CAUSES[:1] if isinstance(attempt.error, FaultError) else _CAUSES
        cause = next((each for code in causes for each in hazards if each.code == code), None)
        reported = (attempt.error.finding.code, cause and cause.code) if attempt.error else ()
        self._result.findings += [each for each in hazards if each.code not in reported]
        if attempt.error and cause:
            if cause.code != Code.LAUNCH_FAILED:
                self._result.findings.insert(0, attempt.error.finding)
            raise EvaluationError.of(attempt.error.status, cause)
        if attempt.error:
            raise attempt.error

    def _settle(self, prepare: Callable[[Job], Evaluation]) -> _Attempt:
        self._progress("choosing shapes for the emulator")
        careful = self._plan(_BUDGET, keeps_named=True)
        attempt = self._try(
            prepare, careful if self._cost(careful.job) <= _AS_GIVEN * _BUDGET else self._plan(_BUDGET)
        )
        if isinstance(attempt.error, TooLongError):
            attempt = self._try(prepare, self._plan(_TINY * _BUDGET, steps=_PATIENT_STEPS))
        is_settled = (
            attempt.error and not attempt.may_be_the_shape and not isinstance(attempt.error, TooLongError)
        )
        if is_settled or not attempt.job.shrinking.cases.get(
            self._cases[0].case, attempt.error and attempt.is_shrunk
        ):
            return attempt
        failure, observations = self._sample_true_shape(attempt)
        if failure:
            return dataclasses.replace(attempt, error=failure, observations=observations)
        if certain := self._error_that_stays(prepare, attempt):
            return certain
        if attempt.may_be_the_shape or self._unchecked(attempt, observations):
            nearer = self._plan(10 * _BUDGET, keeps_named=True, steps=_PATIENT_STEPS)
            if (
                self._cost(nearer.job) <= _LARGEST * _BUDGET
                and nearer.job.shrinking.cases != attempt.job.shrinking.cases
            ):
                attempt = self._try(prepare, nearer)
        if attempt.may_be_the_shape:
            if certain := self._failure_in_unshrunk_case(prepare, attempt):
                return certain
            raise _undecided(
                f"The solution fails at a smaller shape, and may be written for the true one only."
                f" {attempt.error}"
            )
        if unchecked := self._unchecked(attempt, observations):
            raise _undecided(
                f"The kernel {unchecked} runs only at the true shape, which is too large to emulate."
            )
        return attempt

    def _error_that_stays(self, prepare: Callable[[Job], Evaluation], first: _Attempt) -> _Attempt | None:
        error, case = first.error, first.check.case
        if not (isinstance(error, MismatchError) and error.is_slight and error.relative > first.tf32_error):
            return None
        shrinking = dataclasses.replace(
            first.job.shrinking, cases={**first.job.shrinking.cases, case: first.doubled[case]}
        )
        if self._cost(job := dataclasses.replace(first.job, shrinking=shrinking)) > _LARGEST * _BUDGET:
            return None
        findings = list(self._result.findings)
        second = self._try(prepare, dataclasses.replace(first, job=self._with_steps(job, _STEPS), error=None))
        if (
            isinstance(second.error, MismatchError)
            and second.check == first.check
            and math.isclose(second.error.relative, error.relative, rel_tol=_SAME_ERROR)
        ):
            return second
        self._result.findings[:] = findings
        return None

    def _failure_in_unshrunk_case(
        self, prepare: Callable[[Job], Evaluation], undecided: _Attempt
    ) -> _Attempt | None:
        job = undecided.job
        shrinking = dataclasses.replace(job.shrinking, cases={}, long_shapes=())
        for case in (each.case for each in job.further_cases if not job.shrinking.cases.get(each.case)):
            options = dataclasses.replace(job.options, case=case)
            alone = dataclasses.replace(job, options=options, shrinking=shrinking)
            attempt = self._try(prepare, dataclasses.replace(undecided, job=alone, error=None))
            if attempt.error and attempt.error.status in SOLUTION_FAILURES and attempt.check.kind == "first":
                return dataclasses.replace(attempt, error=attempt.error.within(f"In case {case!r}"))
        return None

    def _unchecked(self, attempt: _Attempt, at_true_shape: Observations) -> str | None:
        if attempt.error or not attempt.observations:
            return None
        wanted, run = (
            set(map(base_name, demangled(list(each.launched))))
            for each in (at_true_shape, attempt.observations)
        )
        return min(wanted - run, default=None)

    def _plan(self, budget: float, keeps_named: bool = False, steps: int = _STEPS) -> _Attempt:
        shapes, doubled, long_shapes, moduli, kept = {}, {}, [], [], True
        for workload in self._cases:
            shrinker = Shrinker(
                literal_sizes(self._job.problem, workload.constants),
                functools.partial(self._operations, workload),
            )
            named = named_sizes(self._job.solution, shrinker.numbers)
            if shrinker.cost() > _AS_GIVEN * budget:
                shrinker.shrink(budget, named if keeps_named else ())
            shapes[workload.case], doubled[workload.case] = shrinker.changes(), shrinker.doubled()
            moduli.append(shrinker.modulus)
            kept &= not shrinker.has_changed(named)
            if workload is self._cases[0]:
                long_shapes = shrinker.long_shapes(_LONG * budget, named)
        job = self._with_steps(
            dataclasses.replace(self._job, shrinking=Shrinking(shapes, tuple(long_shapes))), steps
        )
        if any(shapes.values()):
            # What an audit finds at another shape says nothing about the problem.
            checks = tuple(each for each in job.policy.checks if each != "audit")
            job = dataclasses.replace(job, policy=dataclasses.replace(job.policy, checks=checks))
        return _Attempt(job, min(moduli), kept, doubled)

    def _with_steps(self, job: Job, steps: int) -> Job:
        max_steps = int(steps * _BUDGET + min(_STEPS * self._cost(job), _MAX_STEPS_FOR_COST))
        return dataclasses.replace(job, shrinking=dataclasses.replace(job.shrinking, max_steps=max_steps))

    def _cost(self, job: Job) -> float:
        """Return the largest case's. One that can't be measured counts as small, and the steps limit it."""
        return max(self._operations(each, {}) or 0 for each in job.workloads)

    def _operations(self, workload: Workload, changes: Constants) -> int | None:
        cost = self._measure({**workload.constants, **changes})
        return cost.operations or None

    def _measure(self, constants: Constants) -> Cost:
        def measure() -> Cost:
            job = self._job
            self._runtime.expect_meta_tensors()
            self._measurer = self._measurer or self._runtime.start_worker(
                job.problem, None, job.policy, None, self._progress
            )
            try:
                return self._measurer.ask(MeasureCost(job.problem, constants))
            except WorkerError as error:
                if error.is_fatal:
                    self._close_measurer()
                return Cost(0, {})

        return cached_on_disk(("cost", self._job.problem.hash, sorted(constants.items())), Cost, measure)

    def _close_measurer(self) -> None:
        if self._measurer:
            self._measurer.close()
        self._measurer = None

    def _try(self, prepare: Callable[[Job], Evaluation], attempt: _Attempt) -> _Attempt:
        result, build = self._result, self._result.build
        result.findings.clear()
        if self._cost(attempt.job) > _MAX_COST:
            raise _undecided(
                "The problem is too large to emulate, and its constants can't make it small enough."
            )
        evaluation = prepare(attempt.job)
        try:
            evaluation.run()
        except EvaluationError as error:
            attempt.error = error
        result.build = build if build.count else result.build
        if pair := getattr(evaluation, "pair", None):
            attempt.check = evaluation.checks.last_check
            attempt.observations = pair.solution.worker.observations
            attempt.config_count = pair.solution.config_count
            if pair.reference.work.uses_cudnn:
                layers = sum(len(each.shape) > 1 for each in pair.reference.weights)
                attempt.tf32_error = FLOORS["fp16"] * max(1, layers)
        if driver := attempt.needed_driver:
            attempt.error = _undecided(f"The emulator lacks {driver}.")
        if failure := attempt.error:
            code = failure.finding.code
            if attempt.check.kind == "reshaped" and code not in _WRONG_LOGIC:
                # The sample at the true shape decides about bounds and launches.
                attempt.error = None
                self._probe_without_long_shapes(prepare, attempt.job)
            elif code == Code.OUT_OF_MEMORY or (
                code == Code.TIMEOUT and "being imported" not in str(failure)
            ):
                attempt.error = _undecided(f"The emulator is too slow or too small for this. {failure}")
        return attempt

    def _probe_without_long_shapes(self, prepare: Callable[[Job], Evaluation], job: Job) -> None:
        """Run the probes of an evaluation that ended before them."""
        if job.policy.probes != "none":
            policy = dataclasses.replace(job.policy, checks=(), trials=1)
            shrinking = dataclasses.replace(job.shrinking, long_shapes=())
            trials, build = self._result.trials, self._result.build
            prepare(dataclasses.replace(job, policy=policy, shrinking=shrinking)).run()
            self._result.trials, self._result.build = trials, build

    def _sample_true_shape(self, attempt: _Attempt) -> tuple[EvaluationError | None, Observations]:
        """Return a failure that is certain at the true shape, and what was seen there."""
        job, constants = self._job, self._cases[0].constants
        self._progress("sampling the true shape")
        self._runtime.expect_meta_tensors()
        worker = self._runtime.start_worker(
            job.problem, job.solution, job.policy, self._target, self._progress
        )
        worker.timeout, failure = min(worker.timeout, _SAMPLE_SECONDS), None
        try:
            with contextlib.closing(worker):
                worker.post(Load(job.problem, job.solution, constants, 0))
                for config in range(attempt.config_count) or [None]:
                    shapes = worker.ask(
                        SampleBlocks(constants, job.problem.mode_under(job.policy) == "train", config)
                    )
        except EvaluationError as error:
            is_refused = error.finding.code == Code.LAUNCH_FAILED
            is_repeated = attempt.error and _place_of(error) == _place_of(attempt.error)
            if error.status == "incorrect" or (
                error.status in SOLUTION_FAILURES and (is_refused or is_repeated)
            ):
                failure = error
        else:
            for path, shape in self._measure(constants).shapes.items():
                if shapes.get(path, shape) != shape:
                    message = (
                        f"{path} has shape {list(shapes[path])} where the reference's has {list(shape)}."
                    )
                    failure = EvaluationError("incorrect", Code.SHAPE_MISMATCH, message)
        return failure and failure.within("At the true shape"), worker.observations

    def _report_shapes(self, job: Job) -> None:
        shrunk = {case: dict(changes) for case, changes in job.shrinking.cases.items() if changes}
        self._result.settings["emulated_shapes"] = {
            "cases": {each.case: dict(each.constants) for each in job.workloads},
            "long": [dict(each) for each in job.shrinking.long_shapes],
        }
        shapes = "; ".join(f"{case} with {_spelled(changes)}" for case, changes in shrunk.items())
        where = f"at smaller shapes ({shapes})" if shrunk else "at the problem's own shapes"
        self._result.report(
            Code.EMULATED, f"The kernels ran on the CPU's emulation of a GPU, {where}. Nothing was timed."
        )


def _spelled(constants: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in constants.items())


def _place_of(error: EvaluationError) -> object:
    return error.finding.code, error.finding.line, getattr(error, "exception", None)


def _undecided(message: str) -> EvaluationError:
    return EvaluationError("not_run", Code.NOT_EMULATED, message)
