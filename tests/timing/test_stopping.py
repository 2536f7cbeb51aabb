"""When a timing stops."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.spec.policy import TimingPolicy
from harness.timing import statistics, stopping


def timed(reference_ms, solution_ms, noise, seed=0, policy=None, host_share=0, **rule):
    """Draw samples until the rule stops, with a budget that never runs out."""
    draw, sides = random.Random(seed), ([], [])
    while not (sides[0] and stopping.has_enough(policy or TimingPolicy(), *sides, False, host_share, **rule)):
        for side, ms in zip(sides, (reference_ms, solution_ms), strict=True):
            side.append(ms * draw.lognormvariate(0, noise))
    return sides


def test_a_close_race_of_long_calls_gets_the_most_rounds():
    close, clear, far_slower = (len(timed(*times, noise=0.03)[0]) for times in ((5, 5), (15, 5), (5, 500)))
    short = len(timed(0.02, 0.02, noise=0.03, host_share=0.9)[0])
    assert close > 3 * max(clear, short)
    assert far_slower < TimingPolicy().min_rounds < min(clear, short)


@pytest.mark.parametrize(("ratio", "noise", "host_share"), [(3, 0.05, 0), (3, 0.3, 0.9), (1, 0.3, 0.9)])
def test_stopping_early_leaves_the_interval_true(ratio, noise, host_share):
    policy = TimingPolicy(max_rounds=300)
    samples = (timed(ratio, 1, noise, seed, policy, host_share) for seed in range(200))
    intervals = [statistics.speedup(*each, host_share).interval for each in samples]
    assert sum(low < ratio < high for low, high in intervals) >= 190


@given(st.floats(0.1, 3.5), st.floats(0, 0.05), st.integers(1, 60), st.integers(0, 60))
def test_the_policys_bounds_hold_unless_the_solution_is_far_slower(ratio, noise, fewest, more):
    policy = TimingPolicy(min_rounds=fewest, max_rounds=fewest + more)
    assert fewest <= len(timed(1, ratio, noise, policy=policy)[0]) <= fewest + more


def test_a_tie_that_more_rounds_would_settle_goes_on():
    verdicts = [statistics.speedup(*timed(1.2, 1, 0.2, seed, host_share=1)).verdict for seed in range(40)]
    assert verdicts.count("faster") >= 39


def test_only_a_tie_gets_more_rounds_by_the_devices_clock():
    def ratio(seed):
        reference, solution = timed(0.01, 0.01, 0.012, seed, earliest=stopping.BY_DEVICE)
        return statistics.median(reference) / statistics.median(solution)

    assert max(abs(ratio(seed) - 1) for seed in range(200)) < 0.012
    assert len(timed(0.02, 0.01, 0.012, earliest=stopping.BY_DEVICE)[0]) == stopping.BY_DEVICE.rounds
