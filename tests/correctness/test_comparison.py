import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.correctness import location
from harness.correctness.metrics import Difference
from harness.correctness.tolerance import Standard
from harness.trials import values

FLOOR = Standard().tolerance_for("output", torch.float32)
seeds, scales = st.integers(0, 2**32), st.integers(-25, 25).map(lambda power: 10.0**power)
shapes = st.lists(st.integers(1, 40), max_size=3)


def normal(shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(shapes, seeds, scales)
def test_rounding_passes_and_zeros_fail_at_any_scale(shape, seed, scale):
    target = normal(shape, seed) * scale
    assert FLOOR.admits(Difference(target * (1 + 1e-6 * normal(shape, seed + 1)), target).measure())
    assert not FLOOR.admits(Difference(torch.zeros_like(target), target).measure())


@given(seeds, scales, st.integers(0, 299_999), st.sampled_from([0.02, torch.nan, torch.inf]))
def test_one_wrong_element_is_found_and_named(seed, scale, position, error):
    target = normal([300_000], seed) * scale
    actual = target.clone()
    actual[position] += error * scale
    assert not FLOOR.admits(Difference(actual, target).measure())
    assert f"1 of 300,000 elements is wrong; at [{position}]" in location.describe(
        Difference(actual, target), FLOOR.worst
    )


@given(st.lists(st.floats(width=32), min_size=1, max_size=50))
def test_anything_agrees_with_itself(numbers):
    assert FLOOR.admits(Difference(torch.tensor(numbers), torch.tensor(numbers)).measure())


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ((slice(None),), "All 1,200"),
        ((7,), "one row, [7, :]"),
        ((slice(28, None),), "tail, the last 80"),
        ((slice(None), slice(37, None)), "within [:, 37:40]"),
        ((slice(None, None, 2), slice(None, None, 3)), "scattered"),
    ],
)
def test_patterns(where, words):
    wrong = torch.zeros(30, 40, dtype=torch.bool)
    wrong[where] = True
    assert words in location.where(wrong)


@given(seeds, st.sampled_from(["sign", "negative", "large", "small", "offset", "extreme"]))
def test_a_variation_keeps_zeros_and_symmetry(seed, variation):
    square = normal([24, 24], seed).abs()
    lower, symmetric = values.varied(square.tril(), variation), values.varied(square + square.T, variation)
    assert torch.equal(lower, lower.tril())
    assert torch.equal(symmetric, symmetric.T)
    assert not torch.equal(lower, square.tril())


@given(seeds)
def test_only_unconstrained_inputs_are_varied(seed):
    x = normal([16, 50], seed)
    assert values.is_free(x)
    assert not any(
        map(
            values.is_free,
            (x.sign(), x.softmax(0), x.softmax(1), x > 0, (9 * x).long(), x / x.norm(dim=1, keepdim=True)),
        )
    )


@given(st.sampled_from([-1e4, -1e9, 3e38]), st.floats(0.001, 0.9), st.integers(0, 1000))
def test_sentinels_hide_no_error_beside_them(sentinel, share, seed):
    generator = torch.Generator().manual_seed(seed)
    values, masked = torch.randn(4096, generator=generator), torch.rand(4096, generator=generator) < share
    target = values.masked_fill(masked, sentinel)
    assert FLOOR.admits(Difference(target * (1 + 2e-7), target).measure())
    assert not FLOOR.admits(Difference((values * 1.001).masked_fill(masked, sentinel), target).measure())
