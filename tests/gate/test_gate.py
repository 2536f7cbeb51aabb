"""The gate, in a repository of a user's own."""

import os
import subprocess
from xml.etree import ElementTree

import pytest
from conftest import BRIEF, BRIEF_FLAGS, BRIEF_YAML, DOUBLING, SCALING, run, solution_source, stored_result
from hypothesis import given
from hypothesis import strategies as st

from harness.gate import selection
from harness.gate.baseline import Baseline
from harness.gate.changes import Changes, changed_since
from harness.gate.outcome import Outcome, decide, of_left_out
from harness.report import ci
from harness.results.schema import Finding


def cases_in(junit):
    return {
        case.get("name"): next((child.tag for child in case if child.tag != "system-out"), "passed")
        for case in ElementTree.parse(junit).iter("testcase")
    }


@pytest.mark.nvcc
def test_a_new_problem_passes_and_its_cuda_is_skipped_without_a_gpu(tmp_path):
    assert [run(tmp_path, "new", "fused").returncode for _ in range(2)] == [0, 2]
    done = run(
        tmp_path, "gate", "--compile-only", "--case", "odd", "--policy", "quick", "--junit", "report.xml"
    )
    assert done.returncode == 0, done.stdout
    assert cases_in(tmp_path / "report.xml") == {
        "problems/fused/model_new.py": "skipped",
        "solutions/cpu/fused.py": "passed",
    }


@pytest.mark.gpu
def test_a_new_problem_passes_on_a_gpu(tmp_path):
    run(tmp_path, "new", "fused")
    done = run(tmp_path, "gate", "--require-gpu")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 passed on the CPU, 1 passed on the GPU.")


@pytest.mark.slow
def test_planted_faults_turn_it_red(write, tmp_path):
    write("brief.yaml", BRIEF_YAML.replace("min_rounds: 3", "min_rounds: 15"))
    write("problems/twice/model.py", DOUBLING)
    for author in ("same", "slow", "wrong", "broken"):
        write(f"solutions/{author}/twice.py", solution_source())
    flags = "gate", "--policy", "brief.yaml", "--device", "cpu"
    assert run(tmp_path, *flags, "--out", "baseline").returncode == 0
    write("solutions/slow/twice.py", solution_source("__import__('time').sleep(0.003)\nreturn x + x"))
    write("solutions/wrong/twice.py", solution_source("raise ValueError('\\n::error::forged')"))
    write("solutions/broken/twice.py", solution_source(top=SCALING.replace("x * 2", "y * 2")))
    write("solutions/typo/twcie.py", solution_source())
    write("solutions/new/twice.py", solution_source())
    actions = {
        **os.environ,
        "GITHUB_ACTIONS": "true",
        "GITHUB_WORKSPACE": str(tmp_path),
        "GITHUB_STEP_SUMMARY": "summary.md",
    }
    done = run(tmp_path, *flags, "--baseline", "baseline", "--junit", "report.xml", env=actions)
    assert done.returncode == 1
    assert {name.split("/")[1]: kind for name, kind in cases_in(tmp_path / "report.xml").items()} == {
        **dict.fromkeys(("same", "new"), "passed"),
        **dict.fromkeys(("slow", "wrong", "broken"), "failure"),
        "typo": "error",
    }
    token = done.stdout.splitlines()[0].removeprefix("::stop-commands::")
    obeyed = done.stdout.partition(f"\n::{token}::\n")[2]
    assert "::error file=solutions/broken/twice.py,line=4,title=twice%3A compile_error::" in obeyed
    assert "::error file=solutions/wrong/twice.py,line=5," in obeyed
    assert "::warning file=solutions/new/twice.py,line=1,title=twice%3A no_baseline::" in obeyed
    assert "\n::error::forged" not in obeyed
    assert "slowdown: The speedup fell" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(("flag", "status"), [("--backward", 3), ("--compile-only", 0), ("--require-gpu", 1)])
@pytest.mark.slow
def test_what_needs_a_gpu_never_passes_without_one(write, tmp_path, flag, status):
    write("problems/twice/model.py", DOUBLING)
    write("problems/twice/model_new.py", "import torch\ntorch.ones(1).cuda()")
    done = run(tmp_path, "gate", "--device", "cpu", flag)
    assert (done.returncode, "passed" in done.stdout) == (status, False)


@pytest.mark.slow
def test_a_pass_hides_no_skip_and_each_line_says_where_it_ran(write, tmp_path):
    write("brief.yaml", BRIEF_YAML)
    for name, source in (
        ("plain", solution_source(top="# é")),
        ("gpu", "import torch\ntorch.ones(1).cuda()"),
    ):
        write(f"problems/{name}/model.py", DOUBLING)
        write(f"problems/{name}/model_new.py", source)
    in_ascii = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = run(tmp_path, "gate", *BRIEF_FLAGS, "--junit", "report.xml", env=in_ascii)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (3, "1 passed on the CPU, 1 skipped."), (
        done.stderr
    )
    assert "--may-skip gpu" in done.stdout and "model_new.py \\xb7 on the CPU" in done.stdout
    assert "pass on the CPU" in (tmp_path / "report.xml").read_text()
    excused = [
        run(tmp_path, "gate", *BRIEF_FLAGS, "--problem=gpu", "--may-skip", name) for name in ("gpu", "gup")
    ]
    assert [each.returncode for each in excused] == [0, 2]


def test_nested_problems_are_found_and_what_is_left_out_is_named(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b", "level1/c", "level2/c", "renamed", "unsolved"):
        write(f"problems/{name}/model.py", DOUBLING)
    write("problems/level1/d.py", DOUBLING)
    write("problems/common/tools.py", "")
    judged = {
        "problems/level1/c/model_new.py": "level1/c/model.py",
        "solutions/ann/level2/c.py": "level2/c/model.py",
        "solutions/ann/d.py": "level1/d.py",
        "solutions/ann/renamed.py": "renamed/model.py",
        "solutions/b.py": "b/model.py",
    }
    for file in (*judged, "problems/renamed/model_v2.py", "solutions/ann/_draft.py"):
        write(file, solution_source())
    items = selection.select([], [], None)
    pairs = {each.solution.path: each.problem.path for each in items if isinstance(each, selection.Pair)}
    assert pairs == {
        tmp_path / solution: tmp_path / "problems" / problem for solution, problem in judged.items()
    }
    outcomes = [of_left_out(each) for each in items if not isinstance(each, selection.Pair)]
    assert {(each.path, each.cause.code, each.is_excused) for each in outcomes} == {
        ("problems/renamed/model_v2.py", "left_out", False),
        ("problems/unsolved", "left_out", False),
        ("solutions/ann/_draft.py", "left_out", True),
    }


def test_only_what_changed_is_chosen(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b", "é"):
        write(f"problems/{name}/model.py", DOUBLING)
        write(f"problems/{name}/model_new.py", "source = 'kernels.cu'")
        write(f"problems/{name}/kernels.cu", "")
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m start"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    write("problems/é/kernels.cu", "// changed")
    write("solutions/new/a.py", "")
    changes = Changes(changed_since("HEAD"), BRIEF)
    chosen = [item.solution.path for item in selection.select([], [], None) if changes.affect(item)]
    assert chosen == [tmp_path / "solutions/new/a.py", tmp_path / "problems/é/model_new.py"]


@pytest.mark.parametrize(
    ("runs", "kind", "code"),
    [
        ([stored_result(speedup=1.95)], "passed", None),
        ([stored_result(speedup=1.5), stored_result(speedup=2)], "passed", None),
        ([stored_result(speedup=1.5)] * 3, "failed", "slowdown"),
        ([stored_result(speedup=1.5, device={"name": "another"})], "passed", "no_baseline"),
        ([stored_result(speedup=1.5, versions={"torch": "3"})], "passed", "no_baseline"),
    ],
)
def test_a_slowdown_must_be_clear_lasting_and_like_for_like(runs, kind, code):
    outcome = decide(iter(runs).__next__, [Baseline([stored_result(speedup=2)]).slowdown], require_gpu=False)
    assert (outcome.kind, next((each.code for each in outcome.result.findings), None)) == (kind, code)


@given(st.text(st.characters(), max_size=20))
def test_any_message_stays_text(text):
    outcome = Outcome(
        "failed", stored_result(problem=text, status="crash", findings=[Finding("crash", "error", text)])
    )
    assert len(list(ElementTree.fromstring(ci.junit([outcome])).iter("failure"))) == 1
    (annotation,) = ci.annotations(outcome)
    assert not {"\n", "\r"} & set(annotation)
    assert [line.count("|") for line in ci.job_summary([outcome]).split("\n") if "|" in line] == [7] * 3
