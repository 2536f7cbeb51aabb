import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.timing.statistics import device_speedup, sampling_error, speedup

samples = st.lists(st.floats(0, 1e4), min_size=1, max_size=60)


@given(samples, samples, st.floats(0, 1))
def test_swapping_the_sides_inverts_everything(one, other, host_share):
    forward, backward = speedup(one, other, host_share), speedup(other, one, host_share)
    assert 0 < forward.interval[0] < forward.ratio < forward.interval[1]
    assert forward.interval[0] == pytest.approx(1 / backward.interval[1])
    assert {forward.verdict, backward.verdict} in ({"tie"}, {"faster", "slower"})


@given(samples)
def test_samples_tie_with_themselves(times):
    assert speedup(times, times, 0).verdict == "tie"


def test_the_sampling_interval_covers_the_truth_under_skewed_noise():
    source, covered = random.Random(0), 0
    for _ in range(400):
        ours, theirs = ([base * (1 + source.expovariate(5)) for _ in range(40)] for base in (2, 1))
        (below, above), ratio = sampling_error(ours, theirs), speedup(ours, theirs).ratio
        covered += ratio / (1 + below) <= 2 <= ratio * (1 + above)
    assert covered >= 0.94 * 400


def test_a_small_gain_counts_only_where_the_host_cannot_explain_it():
    assert speedup([1.04] * 50, [1] * 50, host_share=0).verdict == "faster"
    assert speedup([1.04] * 50, [1] * 50, host_share=1).verdict == "tie"


@pytest.mark.parametrize(
    ("ms", "ratio", "verdict"), [(0.012, 1.016, "tie"), (0.012, 1.03, "faster"), (1, 1.016, "faster")]
)
def test_the_gpus_clock_allows_for_a_tenth_of_a_microsecond(ms, ratio, verdict):
    assert device_speedup([ms * ratio] * 10, [ms] * 10).verdict == verdict
