"""The command line, as real processes."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import psutil
import pytest
from conftest import DOUBLING, ROOT, RUN, run, running_names, solution_source

from harness.spec.formats import load_solution


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--problem pearson_corelation", "Did you mean 'pearson_correlation'?"),
        ("--problme x", "Did you mean '--problem'?"),
        ("lsit", "Did you mean 'list'?"),
        ("--problem resnet_block --policy quik", "Did you mean 'quick'?"),
        ("--problem resnet_block --case smal", "Did you mean 'small'?"),
        ("--problem resnet_block --set hieght=3", "Did you mean 'height'?"),
        ("--problem resnet_block --set height", "NAME=VALUE"),
        ("--problem resnet_block --timeout -1", "positive"),
        ("--problem resnet_block --device gpu", "Unknown device"),
        ("--problem resnet_block --solution missing.py", "does not exist"),
        ("--problem resnet_block --out /dev/null/x", "--out"),
        ("compile /dev/zero", "not a regular file"),
        ("", "--problem"),
        ("--problem level1/19", "--problems"),
        ("batch missing --out out", "Can't read"),
        ("batch . --out out", "holds no solution"),
        ("gate", "new NAME"),
        ("gate --problem resnet_block --changed-since nowhere", "nowhere"),
        ("gate --compile-only --require-gpu", "not allowed with"),
        ("new ../up", "can't name a problem"),
        ("leaderboard missing", "does not exist"),
        ("tool run_corectness", "Did you mean 'run_correctness'?"),
        ("serve --port 99999", "--port"),
    ],
)
def test_bad_usage(tmp_path, arguments, words):
    done = run(tmp_path, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("arguments", [["list"], ["leaderboard", ROOT / "results", "--html", "page.html"]])
def test_does_not_import_torch(tmp_path, arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *RUN[1:], *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "pearson_correlation" in done.stdout
    assert " torch\n" not in done.stderr


@pytest.mark.slow
def test_json_from_windows_files_in_an_awkward_folder(tmp_path):
    folder = tmp_path / "mes données [red]"
    files = {
        "problems/twice/model.py": DOUBLING + "\nimport os\nos.write(1, b'noise')",
        "solutions/zoé/twice.py": solution_source("print('noise')\nreturn x + x"),
        "solutions/wrong/twice.py": solution_source("return x"),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    done = run(folder, "--problem", "twice", "--policy", "quick", "--device", "cpu", "--json")
    wrong, right = printed = [
        json.loads(line, parse_constant=pytest.fail) for line in done.stdout.splitlines()
    ]
    assert done.returncode == 1
    assert (wrong["status"], wrong["timing"], right["status"], right["author"]) == (
        "incorrect",
        None,
        "pass",
        "zoé",
    )
    assert right["timing"]["interval"][0] < right["timing"]["speedup"] < right["timing"]["interval"][1]
    assert [json.loads(path.read_text()) for path in sorted(folder.glob("results/local/*"))] == printed


@pytest.mark.slow
def test_a_solutions_text_stays_text(write, tmp_path):
    solution = write("solution.py", solution_source("raise ValueError('[bold]\\x1b[2J')"))
    done = run(tmp_path, "--problem", write("twice.py", DOUBLING), "--solution", solution, "--device", "cpu")
    assert done.returncode == 1
    assert "[bold]\\x1b[2J" in done.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_ending_the_harness_leaves_nothing(write, tmp_path, number):
    hang = "import subprocess\nsubprocess.Popen(['sleep', '600'], start_new_session=True)\nwhile True: pass"
    arguments = [
        "--problem",
        write("twice.py", DOUBLING),
        "--solution",
        write("solution.py", solution_source(hang)),
        "--device",
        "cpu",
    ]
    (scratch := tmp_path / "scratch").mkdir()
    harness = psutil.Popen(
        # A shell's background job, which this test may be, passes on an ignored SIGINT.
        ["env", "--default-signal=INT", *RUN, *arguments],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
    )
    while "sleep" not in running_names(descendants := harness.children(recursive=True)):
        assert harness.poll() is None
        time.sleep(0.1)
    harness.send_signal(number)
    assert b"Traceback" not in harness.communicate()[1]
    psutil.wait_procs(descendants, timeout=10)
    assert running_names(descendants) == []
    assert [*scratch.iterdir(), *tmp_path.glob("results/local/*")] == []


@pytest.mark.slow
def test_audit_names_what_a_problem_ignores(write, tmp_path):
    problem = (
        DOUBLING.replace("self, x", "self, x, y")
        .replace("x * 2", "x * 2 + y * 1e-9")
        .replace("(size)]", "(size), torch.randn(size)]")
    )
    done = run(tmp_path, "audit", "--problem", write("idle.py", problem), "--device", "cpu", "--json")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["code"]) == (2, "problem_ignores_input")
    assert "input 1" in finding["message"]


@pytest.mark.slow
def test_audit_goes_by_the_problems_own_tolerance(write, tmp_path):
    write("loose/model.py", DOUBLING.replace("x * 2", "x * 1.01"))
    write("loose/problem.yaml", "outputs: {output: {tolerance: 0.05}}")
    done = run(tmp_path, "audit", "--problem", "loose", "--device", "cpu", "--json")
    assert [each["code"] for each in json.loads(done.stdout)["findings"]] == ["problem_copy_passes"]


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    command = [
        sys.executable,
        "-m",
        "harness",
        "--problem",
        "pearson_correlation",
        "--case",
        "small",
        "--device",
        "cpu",
        "--json",
    ]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(result["author"], result["status"]) for result in results] == [
        ("kernel-harness", "not_run"),
        ("cpu", "pass"),
    ]
    assert [result["build"]["reason"] for result in results] == [None, None]
    assert results[1]["solution"]["path"].startswith("site/harness/shipped/")
    assert (
        results[0]["solution"]["hash"]
        == load_solution(ROOT / "problems/pearson_correlation/model_new.py").hash
    )
    assert done.returncode == 0
