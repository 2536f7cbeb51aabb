"""Many candidates at once: from Python, and in a batch for one problem."""

import asyncio
import dataclasses
import json

import pytest
from conftest import BRIEF, BRIEF_FLAGS, BRIEF_YAML, DOUBLING, RIGHT, SCALING, run, solution_source

from harness import Evaluator, UsageError
from harness.results.storage import read_folders

pytestmark = pytest.mark.slow

TRIPLING = DOUBLING.replace("x * 2", "x * 3")
HANGS = solution_source("while True: pass")
PAIRS = [
    (DOUBLING, RIGHT),
    (TRIPLING, RIGHT),
    (DOUBLING, "def broken(:"),
    (TRIPLING, solution_source("return 3 * x")),
]
STATUSES = ["pass", "incorrect", "compile_error", "pass"]


@pytest.fixture(scope="module")
def patient():
    """Its timeout is so long that a hang which isn't cancelled would hold up every later test."""
    with Evaluator(dataclasses.replace(BRIEF, timeout=3600), "cpu") as made:
        yield made


def test_results_come_in_order_or_with_their_positions(patient):
    results = patient.evaluate_many(iter(PAIRS), seed=7, timed=False)
    assert [(each.status, each.seed, each.timing) for each in results] == [
        (each, 7, None) for each in STATUSES
    ]
    finished = dict(patient.evaluate_as_completed(PAIRS))
    assert {position: each.status for position, each in finished.items()} == dict(enumerate(STATUSES))
    assert patient.evaluate_many([]) == []


def test_a_bad_argument_is_refused_before_anything_is_judged(patient):
    with pytest.raises(UsageError, match="no_such_problem"):
        patient.evaluate_as_completed([(DOUBLING, HANGS), ("no_such_problem", RIGHT)])


def test_a_cancelled_task_stops_its_work(patient):
    async def main():
        stages = []
        hanging = asyncio.ensure_future(patient.evaluate_async(DOUBLING, HANGS, progress=stages.append))
        while "checking" not in stages:
            await asyncio.sleep(0.05)
        hanging.cancel()
        return await asyncio.wait_for(patient.evaluate_many_async(PAIRS), 300)

    assert [each.status for each in asyncio.run(main())] == STATUSES


def test_a_batch_ranks_the_lines_of_a_file_and_keeps_their_ids(write, tmp_path):
    slow = solution_source("time.sleep(0.05)\nreturn ops.scale(x)", f"import time\n{SCALING}")
    lines = [("wrong", solution_source("return x")), (7, slow), ("best", RIGHT), ("torch", solution_source())]
    write("twice.py", DOUBLING)
    write("brief.yaml", BRIEF_YAML)

    def ranked(lines):
        write("all.jsonl", "\n".join(json.dumps({"ID": name, "code": code}) for name, code in lines))
        done = run(tmp_path, "batch", "all.jsonl", "--problem", "twice.py", *BRIEF_FLAGS)
        summary = json.loads((tmp_path / "out/summary.json").read_text())
        stored = {each.id: each.reward for each in read_folders([tmp_path / "out"], pytest.fail)}
        assert stored == {each["id"]: each["reward"] for each in summary["ranking"]}
        assert done.stdout.index("best") < done.stdout.index("wrong")
        return [(each["id"], min(1, each["reward"])) for each in summary["ranking"]]

    assert ranked(lines) == [("best", 1), (7, 1), ("torch", 0), ("wrong", 0)]
    # A resumed verdict follows its line's new id.
    assert ranked([lines[0], ("renamed", slow), *lines[2:]])[1] == ("renamed", 1)


def test_a_folder_of_candidates_leaves_out_the_problem_and_helpers(write, tmp_path):
    write("run/twice.py", DOUBLING)
    write("run/factors.py", "TWO = 2")
    write("run/a.py", solution_source("return x * TWO", "from factors import TWO"))
    write("run/level_1_problem_9_sample_0_kernel.py", solution_source("return x"))
    flags = "--problem run/twice.py --out out --policy quick --device cpu --json"
    done = run(tmp_path, "batch", "run", *flags.split())
    results = sorted(map(json.loads, done.stdout.splitlines()), key=lambda each: each["solution"]["name"])
    assert [(each["status"], each["id"]) for each in results] == [("pass", None), ("incorrect", None)]
