"""The interface of a check."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import torch

from harness.clients.worker import WorkerError
from harness.results.codes import Code
from harness.spec import policy
from harness.spec.job import Job, Phase, Workload
from harness.targets.base import Target
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance

CheckFunction = Callable[[ModelPair, Instance], None]
# A `first` check is among the first to call the solution at a shape, so it may fail because of that shape.
# A `further` one keeps a shape that has passed, and a `reshaped` one chooses shapes of its own.
CheckKind = Literal["first", "further", "reshaped"]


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
        if not pair.memory.is_short(error):
            raise
    message = (
        f"There wasn't enough GPU memory for {description}. Shrink the problem with --set to have it done."
    )
    pair.result.report(Code.CHECK_SKIPPED, message)
    pair.memory.release()
    # One side may have been called once more than the other.
    pair.models.construct(instance)
    return False
