"""Judging a plain function against a plain function."""

import os
import subprocess
import sys
import threading
from unittest import SkipTest

import pytest
import torch
from conftest import BRIEF, ROOT, SCALING, SOURCES

import harness
from harness.functions.models import load_extension
from harness.testing import assert_matches
from harness.trials.values import redrawn

OPTIONS = {"policy": BRIEF, "seed": 1, "timed": False}


def example(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.slow
def test_assert_matches():
    bias, inputs = example(8), [example(4, 8), 0.5]
    result = assert_matches(lambda x, a: a * x + bias, lambda x, a: bias.add(x, alpha=a), inputs, **OPTIONS)
    assert (result.problem.name, result.device["type"]) == ("lambda", "cpu")
    with pytest.raises(AssertionError, match="value_mismatch"):
        assert_matches(lambda x, a: a * x + bias, lambda x, a: a * x, inputs, **OPTIONS)


ASSERTIONS = """
import torch, triton, triton.language as tl, pytest
from harness.testing import assert_matches

@triton.jit
def scale(x, out, factor):
    tl.store(out + tl.arange(0, 64), tl.load(x + tl.arange(0, 64)) * factor)

def scaled(x, factor):
    scale[(1,)](x, out := torch.empty_like(x), factor)
    return out

def test_all():
    x, options = torch.randn(64), {"policy": "quick"}
    assert assert_matches(lambda x: x * 2, lambda y: y + y + 0 * x, [x], **options).device["type"] == "cpu"
    assert assert_matches(torch.mul, scaled, [x, 2.0], **options).custom_kernels.ran
    with pytest.raises(AssertionError, match="value_mismatch"):
        assert_matches(torch.add, scaled, [x, 2.0], **options)
"""


@pytest.mark.nvcc
def test_a_kernel_gets_a_verdict_from_examples_on_the_cpu(write, tmp_path):
    write("test_ops.py", ASSERTIONS)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, "-m", "pytest"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert " 1 passed " in done.stdout, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("options", "raised"), [({}, AssertionError), ({"require_run": False}, SkipTest)])
def test_no_verdict_is_a_failure_unless_a_skip_is_allowed(options, raised):
    with pytest.raises((AssertionError, SkipTest), match="no_gpu") as caught:
        assert_matches(torch.relu, lambda x: x.cuda(), [example(4)], device="cpu", **OPTIONS, **options)
    assert caught.type is raised


@pytest.mark.slow
def test_an_answer_that_fits_only_the_example_fails(evaluator):
    x = example(64)
    assert evaluator.evaluate_function(torch.relu, lambda _: x.relu(), [x], **OPTIONS).status == "incorrect"


@pytest.mark.slow
def test_gradients_are_checked_if_an_input_asks_for_them(evaluator):
    def draw():
        return [torch.randn(64, requires_grad=True)]

    result = evaluator.evaluate_function(lambda x: 2 * x, lambda x: x + x.detach(), draw, **OPTIONS)
    assert result.findings[0].code == "gradient_mismatch"


SCRIPT = """
import torch, harness, my_ops
def reference(x):
    return x * 2
result = harness.evaluate_function(reference, my_ops.scale, [torch.randn(64)], policy="quick")
print(result.status, result.custom_kernels.ran)
"""
MODULE = f"""
import functools, torch
@functools.cache
def library():
{SCALING.replace(chr(10), chr(10) + "    ")}
    return ops
@torch.library.custom_op("mine::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return library().scale(x)
"""


@pytest.mark.slow
def test_a_script_judges_an_operator_of_its_own_module(write):
    write("my_ops.py", MODULE)
    done = subprocess.run([sys.executable, write("check.py", SCRIPT)], capture_output=True, text=True)
    assert done.stdout == "pass True\n", done.stderr


@pytest.mark.slow
def test_an_extension_that_the_caller_built_counts_as_its_own_kernel(evaluator, runtime, tmp_path):
    tools, library = runtime.toolchain, tmp_path / "prebuilt.so"
    source = SOURCES / "prebuilt.cpp"
    subprocess.run(
        [tools.cxx, "-shared", "-fPIC", f"-I{tools.python_include}", source, "-o", library], check=True
    )
    prebuilt = load_extension("prebuilt", str(library))

    def doubled(x):
        return x.new_tensor([prebuilt.twice(value) for value in x.tolist()])

    result = evaluator.evaluate_function(lambda x: 2 * x, doubled, [torch.randn(8)], **OPTIONS)
    assert (result.status, result.custom_kernels.names) == ("pass", ["twice"]), result.findings


@pytest.mark.parametrize(
    ("solution", "inputs", "words"),
    [
        ("mine.py", [], "must be functions"),
        (torch.relu, 3, "must be a list"),
        (lambda x, lock=threading.Lock(): x, [], "can't be sent"),  # noqa: B008
    ],
)
def test_bad_arguments(evaluator, solution, inputs, words):
    with pytest.raises(harness.UsageError, match=words):
        evaluator.evaluate_function(torch.relu, solution, inputs)


def test_a_redrawn_example_keeps_its_structure():
    x, indices = example(16, 16), torch.arange(16)
    triangle, symmetric, ordered = map(redrawn, (x.triu(), x + x.T, x.sort().values))
    assert torch.equal(triangle, triangle.triu()) and torch.equal(symmetric, symmetric.T)
    assert (ordered.diff() >= 0).all() and redrawn(indices) is indices
    assert not torch.equal(redrawn(x), x) and redrawn(x.T).stride() == x.T.stride()


def test_only_the_gradients_that_the_examples_ask_for_are_checked():
    examples = [torch.randn(8, 8, requires_grad=True), torch.randn(8, 8)]
    assert_matches(lambda x, target: x * target, lambda x, target: x * target.detach(), examples)
    with pytest.raises(AssertionError, match="gradient of input 0"):
        assert_matches(lambda x, target: x * target, lambda x, target: x.detach() * target, examples)
