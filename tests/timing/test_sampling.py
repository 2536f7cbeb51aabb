"""Which calls of a timing are compared."""

import math

import pytest
from conftest import DOUBLING, codes, solution_source

from harness.clients.model import ModelClient
from harness.spec.policy import TimingPolicy
from harness.timing import sampling
from harness.timing.sampling import Sampler

pytestmark = pytest.mark.slow

# With no time to warm up, the count of calls is the same in every run.
COUNTED = TimingPolicy(warmup_seconds=1e-9, min_rounds=200, max_rounds=200)


@pytest.mark.parametrize(("period", "phase"), [(2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3)])
def test_a_fault_that_is_periodic_does_not_hide_among_the_rehearsals(verdict, monkeypatch, period, phase):
    # Only a GPU's calls are rehearsed otherwise.
    monkeypatch.setattr(Sampler, "_rehearsals_for", lambda *_: 3)
    forward = f"calls.append(1)\nreturn x if len(calls) > 8 and len(calls) % {period} == {phase} else x + x"
    result = verdict(solution_source(forward, "calls = []"), timing=COUNTED)
    assert (result.status, codes(result)[0]) == ("incorrect", "late_mismatch")


def test_rehearsals_fail_no_right_solution(verdict, monkeypatch):
    monkeypatch.setattr(Sampler, "_rehearsals_for", lambda *_: 1)
    assert verdict(solution_source("time.sleep(0.002)\nreturn x + x", "import time"), timing=COUNTED).timing


@pytest.fixture
def bursts(monkeypatch):
    """The sizes of the bursts that are taken. Only a GPU's calls are taken in bursts otherwise."""
    sizes, usual = [], ModelClient.run_burst
    monkeypatch.setattr(Sampler, "_can_rehearse", lambda _: True)
    monkeypatch.setattr(sampling, "_MAX_BURST_MS", math.inf)
    monkeypatch.setattr(
        ModelClient, "run_burst", lambda self, calls: sizes.append(len(calls)) or usual(self, calls)
    )
    return sizes


def test_each_call_of_a_burst_has_new_values_at_the_same_address(verdict, bursts, monkeypatch):
    monkeypatch.setattr(Sampler, "_rehearsals_for", lambda *_: 0)
    forward = "seen.append((x.data_ptr(), float(x.sum())))\nlate = seen[6:]\n"
    forward += (
        "assert len({a for a, _ in late}) <= 1 and len({v for _, v in late}) == len(late)\nreturn x + x"
    )
    policy = TimingPolicy(warmup_seconds=1e-9, min_rounds=23, max_rounds=23)
    result = verdict(solution_source(forward, "seen = []"), timing=policy)
    assert (result.status, len(result.timing.solution.samples_ms) >= 23, max(bursts)) == ("pass", True, 5)


@pytest.mark.parametrize("phase", range(5))
def test_a_fault_at_any_place_of_a_burst_is_found(verdict, bursts, monkeypatch, phase):
    monkeypatch.setattr(Sampler, "_rehearsals_for", lambda *_: 0)
    forward = f"calls.append(1)\nreturn x if len(calls) > 8 and len(calls) % 5 == {phase} else x + x"
    result = verdict(solution_source(forward, "calls = []"), timing=COUNTED)
    assert (result.status, codes(result)[0], max(bursts)) == ("incorrect", "late_mismatch", 5)


def test_outputs_whose_size_depends_on_the_values_are_timed(verdict, bursts):
    chosen = "(x[x > 0] * 2).repeat(1 + int(x[0] * 1e4) % 50)"
    problem = DOUBLING.replace("return x * 2", f"return {chosen}")
    assert problem != DOUBLING
    result = verdict(solution_source(f"return {chosen}"), problem, timing=COUNTED)
    assert result.status == "pass", result.findings
