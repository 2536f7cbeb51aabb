"""A tolerance that the reference's own error has widened may be too wide to reject anything."""

import torch

from harness.checks.bench import Bench, Instance
from harness.checks.error import Difference, sample
from harness.checks.tolerance import FLOORS, floor_for
from harness.checks.trials import examine, first_output, rejection
from harness.worker.protocol import Shadow
from harness.worker.side import Inputs

# A tolerance is too loose where it is this share of the distance between two inputs' answers, or this wide.
_SHARE_OF_DISTANCE = 0.3
_WIDEST = 2e-2
# How far beyond TF32's floor a solution that keeps some TF32 of its own may be.
_MIXED_ERROR = 10 * FLOORS["tf32"]


def check_looseness(bench: Bench, instance: Instance) -> None:
    widened = [
        errors
        for (kind, training, _, path), errors in instance.own_errors.items()
        if errors and (kind, training) == ("plain", bench.training) and path.startswith("output")
    ]
    if not widened:
        return
    trial = bench.trial(instance)
    output, given = first_output(trial.expected), first_output(trial.actual)
    if output is None or given is None or not output.is_floating_point():
        return
    floor = floor_for(bench.policy.precision, [output.dtype])
    allowed = max(floor.widened(errors).rms for errors in widened)
    other = bench.shadow(trial.call, bench.draw(instance), Shadow())
    answer = first_output(other) if other else None
    distance = (
        Difference(answer, output).measure().relative
        if answer is not None and answer.shape == output.shape
        else 1
    )
    if allowed <= max(floor.rms, min(_SHARE_OF_DISTANCE * distance, max(_WIDEST, 4 * floor.rms))):
        return
    if (
        bench.uses_cudnn
        and bench.device.type == "cuda"
        and _holds_without_tf32(bench, instance, trial.inputs, sample(given), allowed)
    ):
        return
    message = (
        f"The reference's own rounding widens the tolerance to {allowed:.1e} of the output, and its answer to"
        f" another input is {distance:.1e} away. A wrong solution could pass."
    )
    bench.result.add("weak_check", "warning", message)


def _holds_without_tf32(
    bench: Bench, instance: Instance, inputs: Inputs, given: torch.Tensor, loose: float
) -> bool:
    trial = bench.trial(instance, inputs, without_tf32=True)
    mismatch = examine(bench, trial)
    now = first_output(trial.actual)
    # A solution with TF32 kernels of its own doesn't follow the switch, and can't be held to it.
    if (
        mismatch
        and mismatch.relative > max(_MIXED_ERROR, loose / 3)
        and now is not None
        and not torch.equal(sample(now), given)
    ):
        raise rejection(mismatch, context="With TF32 off on both sides:")
    errors = instance.own_errors.get(("plain", bench.training, True, "output"), [])
    return mismatch is None and all(3 * error.relative < loose / 10 for error in errors)
