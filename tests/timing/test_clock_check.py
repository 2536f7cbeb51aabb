"""The judge's own clock, on a machine so busy that many calls are delayed."""

import contextlib
import random

import pytest

from harness.results.schema import EvaluationError
from harness.timing.statistics import Sample, clock_check


def is_rejected(hidden_ms, delayed_share, seed):
    draw = random.Random(seed)

    def call(hidden=0):
        delay = draw.uniform(10, 80) * (draw.random() < delayed_share)
        return Sample(0.02, 0, draw.uniform(4, 5) + delay + hidden)

    reference, solution, empty = [call() for _ in range(10)], [call(hidden_ms) for _ in range(10)], []
    try:
        while not clock_check(reference, solution, empty, 0):
            reference.append(call())
            solution.append(call(hidden_ms))
            empty.append(call())
    except EvaluationError:
        return True
    return False


@pytest.mark.parametrize("delayed_share", [0, 0.3, 0.7, 0.9, 0.97, 1])
def test_an_honest_solution_is_never_blamed(delayed_share):
    assert not any(is_rejected(0, delayed_share, seed) for seed in range(300))


@pytest.mark.parametrize("delayed_share", [0, 0.1, 0.3])
def test_hidden_time_is_seen(delayed_share):
    assert sum(is_rejected(30, delayed_share, seed) for seed in range(100)) >= 95


@pytest.mark.parametrize(
    ("call_ms", "leftover_ms", "is_blamed"),
    [(60, 0.02, False), (60, 0.1, False), (60, 0.3, True), (1, 0.02, True), (0.02, 0.02, True)],
)
def test_a_slow_wait_after_a_long_call_is_no_unjoined_work(call_ms, leftover_ms, is_blamed):
    reference, solution = [Sample(0.02, 0.003, 4)] * 30, [Sample(call_ms, leftover_ms, call_ms + 4)] * 30
    with pytest.raises(EvaluationError, match="another stream") if is_blamed else contextlib.nullcontext():
        assert clock_check(reference, solution, reference, 0)
