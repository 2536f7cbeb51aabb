"""The plain trials: new inputs each time, in the timed mode."""

import contextlib

import torch

from harness.checks import memory, state, weights
from harness.checks.agreement import Mismatch
from harness.checks.bench import Bench, Instance, Trial
from harness.checks.error import Difference, rms, sample
from harness.checks.trials import check_settled, examine, first_output, nonfinite_share, rejection
from harness.result import Stop

# A right solution can't give the same bits each time while the reference moves by this many roundings.
_ROUNDINGS = 100


def check_outputs(bench: Bench, instance: Instance, trials: int) -> None:
    trial, mismatch = weights.first_trial(bench, instance)
    if mismatch:
        check_settled(bench)
        del trial
        with contextlib.suppress(torch.OutOfMemoryError):
            memory.explain(bench, instance)
        weights.note_unpaired(bench, instance)
        raise rejection(mismatch)
    instance.nonfinite_share = nonfinite_share(trial.expected)
    instance.output_bytes = sum(tensor.nbytes for tensor in trial.expected.tensors.values())
    instance.scales = {path: rms(tensor) for path, tensor in trial.expected.tensors.items()}
    history = [_remembered(trial)]
    for number in range(2, trials + 1):
        del trial
        trial = bench.trial(instance, state=state.labels(bench, instance, parameters=number == trials))
        mismatch = examine(bench, trial)
        history.append(_remembered(trial))
        if mismatch:
            check_settled(bench)
            raise _later_rejection(mismatch, history)
    if not bench.uses_allclose:
        _check_response(history)


def _remembered(trial: Trial) -> tuple[torch.Tensor, torch.Tensor]:
    expected, actual = first_output(trial.expected), first_output(trial.actual)
    return (
        (torch.empty(0), torch.empty(0))
        if expected is None or actual is None
        else (sample(expected), sample(actual))
    )


def _later_rejection(mismatch: Mismatch, history: list[tuple[torch.Tensor, torch.Tensor]]) -> Stop:
    *earlier, (expected, actual) = history
    for number, (was_expected, was_given) in enumerate(earlier, 1):
        if (
            mismatch.path.startswith("output")
            and torch.equal(actual, was_given)
            and not torch.equal(expected, was_expected)
        ):
            return rejection(
                mismatch,
                "replayed_output",
                f"On new inputs, call {len(history)} returned the answer of call {number}.",
            )
    return rejection(
        mismatch, context=f"On call {len(history)}:" if mismatch.path.startswith("output") else ""
    )


def _check_response(history: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """An output can vary by less than any tolerance, as the mean of many values does."""
    (first_expected, first_given), *later = history
    if (
        len(later) < 2
        or not first_expected.is_floating_point()
        or not all(torch.equal(given, first_given) for _, given in later)
    ):
        return
    moved = [
        Difference(expected, first_expected).measure()
        for expected, _ in later
        if expected.shape == first_expected.shape
    ]
    # Noise around zero moves by its own size, and says nothing.
    if moved and all(
        _ROUNDINGS * torch.finfo(first_expected.dtype).eps < error.relative < 0.1 for error in moved
    ):
        message = (
            f"The solution gave the very same output for {len(history)} different inputs, while the"
            f" reference's moved by {moved[0].relative:.1e} of its size."
        )
        raise Stop("incorrect", "constant_output", message)
