"""Which calls of a timing are compared."""

import pytest
from conftest import codes, solution_source

from harness.spec.policy import TimingPolicy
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
