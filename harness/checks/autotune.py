"""Tries each configuration of a `triton.autotune`, since another GPU finds another one fastest."""

import dataclasses
from typing import Any

from harness.checks.base import Step, check
from harness.trials.examine import require
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.call import Traps


@check(Step.EVERY_CASE, description="every configuration of the autotuner", kind="first")
def every_config(pair: ModelPair, instance: Instance) -> None:
    require_every_config(pair, instance)


@check(Step.EVERY_CASE, phase="backward", description="every configuration of the autotuner")
def every_config_backward(pair: ModelPair, instance: Instance) -> None:
    require_every_config(pair, instance, gradients=instance.gradient_paths())


def require_every_config(
    pair: ModelPair, instance: Instance, min_tolerance: float = 0, **options: Any
) -> None:
    """An earlier call must have reached the autotuners. `options` go to `ModelPair.trial`."""
    # Without times, no configuration wins.
    if pair.target.has_times and (pair.policy.autotune == "winner" or not pair.criteria.is_thorough):
        return
    for number in range(pair.solution.config_count):
        trial = pair.trial(instance, traps=Traps(config=number), **options)
        context = f"The autotuner may choose {trial.actual.report.tuning.used[:500]}, which is wrong:"
        require(pair, dataclasses.replace(trial, min_tolerance=min_tolerance), context=context)
