"""A speedup, its interval and its verdict, from raw samples."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.result import Verdict

# 95%, two-sided.
_Z = 1.96
# A clock's tick: keeps the ratio finite for a call that does nothing.
_LEAST_MS = 1e-4
# How far apart two like processes can be however many samples are taken: this share of a call, and
# this share more of the part that is spent on the host. docs/timing.md gives the measurements.
_DEVICE_NOISE, _HOST_NOISE = 0.01, 0.07


@dataclass(frozen=True)
class Speedup:
    ratio: float
    interval: tuple[float, float]

    @property
    def verdict(self) -> Verdict:
        return "faster" if self.interval[0] > 1 else "slower" if self.interval[1] < 1 else "tie"


def median(samples: Sequence[float]) -> float:
    return max(statistics.median(samples), _LEAST_MS)


def _spread(samples: Sequence[float]) -> tuple[float, float]:
    """How far below and above the sample's median the true one may be, as log ratios, by ranks."""
    ordered = sorted(max(sample, _LEAST_MS) for sample in samples)
    rank = max(0, math.floor((len(ordered) - _Z * math.sqrt(len(ordered))) / 2))
    return math.log(median(ordered) / ordered[rank]), math.log(ordered[-1 - rank] / median(ordered))


def sampling_error(reference: Sequence[float], solution: Sequence[float]) -> tuple[float, float]:
    """Below and above the speedup, as log ratios."""
    (ours_below, ours_above), (theirs_below, theirs_above) = _spread(reference), _spread(solution)
    return math.hypot(ours_below, theirs_above), math.hypot(ours_above, theirs_below)


def speedup(reference: Sequence[float], solution: Sequence[float], host_share: float = 1.0) -> Speedup:
    """`host_share` is the part of a call that isn't spent in kernels."""
    ours, theirs = median(reference), median(solution)
    below, above = sampling_error(reference, solution)
    margin = math.log1p(_DEVICE_NOISE + _HOST_NOISE * host_share)
    return Speedup(
        ours / theirs, (ours / theirs * math.exp(-below - margin), ours / theirs * math.exp(above + margin))
    )
