"""Decides when a timing has enough rounds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from harness.spec.policy import TimingPolicy
from harness.timing import statistics


class Earliest(NamedTuple):
    """How many rounds come before a narrow interval is believed, and before one that contains 1 is."""

    rounds: int
    for_tie: int


# The interval of fewer rounds can be narrow by chance. The GPU's own clock varies far less, but it takes
# 30 rounds to put a short kernel's ratio within 2%.
BY_CALL, BY_DEVICE = Earliest(20, 20), Earliest(10, 30)
# The least and the greatest of this many samples enclose the true median 97 times in 100.
FEWEST_ROUNDS = 6
_ROUNDS_BETWEEN_TESTS = 5
# A solution whose best call is this many times the reference's worst has lost, and its rounds cost the most.
_FAR_SLOWER = 4
# How many target widths an interval may gain for a speedup of e times, and may have at most.
_WIDTHS_PER_LOG_SPEEDUP, _MAX_WIDTHS = 20, 25


def is_far_slower(reference: Sequence[float], solution: Sequence[float]) -> bool:
    return min(solution) > _FAR_SLOWER * max(reference)


def has_enough(
    policy: TimingPolicy,
    reference: Sequence[float],
    solution: Sequence[float],
    is_budget_spent: bool,
    host_share: float = 0,
    earliest: Earliest = BY_CALL,
) -> bool:
    count = len(reference)
    if count >= policy.max_rounds or (count >= policy.min_rounds and is_budget_spent):
        return True
    if count >= max(FEWEST_ROUNDS, policy.min_rounds // 2) and is_far_slower(reference, solution):
        return is_budget_spent or _is_narrow(policy, reference, solution, host_share)
    is_tested = count >= max(policy.min_rounds, earliest.rounds) and count % _ROUNDS_BETWEEN_TESTS == 0
    return (
        is_tested
        and _is_narrow(policy, reference, solution, host_share)
        and (
            count >= earliest.for_tie or statistics.speedup(reference, solution, host_share).verdict != "tie"
        )
    )


def _is_narrow(
    policy: TimingPolicy, reference: Sequence[float], solution: Sequence[float], host_share: float
) -> bool:
    """More rounds add little where the interval will be widened anyway, or where it lies far from a tie."""
    speedup = statistics.speedup(reference, solution, host_share)
    widths = statistics.noise(host_share) / statistics.noise(0)
    # A tie gets no more, since further rounds might settle it.
    if speedup.verdict != "tie":
        widths = min(_MAX_WIDTHS, 2 * widths - 1 + _WIDTHS_PER_LOG_SPEEDUP * abs(math.log(speedup.ratio)))
    return sum(statistics.sampling_error(reference, solution)) <= widths * policy.target_width
