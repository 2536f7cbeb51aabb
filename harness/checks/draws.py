"""Checks that a solution of a random problem draws new numbers in each call."""

from collections.abc import Mapping

import torch

from harness.checks.base import check
from harness.clients.model import CallResult
from harness.correctness.metrics import Difference, sample
from harness.correctness.tolerance import FLOORS
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance

# A fair coin that is tossed by both sides fails this once in four million.
_CALLS = 12
# An output is frozen if it moves by less than this share of what the reference's does.
_FROZEN = 0.01


@check(description="repeating a random call")
def new_random_numbers(pair: ModelPair, instance: Instance) -> None:
    for training in [mode for mode, is_random in instance.is_random.items() if is_random]:
        if path := _frozen_output(pair, instance, training):
            message = (
                f"In {'train' if training else 'eval'} mode, {path} was the same in {_CALLS} calls on equal"
                " inputs, while the reference's changed each time. Draw new random numbers in each call."
            )
            raise EvaluationError("incorrect", Code.RANDOM_MISMATCH, message)


def _frozen_output(pair: ModelPair, instance: Instance, training: bool) -> str | None:
    first = pair.trial(instance, training=training)
    expected, actual = _samples(first.expected), _samples(first.actual)
    frozen = sorted(expected.keys() & actual.keys())
    for _ in range(_CALLS - 1):
        trial = pair.trial(instance, first.inputs, training=training)
        wanted, given = _distances(trial.expected, expected), _distances(trial.actual, actual)
        frozen = [
            path
            for path in frozen
            if wanted.get(path, 0) > FLOORS["fp32"] and given.get(path, 1) < _FROZEN * wanted[path]
        ]
        if not frozen:
            return None
    return frozen[0]


def _samples(result: CallResult) -> dict[str, torch.Tensor]:
    return {path: sample(tensor) for path, tensor in result.tensors.items()}


def _distances(result: CallResult, first: Mapping[str, torch.Tensor]) -> dict[str, float]:
    return {
        path: Difference(now, first[path]).measure().relative
        for path, now in _samples(result).items()
        if path in first and now.shape == first[path].shape
    }
