"""Compares the gradients of inputs and parameters, for a random gradient of the outputs."""

from harness.checks.base import Step, check
from harness.clients.worker import WorkerError
from harness.results.codes import Code
from harness.trials.examine import require
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance


@check(Step.EVERY_CASE, phase="backward")
def gradients(pair: ModelPair, instance: Instance) -> None:
    try:
        trial = pair.trial(instance, gradients=instance.gradient_paths())
    except WorkerError as error:
        raise error.within("With gradients") from None
    require(pair, trial, Code.GRADIENT_MISMATCH, "With gradients:")
