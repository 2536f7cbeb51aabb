"""A user's own repository of ops: its imports, the files that a verdict depends on, and its variables."""

import dataclasses
import json
import os
import subprocess

import pytest
from conftest import BRIEF, BRIEF_YAML, DOUBLING, codes, judge, run, solution_source

from harness.batch.plan import Plan, Settings
from harness.batch.store import ResultStore
from harness.errors import UsageError
from harness.gate import selection
from harness.gate.changes import Changes, changed_since
from harness.pipeline.judge import Judge
from harness.spec.environment import passed_variables
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job, Options
from harness.spec.policy import Policy, load_policy

EXTENSION = """
from pathlib import Path
from torch.utils.cpp_extension import load
NATIVE = Path(__file__).parents[1] / "native"
# It has the name of its package.
library = load("ops", [str(each) for each in sorted(NATIVE.glob("*.cpp"))])
"""
SOURCE = """
#include <torch/extension.h>
#include "factor.h"
torch::Tensor scale(torch::Tensor x) { return x * FACTOR; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
"""
# Nothing in this text says which file it reads.
READS_FACTOR = (
    "import pathlib\nfactor = int(pathlib.Path(__file__).parents[2].joinpath('fac' + 'tor').read_text())"
)
# Python's hooks don't see this read.
READS_NATIVELY = (
    "path = __file__.partition('solutions')[0] + 'fac' + 'tor'\n"
    "factor = int(torch.from_file(path, size=1, dtype=torch.uint8)) - ord('0')"
)
ALL = "a b plain reader"


@pytest.fixture
def repository(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("brief.yaml", BRIEF_YAML)
    write("ops/__init__.py", "from .extension import library\nscale = library.scale")
    write("ops/extension.py", EXTENSION)
    write("native/scale.cpp", SOURCE)
    write("native/scale.cu", "")
    write("native/factor.h", "#define FACTOR 2")
    write("factor", "2")
    solutions = {
        "a": solution_source("return ops.scale(x)", "import ops"),
        "b": solution_source("return scale(x)", "from ops import scale"),
        "plain": solution_source(),
        "reader": solution_source("return x * factor", READS_FACTOR),
    }
    for name, source in solutions.items():
        write(f"problems/{name}/model.py", DOUBLING)
        write(f"problems/{name}/model_new.py", source)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m start"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    return tmp_path


def affected(earlier=()):
    changes = Changes(changed_since("HEAD"), BRIEF, earlier)
    return " ".join(pair.problem.name for pair in selection.select([], [], None) if changes.affect(pair))


def job_of(folder, **policy):
    policy = dataclasses.replace(BRIEF, **policy)
    return Job(load_problem(folder), load_solution(folder / "model_new.py"), policy, Options("cpu"))


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        *((f"native/{name}", ALL) for name in ("scale.cpp", "scale.cu", "factor.h", "new.cpp")),
        *((name, ALL) for name in ("ops/extension.py", "factor", "data/table.npy", "settings.ini", "a.xml")),
        *((name, "") for name in (".env", "docs/plot.png", "run.log", "results/local/a.json")),
        *((f"problems/a/{name}", "a") for name in ("model.py", "model_new.py", "problem.yaml", "data.bin")),
        ("problems/plain/problem.yml", "plain"),
        ("README.md", ""),
        ("ops/__pycache__/extension.cpython-311.pyc", ""),
    ],
)
def test_a_change_selects_what_it_may_affect(repository, write, file, expected):
    write(file, (repository / file).read_text() + "\n" if (repository / file).exists() else "")
    assert affected() == expected


def test_a_deleted_module_selects_what_imports_it(repository):
    (repository / "ops/__init__.py").unlink()
    assert affected() == ALL


def test_an_earlier_pass_says_which_modules_are_imported(repository, runtime, write):
    earlier = [judge(runtime, job_of(repository / "problems/reader"))]
    assert list(earlier[0].dependencies) == [str(repository / "factor")]
    write("ops/extension.py", "")
    assert affected(earlier) == "a b plain"
    write("factor", "3")
    assert affected(earlier) == ALL
    later = judge(runtime, job_of(repository / "problems/reader"))
    assert (later.status, later.solution.hash == earlier[0].solution.hash) == ("incorrect", False)


@pytest.mark.slow
def test_a_wrong_header_turns_the_gate_red(repository, write):
    flags = "gate", "--policy", "brief.yaml", "--device", "cpu"
    assert run(repository, *flags).stdout.splitlines()[-1] == "4 passed on the CPU."
    assert "No solution has changed" in run(repository, *flags, "--changed-since", "HEAD").stdout
    write("native/factor.h", "#define FACTOR 3")
    done = run(repository, *flags, "--changed-since", "HEAD")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "2 passed on the CPU, 2 failed on the CPU.")


@pytest.mark.parametrize("reader", [READS_FACTOR, READS_NATIVELY], ids=["in Python", "natively"])
def test_a_batch_judges_again_when_a_file_that_could_be_read_changes(repository, runtime, write, reader):
    write("solutions/mine/plain.py", solution_source("return x * factor", reader))
    (out := repository / "out").mkdir()

    def judged():
        plan = Plan(Settings(repository / "solutions/mine", None, BRIEF, Options("cpu")))
        statuses = []
        for task in plan.tasks(ResultStore(out), lambda *_: None):
            plan.finish(task, result := judge(runtime, task.job))
            statuses.append(result.status)
        return statuses

    assert (judged(), judged()) == (["pass"], [])
    for unread in ("README.md", "batch.log", "train.py", ".env", "solutions/other/plain.py"):
        write(unread, solution_source())
    write("factor", "2")
    assert judged() == []
    write("factor", "3")
    assert judged() == ["incorrect"]


def test_a_problems_data_counts_wherever_it_names_it(repository, write):
    write("problems/plain/model.py", f"{DOUBLING}\nTABLE = '.tables/scale.bin'")
    write(".tables/scale.bin", "1")
    subprocess.run(
        "git add . && git -c user.name=t -c user.email=t@localhost commit -qm x", shell=True, check=True
    )
    write(".tables/scale.bin", "2")
    assert affected() == "plain"


def test_helpers_of_one_name_are_kept_apart(runtime, write, tmp_path):
    problem = "import helper\n" + DOUBLING.replace("randn(size)", "full((size,), helper.VALUE)")
    shared, statuses = Judge(runtime), []
    for value in (1.0, 5.0):
        write(f"{value}/model.py", problem)
        write(f"{value}/helper.py", f"VALUE = {value}")
        write(f"mine/{value}/helper.py", f"ANSWER = {2 * value}")
        mine = solution_source("return torch.full_like(x, helper.ANSWER)", "import helper")
        solution = load_solution(write(f"mine/{value}/solution.py", mine))
        job = Job(load_problem(tmp_path / str(value)), solution, BRIEF, Options("cpu"))
        statuses.append(shared.evaluate(job).status)
    shared.close()
    assert statuses == ["pass", "pass"]


def test_a_dropped_variable_is_named_and_can_be_passed(verdict, monkeypatch):
    monkeypatch.setenv("MY_FACTOR", "2")
    source = solution_source("return x * int(__import__('os').environ.get('MY_FACTOR', 0))")
    dropped = verdict(source)
    assert ("variable_dropped" in codes(dropped), "--env MY_FACTOR" in dropped.to_json()) == (True, True)
    assert verdict(source, environment=("MY_FACTOR",)).status == "pass"
    assert verdict(source, environment=("MY_FACTOR=3",)).status == "incorrect"


def test_the_usual_variables_are_passed_and_secrets_never(write, tmp_path, monkeypatch):
    library, other = write("library/include/a.h", "").parents[1], write("other/token", "").parent
    given = {"FORCE_CUDA": "1", "MYLIB_ROOT": library, "HF_HOME": other, "API_KEY_DIR": library}
    for name, value in given.items():
        monkeypatch.setenv(name, str(value))
    assert passed_variables(Policy()).keys() & given.keys() == {"FORCE_CUDA", "MYLIB_ROOT"}
    with pytest.raises(UsageError, match="named like a secret"):
        load_policy(write("policy.yaml", "environment: [HF_TOKEN]"))


def test_a_variable_may_go_while_a_build_reads_the_others(monkeypatch):
    listing = type(os.environ).__iter__
    monkeypatch.setattr(type(os.environ), "__iter__", lambda self: iter(["JUST_REMOVED", *listing(self)]))
    try:
        variables = passed_variables(Policy(environment=("N=1",)))
    finally:
        monkeypatch.undo()
    assert variables["N"] == "1"


def test_a_solution_reads_only_its_project_and_what_is_allowed(verdict, tmp_path_factory):
    (key := tmp_path_factory.mktemp("home") / "key").write_text("hunter2")
    source = solution_source(f"raise ValueError(open({str(key)!r}).read())")
    refused = verdict(source)
    if not refused.containment["no_outside_reads"]:
        pytest.skip("needs Landlock")
    assert ("hunter2" in refused.to_json(), "read_denied" in codes(refused)) == (False, True)
    assert "hunter2" in verdict(source, readable_paths=(str(key),)).to_json()


@pytest.mark.slow
def test_the_flags_pass_variables_and_paths(write, tmp_path, tmp_path_factory):
    (data := tmp_path_factory.mktemp("data") / "factor").write_text("2")
    write("brief.yaml", BRIEF_YAML)
    write("twice.py", DOUBLING)
    write(
        "mine.py",
        solution_source(f"return x * int(open({str(data)!r}).read()) * int(os.environ['N'])", "import os"),
    )
    flags = (
        f"--problem twice.py --solution mine.py --policy brief.yaml --device cpu --env N --allow-read {data}"
    )
    done = run(tmp_path, *flags.split(), "--json", env={**os.environ, "N": "1"})
    assert json.loads(done.stdout)["status"] == "pass"
