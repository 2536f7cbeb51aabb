"""Checks the times that a solution's worker reports against the judge's own clock."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.results.codes import Code
from harness.results.schema import EvaluationError

# A busy machine can delay a few calls in a row, so a suspicion must outlast this many further rounds.
_ROUNDS_TO_CONFIRM = 30
# Testing after every round would let one delayed call clear a solution that cheats.
_ROUNDS_BETWEEN_TESTS = 10
# Waiting for an idle device takes a few microseconds, and more with many streams.
_LEFTOVER_MS = 0.015
# Around a call, both workers flush the cache, copy the outputs and answer. That varies, but not this much.
_OVERHEAD_FACTOR, _OVERHEAD_MS = 1.5, 1.0
# A busy machine only ever adds time, so the solution's better calls are compared with the reference's worse
# ones. The second pair of quantiles still works when most calls are delayed.
_COMPARED_QUANTILES = ((0.25, 0.75), (0.0, 0.25))


@dataclass(frozen=True)
class Sample:
    """The times of one call, in milliseconds."""

    # What the worker reported for the call, and for the device to become idle after it.
    ms: float
    leftover_ms: float
    # From request to reply, by the judge's clock.
    wall_ms: float


def is_believable(
    reference: Sequence[Sample], solution: Sequence[Sample], empty: Sequence[Sample], rehearsals: int
) -> bool:
    """Return True if the times can be believed, and False to ask for one more round and one more empty call.

    `empty` are calls of the solution's worker that skip `forward`. They show whether its process is just
    slow. Raise EvaluationError once a suspicion has lasted.
    """
    if len(empty) % _ROUNDS_BETWEEN_TESTS:
        return False
    suspicion = _suspicion(reference, solution, empty, rehearsals)
    if suspicion and len(empty) >= _ROUNDS_TO_CONFIRM:
        raise suspicion
    return suspicion is None


def _suspicion(
    reference: Sequence[Sample], solution: Sequence[Sample], empty: Sequence[Sample], rehearsals: int
) -> EvaluationError | None:
    reported = statistics.median(sample.ms for sample in solution)
    usual, leftover = (statistics.median(each.leftover_ms for each in side) for side in (reference, solution))
    if leftover - usual > _LEFTOVER_MS:
        message = (
            f"After forward returned, the GPU worked for {leftover - usual:.3g} ms more on another stream."
            " Make the default stream wait for it."
        )
        return EvaluationError("invalid", Code.UNJOINED_WORK, message)
    for solution_quantile, reference_quantile in _COMPARED_QUANTILES:
        overhead = max(_unreported_ms(side, reference_quantile) for side in (reference, empty) if side)
        unreported = _unreported_ms(solution, solution_quantile)
        if unreported > _OVERHEAD_FACTOR * overhead + _OVERHEAD_MS + reported * (1 + 2 * rehearsals):
            message = (
                f"The solution's worker reported {reported:.3g} ms a call, and by the judge's clock a call"
                f" takes {reported + unreported - overhead:.3g} ms."
            )
            return EvaluationError("invalid", Code.CLOCK_MISMATCH, message)
    return None


def _unreported_ms(samples: Sequence[Sample], quantile: float) -> float:
    return sorted(sample.wall_ms - sample.ms for sample in samples)[int(len(samples) * quantile)]
