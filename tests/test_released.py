"""Programs and files from version 0.1.0 keep working.

Everything in released/ was written for or by commit 9b8f59f, or the commit that its folder is named after.
Never change it to make a test pass.
"""

import ast
import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, run

from harness.batch.resume_key import resume_key
from harness.batch.store import ResultStore
from harness.cli import main
from harness.gate.baseline import Baseline
from harness.leaderboard.boards import boards_from
from harness.leaderboard.comparison import compare
from harness.problem import load_problem
from harness.results.schema import new_result
from harness.results.storage import read_result
from harness.serve.tools import TOOLS
from harness.spec import catalog
from harness.spec.job import Job, Options
from harness.spec.policy import Policy, load_policy
from harness.spec.solution import solution_from_text

RELEASED = Path(__file__).parent / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
# Each has one entry, and is named after its policy.
BATCHES = sorted(str(path.parent.relative_to(RELEASED)) for path in RELEASED.glob("*/*/summary.json"))


def contains(now, then):
    """Return whether `now` holds all of `then`. It may have further keys."""
    if isinstance(then, dict):
        return all(key in now and contains(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(contains, now, then))
    return now == then


@pytest.mark.slow
def test_a_program_still_runs():
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "program.py"], cwd=RELEASED, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "ok\n", done.stderr


@pytest.mark.parametrize(
    "path",
    sorted([*RELEASED.glob("results/*.json"), *RELEASED.rglob("line*.json")]),
    ids=lambda path: path.name,
)
def test_a_result_opens_whole(path):
    assert contains(json.loads(read_result(path).to_json()), json.loads(path.read_text()))


def test_a_policy_opens_whole():
    policy = dataclasses.asdict(load_policy(RELEASED / "policy.yaml"))
    assert contains({**policy, "hash": policy["file_hash"]}, ast.literal_eval(INTERFACE["policy"]))


def test_a_problem_opens_whole():
    problem = load_problem(RELEASED / "problems/scaled")
    assert {name: repr(getattr(problem, name)) for name in INTERFACE["problem"]} == INTERFACE["problem"]


def test_a_batch_resumes_without_judging_again(tmp_path):
    shutil.copytree(RELEASED / "batch", out := tmp_path / "out")
    before = {path.name: path.read_bytes() for path in out.glob("line*")}
    flags = "--problems problems --policy policy.yaml --device cpu --set size=32"
    done = run(RELEASED, "batch", "run.jsonl", "--out", out, *flags.split())
    assert (done.returncode, json.loads((out / "summary.json").read_text())["resumed"]) == (1, 4)
    assert {path.name: path.read_bytes() for path in out.glob("line*")} == before


def policy_of(batch):
    return str(RELEASED / "e98d162/own.yaml") if batch.endswith("own") else Path(batch).name


def resume(batch, out, *flags):
    """Run a released batch's command again, and return when each result was judged."""
    flags += ("--problems", "problems", "--policy", policy_of(batch), "--device", "cpu", "--set", "size=32")
    if batch.endswith("own"):
        flags += ("--seed", "3", "--timeout", "50", "--keep-source")
    done = run(RELEASED, "batch", "one.jsonl", "--out", out, *flags)
    assert done.returncode == 0, done.stderr
    return times_in(out)


def times_in(folder):
    return {path.name: read_result(path).time for path in folder.glob("line*")}


def then_and_now(batch, policy=None):
    """Return a released result, and the same one as this version would store it."""
    (path,) = (RELEASED / batch).glob("line*.json")
    policy = policy or catalog.find_policy(policy_of(batch))
    fresh = new_result(None, solution_from_text(""), policy)
    return read_result(path), dataclasses.replace(read_result(path), policy=fresh.policy, time=fresh.time)


@pytest.mark.slow
@pytest.mark.parametrize("batch", BATCHES)
def test_a_batch_of_either_commit_resumes(tmp_path, batch):
    shutil.copytree(RELEASED / batch, out := tmp_path / "out")
    assert resume(batch, out) == times_in(RELEASED / batch)


@pytest.mark.slow
def test_judging_again_replaces_a_released_file(tmp_path):
    shutil.copytree(RELEASED / "e98d162/own", out := tmp_path / "out")
    (path,) = out.glob("line*")
    path.rename(path.with_suffix(".unjudged.json"))
    assert resume("e98d162/own", out).keys() == {path.name}


@pytest.mark.parametrize("batch", BATCHES)
def test_old_and_new_results_of_a_policy_are_compared(batch):
    (board,) = boards_from(then_and_now(batch))
    assert board.tables[0].entries[0].runs == 2
    then, now = then_and_now(batch)
    assert [row.outcome for row in compare(boards_from([then, now]), [then], [now])] == ["tie"]
    then, now = then_and_now(batch)
    assert Baseline([then]).find(now) is then


@pytest.mark.parametrize(
    ("batch", "text", "boards"),
    [
        ("9b8f59f/strict", "# Nothing differs from the defaults.", 1),
        ("9b8f59f/strict", "trials: 1", 2),
        ("e98d162/own", "trials: 1", 2),
    ],
)
def test_a_policy_of_the_same_name_shares_a_board_only_if_it_means_the_same(write, batch, text, boards):
    policy = load_policy(write(f"{Path(batch).name}.yaml", text))
    assert len(boards_from(then_and_now(batch, policy))) == boards


def test_the_shipped_policies_keep_their_hashes():
    """If one changes, its stored results must not join the new ones. See `migrations`."""
    hashes = {path.stem: load_policy(path).hash[:8] for path in ROOT.glob("configs/*.yaml")}
    assert contains(
        hashes,
        {
            "flashinfer": "72cfdcac",
            "gpucodeforces": "3d828dcc",
            "gpumode": "c4248541",
            "kernelbench": "91623dab",
            "kernelbench-com": "afcc8601",
            "quick": "8b4bcff4",
            "release": "e2be0e6b",
            "solexecbench": "f2d1b1d0",
            "strict": "44136fa3",
            "train": "15dea7f7",
        },
    )


def test_a_new_key_changes_the_resume_key_only_when_it_is_used(tmp_path):
    later = dataclasses.make_dataclass("Policy", [("added", int, 0)], bases=(Policy,), frozen=True)
    problem, solution = load_problem(RELEASED / "problems/scaled"), solution_from_text("")
    options = Options("cpu", against={"rival.py": solution})
    released, unused, used = (
        resume_key(Job(problem, solution, each, options), ResultStore(tmp_path))
        for each in (Policy(), later(), later(added=1))
    )
    assert released == unused != used


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_a_command_keeps_its_flags(capsys, command):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert set(INTERFACE["flags"][command].split()) <= set(capsys.readouterr().out.replace(",", " ").split())


@pytest.mark.parametrize("name", INTERFACE["tools"])
def test_a_tool_keeps_its_arguments(name):
    released, schema = INTERFACE["tools"][name], TOOLS[name].schema
    assert set(released["arguments"]) <= schema["properties"].keys()
    assert schema["required"] == released["required"]
