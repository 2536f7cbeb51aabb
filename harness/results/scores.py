"""The scores that papers report, and a reward for reinforcement learning."""

import math
from collections.abc import Iterable

from harness.results.schema import SOLUTION_FAILURES, Result, Timing, Verdict
from harness.spec.policy import Score
from harness.spec.problem import SetRules

THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)
# Reading alone is up to this much faster than the copy that the bandwidth is measured with.
_CEILING_MARGIN = 1.15
# Sampling stops with the low end this far below a large speedup, at most.
_MAX_DOUBT = 1.4


def is_noisy(speedup: float, interval: tuple[float, float]) -> bool:
    return speedup > _MAX_DOUBT * interval[0]


def credited(speedup: float, interval: tuple[float, float]) -> float:
    """Return the speedup that earns reward and rank. Of a noisy timing, only the low end is believed."""
    return interval[0] if is_noisy(speedup, interval) else speedup


def is_fast(speedup: float, verdict: Verdict, threshold: float) -> bool:
    """Return whether a pass counts for fast_p. For p >= 1, its interval must exclude 1."""
    return speedup > threshold and (threshold < 1 or verdict == "faster")


def share_of_limit(ratio: float) -> float | None:
    """Turn a rate's ratio to its ceiling into a share. A ceiling that is clearly beaten is no limit."""
    return min(ratio, 1.0) if 0 < ratio <= _CEILING_MARGIN else None


def geometric_mean(values: Iterable[float]) -> float | None:
    logs = [math.log(value) for value in values]
    return math.exp(math.fsum(logs) / len(logs)) if logs else None


def home_score(kind: Score | None, timings: Iterable[Timing], rules: SetRules | None) -> float | None:
    """Sum up the forward passes as a problem set does."""
    forward = {str(each.case): each.headline for each in timings if each.phase == "forward"}
    if not (kind and (cases := forward.values())):
        return None
    if kind == "geomean_peak_fraction":
        peaks = rules.peak_ms if rules else {}
        return geometric_mean(
            peaks[case] / each.solution.median_ms for case, each in forward.items() if peaks.get(case, 0) > 0
        )
    if kind == "mean_speedup":
        return math.fsum(each.speedup for each in cases) / len(cases)
    return geometric_mean(each.solution.median_ms if kind == "geomean_ms" else each.speedup for each in cases)


def pass_at(k: int, samples: int, passes: int) -> float:
    """Return the chance that k of the samples, drawn without replacement, include a pass."""
    return 1 - math.comb(samples - passes, k) / math.comb(samples, k)


def reward(result: Result) -> float | None:
    """Return 1 plus the speedup for a pass, and 0 for a failure or if none of its own kernels ran.

    An untimed pass earns 1. None means that the result says nothing about the solution, so that
    sample should be dropped or tried again.
    """
    if result.status in SOLUTION_FAILURES:
        return 0.0
    if result.status != "pass" or not result.custom_kernels or result.custom_kernels.ran is None:
        return None
    if not result.custom_kernels.ran:
        return 0.0
    if not result.timing:
        return 1.0
    headline = result.timing.headline
    # A tie's ratio is noise too, which must not be learnt from.
    is_tie = headline.verdict == "tie" and not is_noisy(headline.speedup, headline.interval)
    return 1 + (1.0 if is_tie else credited(headline.speedup, headline.interval))


def merit(result: Result) -> tuple[bool, float]:
    """Order an author's tries at one problem, from the worst to the best."""
    return result.status == "pass", reward(result) or 0
