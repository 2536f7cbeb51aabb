"""Workers inherit a problem's slow libraries, unless importing them would harm a fork."""

import os
import sys

import psutil
import pytest
from conftest import BRIEF, DOUBLING, judge, solution_source

from harness.clients.libraries import slow_imports
from harness.clients.runtime import Runtime
from harness.spec.formats import load_problem
from harness.spec.imports import project_imports
from harness.spec.job import Job, Options
from harness.spec.solution import solution_from_text

pytestmark = pytest.mark.slow

PROBLEM = f"from transformers.models.tiny import IMPORTER\n{DOUBLING}"
TELLS = solution_source("raise ValueError(f'<{IMPORTER == os.getpid()}>')", "import os")


def unload():
    names = [name for name in sys.modules if name.partition(".")[0] == "transformers"]
    return {name: sys.modules.pop(name) for name in names}


@pytest.fixture
def installed(write, tmp_path, monkeypatch):
    """A function that installs a stand-in for transformers, and starts a runtime that sees it."""

    def install(text):
        for package in ("transformers", "transformers/models"):
            write(f"site-packages/{package}/__init__.py", "")
        module = f"import os, torch\nIMPORTER = os.getpid()\n{text}"
        write("site-packages/transformers/models/tiny.py", module)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)
        monkeypatch.syspath_prepend(tmp_path / "site-packages")
        return Runtime()

    # A judge in this process would otherwise put an earlier `sys.path` back.
    project_imports.forget()
    real = unload()
    yield install
    project_imports.forget()
    unload()
    sys.modules.update(real)


def judged(runtime, write, source, device="cpu"):
    problem = load_problem(write("project/problem.py", PROBLEM))
    return judge(runtime, Job(problem, solution_from_text(source), BRIEF, Options(device)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_workers_inherit_the_library_and_stay_contained(installed, write, tmp_path, device):
    before = set(psutil.Process().children(recursive=True))
    escapes = solution_source(f"open({str(tmp_path.parent / 'escaped')!r}, 'w')\nreturn x + x")
    with installed("") as runtime:
        assert "<False>" in judged(runtime, write, TELLS, device).findings[0].message
        result = judged(runtime, write, solution_source(), device)
        assert (result.status, result.dependencies) == ("pass", {})
        judged(runtime, write, escapes, device)
    assert not (result.containment["no_outside_writes"] and (tmp_path.parent / "escaped").exists())
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize(
    ("text", "device"),
    [
        ("import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()", "cpu"),
        pytest.param("torch.ones(1, device='cuda')", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_a_library_that_no_fork_could_use_is_imported_by_each_worker(installed, write, text, device):
    # A worker is contained before it imports, and this process mustn't keep the thread.
    only_in_server = f"if os.getpid() != {os.getpid()} and 'TRITON_HOME' not in os.environ: exec({text!r})"
    with installed(only_in_server) as runtime:
        assert "<True>" in judged(runtime, write, TELLS, device).findings[0].message
        assert judged(runtime, write, solution_source(), device).status == "pass"


def test_the_judge_imports_the_library_offline(installed, write, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    with installed("OFFLINE = os.environ.get('HF_HUB_OFFLINE')") as runtime:
        assert judged(runtime, write, solution_source()).status == "pass"
        assert sys.modules["transformers.models.tiny"].OFFLINE == "1"


def test_the_users_own_copy_is_left_to_the_workers(write):
    problem = load_problem(write("project/problem.py", PROBLEM))
    write("own/transformers/__init__.py", "")
    assert slow_imports(problem) == ("transformers.models.tiny",)
    assert slow_imports(load_problem(write("own/problem.py", PROBLEM))) == ()
