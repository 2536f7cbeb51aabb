"""The scores that papers report."""

import math
from collections.abc import Iterable

from harness.result import Verdict

THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)


def is_fast(speedup: float, verdict: Verdict, threshold: float) -> bool:
    """A tie is not faster, whichever side of 1 its noise fell on."""
    return speedup > threshold and (threshold < 1 or verdict == "faster")


def geometric_mean(values: Iterable[float]) -> float | None:
    logs = [math.log(value) for value in values]
    return math.exp(math.fsum(logs) / len(logs)) if logs else None


def pass_at(k: int, samples: int, passes: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a pass."""
    return 1 - math.comb(samples - passes, k) / math.comb(samples, k)
