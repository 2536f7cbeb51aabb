"""Tries each long size of a shrunken problem, since a kernel may handle only as much as one block covers."""

import dataclasses

from harness.checks.autotune import require_every_config
from harness.checks.base import Step, check
from harness.results.schema import EvaluationError
from harness.spec.job import Workload
from harness.trials.examine import require
from harness.trials.pair import ModelPair
from harness.trials.trial import SCRATCH, Instance

# The tolerance was fitted to the short sums of the small shape, so only gross errors count here.
_MIN_TOLERANCE = 1e-2
_STEPS_FACTOR = 5


@check(Step.LAST, enabled=lambda job: bool(job.shrinking.long_shapes), kind="reshaped")
def long_shapes(pair: ModelPair, main: Instance) -> None:
    for shape in pair.job.shrinking.long_shapes:
        workload = Workload(main.workload.case, {**main.workload.constants, **shape})
        instance = Instance(
            SCRATCH, workload, pair.reference.input_source(workload), main.changes, main.matching
        )
        pair.models.construct(instance)
        max_steps = _STEPS_FACTOR * pair.job.shrinking.max_steps
        trial = pair.trial(instance, max_steps=max_steps)
        values = ", ".join(f"{name}={value!r}" for name, value in shape.items())
        require(pair, dataclasses.replace(trial, min_tolerance=_MIN_TOLERANCE), context=f"With {values}:")
        try:
            require_every_config(pair, instance, _MIN_TOLERANCE, max_steps=max_steps)
        except EvaluationError as error:
            raise error.within(f"With {values}") from None
