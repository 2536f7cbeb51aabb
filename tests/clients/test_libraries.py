"""Workers inherit a problem's slow libraries, unless importing them would harm a fork."""

import contextlib
import os
import sys

import psutil
import pytest
from conftest import BRIEF, DOUBLING, judge, solution_source

from harness.clients.libraries import slow_imports
from harness.clients.runtime import Runtime
from harness.spec.formats import load_problem
from harness.spec.job import Job, Options
from harness.spec.solution import solution_from_text

pytestmark = pytest.mark.slow

PROBLEM = f"from transformers.models.tiny import IMPORTER\n{DOUBLING}"
TELLS = solution_source("raise ValueError(f'<{IMPORTER == os.getpid()}>')", "import os")


@pytest.fixture
def installed(write, tmp_path, monkeypatch):
    """A function that installs a stand-in for transformers, and starts a runtime that sees it."""

    @contextlib.contextmanager
    def install(text, place="site-packages"):
        for package in ("transformers", "transformers/models"):
            write(f"{place}/{package}/__init__.py", "")
        write(f"{place}/transformers/models/tiny.py", f"import os, torch\nIMPORTER = os.getpid()\n{text}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / place), prepend=os.pathsep)
        monkeypatch.syspath_prepend(tmp_path / place)
        with pytest.MonkeyPatch.context() as patch, Runtime() as runtime:
            for name in [name for name in sys.modules if name.partition(".")[0] == "transformers"]:
                patch.delitem(sys.modules, name)
            try:
                yield runtime
            finally:
                for name in [name for name in sys.modules if name.partition(".")[0] == "transformers"]:
                    del sys.modules[name]

    return install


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
