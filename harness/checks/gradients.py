"""Compares the gradients of inputs and parameters, for a random gradient of the outputs."""

from harness.checks.base import Step, check
from harness.results.codes import Code
from harness.trials.examine import require
from harness.trials.pair import GRADIENT, Instance, ModelPair
from harness.worker.client import WorkerError


@check(Step.EVERY_CASE, phase="backward")
def gradients(pair: ModelPair, instance: Instance) -> None:
    matching, loaded = instance.matching, instance.loaded_groups
    groups = [
        group
        for group in matching.groups
        if all(weight.is_parameter and weight.is_float for weight in matching.first(group))
        and (matching.starts_equal(group) or group in loaded)
    ]
    try:
        trial = pair.trial(instance, gradients=matching.paths(groups, GRADIENT))
    except WorkerError as error:
        raise error.within("With gradients") from None
    require(pair, trial, Code.GRADIENT_MISMATCH, "With gradients:")
