"""Compares the outputs of timed calls, as far as possible after the device has been given up."""

import dataclasses

from harness.clients.model import CallResult
from harness.results.codes import Code
from harness.trials.examine import require
from harness.trials.pair import ModelPair
from harness.trials.trial import Trial

_MAX_KEPT_BYTES = 512 << 20


class TimedComparisons:
    def __init__(self, pair: ModelPair) -> None:
        self._pair = pair
        self._kept: list[tuple[Trial, int]] = []
        self._kept_bytes = 0

    def add(self, trial: Trial, round_number: int) -> None:
        """The latest call is compared at once, while its inputs can still be looked at."""
        if not self._pair.criteria.is_thorough:
            return
        tensors = (*trial.inputs.tensors, *trial.expected.tensors.values(), *trial.actual.tensors.values())
        size = sum(each.nbytes for each in tensors)
        if trial.is_latest or self._kept_bytes + size > _MAX_KEPT_BYTES:
            self._compare(trial, round_number)
            return
        self._kept_bytes += size
        kept = dataclasses.replace(trial, expected=_copy(trial.expected), actual=_copy(trial.actual))
        self._kept.append((kept, round_number))

    def finish(self) -> None:
        kept, self._kept, self._kept_bytes = self._kept, [], 0
        for each in kept:
            self._compare(*each)

    def _compare(self, trial: Trial, round_number: int) -> None:
        context = f"The solution passed the checks, then was wrong in round {round_number} of timing."
        require(self._pair, trial, Code.LATE_MISMATCH, context)


def _copy(result: CallResult) -> CallResult:
    return dataclasses.replace(result, tensors={path: each.clone() for path, each in result.tensors.items()})
