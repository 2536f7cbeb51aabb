"""Batches, as real processes."""

import itertools
import json
import subprocess
import sys
import time

import psutil
import pytest
from conftest import (
    BRIEF_FLAGS,
    BRIEF_YAML,
    DOUBLING,
    RIGHT,
    RUN,
    gallery_entry,
    run,
    running_names,
    solution_source,
    stored_result,
)
from hypothesis import given
from hypothesis import strategies as st

from harness.batch.summary import Summary
from harness.evaluator import Evaluator
from harness.report import terminal
from harness.report.summary import show_summary
from harness.results import scores
from harness.scheduling.local_pool import divide_cores

BATCH = ["batch", "run", "--problems", "checkout", *BRIEF_FLAGS]


@pytest.fixture
def checkout(write):
    write("brief.yaml", BRIEF_YAML)
    write("checkout/KernelBench/level1/1_Twice.py", DOUBLING)
    write(
        "checkout/KernelBench/level1/10_Dies.py",
        DOUBLING.replace("[torch.randn(size)]", "__import__('os').abort()"),
    )
    write("checkout/KernelBench/level2/1_Thrice.py", DOUBLING.replace("x * 2", "x * 3"))


@pytest.mark.gpu
def test_judges_that_share_a_gpu_keep_their_verdicts_apart(checkout, write, tmp_path):
    forwards = {
        "return x + x": "pass",
        "return x * 3": "incorrect",
        "import ctypes\nctypes.string_at(8)": "crash",
        "return x[torch.full((1,), 999, device='cuda')].cpu()": "runtime_error",
    }
    samples = list(forwards) * 2
    for number, forward in enumerate(samples):
        write(f"run/level_1_problem_1_sample_{number}_kernel.py", solution_source(forward, f"# {number}"))
    done = run(tmp_path, "batch", "run", "--problems", "checkout", "--out", "out")
    statuses = [result["status"] for result in results_in(tmp_path / "out")]
    assert statuses == [forwards[forward] for forward in samples], done.stderr


@pytest.mark.gpu
def test_busy_neighbours_hide_no_read_of_unset_shared_memory():
    problem, unset = gallery_entry("silu.cuda.py", "ReadsUnsetSharedMemory")
    busy = solution_source("for _ in range(2000): y = torch.nn.functional.silu(x)\nreturn y")
    with Evaluator() as evaluator:
        results = evaluator.evaluate_many([(problem, busy), (problem, unset)] * 6, timed=False)
    assert [result.status for result in results] == ["pass", "incorrect"] * 6


@pytest.mark.gpu
def test_another_program_hides_no_read_of_unset_shared_memory():
    problem, unset = gallery_entry("silu.cuda.py", "ReadsUnsetSharedMemory")
    script = (
        "import torch; x = torch.ones(4096, 4096).cuda(); print(flush=True)\nwhile 1: (x @ x).sum().item()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            with Evaluator() as evaluator:
                results = [evaluator.evaluate(problem, unset, timed=False) for _ in range(4)]
            assert other.poll() is None
        finally:
            other.kill()
    assert [result.status for result in results] == ["incorrect"] * 4


def results_in(folder):
    found = [json.loads(path.read_text()) for path in folder.glob("l*.json")]
    return sorted(found, key=lambda result: result["solution"]["name"])


@pytest.mark.slow
def test_a_run_folder(checkout, write, tmp_path):
    samples = {
        (1, 1, 0): RIGHT,
        (1, 1, 1): RIGHT,
        (1, 1, 2): solution_source("import ctypes\nctypes.string_at(8)"),
        (1, 1, 3): solution_source("while True: pass"),
        (1, 10, 0): solution_source(),
        (1, 99, 0): solution_source(),
        (2, 1, 0): f"Sure:\n```python\n{solution_source('return x + x + x')}```\n",
        (2, 1, 1): RIGHT,
        (2, 1, 2): "",
    }
    for numbers, text in samples.items():
        write("run/level_{}_problem_{}_sample_{}_kernel.py".format(*numbers), text)
    done = run(tmp_path, *BATCH, "--timeout", 3)
    assert done.returncode == 1, done.stderr
    first, second = (json.loads((tmp_path / f"out/level{n}/eval_results.json").read_text()) for n in (1, 2))
    reported = {
        (level, int(problem), each["sample_id"]): each["metadata"]["status"]
        for level, file in enumerate((first, second), 1)
        for problem, entries in file.items()
        for each in entries
    }
    statuses = "pass pass crash timeout harness_error problem_error pass incorrect compile_error"
    assert reported == dict(zip(samples, statuses.split(), strict=True))
    original, copy = first["1"][:2]
    assert original["runtime"] == copy["runtime"] == original["runtime_stats"]["mean"] > 0
    assert "duplicate" in copy["metadata"]["findings"]
    assert [(each["compiled"], each["runtime"]) for each in second["1"][1:]] == [(True, -1), (False, -1)]
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["judged"], summary["pass_at_k"]["1"]) == (7, pytest.approx((2 / 4 + 1 / 3) / 2))
    assert "pass@1 41.7%" in done.stdout
    assert "7 verdicts on 2 problems" in done.stdout


@pytest.mark.slow
def test_a_killed_batch_resumes_with_nothing_lost_or_doubled(checkout, write, tmp_path):
    lines = [
        {"problem": "level1/1", "code": solution_source(f"return x * {2 + n % 2} # {n}")} for n in range(8)
    ]
    write("run", "\n".join([*map(json.dumps, lines), "{broken"]))
    batch = psutil.Popen([*RUN, *BATCH], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while len(before := results_in(tmp_path / "out")) < 3:
        assert batch.poll() is None
        time.sleep(0.02)
    descendants = batch.children(recursive=True)
    batch.kill()
    psutil.wait_procs([batch, *descendants], timeout=10)
    assert running_names(descendants) == []
    assert run(tmp_path, *BATCH).returncode == 1
    after = results_in(tmp_path / "out")
    assert [result["status"] for result in after] == ["pass", "incorrect"] * 4 + ["not_run"]
    assert all(result in after for result in before if result["status"] != "not_run")
    # With nothing left to do, it starts no judge.
    again = run(tmp_path, *BATCH, "--json")
    assert len(again.stdout.splitlines()) == 9
    assert results_in(tmp_path / "out")[:8] == after[:8]


@given(st.integers(1, 7), st.data())
def test_pass_at_k_is_the_share_of_draws_with_a_pass(samples, data):
    passes, k = data.draw(st.integers(0, samples)), data.draw(st.integers(1, samples))
    draws = list(itertools.combinations(range(samples), k))
    assert scores.pass_at(k, samples, passes) == pytest.approx(
        sum(min(draw) < passes for draw in draws) / len(draws)
    )


def test_a_tie_is_not_fast_and_our_faults_do_not_count():
    summary = Summary(as_kernelbench=True)
    for result in (
        stored_result(speedup=1.01),
        stored_result(speedup=4),
        stored_result(status="crash"),
        stored_result(status="not_run"),
    ):
        summary.add(result)
    figures = summary.as_dict()
    assert (figures["fast_p"]["0.8"], figures["fast_p"]["1"]) == (2 / 3, 1 / 3)
    assert figures["kernelbench_fast_p"]["1"] == 2 / 3
    assert figures["geometric_mean"] == pytest.approx(4.04**0.5)


def test_a_batch_without_times_shows_no_shares_of_speedups(capsys):
    summary = Summary(as_kernelbench=True)
    summary.add(stored_result(timing=None))
    show_summary(terminal.console(), summary.as_dict())
    shown = capsys.readouterr().out
    assert "fast_0 100.0%; nothing was timed" in shown and "fast_1" not in shown


@given(st.integers(1, 64), st.integers(1, 8))
def test_builds_and_timings_never_share_a_core(cores, gpus):
    timings, builds = divide_cores(range(cores), gpus)
    given_out = [*builds, *itertools.chain(*timings)]
    assert len(timings) == gpus
    assert sorted(given_out) == (list(range(cores)) if cores >= 2 * gpus + 2 else [])
    assert all(timings) == bool(builds)
