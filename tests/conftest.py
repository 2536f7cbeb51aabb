import dataclasses
import textwrap

import pytest
from hypothesis import settings

from harness import device
from harness.build.toolchain import find_toolchain
from harness.compiling import compile_solution
from harness.judge import judge
from harness.options import Options
from harness.policy import Policy, TimingPolicy
from harness.problem import load_problem
from harness.solution import load_solution
from harness.workshop import Workshop

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

BRIEF = Policy(
    trials=2, checks=(), timing=TimingPolicy(warmup_seconds=0.01, budget_seconds=0.01, min_rounds=3)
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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not device.gpus():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("nvcc") and not find_toolchain().builds_cuda:
        pytest.skip("needs a CUDA toolkit")


def solution_source(forward="return x + x", top=""):
    body = textwrap.indent(textwrap.dedent(forward), " " * 8)
    return (
        f"import torch\n{textwrap.dedent(top)}\nclass ModelNew(torch.nn.Module):\n    def forward(self,"
        f" x):\n{body}\n"
    )


def codes(result):
    return [finding.code for finding in result.findings]


@pytest.fixture(scope="session")
def workshop():
    with Workshop() as shop:
        yield shop


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write_file


@pytest.fixture
def verdict(workshop, write):
    """Judges a solution's text on the CPU, briefly unless the policy's fields say otherwise."""

    def run(source, problem=DOUBLING, options=None, **policy):
        task = load_problem(write("problem.py", problem) if isinstance(problem, str) else problem)
        solution = load_solution(write("solution.py", source))
        return judge(
            workshop, task, solution, dataclasses.replace(BRIEF, **policy), options or Options("cpu", seed=1)
        )

    return run


@pytest.fixture
def compiled(workshop, write):
    def run(source, policy=None):
        return compile_solution(workshop, load_solution(write("solution.py", source)), policy=policy)

    return run
