"""The rules of agreement, tried without any worker."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.correctness.agreement import RULES, decide
from harness.correctness.oracle import Oracle
from harness.correctness.review import Review
from harness.correctness.rounding import Tf32SuspectedError
from harness.correctness.tolerance import Standard
from harness.results.codes import Code

seeds = st.integers(0, 2**32)
shapes = st.lists(st.integers(1, 30), max_size=3)
scales = st.integers(-15, 15).map(lambda power: 10.0**power)


def normal(shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class FunctionOracle(Oracle):
    """A reference that is one function of one tensor."""

    def __init__(self, function, x):
        super().__init__()
        self.function, self.x, self.draws = function, x, 0

    def answer(self, x):
        return {"output": self.function(x)}

    def in_float64(self):
        return self.answer(self.x.double())

    def on_other_inputs(self, paths):
        self.draws += 1
        x = normal(self.x.shape, self.draws) * self.x.abs().max()
        return self.answer(x), self.answer(x.double())

    def on_nudged_inputs(self, size, seed):
        return self.answer(self.x.double() * (1 + size * (normal(self.x.shape, seed).sign() if seed else 1)))


def judge(actual, function, x, oracle=FunctionOracle, **standard):
    review = Review({"output": actual}, Standard(**standard), oracle(function, x), [x])
    return decide(review, {"output": function(x)})


def knowing(**answers):
    """Return a kind of oracle that has these attributes."""
    return type("Fake", (FunctionOracle,), answers)


def triple(x):
    return x * 3


def lossy(x):
    return (x + 30_000) - 30_000


@given(shapes, seeds, scales, st.sampled_from([torch.float32, torch.float64, torch.bfloat16]))
def test_an_exact_answer_passes_at_once(shape, seed, scale, dtype):
    x = (normal(shape, seed) * scale).to(dtype)
    verdict = judge(triple(x), triple, x)
    assert (verdict.mismatch, verdict.admitted_by, verdict.notes) == (None, {}, ())


@given(shapes, seeds, scales)
def test_an_answer_that_is_one_percent_too_large_fails_in_fp32(shape, seed, scale):
    x = normal(shape, seed) * scale
    verdict = judge(triple(x) * 1.01, triple, x)
    assert (verdict.mismatch.path, verdict.admitted_by) == ("output", {})


@given(st.integers(1, 600), seeds, st.sampled_from([triple, lossy, torch.floor]))
def test_more_error_never_helps(size, seed, function):
    x = normal([size], seed)
    exact, error = function(x.double()), normal([size], seed + 1).sign()
    failures = [bool(judge((exact + error * 4.0**-n).float(), function, x).mismatch) for n in range(14)]
    assert failures == sorted(failures, reverse=True)
    assert failures[0] > failures[-1]


@given(st.integers(2**53, 2**62))
def test_large_integers_must_be_exact(number):
    x = torch.tensor([number])
    assert judge(x + 1, torch.clone, x, lambda *_: Oracle()).mismatch.code == Code.VALUE_MISMATCH


def test_the_problems_own_tolerance_replaces_the_floor():
    x = normal([500], 0)
    assert not judge(triple(x) * 1.01, triple, x, own_floors={"output": 0.02}).mismatch
    assert judge(triple(x) * (1 + 2e-5), triple, x, own_floors={"output": 1e-6}).mismatch


def test_a_tensor_that_is_missing_fails():
    x = normal([5], 0)
    verdict = decide(Review({"output": x}, Standard(), Oracle()), {"output": x, "state total": x})
    assert verdict.mismatch.path == "state total"


X = normal([1000], 0)
AT_THRESHOLD = torch.cat([X, torch.tensor([2.0])])
TIED = torch.tensor([[1.0, 1.0, 0.0], [0.0, 1.0, 0.5]])
HALF_WRITTEN = torch.arange(1000) >= 500


def dropped(seed):
    return X * (normal([1000], seed) > 0)


def off_by(share):
    return triple(X) * (1 + share * normal([1000], 1))


def follow_if_tied(self, choices, closeness):
    is_tied = (TIED.gather(1, choices[0][:, None]) == 1).all()
    return (self, {"output": choices[0]}) if is_tied else None


# For each rule: the reference, its input, what its oracle knows, a right answer and a wrong one.
CASES = {
    "ties": (
        lambda x: x.argmax(1),
        TIED,
        knowing(ranks_values=True, following=follow_if_tied),
        torch.tensor([1, 1]),
        torch.tensor([1, 2]),
    ),
    "random": (
        lambda x: dropped(1),
        X,
        knowing(
            is_random=lambda self: True,
            with_other_seeds=lambda self, count: ({"output": dropped(10 + n)} for n in range(count)),
        ),
        dropped(2),
        X,
    ),
    "tied_rows": (
        triple,
        X.view(2, -1),
        knowing(
            ranks_values=True,
            with_each_tie_break=lambda self, closeness: iter([{"output": -self.x}]),
        ),
        torch.cat([triple(X[:500]), -X[500:]]).view(2, -1),
        torch.cat([triple(X[:250]), -X[250:]]).view(2, -1),
    ),
    "unwritten": (
        triple,
        X,
        knowing(unwritten_elements=lambda self, paths: {"output": HALF_WRITTEN}),
        triple(X).masked_fill(HALF_WRITTEN, 7),
        triple(X).masked_fill(~HALF_WRITTEN, 7),
    ),
    "float64": (lossy, X, FunctionOracle, X, X * 1.01),
    # The reference happens to be exact on this input, and isn't on others.
    "small_output": (lossy, torch.ones(4), FunctionOracle, torch.ones(4) * 1.001, torch.ones(4) * 1.1),
    "long_sum": (
        triple,
        X,
        knowing(has_long_sum=True, with_rounded_sums=lambda self: {"output": off_by(1e-3).double()}),
        off_by(-2e-3),
        off_by(1e-2),
    ),
    "jump": (
        torch.floor,
        AT_THRESHOLD,
        FunctionOracle,
        torch.cat([X.floor(), torch.tensor([1.0])]),
        torch.cat([X.floor(), torch.tensor([9.0])]),
    ),
}


@pytest.mark.parametrize("rule", CASES)
def test_a_rule_admits_only_what_it_is_for(rule):
    function, x, oracle, right, wrong = CASES[rule]
    assert judge(right, function, x, oracle).admitted_by == {"output": rule}
    assert judge(wrong, function, x, oracle).mismatch
    assert judge(right, function, x, lambda *_: Oracle()).mismatch


def test_only_the_count_of_batches_is_excused():
    expected = {"state bn.num_batches_tracked": torch.tensor(1), "state bn.steps": torch.tensor(1)}
    review = Review({**expected, "state bn.num_batches_tracked": torch.tensor(0)}, Standard(), Oracle())
    assert decide(review, expected).admitted_by == {"state bn.num_batches_tracked": "batch_count"}
    assert decide(replace(review, actual=dict.fromkeys(expected, torch.tensor(0))), expected).mismatch


def test_tf32_is_suspected_only_of_an_answer_in_doubt():
    oracle = knowing(suspects_tf32=lambda self: True)
    assert not judge(triple(X), triple, X, oracle).mismatch
    with pytest.raises(Tf32SuspectedError):
        judge(off_by(3e-4), triple, X, oracle)


def test_the_floor_decides_where_float64_does_not_fit():
    def run_out(self):
        raise torch.OutOfMemoryError

    verdict = judge(X, lossy, X, knowing(in_float64=run_out))
    assert verdict.mismatch
    assert [code for code, _ in verdict.notes] == [Code.NO_FLOAT64]


def test_every_rule_is_tried_here():
    assert {rule.name for rule in RULES} == {*CASES, "batch_count", "tf32"}
