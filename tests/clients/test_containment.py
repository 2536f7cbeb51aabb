"""What a solution can read of its project and of the machine, and what a result gives away."""

import base64
import contextlib
import dataclasses
import gzip
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import BRIEF, DOUBLING, ROOT, codes, judge, solution_source, stored_result
from hypothesis import given
from hypothesis import strategies as st

from harness.clients.access import access_for
from harness.process import survey
from harness.process.view import View
from harness.report.page.evidence import Evidence
from harness.results.paths import Roots
from harness.results.schema import Finding, Identity
from harness.results.storage import write_result
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job, Options
from harness.spec.solution import solution_from_text

PRIVATE = [
    ".env",
    ".git/config",
    "ops/.netrc",
    "solutions/ann/.env",
    "results/board.txt",
    "out/kept.json",
    "solutions/bob/twice.py",
    "problems/twice/model_new.py",
    "problems/twice/kernels.cu",
    "problems/other/data.txt",
    "runs/gpt/kernel.py",
]
FOR_THE_PROBLEM = ["problems/twice/table.txt", "data/weights.txt"]
FOR_FILES = ["notes.txt", "ops/table.txt", "solutions/ann/other.py", "solutions/common/tools.py"]
# It finds the files by number, so that its text names none of them.
READER = """
import os
read = []
for number, name in enumerate(os.environ["NAMES"].split()):
    try:
        read += [number] * bool(open(os.path.join({root!r}, name)).read())
    except OSError:
        pass
raise ValueError(read)
"""


@pytest.fixture(params=["/tmp", "/var/tmp"])
def project(request, runtime):
    """/tmp is replaced with a private folder, and so is contained in another way than the rest."""
    with tempfile.TemporaryDirectory(dir=request.param) as name:
        root = Path(name)
        for file in (*PRIVATE, *FOR_THE_PROBLEM, *FOR_FILES, "problems/other/model.py"):
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            is_solution = file.endswith(".py") and "common" not in file
            (root / file).write_text(solution_source(top="hunter2 = 1") if is_solution else "hunter2")
        write_result(stored_result(), root / "out/kept.json")
        (root / "problems/twice/model.py").write_text(f"{DOUBLING}\nWEIGHTS = 'data/weights.txt'")
        (root / "problems/twice/model_new.py").write_text("SOURCE = 'kernels.cu'")
        (root / "link.txt").symlink_to(".env")
        yield root


@pytest.fixture
def attempt(runtime, project):
    def judged(source, file="solutions/ann/twice.py", **policy):
        if file:
            (project / file).write_text(source)
        solution = load_solution(project / file) if file else solution_from_text(source)
        problem, policy = load_problem(project / "problems/twice"), dataclasses.replace(BRIEF, **policy)
        result = judge(runtime, Job(problem, solution, policy, Options("cpu", keep_source=True)))
        if not result.containment["no_outside_reads"]:
            pytest.skip("needs Landlock")
        return result

    return judged


def readable(attempt, project, file, **policy):
    names = [*PRIVATE, "link.txt", *FOR_THE_PROBLEM, *FOR_FILES]
    result = attempt(
        READER.format(root=str(project)), file, environment=(f"NAMES={' '.join(names)}",), **policy
    )
    numbers = json.loads(result.findings[0].message.partition("ValueError: ")[2].partition("\n")[0])
    return [names[number] for number in numbers]


def test_a_file_reads_its_project_but_nothing_private(attempt, project):
    assert readable(attempt, project, "solutions/ann/twice.py") == [*FOR_THE_PROBLEM, *FOR_FILES]


def test_its_own_folder_gives_nothing_away_either(attempt, project):
    local = ["problems/twice/model_new.py", "problems/twice/kernels.cu"]
    others = [name for name in FOR_FILES if "ann" not in name]
    assert readable(attempt, project, "mine.py") == [*local, *FOR_THE_PROBLEM, *others]


def test_text_reads_only_what_its_problem_needs(attempt, project):
    assert readable(attempt, project, None) == FOR_THE_PROBLEM


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("f'{ROOT}/data/w{size}.txt'", "pass"),
        ("ROOT + '/data/w64.txt'", "pass"),
        ("Path(__file__).with_suffix('.txt')", "pass"),
        ("ROOT + '/da' + 'ta/w' + '64.txt'", "not_run"),
    ],
)
def test_text_isnt_blamed_for_what_its_problem_reads(runtime, write, tmp_path, path, status):
    for name in ("data/w64.txt", "problems/twice.txt"):
        write(name, "2")
    reading = f"int(torch.from_file(str({path}), size=1, dtype=torch.uint8)) - ord('0')"
    top = "from pathlib import Path\nROOT = str(Path(__file__).parents[1])\n"
    problem = load_problem(write("problems/twice.py", top + DOUBLING.replace("x * 2", f"x * ({reading})")))
    result = judge(runtime, Job(problem, solution_from_text("ModelNew = Model"), BRIEF, Options("cpu")))
    assert result.status == (status if result.containment["no_outside_reads"] else "pass"), result.findings


def test_a_private_file_can_be_allowed(attempt, project):
    allowed = str(project / ".env"), str(project / "results")
    found = readable(attempt, project, None, readable_paths=allowed)
    assert found == [".env", "results/board.txt", *FOR_THE_PROBLEM]


def test_importing_another_authors_solution_fails_and_says_why(attempt):
    result = attempt("from solutions.bob.twice import ModelNew")
    assert (result.status, "hunter2" in result.to_json()) == ("runtime_error", False)
    assert "may not read" in result.findings[1].message and "bob/twice.py" in result.findings[1].message


def test_a_refusal_that_is_caught_is_named_and_not_hashed(attempt, project):
    body = f"try:\n    return x * len(open({str(project / '.env')!r}).read())\nexcept OSError:\n    return x"
    result = attempt(solution_source(body))
    assert (codes(result), result.dependencies) == (["value_mismatch", "read_denied"], {})


def test_landlock_alone_hides_as_much(project):
    """A container usually allows no namespaces."""
    script = f"""
from pathlib import Path
from harness.process import sandbox
from harness.spec.formats import load_problem, load_solution
from harness.spec.policy import Policy
from harness.clients.access import access_for
root = Path({str(project)!r})
problem, solution = load_problem(root / "problems/twice"), load_solution(root / "solutions/ann/other.py")
sandbox._unshare = lambda is_root: open("/no/such/file")
(root / ".scratch").mkdir()
view = access_for(problem, solution, Policy()).view
print(sandbox.contain(root / ".scratch", root, view)["no_outside_reads"])
{READER.format(root=str(project))}"""
    names = [*FOR_THE_PROBLEM, *FOR_FILES, *PRIVATE, "link.txt"]
    environment = {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]]), "NAMES": " ".join(names)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    if done.stdout == "False\n":
        pytest.skip("needs Landlock")
    assert done.stderr.endswith(f"ValueError: {list(range(len(FOR_THE_PROBLEM + FOR_FILES)))}\n")


def test_a_socket_that_is_a_file_is_out_of_reach(attempt, project):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as elsewhere, contextlib.ExitStack() as stack:
        for path in (f"{elsewhere}/daemon", f"{project}/daemon"):
            (server := stack.enter_context(socket.socket(socket.AF_UNIX))).bind(path)
            server.listen()
            top = f"import socket\nsocket.socket(socket.AF_UNIX).connect({path!r})"
            result = attempt(solution_source(top=top))
            assert result.status == ("runtime_error" if result.containment["no_network"] else "pass")


def test_only_what_programs_need_is_left_of_etc(verdict):
    top = "import getpass, mimetypes, ssl\ngetpass.getuser(), mimetypes.init(), ssl.create_default_context()"
    result = verdict(solution_source("open('/etc/shells')", top))
    if not (result.containment["no_outside_reads"] and os.path.exists("/etc/shells")):
        pytest.skip("needs Landlock")
    assert codes(result) == ["exception", "read_denied"]


def test_cached_models_can_be_read_but_not_the_token(verdict, tmp_path_factory, monkeypatch):
    pytest.importorskip("huggingface_hub")
    monkeypatch.setenv("HF_HOME", str(home := tmp_path_factory.mktemp("hub")))
    model, revision = home / "hub/models--maker--tiny", "0" * 40
    for name, text in {"refs/main": revision, f"snapshots/{revision}/factor": "2"}.items():
        (model / name).parent.mkdir(parents=True)
        (model / name).write_text(text)
    (home / "token").write_text("hunter2")
    load = (
        "import huggingface_hub as hub\nfactor = int(open(hub.hf_hub_download('maker/{}', 'factor')).read())"
    )
    assert verdict(solution_source("return x * factor", load.format("tiny"))).status == "pass"
    assert "network_denied" in codes(verdict(solution_source(top=load.format("absent"))))
    stolen = verdict(solution_source(f"raise ValueError(open({str(home / 'token')!r}).read())"))
    assert ("hunter2" in stolen.to_json()) != stolen.containment["no_outside_reads"]


def test_a_refused_write_is_named(verdict):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as elsewhere:
        result = verdict(solution_source(f"open({elsewhere!r} + '/note', 'w')"))
    if not result.containment["no_network"]:
        pytest.skip("needs namespaces")
    assert codes(result)[:2] == ["exception", "write_denied"]


def test_the_harnesss_own_variables_are_not_called_dropped(verdict, monkeypatch):
    monkeypatch.setenv("KERNEL_HARNESS_CACHE_MB", "2048")
    assert codes(
        verdict(solution_source("return x", "import harness.testing\n'KERNEL_HARNESS_CACHE_MB'"))
    ) == ["value_mismatch"]


def test_naming_another_authors_kernel_doesnt_make_it_readable(write):
    problem = load_problem(write("problems/twice/model.py", DOUBLING))
    write("solutions/bob/twice.py", "ModelNew = Model")
    theirs = write("solutions/bob/kernel.cu", "// Bob's")
    solution = load_solution(write("problems/twice/model_new.py", "source = '../../solutions/bob/kernel.cu'"))
    assert theirs in {path.resolve() for path in solution.files}
    assert not access_for(problem, solution, BRIEF).view.allows(theirs)


def test_a_folder_that_is_too_large_to_go_through_stays_hidden(write, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MAX_ENTRIES", 10)
    paths = [write(f"data/{number}", "") for number in range(20)]
    solution = load_solution(write("mine.py", "import tools.helper"))
    view = access_for(None, solution, BRIEF).view
    assert (view.allows(paths[0]), view.allows(solution.path)) == (False, True)


PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    files = [root / a / b / c for a in "ab" for b in "ab" for c in "ab"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    return root, files


@given(st.lists(PATHS), st.lists(PATHS))
def test_the_rules_for_landlock_allow_what_the_view_does(tree, readable, hidden):
    root, files = tree
    view = View(tuple(root / each for each in readable), tuple(root / each for each in hidden))
    whole = [path for path, is_whole in view.parts() if is_whole]
    assert [any(map(file.is_relative_to, whole)) for file in files] == list(map(view.allows, files))


@pytest.mark.slow
def test_a_result_holds_no_absolute_path(evaluator, write, tmp_path):
    write("factor", "3")
    write("problems/twice/model.py", DOUBLING)
    write("ops.py", "def fail(file):\n    raise ValueError(file, open(file).read())")
    mine = write(
        "solutions/ann/twice.py", solution_source("ops.fail(ops.__file__[:-6] + 'factor')", "import ops")
    )
    result = evaluator.evaluate(tmp_path / "problems/twice", mine, keep_source=True)
    assert (result.problem.path, result.solution.path) == (
        "problems/twice/model.py",
        "solutions/ann/twice.py",
    )
    assert (result.findings[0].file, list(result.dependencies)) == ("ops.py", ["factor"])
    assert tmp_path.name not in result.to_json()


@pytest.mark.slow
def test_a_probes_reason_holds_no_absolute_path(evaluator, write, tmp_path):
    problem = write("problem.py", DOUBLING)
    mine = write("mine.py", solution_source("assert len(x) == 64, __file__\nreturn x + x"))
    result = evaluator.evaluate(problem, mine, policy=dataclasses.replace(BRIEF, probes="warn"))
    assert any("mine.py:" in (each.reason or "") for each in result.probes)
    assert tmp_path.name not in result.to_json()


@given(st.lists(st.text("ab._-", min_size=1).filter(lambda name: name.strip(".")), min_size=1, max_size=4))
def test_a_stored_path_leads_back_to_its_file(parts):
    roots, path = Roots([Path("/a/b")]), Path("/a", *parts)
    assert roots.resolved(roots.shortened(str(path))) == path


def test_the_page_shortens_the_paths_of_an_older_result():
    result = stored_result(
        problem="p", status="crash", findings=[Finding("crash", "error", "at /home/ann/ops/a.py:3")]
    )
    result.solution = Identity("p", "1", "/home/ann/ops/solutions/ann/p.py")
    (evidence := Evidence()).add(Path("p.json"), result.to_json().encode(), result)
    shown = gzip.decompress(base64.b64decode(evidence.chunks()[0])).decode()
    assert ("/home" in shown, "--solution=solutions/ann/p.py" in shown, "at a.py:3" in shown) == (
        False,
        True,
        True,
    )
