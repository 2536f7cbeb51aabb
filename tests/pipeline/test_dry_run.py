"""Triton's kernels are compiled with no GPU."""

import dataclasses
import secrets
from unittest import mock

import pytest
from conftest import BRIEF, DOUBLING, solution_source

from harness import Evaluator
from harness.clients.spare import SpareWorkers
from harness.pipeline.compile import compile_solution
from harness.pipeline.judge import Judge
from harness.pipeline.settling import is_settled
from harness.scheduling.scheduler import Compiled
from harness.spec.formats import load_problem
from harness.spec.job import CompileJob, Job, Options
from harness.spec.policy import CallTimeout
from harness.spec.solution import solution_from_text

pytestmark = pytest.mark.slow

KERNELS = """
import triton, triton.language as tl

@triton.jit
def helper(x):
    return {helper}

@triton.autotune([triton.Config(dict(BLOCK=size)) for size in {blocks}], key=[])
@triton.jit
def twice(x, out, count, kernel, tuner, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 16)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, helper(tl.load(x + at, at < count)), at < count)

def launch(x):
    assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
    out = torch.empty(x.shape, device=x.device)
    twice[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), kernel=3, tuner=3)
    return out
"""


def source(forward="return launch(x)", helper="2 * x", blocks=(32, 64)):
    return solution_source(forward, KERNELS.format(helper=helper, blocks=blocks))


@pytest.fixture
def problem(write):
    return load_problem(write("problem.py", DOUBLING))


@pytest.fixture
def compiled(runtime, problem):
    return lambda text: compile_solution(runtime, CompileJob(solution_from_text(text), problem, BRIEF, True))


@pytest.mark.parametrize(("blocks", "count"), [((32,), 1), ((32, 64, 128), 3), ((16, 32), 1)])
def test_every_configuration_that_an_autotuner_would_try_is_compiled(compiled, blocks, count):
    result = compiled(source(blocks=blocks))
    assert (result.status, result.build.path, result.build.count) == ("compiled", "triton", count)


@pytest.mark.parametrize("later", ["raise ValueError", "return launch(x) if x.sum() > 0 else x"])
def test_the_kernels_are_kept_though_the_call_cannot_go_on(compiled, later):
    result = compiled(source(f"launch(x)\n{later}"))
    assert (result.status, result.build.count, len(result.build.keys)) == ("compiled", 2, 1)


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ({"helper": "tl.missing(x)"}, "tl.missing"),
        ({"blocks": (32, 48)}, "tl.arange"),
        ({"blocks": (16,)}, "static_assert"),
    ],
)
def test_a_kernel_that_does_not_compile_is_settled_with_its_line(compiled, fault, line):
    result = compiled(text := source(**fault))
    assert is_settled(result), result.findings
    assert line in text.split("\n")[result.findings[0].line - 1]


@pytest.mark.parametrize(
    "forward",
    [
        "return launch(x) if x.sum().item() == 1 else x + x",
        "try:\n    return x + x if x.abs().sum() > 0 else x\nexcept RuntimeError:\n    return launch(x)",
        "return launch(x) if torch.cuda.get_device_properties(0).multi_processor_count == 132 else x + x",
        "with torch.autocast('cuda'):\n    return launch(x + 0)",
        "try:\n    return launch(x)\nexcept Exception:\n    return x + x",
    ],
)
def test_nothing_is_settled_that_might_go_otherwise_on_a_gpu(compiled, forward):
    assert compiled(source(forward, helper="tl.missing(x)")).status == "not_run"


@pytest.mark.parametrize(
    "forward",
    [
        "if x.type() != 'torch.cuda.FloatTensor':\n    raise TypeError\nreturn launch(x)",
        "if x.data_ptr() == (x + 1).data_ptr():\n    raise ValueError\nreturn launch(x)",
        "if x.type() == 'torch.cuda.FloatTensor':\n    out = launch(x)\nreturn out",
        "import os\nreturn launch(x) if os.environ['CUDA_VISIBLE_DEVICES'] else missing",
        "return missing if x.sum().item() == 1 else launch(x)",
    ],
)
def test_an_exception_that_the_stand_ins_may_have_caused_settles_nothing(compiled, forward):
    assert not is_settled(compiled(source(forward)))


def test_a_call_that_hangs_is_reported_and_settles_nothing(runtime, problem):
    policy = dataclasses.replace(BRIEF, call_timeout=CallTimeout(factor=1, floor=1))
    job = CompileJob(solution_from_text(source("while True:\n    pass")), problem, policy, True)
    ahead = Compiled(compile_solution(runtime, job))
    assert (ahead.may_hang, ahead.rejection) == (True, None)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (source(helper="tl.missing(x)"), "compile_error"),
        (source().replace("ModelNew", "Other"), "compile_error"),
        (source("return missing"), "runtime_error"),
        (source().replace("triton, triton.language", "triton.language"), "runtime_error"),
        (source().replace("@triton.jit", "@triton.jit(warps=4)"), "runtime_error"),
        (source().replace("kernel=3", "kernel=3, BLOCK=32"), "runtime_error"),
        (source().replace("kernel=3, ", ""), "runtime_error"),
    ],
    ids=["kernel", "no model", "name", "import", "decorator", "tuned and given", "argument"],
)
def test_a_settled_solution_gets_no_worker_and_the_verdict_of_a_run(runtime, problem, compiled, text, status):
    job, judge = Job(problem, solution_from_text(text), BRIEF, Options("emulated")), Judge(runtime)
    rejection = compiled(text)
    assert is_settled(rejection)
    with mock.patch.object(SpareWorkers, "take", side_effect=AssertionError):
        settled = judge.evaluate(job, rejection=rejection)
    run = judge.evaluate(job)
    judge.close()
    assert (settled.status, run.status, settled.device) == (status, status, run.device)
    assert (settled.findings[0], settled.build.diagnostics) == (run.findings[0], run.build.diagnostics)


@pytest.mark.gpu
def test_a_batch_runs_what_its_builders_compiled(problem):
    listen = "hits = []\nif os.environ['CUDA_VISIBLE_DEVICES']:\n"
    listen += "    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)\n"
    right = (
        source("out = launch(x)\nassert all(hits) and len(hits) > 1\nreturn out") + f"\nimport os\n{listen}"
    )
    texts = [f"{right}# {secrets.token_hex()}", source(helper="tl.missing(x)")]
    with Evaluator("train") as evaluator:
        passed, rejected = evaluator.evaluate_many([(problem, solution_from_text(each)) for each in texts])
    assert (passed.status, passed.build.path) == ("pass", "triton"), passed.findings
    assert (rejected.status, "start" in rejected.stages) == ("compile_error", False)
