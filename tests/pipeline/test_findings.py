"""Provokes the finding codes that neither the gallery nor another file's subject covers."""

import argparse
import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest
from conftest import BRIEF, DOUBLING, ROOT, codes, judge, solution_source, stored_result

from harness.batch.plan import Plan, Settings
from harness.batch.store import ResultStore
from harness.batch.summary import Summary
from harness.cli.judging import save_and_print
from harness.cli.leaderboard import LEADERBOARD
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Result
from harness.scheduling.judge_process import JudgeProcess
from harness.spec.job import Job, Options
from harness.spec.problem import problem_from_text
from harness.spec.solution import solution_from_text
from harness.targets.cpu import CpuTarget
from harness.targets.cuda import CudaTarget


def problem(output="x * 2", size=64, inputs="[torch.randn(size)]", members=""):
    source = DOUBLING.replace("x * 2", output).replace("64", str(size)).replace("[torch.randn(size)]", inputs)
    return source.replace("    def forward", f"{members}\n    def forward")


def layer(name, value):
    return f"    def __init__(self):\n        super().__init__()\n        self.{name} = {value}\n"


SAME = "ModelNew = Model"
WATCHED = "torch._C._len_torch_dispatch_stack()"
# Stands in for a device that is full while the check of variations draws its inputs.
FULL_DURING_VARIATIONS = """
def draw():
    if any("variations" in frame.filename for frame in __import__("traceback").extract_stack()):
        raise torch.OutOfMemoryError
    return [torch.randn(size)]
"""
# Each code, with the status, problem, solution and policy fields that provoke it.
PROVOKED = {
    "constant_output": (
        "incorrect",
        problem("1 + 3e-5 * x", 4096),
        solution_source("return torch.ones_like(x)"),
        {"trials": 3},
    ),
    "below_memory_floor": (
        "pass",
        problem("x[:1] + 0 * x.sin().cos().sum()", 1 << 24, "[torch.ones(size)]"),
        solution_source("return x[:1].clone()"),
        {},
    ),
    "weak_check": ("pass", problem("(x + 3e6) - 3e6", 4096), solution_source("return x.clone()"), {}),
    "memory_unchecked": (
        "pass",
        problem(),
        solution_source(f"assert not {WATCHED}\nreturn x + x"),
        {"checks": ("memory",)},
    ),
    "check_skipped": (
        "pass",
        problem(inputs="draw()") + FULL_DURING_VARIATIONS,
        SAME,
        {"checks": ("variations",)},
    ),
    "problem_constant": ("pass", problem("x * 0 + 1"), SAME, {"checks": ("audit",)}),
    "problem_ignores_parameter": (
        "pass",
        problem(members=layer("unused", "torch.nn.Linear(2, 2)")),
        SAME,
        {"checks": ("audit",)},
    ),
    "no_float64": ("incorrect", problem("x @ torch.eye(size).float()"), solution_source("return -x"), {}),
    "rotated_inputs": (
        "pass",
        problem(inputs="__import__('time').sleep(0.01) or [torch.randn(size)]"),
        SAME,
        {},
    ),
    "missing_tool": ("not_run", problem(), "import helion.no_such_module", {}),
    "no_output": ("problem_error", problem("None"), SAME, {}),
}


@pytest.mark.parametrize("code", PROVOKED)
def test_a_verdict_has_the_finding(verdict, code):
    status, reference, solution, policy = PROVOKED[code]
    result = verdict(solution, reference, **policy)
    assert (result.status, code in codes(result)) == (status, True), result.findings


def test_a_reference_that_cannot_be_compiled_is_still_timed_in_eager_mode(verdict):
    reference = problem(members="    def compile(self):\n        raise RuntimeError('unsupported')\n")
    result = verdict(SAME, reference, Options("cpu", against_compile=True))
    assert (result.timing.against, "compile_rival_failed" in codes(result)) == ({}, True)


@pytest.mark.parametrize(("always", "status"), [(False, "pass"), (True, "incorrect")])
def test_a_convolution_is_checked_again_without_tf32(verdict, monkeypatch, always, status):
    monkeypatch.setattr(CpuTarget, "has_tf32", True)
    convolution = "torch.conv1d(x[None, None], torch.ones(1, 1, 3))"
    error = f"3e-4 * ({always} or torch.backends.cudnn.allow_tf32)"
    result = verdict(solution_source(f"return {convolution} * (1 + {error})"), problem(convolution))
    assert (result.status, "tf32_convolutions" in codes(result)) == (status, not always)


@pytest.mark.parametrize(
    ("reasons", "processes", "expected"), [(0x1, 3, []), (0x4, 3, ["throttled"]), (0, 5, ["gpu_shared"])]
)
def test_what_nvml_reports_becomes_a_note(monkeypatch, reasons, processes, expected):
    answers = {
        "nvmlInit": None,
        "nvmlDeviceGetHandleByUUID": object(),
        "nvmlDeviceGetCurrentClocksThrottleReasons": reasons,
        "nvmlDeviceGetClockInfo": 1200,
        "nvmlDeviceGetComputeRunningProcesses": [None] * processes,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    CudaTarget("GPU", 0, 0, "GPU-0").report_conditions(result := Result(), own_processes=3)
    assert codes(result) == expected


@pytest.mark.gpu
def test_another_user_of_the_gpu_is_noted(verdict):
    script = "import torch; torch.ones(1, device='cuda'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        result = verdict(SAME, options=Options("cuda"))
        other.communicate(b"\n")
    assert "gpu_shared" in codes(result)


@pytest.mark.gpu
def test_a_call_that_launches_nothing_is_not_profiled(verdict):
    result = verdict(SAME, problem("x.view(8, 8)"), Options("cuda"))
    assert (result.custom_kernels.ran, "not_profiled" in codes(result)) == (None, True)


def test_a_batch_records_the_entries_that_it_cannot_judge(write, tmp_path):
    write("problems/good.py", DOUBLING)
    write("problems/broken.py", "def broken(:")
    lines = [
        {"problem": "broken", "code": SAME},
        {"problem": "good", "code": "#" * (2 << 20)},
        {"code": SAME},
    ]
    source = write("run.jsonl", "\n".join(map(json.dumps, lines)))
    plan, results = Plan(Settings(source, tmp_path / "problems", BRIEF, Options("cpu"))), []
    assert list(plan.tasks(ResultStore(tmp_path), lambda result, _: results.append(result))) == []
    assert [(each.status, codes(each)) for each in results] == [
        ("not_run", ["unreadable"]),
        ("problem_error", ["bad_problem"]),
        ("compile_error", ["resource_limit"]),
    ]


def test_a_failed_generation_counts_against_the_model(runtime, write, tmp_path):
    write("problems/good.py", DOUBLING)
    lines = [{"problem": "good", **each} for each in ({"code": SAME}, {"code": None}, {"code": " "}, {})]
    source, summary = write("run.jsonl", "\n".join(map(json.dumps, lines))), Summary()
    plan = Plan(Settings(source, tmp_path / "problems", BRIEF, Options("cpu")))
    for task in plan.tasks(ResultStore(tmp_path), summary.add):
        plan.finish(task, judge(runtime, task.job))
    assert (summary.statuses, summary.as_dict()["pass_at_k"]["1"]) == ({"pass": 1, "compile_error": 3}, 0.25)


def test_a_result_that_cannot_be_saved_is_still_printed():
    printed = []
    statuses = save_and_print(
        stored_result(), Path("/dev/null/out"), lambda result, _: printed.append(result)
    )
    assert (statuses, codes(printed[0])) == (["pass", "harness_error"], ["not_saved"])


def test_a_leaderboard_needs_a_verdict(tmp_path):
    with pytest.raises(EvaluationError) as raised:
        LEADERBOARD.run(argparse.Namespace(folders=[tmp_path], html=None))
    assert raised.value.finding.code == "no_results"


@pytest.mark.slow
def test_a_judge_that_dies_costs_one_result():
    def job(source):
        return Job(problem_from_text(source, Path("p.py")), solution_from_text(SAME), BRIEF, Options("cpu"))

    with contextlib.closing(JudgeProcess()) as judge:
        result = judge.evaluate(job(problem(inputs="__import__('os').abort()")))
        assert (result.status, codes(result)) == ("harness_error", ["internal_error"])
        assert "killed by signal 6" in result.findings[0].message
        assert judge.evaluate(job(DOUBLING)).status == "pass"


def test_every_code_is_expected_by_some_test():
    paths = [*ROOT.glob("tests/**/test_*.py"), *ROOT.glob("tests/gallery/solutions/*.py")]
    strings = re.findall(r'"([a-z0-9_ -]+)"', "\n".join(path.read_text() for path in paths))
    assert set(Code) - {word for text in strings for word in text.split()} == set()


def test_an_output_that_cannot_be_compared_is_the_problems_fault(verdict):
    result = verdict(SAME, problem("x * 2, {1, 2}"))
    assert (result.status, "output[1] is a set" in result.findings[0].message) == ("problem_error", True)


@pytest.mark.parametrize(("output", "precision"), [("x * 2", "fp16"), ("x @ (2 * torch.eye(size))", "tf32")])
def test_tf32_is_suggested_only_where_there_are_products(verdict, output, precision):
    result = verdict(solution_source("return x * 2.0008"), problem(output))
    assert result.findings[0].message.endswith(f"--precision {precision}.")


def test_a_dicts_order_doesnt_matter_at_any_size(verdict):
    source = solution_source("return {'sum': x.sum(), 'twice': x + x}")
    result = verdict(source, problem("{'twice': x * 2, 'sum': x.sum()}").replace("size = 64", "size = 2048"))
    assert result.status == "pass", result.findings
