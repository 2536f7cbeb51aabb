"""Warns when the reference's own error has made the tolerance too wide to reject a wrong solution."""

import torch

from harness.checks.base import check
from harness.correctness.answers import OUTPUT
from harness.correctness.metrics import Difference, are_equal, sample
from harness.correctness.tolerance import FLOORS
from harness.results.codes import Code
from harness.trials.agreement import standard_of
from harness.trials.examine import examine, rejection
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.call import CopyOptions
from harness.worker.tensors import Inputs

# A tolerance is too loose where it is this share of the distance between two inputs' answers, or this wide.
_SHARE_OF_DISTANCE = 0.3
_WIDEST = 2e-2
# How far beyond TF32's floor a solution that keeps some TF32 of its own may be.
_MIXED_ERROR = 10 * FLOORS["tf32"]


@check(description="testing the tolerance")
def tolerance_width(pair: ModelPair, instance: Instance) -> None:
    widened = [
        errors
        for (kind, training, _, path), errors in instance.own_errors.items()
        if errors and (kind, training) == ("plain", pair.training) and path.startswith("output")
    ]
    if not widened:
        return
    trial = pair.trial(instance)
    output, given = trial.expected.first_output, trial.actual.first_output
    if output is None or given is None or not output.is_floating_point():
        return
    floor = standard_of(pair, trial).tolerance_for(OUTPUT, output.dtype)
    allowed = max(floor.widened(errors).rms for errors in widened)
    other = pair.reference.run_copy(trial.call, pair.draw(instance), CopyOptions())
    answer = other.first_output if other else None
    distance = (
        Difference(answer, output).measure().relative
        if answer is not None and answer.shape == output.shape
        else 1
    )
    if allowed <= max(floor.rms, min(_SHARE_OF_DISTANCE * distance, max(_WIDEST, 4 * floor.rms))):
        return
    if (
        pair.reference.work.uses_cudnn
        and pair.target.has_tf32
        and _holds_without_tf32(pair, instance, trial.inputs, sample(given), allowed)
    ):
        return
    message = (
        f"The reference's own rounding widens the tolerance to {allowed:.1e} of the output, and its answer to"
        f" another input is {distance:.1e} away. A wrong solution could pass."
    )
    pair.result.report(Code.WEAK_CHECK, message)


def _holds_without_tf32(
    pair: ModelPair, instance: Instance, inputs: Inputs, given: torch.Tensor, loose: float
) -> bool:
    """Return whether the solution passes a much tighter comparison, with cuDNN's TF32 off."""
    trial = pair.trial(instance, inputs, without_tf32=True)
    mismatch = examine(pair, trial)
    now = trial.actual.first_output
    # A solution with TF32 kernels of its own doesn't follow the switch, and can't be held to it.
    if (
        mismatch
        and mismatch.relative > max(_MIXED_ERROR, loose / 3)
        and now is not None
        and not are_equal(sample(now), given)
    ):
        raise rejection(mismatch, context="With TF32 off on both sides:")
    errors = instance.own_errors.get(("plain", pair.training, True, "output"), [])
    return mismatch is None and all(3 * error.relative < loose / 10 for error in errors)
