"""The interface of a check, and how a list of checks is run. The first failure ends the evaluation."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import torch

from harness.clients.worker import WorkerError
from harness.correctness.rounding import Tf32SuspectedError
from harness.correctness.tolerance import FLOORS
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.spec import policy
from harness.spec.job import Job, Phase, Workload
from harness.targets.base import Target
from harness.trials.examine import MismatchError, require
from harness.trials.pair import NO_CHANGES, SCRATCH, CheckKind, Instance, ModelPair, RunningCheck
from harness.worker.protocol import Discard

CheckFunction = Callable[[ModelPair, Instance], None]
_READS_TF32_SWITCH = re.compile(r"cudnn\.(allow_tf32|conv\.fp32_precision)\b(?!\s*=[^=])|allowTF32CuDNN")


class Step(Enum):
    """The point in an evaluation at which a check runs. They are listed in order."""

    # Before the solution is first called. It may still be compiling.
    REFERENCE = auto()
    SANITIZE = auto()
    # On the main case, and again on each further case after the checks of `MAIN_CASE`.
    EVERY_CASE = auto()
    MAIN_CASE = auto()
    # Just before timing, with the device held alone, so a check that `times_calls` may rely on them.
    EXCLUSIVE = auto()
    # After timing, once `ModelPair.traces` is known.
    TRACED = auto()
    # After everything else, so the check may cost the solution its worker.
    LAST = auto()


@dataclass(frozen=True)
class Check:
    # Raises EvaluationError to fail the solution, or adds warnings and notes to `pair.result`.
    run: CheckFunction
    step: Step
    # It runs on workloads of this phase.
    phase: Phase
    enabled: Callable[[Job], bool]
    # A check that has one is skipped, with a warning in these words, if it doesn't fit in memory.
    description: str | None
    # A check that times its calls gets new inputs, which no other solution of a batch is given.
    times_calls: bool
    # What it needs of the target. It is left out on the others.
    needs: Callable[[Target], bool]
    kind: CheckKind

    def is_due(self, step: Step, workload: Workload, pair: ModelPair) -> bool:
        is_turn = (self.step, self.phase) == (step, workload.phase)
        return is_turn and self.enabled(pair.job) and self.needs(pair.target)


def check(
    step: Step = Step.MAIN_CASE,
    phase: Phase = "forward",
    enabled: Callable[[Job], bool] = lambda job: True,
    description: str | None = None,
    times_calls: bool = False,
    needs: Callable[[Target], bool] = lambda target: True,
    kind: CheckKind = "further",
) -> Callable[[CheckFunction], Check]:
    """Make a `Check` of the decorated function."""
    return lambda run: Check(run, step, phase, enabled, description, times_calls, needs, kind)


def in_policy(name: policy.Check) -> Callable[[Job], bool]:
    """Enable a check only under policies that list `name` in their `checks`."""
    return lambda job: name in job.policy.checks


def skip_on_oom(run: CheckFunction, description: str, pair: ModelPair, instance: Instance) -> bool:
    """Call `run`, and give it up with a warning if it doesn't fit on the device. Return whether it fitted."""
    try:
        run(pair, instance)
        return True
    except (torch.OutOfMemoryError, WorkerError) as error:
        if not pair.reference.is_short_of_memory(error):
            raise
    message = (
        f"There wasn't enough GPU memory for {description}. Shrink the problem with --set to have it done."
    )
    pair.result.report(Code.CHECK_SKIPPED, message)
    pair.reference.release_cached_memory()
    # One side may have been called once more than the other.
    pair.construct(instance)
    return False


def run_step(checks: Sequence[Check], step: Step, pair: ModelPair, instance: Instance) -> None:
    """Run the enabled checks of one step, on each workload of the instance's case."""
    workloads = [workload for workload in pair.job.workloads if workload.case == instance.workload.case]
    for workload, each in itertools.product(workloads, checks):
        if not each.is_due(step, workload, pair):
            continue
        pair.last_check = RunningCheck(workload.case, each.run.__name__, each.kind)
        series = pair.seeds.for_check(f"{workload.case} {each.run.__name__}")
        with instance.running(workload), contextlib.nullcontext() if each.times_calls else series:
            if each.description:
                skip_on_oom(each.run, each.description, pair, instance)
            else:
                each.run(pair, instance)


def run_cases(checks: Sequence[Check], pair: ModelPair, main: Instance) -> None:
    """Run the steps `EVERY_CASE` and `MAIN_CASE`, allowing for cuDNN's TF32.

    cuDNN may use TF32 by default, and whether it does depends on a layer's shape and memory layout. So a
    solution that isn't within the floor at once is checked again with TF32 off on both sides. One that has
    TF32 kernels of its own fails there. It is then checked with TF32 on, against the reference's own error.
    """
    reads_switch = any(map(_READS_TF32_SWITCH.search, pair.job.solution.files.values()))
    # A solution's own kernels may follow cuDNN's switch even where there is no cuDNN.
    may_use_tf32 = pair.reference.may_use_tf32 or (
        pair.target.runs_cuda and reads_switch and pair.reference.work.uses_cudnn
    )
    pair.suspects_tf32 = may_use_tf32 and not pair.uses_allclose and pair.policy.precision == "fp32"
    try:
        return _run_cases_once(checks, pair, main)
    except Tf32SuspectedError as suspicion:
        tf32_error = min(FLOORS["bf16"], max(FLOORS["tf32"], 3 * suspicion.relative))
    finally:
        pair.suspects_tf32 = False
    failure_without_tf32 = _run_cases_again(checks, pair, main, tf32_error)
    if failure_without_tf32 is None:
        _check_with_tf32_on(checks, pair, main, reads_switch)
    elif failure := _run_cases_again(checks, pair, main, None):
        raise failure_without_tf32 if failure_without_tf32.relative > FLOORS["bf16"] else failure
    return None


def _check_with_tf32_on(checks: Sequence[Check], pair: ModelPair, main: Instance, reads_switch: bool) -> None:
    """TF32 is on when the solution is used, so what it does then must be right too, if less exactly."""
    pair.keeps_tf32 = True
    try:
        if reads_switch:
            if failure := _run_cases_again(checks, pair, main, pair.tf32_error):
                raise failure
        elif not pair.policy.timing.enabled:
            require(pair, pair.trial(main))
    except EvaluationError as error:
        raise error.within("With cuDNN's TF32 on, as is torch's default") from None
    finally:
        pair.keeps_tf32 = False
    message = (
        "The checks passed with cuDNN's TF32 off on both sides. Calls with it on, as is torch's default, were"
        f" held to {pair.tf32_error:.0e}."
    )
    pair.result.report(Code.TF32_CONVOLUTIONS, message)


def _run_cases_again(
    checks: Sequence[Check], pair: ModelPair, main: Instance, tf32_error: float | None
) -> MismatchError | None:
    pair.tf32_error, main.changes = tf32_error, NO_CHANGES
    pair.construct(main)
    try:
        _run_cases_once(checks, pair, main)
    except MismatchError as failure:
        return failure
    return None


def _run_cases_once(checks: Sequence[Check], pair: ModelPair, main: Instance) -> None:
    run_step(checks, Step.EVERY_CASE, pair, main)
    run_step(checks, Step.MAIN_CASE, pair, main)
    for workloads in _by_model(pair.job):
        last = None
        for workload in workloads:
            pair.checked_cases[workload.case] = last = _run_case(checks, pair, workload, last)
    for client in (pair.reference.client, pair.solution):
        client.worker.ask(Discard(SCRATCH))


def _by_model(job: Job) -> list[list[Workload]]:
    """Group the further cases that can use the same models, which may take seconds to construct."""
    ignored = job.problem.rules.input_constants if job.problem.rules else ()
    groups: dict[str, list[Workload]] = defaultdict(list)
    for workload in job.further_cases:
        sizes = {name: value for name, value in workload.constants.items() if name not in ignored}
        groups[repr(sizes) if ignored else workload.case].append(workload)
    return list(groups.values())


def _run_case(
    checks: Sequence[Check], pair: ModelPair, workload: Workload, last: Instance | None
) -> Instance:
    """Check a further case, on new models or on those of the `last` one."""
    pair.last_check = RunningCheck(workload.case)
    try:
        instance = Instance(SCRATCH, workload, pair.reference.input_source(workload))
        if last:
            instance.changes, instance.matching, instance.steps = last.changes, last.matching, last.steps
        else:
            pair.construct(instance)
        run_step(checks, Step.EVERY_CASE, pair, instance)
    except EvaluationError as error:
        values = ", ".join(f"{name}={value!r}" for name, value in workload.constants.items())
        raise error.within(f"In case {workload.case!r} ({values})") from None
    return instance
