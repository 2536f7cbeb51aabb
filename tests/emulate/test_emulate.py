"""`emulate` runs a library's own build and tests. The library is tests/sources/library."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch
from conftest import BRIEF_YAML, DOUBLING, SOURCES, run, solution_source
from hypothesis import given
from hypothesis import strategies as st

from harness.build.protocol import for_architecture

PYTEST = ["-m", "pytest", "-p", "no:cacheprovider", "-rs"]
# The library's tests must not take this run for their own.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


def marked(test):
    return pytest.mark.nvcc(pytest.mark.xdist_group("emulate")(test))


def emulate(folder, *arguments, budget=0.5):
    return run(folder, "emulate", "--budget", budget, "--", sys.executable, *arguments, env=ENVIRONMENT)


def line_of(path, text):
    return next(number for number, line in enumerate(path.read_text().split("\n"), 1) if text in line)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = shutil.copytree(SOURCES / "library", tmp_path_factory.mktemp("emulate") / "library")
    built = emulate(folder, "setup.py", "build_ext", "--inplace")
    assert built.returncode == 0, built.stderr
    assert "real headers" not in built.stderr
    return folder


@marked
def test_each_test_gets_its_outcome_under_xdist(library):
    done = emulate(library, *PYTEST, "suite.py", "-n", "2", "--junitxml", "report.xml")
    cases = {each.get("name"): each for each in ElementTree.parse(library / "report.xml").iter("testcase")}
    kinds = {"failure": "failed", "skipped": "skipped", "error": "error"}
    outcomes = {name: next((kinds[each.tag] for each in case), "passed") for name, case in cases.items()}
    assert outcomes == {name: name.split("_")[1] for name in cases}, done.stdout
    assert (done.returncode, len(cases)) == (1, 25)
    assert "2 skipped as not emulated\n4 skipped as over the budget" in done.stdout
    overrun = cases["test_failed_for[past_the_end]"][0].text
    assert "Thread (35, 0, 0) of block (1, 0, 0) reads 8 bytes at offset 800" in overrun
    assert f"csrc/twice.h:{line_of(library / 'csrc/twice.h', 'peek')}." in overrun
    assert f"suite.py:{line_of(library / 'suite.py', '+ SHIFT')}." in cases["test_failed_in_triton"][0].text


@marked
def test_a_fault_in_a_child_process_fails_a_command_that_succeeds(library):
    child = "import blur, torch; blur.twice(torch.ones(3, device='cuda').double(), 1)"
    done = emulate(
        library, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    )
    assert done.returncode == 1 and "reads 8 bytes at offset 24 of a tensor of 24 bytes" in done.stderr


@marked
def test_a_run_in_which_nothing_used_the_emulator_is_an_error(library, write, tmp_path):
    write("test_plain.py", "def test_sum():\n    assert sum([1, 2]) == 3")
    done = emulate(tmp_path, *PYTEST)
    assert done.returncode == 5 and "No test ran on the emulator" in done.stdout


@marked
def test_pip_installs_a_build_that_loads_nowhere_else(library, tmp_path):
    installed = emulate(library, "-m", "pip", "install", "--no-index", "--target", tmp_path, ".")
    assert installed.returncode == 0, installed.stderr
    outside = subprocess.run(
        [sys.executable, "-c", "import blur"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "ImportError: this-build-is-for-kernel-harness-emulate" in outside.stderr
    (built,) = library.glob("build/lib*/blur/_C*.so")
    assert built.stat().st_mtime < (library / "csrc/twice.cu").stat().st_mtime


@marked
def test_the_gate_builds_a_setup_script_and_builds_it_again_after_an_edit(library, tmp_path):
    # The copy has a build in place, which the gate must pass over.
    folder = shutil.copytree(library, tmp_path / "library")
    (problem := folder / "problems/twice").mkdir(parents=True)
    (problem / "model.py").write_text(DOUBLING.replace("randn(size)", "randn(size).double()"))
    (problem / "model_new.py").write_text(solution_source("return blur.twice(x)", "import blur"))
    (folder / "brief.yaml").write_text(BRIEF_YAML)

    def judged():
        return json.loads(
            run(folder, "gate", "--policy", "brief.yaml", "--device", "emulated", "--json").stdout
        )

    first, source = judged(), folder / "csrc/twice.cu"
    source.write_text(source.read_text().replace("2 * x[at]", "2 * x[at + 1]"))
    second = judged()
    assert (first["status"], second["status"]) == ("pass", "incorrect"), first["findings"]
    assert first["solution"]["hash"] != second["solution"]["hash"]
    assert (second["findings"][0]["file"], second["findings"][0]["line"]) == (
        "csrc/twice.cu",
        line_of(source, "2 * x"),
    )


DRAWS = """
import torch
torch.manual_seed(3)
with torch.device("cuda"):
    drawn = [
        torch.randn(3, 500_001),
        torch.rand(1000),
        torch.empty(300, dtype=torch.bfloat16).uniform_(-2, 3),
        torch.randint(-5, 32_000, (700,)),
        torch.randn_like(torch.empty(40, 30).t()),
    ]
print([value for each in drawn for value in each.flatten()[:: each.numel() // 7].tolist()])
"""


@pytest.mark.gpu
def test_seeded_draws_equal_those_of_a_gpu_with_as_many_multiprocessors(tmp_path):
    if torch.cuda.get_device_properties(0).multi_processor_count != 132:
        pytest.skip("Large draws depend on the number of multiprocessors.")
    real = subprocess.run([sys.executable, "-c", DRAWS], capture_output=True, text=True).stdout
    assert json.loads(emulate(tmp_path, "-c", DRAWS).stdout) == pytest.approx(json.loads(real), abs=1e-4)


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        (["--", "sh", "-c", "exit 7"], 7, ""),
        (["--", "sh", "-c", "kill -9 $$"], 137, ""),
        (["--"], 2, "There is no command"),
        (["--", "no-such-program", "--flag"], 2, "Can't run 'no-such-program'"),
        (["--budget", "0", "--", "true"], 2, "not a positive number"),
    ],
)
def test_exit_statuses(tmp_path, command, status, words):
    done = run(tmp_path, "emulate", *command)
    assert done.returncode == status and words in done.stderr


SPELLINGS = (
    "-gencode\0arch=compute_{0},code=sm_{0}",
    "-gencode=arch=compute_{0},code=sm_{0}",
    "-arch=sm_{0}",
)


@given(
    st.lists(st.tuples(st.sampled_from(SPELLINGS), st.sampled_from(["80", "90", "90a", "100"]))),
    st.sampled_from(["9.0", "10.0", None]),
)
def test_only_the_flags_for_one_architecture_are_kept(targets, capability):
    def flags(chosen):
        return [
            "-O3",
            *(word for form, number in chosen for word in form.format(number).split("\0")),
            "-lineinfo",
        ]

    wanted = [each for each in targets if capability and each[1].rstrip("a") == capability.replace(".", "")]
    assert for_architecture(flags(targets), capability) == flags(wanted)
