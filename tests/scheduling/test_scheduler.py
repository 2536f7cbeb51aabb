"""The scheduler's decisions, on pools that only record what they are asked to do."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import codes
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import NodeLostError
from harness.results.schema import EvaluationError, Finding, Result
from harness.scheduling.scheduler import Compiled, Isolation, JudgeInfo, Scheduler, _interleaved
from harness.spec.job import Job, Options
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution


def job(name, share=0.1, problem=None):
    """Make a job that needs `share` of a device's memory."""
    task = Problem("p", Path("p.py"), "share = 1", problem or name)
    return Job(task, Solution(name, "", Path("s.py"), ""), Policy(), Options(constants={"share": share}))


class FakePool:
    def __init__(self, on_judge, gpus=1, judges=1, builders=1):
        self.on_judge, self.builders, self.built = on_judge, builders, []
        self.judges = [
            JudgeInfo(f"cuda:{gpu}", 1 if judges > 1 else None) for gpu in range(gpus) for _ in range(judges)
        ]

    def compile(self, job, progress):
        self.built.append(job.solution.name)
        hangs = job.solution.name == "hangs"
        return Compiled(Result(findings=[Finding("timeout", "error", "")] * hangs))

    def estimate_memory(self, job):
        return job.options.constants["share"]

    def judge(self, number, job, compiled, isolation, progress):
        return self.on_judge(number, job, isolation) or Result(status="pass")

    def close(self):
        pass


def order_behind(first, jobs, **shape):
    """Queue `jobs` one by one while `first` is being judged, and return the order in which all started."""
    order, release = [], threading.Event()

    def on_judge(number, job, isolation):
        order.append(job.solution.name)
        if job.solution is first.solution:
            release.wait()

    with Scheduler([FakePool(on_judge, **shape)]) as scheduler, ThreadPoolExecutor(1 + len(jobs)) as threads:
        for count, each in enumerate([first, *jobs], 1):
            threads.submit(scheduler.evaluate, each)
            while len(order) + len(scheduler._waiting) < count:
                time.sleep(0.001)
        release.set()
    return order


@given(st.lists(st.floats(0.01, 1.5), min_size=1, max_size=12), st.integers(1, 2), st.integers(1, 3))
def test_every_job_runs_and_no_device_is_overfilled(shares, gpus, judges):
    running, seen, lock = {}, [], threading.Lock()

    def on_judge(number, job, isolation):
        with lock:
            assert number not in running
            running[number] = job.options.constants["share"]
            seen.append([share for each, share in running.items() if each // judges == number // judges])
        time.sleep(0.001)
        with lock:
            del running[number]

    with (
        Scheduler([FakePool(on_judge, gpus, judges)]) as scheduler,
        ThreadPoolExecutor(len(shares)) as threads,
    ):
        list(threads.map(scheduler.evaluate, [job("job", share) for share in shares]))
    assert len(seen) == len(shares)
    assert all(len(together) == 1 or sum(together) <= 1 + 1e-9 for together in seen)


def test_a_small_job_overtakes_a_large_one_only_if_that_does_not_delay_it():
    waiting = [job("large", 0.8), job("medium", 0.3), job("small", 0.1)]
    assert order_behind(job("first", 0.5), waiting, judges=6) == ["first", "small", "large", "medium"]


def test_a_judge_keeps_to_its_problem_without_starving_another():
    waiting = [job("other"), *(job("same", problem="first") for _ in range(132))]
    assert order_behind(job("first"), waiting) == ["first", *["same"] * 128, "other", *["same"] * 4]


def test_a_job_that_hung_for_its_builder_goes_first():
    waiting = [job("same", problem="first"), job("other"), job("hangs")]
    assert order_behind(job("first"), waiting)[:2] == ["first", "hangs"]


@pytest.mark.parametrize(
    ("status", "code", "retry"),
    [
        ("runtime_error", "out_of_memory", [Isolation.MACHINE]),
        ("pass", "check_skipped", [Isolation.DEVICE]),
        ("incorrect", "no_float64", [Isolation.DEVICE]),
        ("incorrect", "memory_low", [Isolation.NONE]),
        ("pass", "no_float64", []),
    ],
)
def test_a_verdict_that_a_neighbour_may_have_caused_is_judged_again(status, code, retry):
    attempts = []

    def on_judge(number, job, isolation):
        attempts.append(isolation)
        return Result(status=status, findings=[Finding(code, "note", "")]) if len(attempts) == 1 else None

    with Scheduler([FakePool(on_judge, judges=2)]) as scheduler:
        assert codes(scheduler.evaluate(job("job"))) == ([] if retry else [code])
    assert attempts == [Isolation.NONE, *retry]


def lose_node(*_):
    raise NodeLostError


@pytest.mark.parametrize(("lost", "expected"), [(2, ("pass", [])), (3, ("harness_error", ["node_lost"]))])
def test_a_job_is_tried_on_three_nodes(lost, expected):
    pools = [*(FakePool(lose_node) for _ in range(lost)), FakePool(lambda *_: None)]
    with Scheduler(pools) as scheduler:
        result = scheduler.evaluate(job("job"))
    assert (result.status, codes(result)) == expected


@pytest.mark.parametrize("builders", [0, 2])
def test_a_batch_takes_only_a_few_jobs_at_a_time(builders):
    finished, most_ahead = [], 0
    pool = FakePool(lambda *_: time.sleep(0.001), builders=builders)

    def tasks():
        nonlocal most_ahead
        for number in range(60):
            most_ahead = max(most_ahead, number - len(finished))
            yield job(str(number), math.inf), finished.append

    with Scheduler(build_ahead=True) as scheduler:
        scheduler.evaluate_all(tasks(), lambda judges: [] if judges else [pool])
    assert (len(finished), len(pool.built)) == (60, 60 if builders else 0)
    assert most_ahead <= 6 * (builders + 1)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=8), st.integers(1, 4))
def test_the_first_jobs_give_each_judge_a_problem_of_its_own(sizes, judges):
    tasks = [
        (job("job", problem=str(problem)), (problem, number))
        for problem, size in enumerate(sizes)
        for number in range(size)
    ]
    order = [place for _, place in _interleaved(tasks, judges)]
    assert sorted(order) == [place for _, place in tasks]
    assert order[: min(judges, len(sizes))] == [(problem, 0) for problem in range(min(judges, len(sizes)))]
    # No more problems are under way at once than there are judges.
    assert [problem // judges for problem, _ in order] == sorted(problem // judges for problem, _ in order)


def test_closing_wakes_a_job_that_waits():
    scheduler = Scheduler()
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(scheduler.evaluate, job("job"))
        scheduler.close()
        with pytest.raises(EvaluationError, match="closed"):
            waiting.result()


def test_jobs_that_hold_up_timings_are_judged_again_together_after_the_rest():
    finished, together = [], threading.Barrier(2, timeout=30)

    def on_judge(number, job, isolation):
        if job.solution.name == "hang":
            if job.patience < math.inf:
                # A real call takes seconds to be set aside, by when the other jobs are under way.
                together.wait()
                while len(finished) < 3:
                    time.sleep(0.01)
                return Result(status="not_run", findings=[Finding("set_aside", "error", "")])
            together.wait()
        time.sleep(0.01)
        finished.append(job.solution.name)

    results, names = [], ["hang", "quick", "hang", *["quick"] * 6]
    with Scheduler([FakePool(on_judge, judges=3)]) as scheduler:
        scheduler.evaluate_all((job(name), results.append) for name in names)
    assert finished == sorted(names, reverse=True)
    assert [each.status for each in results] == ["pass"] * len(names)
