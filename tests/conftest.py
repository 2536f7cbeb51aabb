import contextlib
import dataclasses
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import settings

from harness import targets
from harness.build.toolchain import find_toolchain
from harness.clients.runtime import Runtime
from harness.evaluator import Evaluator
from harness.pipeline.compile import compile_solution
from harness.pipeline.judge import Judge
from harness.results.schema import CustomKernels, Identity, Result, SideTiming, Timing
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import CompileJob, Job, Options
from harness.spec.policy import Policy, TimingPolicy
from harness.timing.statistics import Speedup

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
GALLERY, SOURCES = ROOT / "tests/gallery", ROOT / "tests/sources"
RUN = [sys.executable, str(ROOT / "run.py")]
BRIEF_YAML = (
    "trials: 2\nchecks: []\nprobes: none\ntiming: {warmup_seconds: 0.01, budget_seconds: 0.01, min_rounds: 3}"
)
BRIEF_FLAGS = ["--out", "out", "--policy", "brief.yaml", "--device", "cpu"]
BRIEF = Policy(
    trials=2,
    checks=(),
    probes="none",
    timing=TimingPolicy(warmup_seconds=0.01, budget_seconds=0.01, min_rounds=3),
)
DOUBLING = """
import torch

size = 64

class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2

def get_inputs():
    return [torch.randn(size)]

def get_init_inputs():
    return []
"""


def pytest_addoption(parser):
    parser.addoption(
        "--seeds", type=int, default=1, help="how many seeds each entry of the gallery is judged with"
    )


def pytest_configure(config):
    # pytest sets this, and it would wrap the output of the commands under test.
    os.environ.pop("COLUMNS", None)
    # Ray reads the first at import. Without it, Ray replaces a loopback address with the machine's own.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    if not hasattr(config, "workerinput"):
        return
    # In a parallel run, OpenMP threads that spin while they wait would take the other tests' cores.
    torch.set_num_threads(1)
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    # Without a GPU to share, the test processes needn't pause each other's builds.
    if not targets.gpus():
        locks = tempfile.TemporaryDirectory()
        config.add_cleanup(locks.cleanup)
        os.environ["KERNEL_HARNESS_LOCKS"] = locks.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") or item.get_closest_marker("nvcc"):
            item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not targets.gpus():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("nvcc") and not find_toolchain().builds_cuda:
        pytest.skip("needs a CUDA toolkit")


SCALING = """
from torch.utils.cpp_extension import load_inline
ops = load_inline("scale", "torch::Tensor scale(torch::Tensor x) { return x * 2; }", functions="scale")
"""


def solution_source(forward="return x + x", top=""):
    body = textwrap.indent(textwrap.dedent(forward), " " * 8)
    return (
        f"import torch\n{textwrap.dedent(top)}\nclass ModelNew(torch.nn.Module):\n    def forward(self,"
        f" x):\n{body}\n"
    )


RIGHT = solution_source("return ops.scale(x)", SCALING)


def gallery_entry(file, name):
    """Return the problem that a file of the gallery solves, and its class `name` as the solution."""
    problem = load_problem(GALLERY / "problems" / f"{file.partition('.')[0]}.py")
    solution = load_solution(GALLERY / "solutions" / file)
    return problem, dataclasses.replace(solution, source=f"{solution.source}\nModelNew = {name}\n")


def run(folder, *arguments, **options):
    command, options = [*RUN, *map(str, arguments)], {"env": os.environ, **options}
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900, **options)


def running_names(processes):
    names = []
    for process in processes:
        try:
            names += [process.name()] * (process.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return names


def stored_result(
    author="ann", problem="p", speedup=2.0, status="pass", source="1", minute=0, width=0.02, **fields
):
    """Make a result as a judge would have left it."""
    side = SideTiming(1 / speedup, [1 / speedup], None)
    interval = speedup / (1 + width), speedup * (1 + width)
    timing = Timing(
        speedup, interval, Speedup(speedup, interval).verdict, SideTiming(1.0, [1.0], None), side, "train"
    )
    usual = {
        "problem": Identity(problem, f"hash of {problem}"),
        "solution": Identity(problem, source, f"{author}/{problem}.py"),
        "policy": Identity("strict", "0"),
        "time": f"2026-01-01T00:{minute:02}:00+00:00",
        "settings": {"precision": "fp32"},
        "device": {"name": "GPU"},
        "timing": timing if status == "pass" else None,
        "custom_kernels": CustomKernels(True, 1.0, ["k"]),
    }
    return Result(status=status, author=author, **(usual | fields))


def judge(runtime, job, slot=None):
    """Evaluate a job in this process, with a reference session of its own."""
    with contextlib.closing(Judge(runtime, slot)) as fresh:
        return fresh.evaluate(job)


def codes(result):
    """Leave out `too_noisy`, which depends on how busy the machine is."""
    return [finding.code for finding in result.findings if finding.code != "too_noisy"]


@pytest.fixture(scope="session")
def runtime():
    with Runtime() as shop:
        yield shop


@pytest.fixture(scope="session")
def evaluator():
    with Evaluator(dataclasses.replace(BRIEF, timeout=5), "cpu") as made:
        yield made


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write_file


@pytest.fixture
def verdict(runtime, write):
    """A function that judges a solution's text on the CPU, under BRIEF with any fields changed."""

    def judged(source, problem=DOUBLING, options=None, **policy):
        task = load_problem(write("problem.py", problem) if isinstance(problem, str) else problem)
        solution = load_solution(write("solution.py", source))
        job = Job(task, solution, dataclasses.replace(BRIEF, **policy), options or Options("cpu", seed=1))
        return judge(runtime, job)

    return judged


@pytest.fixture
def compiled(runtime, write):
    def compile_text(source):
        return compile_solution(runtime, CompileJob(load_solution(write("solution.py", source))))

    return compile_text


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that must raise no error, open no dialog and fetch nothing."""
    made, events = browser.new_page(viewport={"width": 1280, "height": 800}), []
    made.on(
        "request",
        lambda request: events.extend(
            [request.url] * (not request.url.startswith(("file:", "blob:", "data:")))
        ),
    )
    made.on("console", lambda message: events.extend([message.text] * (message.type == "error")))
    for kind in ("pageerror", "dialog"):
        made.on(kind, lambda event: events.append(event))
    yield made
    assert (events, made.locator("img, svg a").count()) == ([], 0)
    made.close()
