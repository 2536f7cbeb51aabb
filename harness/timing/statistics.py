"""Computes a speedup, its interval and its verdict from raw samples. Imports no torch."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.results.schema import Verdict

# 95%, two-sided.
_Z = 1.96
# One tick of the clock. It keeps the ratio finite for a call that does nothing.
_MIN_MS = 1e-4
# Two identical processes can differ, however many samples are taken, by this share of a call plus this
# share of its time on the host. docs/measurements.md has the figures.
_DEVICE_NOISE, _HOST_NOISE = 0.01, 0.07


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


def speedup(reference: Sequence[float], solution: Sequence[float], host_share: float = 1.0) -> Speedup:
    """Return the ratio of the medians. `host_share` is the part of a call that isn't spent in kernels."""
    ratio = median(reference) / median(solution)
    below, above = sampling_error(reference, solution)
    margin = math.log1p(_DEVICE_NOISE + _HOST_NOISE * host_share)
    return Speedup(ratio, (ratio * math.exp(-below - margin), ratio * math.exp(above + margin)))
