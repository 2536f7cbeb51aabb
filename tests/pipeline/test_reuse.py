"""What one judge carries from one solution to the next, and what a hang costs it."""

import contextlib
import dataclasses
import os
import signal

import pytest
from conftest import BRIEF, DOUBLING, RIGHT, codes, solution_source

from harness.pipeline.judge import Judge
from harness.process.leases import JudgeSlot
from harness.spec import catalog
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job, Options
from harness.spec.policy import CallTimeout
from harness.spec.solution import solution_from_text

TELLS_ITS_ID = solution_source("raise ValueError(f'<{os.getpid()}>')", "import os")
UNTRACED = dataclasses.replace(BRIEF, traces_kernels=False)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def judge(runtime):
    with contextlib.closing(Judge(runtime, JudgeSlot())) as made:
        yield made


def spare_pid(judge, is_reference=False):
    return next(each.child.pid for each in judge._spares.workers if each.is_reference == is_reference)


@pytest.mark.parametrize("device", DEVICES)
def test_a_new_problem_gets_a_spare_worker_whose_death_fails_none(judge, write, device):
    def evaluate(number, forward="x * 2"):
        source = f"import os\n{DOUBLING.replace('x * 2', forward)}# {number}\n"
        problem = load_problem(write(f"problem{number}.py", source))
        return judge.evaluate(Job(problem, solution_from_text(solution_source()), BRIEF, Options(device)))

    assert [evaluate(number).status for number in range(2)] == ["pass"] * 2
    waiting = spare_pid(judge, is_reference=True)
    assert f"<{waiting}>" in evaluate(2, "int(f'<{os.getpid()}>')").findings[0].message
    os.kill(spare_pid(judge, is_reference=True), signal.SIGKILL)
    assert evaluate(3).status == "pass"


@pytest.mark.parametrize("device", DEVICES)
def test_a_spare_worker_judges_one_solution_and_its_death_fails_none(judge, write, device):
    problem = load_problem(write("problem.py", DOUBLING))

    def evaluate(source):
        return judge.evaluate(Job(problem, solution_from_text(source), BRIEF, Options(device)))

    assert [evaluate(solution_source()).status for _ in range(2)] == ["pass"] * 2
    for _ in range(2):
        waiting = spare_pid(judge)
        assert f"<{waiting}>" in evaluate(TELLS_ITS_ID).findings[0].message
        assert spare_pid(judge) != waiting
    os.kill(spare_pid(judge), signal.SIGKILL)
    assert evaluate(solution_source()).status == "pass"


@pytest.mark.parametrize("device", DEVICES)
def test_a_judge_that_was_told_of_its_first_job_has_the_workers_ready(judge, write, device):
    problem = load_problem(write("problem.py", DOUBLING))
    job = Job(problem, solution_from_text(TELLS_ITS_ID), BRIEF, Options(device))
    judge.prepare(job)
    solution, reference = spare_pid(judge), spare_pid(judge, is_reference=True)
    assert f"<{solution}>" in judge.evaluate(job).findings[0].message
    assert judge._session.client.worker.child.pid == reference


@pytest.mark.parametrize("device", DEVICES)
def test_only_jobs_that_allow_it_share_a_worker_and_none_fails_for_that(judge, write, device):
    problem = load_problem(write("problem.py", DOUBLING))

    def worker_after(forward="return x + x", top="", shares=True, status="pass", policy=UNTRACED):
        solution = solution_from_text(solution_source(forward, top))
        result = judge.evaluate(Job(problem, solution, policy, Options(device), shares_worker=shares))
        assert (result.status, bool(result.timing)) == (status, status == "pass"), result.findings
        return judge._shared._kept and judge._shared._kept[0].child.pid

    first = worker_after()
    assert first and worker_after("return 2 * x", "torch.left_behind = 1") == first
    clean = "return x + x + hasattr(torch, 'left_behind')"
    assert worker_after(clean) not in (first, None)
    assert worker_after("return 3 * x", status="incorrect") is None
    assert worker_after(top="torch.left_behind = 1")
    assert worker_after(clean, shares=False) is None
    assert worker_after(policy=BRIEF) is None


# Like Triton's launcher, this library lies in the compilers' cache, and stays loaded.
CACHES_A_LIBRARY = """
import ctypes, os, subprocess, triton
os.makedirs(folder := os.path.expanduser("~/.triton"), exist_ok=True)
if not os.path.exists(path := f"{folder}/launcher.so"):
    code = b"int value = 2; int *address = &value; int factor() { return *address; }"
    subprocess.run(["g++", "-shared", "-fPIC", "-xc", "-", "-o", path], input=code, check=True)
library = ctypes.CDLL(path)
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_shared_worker_outlives_the_unpacking_of_a_library_that_it_has_loaded(judge, write, device):
    problem = load_problem(write("problem.py", DOUBLING))
    solution = solution_from_text(solution_source("return x * library.factor()", CACHES_A_LIBRARY))
    for is_later in (False, True, True):
        result = judge.evaluate(Job(problem, solution, UNTRACED, Options(device), shares_worker=True))
        assert (result.status, judge._shared.was_reused) == ("pass", is_later), result.findings


def test_a_worker_that_has_loaded_an_extension_is_not_shared(judge, write):
    problem = load_problem(write("problem.py", DOUBLING))
    job = Job(problem, solution_from_text(RIGHT), UNTRACED, Options("cpu"), shares_worker=True)
    assert (judge.evaluate(job).status, judge._shared._kept) == ("pass", None)


def test_a_spare_worker_never_sees_an_old_file(judge, write):
    problem = load_problem(write("problem.py", DOUBLING))
    path = write("mine.py", solution_source("return x * FACTOR", "from factors import FACTOR"))
    for factor in (2, 2, 3, 2):
        os.replace(write("new", f"FACTOR = {factor}"), path.with_name("factors.py"))
        result = judge.evaluate(Job(problem, load_solution(path), BRIEF, Options("cpu")))
        assert result.status == ("pass" if factor == 2 else "incorrect")


@pytest.mark.parametrize(("constructor", "later"), [("pass", "runtime_error"), ("1 / 0", "problem_error")])
def test_a_failed_import_spares_only_a_reference_that_has_worked(judge, write, constructor, later):
    source = DOUBLING.replace("    return []", f"    {constructor}\n    return []")
    problem = load_problem(write("problem.py", source))
    *_, result = (
        judge.evaluate(Job(problem, solution_from_text(each), BRIEF, Options("cpu")))
        for each in (solution_source(), "import no_such_module")
    )
    assert result.status == later


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference_seconds", "forward", "status"),
    [(0, "while True: pass", "timeout"), (0.1, "time.sleep(1.2 * first.pop() if first else 0)", "pass")],
)
def test_a_calls_limit_follows_the_references_time(verdict, reference_seconds, forward, status):
    problem = DOUBLING.replace(
        "return x * 2", f"__import__('time').sleep({reference_seconds})\n        return x * 2"
    )
    # The import takes longer than any call may.
    source = solution_source(f"{forward}\nreturn x + x", "import time\ntime.sleep(1.2)\nfirst = [1]")
    result = verdict(source, problem, call_timeout=CallTimeout(factor=40, floor=1))
    assert result.status == status, result.findings
    assert status == "pass" or (codes(result)[0], "call_timeout" in result.findings[0].message) == (
        "timeout",
        True,
    )


def test_train_is_strict_with_a_call_timeout():
    strict, train = map(catalog.find_policy, ("strict", "train"))
    assert strict.call_timeout is None
    assert train == dataclasses.replace(
        strict, name="train", hash=train.hash, call_timeout=CallTimeout(), autotune="winner", probes="none"
    )
