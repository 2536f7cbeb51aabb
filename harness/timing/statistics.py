"""Draws conclusions from samples: a speedup with its interval, and whether the clocks agree."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.results.codes import Code
from harness.results.schema import EvaluationError, Verdict

# 95%, two-sided.
_Z = 1.96
# One tick of the clock. It keeps the ratio finite for a call that does nothing.
_MIN_MS = 1e-4
# Two identical processes can differ, however many samples are taken, by this share of a call plus this
# share of its time on the host. docs/measurements.md has the figures.
_DEVICE_NOISE, _HOST_NOISE = 0.01, 0.07
# By the GPU's own clock they can differ by this much more, which shows in the shortest kernels.
_DEVICE_CLOCK_NOISE_MS = 1e-4

# A busy machine can delay a few calls in a row, so a suspicion must outlast this many further rounds.
_ROUNDS_TO_CONFIRM = 30
# Testing after every round would let one delayed call clear a solution that cheats.
_ROUNDS_BETWEEN_TESTS = 10
# Waiting for an idle device takes a few microseconds, and more with many streams.
_LEFTOVER_MS = 0.015
# A core that has gone cold during a long call takes longer, and is allowed up to this much.
_COLD_LEFTOVER_MS = 0.2
# Around a call, both workers flush the cache, copy the outputs and answer. That varies, but not this much.
_OVERHEAD_FACTOR, _OVERHEAD_MS = 1.5, 1.0
# A busy machine only ever adds time, so the solution's better calls are compared with the reference's worse
# ones. The second pair of quantiles still works when most calls are delayed.
_COMPARED_QUANTILES = ((0.25, 0.75), (0.0, 0.25))


@dataclass(frozen=True)
class Speedup:
    ratio: float
    interval: tuple[float, float]

    @property
    def verdict(self) -> Verdict:
        return "faster" if self.interval[0] > 1 else "slower" if self.interval[1] < 1 else "tie"


def median(samples: Sequence[float]) -> float:
    return max(statistics.median(samples), _MIN_MS)


def _spread(samples: Sequence[float]) -> tuple[float, float]:
    """Return how far below and above the samples' median the true one may be, as log ratios."""
    ordered = sorted(max(sample, _MIN_MS) for sample in samples)
    rank = max(0, math.floor((len(ordered) - _Z * math.sqrt(len(ordered))) / 2))
    return math.log(median(ordered) / ordered[rank]), math.log(ordered[-1 - rank] / median(ordered))


def sampling_error(reference: Sequence[float], solution: Sequence[float]) -> tuple[float, float]:
    """Return how far below and above the measured speedup the true one may be, as log ratios."""
    (reference_below, reference_above), (solution_below, solution_above) = (
        _spread(reference),
        _spread(solution),
    )
    return math.hypot(reference_below, solution_above), math.hypot(reference_above, solution_below)


def largest_host_share(sides: Iterable[tuple[float, float]]) -> float:
    """Each side is given as the time of its whole call, and its time on the device."""
    return max(0, *(1 - device_ms / whole_ms for whole_ms, device_ms in sides))


def noise(host_share: float) -> float:
    """Return the share by which two identical processes can differ, however many samples are taken."""
    return _DEVICE_NOISE + _HOST_NOISE * host_share


def speedup(reference: Sequence[float], solution: Sequence[float], host_share: float = 1.0) -> Speedup:
    """Return the ratio of the medians. `host_share` is the part of a call that isn't spent in kernels."""
    return _widened(reference, solution, noise(host_share))


def device_speedup(reference: Sequence[float], solution: Sequence[float]) -> Speedup:
    """Return the ratio of the medians of samples by the GPU's own clock."""
    longer_ms = max(median(reference), median(solution))
    return _widened(reference, solution, noise(0) + _DEVICE_CLOCK_NOISE_MS / longer_ms)


def _widened(reference: Sequence[float], solution: Sequence[float], share: float) -> Speedup:
    ratio = median(reference) / median(solution)
    below, above = sampling_error(reference, solution)
    margin = math.log1p(share)
    return Speedup(ratio, (ratio * math.exp(-below - margin), ratio * math.exp(above + margin)))


@dataclass(frozen=True)
class Sample:
    """The times of one call, in milliseconds."""

    # What the worker reported for the call, and for the device to become idle after it.
    ms: float
    leftover_ms: float
    # From request to reply, by the judge's clock, less the forward calls before a backward pass.
    wall_ms: float
    forward_ms: float = 0


def clock_check(
    reference: Sequence[Sample], solution: Sequence[Sample], empty: Sequence[Sample], rehearsals: int
) -> bool:
    """Check the times that a solution's worker reported against the judge's own clock.

    Return True if they can be believed, and False to ask for one more round and one more empty call.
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
    # What this could hide is less than every interval is widened by.
    if leftover - usual > max(_LEFTOVER_MS, min(_DEVICE_NOISE * reported, _COLD_LEFTOVER_MS)):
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
