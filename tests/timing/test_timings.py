"""Timing every case, the backward pass, other solutions and the device's own clock."""

import dataclasses
import io
import json
import subprocess
from types import SimpleNamespace

import pytest
from conftest import BRIEF, BRIEF_FLAGS, BRIEF_YAML, DOUBLING, codes, run, solution_source, stored_result
from rich.console import Console

from harness import targets
from harness.errors import UsageError
from harness.report.terminal import show_result
from harness.results.schema import DeviceTiming, Launch, SideTiming
from harness.results.scores import credited, reward
from harness.results.storage import parse_result
from harness.spec.formats import load_problem
from harness.spec.job import Options
from harness.spec.solution import solution_from_text
from harness.targets.base import Trace
from harness.targets.cpu import CpuTarget
from harness.timing import measure, noise, rates
from harness.timing.sampling import Sampler
from harness.trials.session import ReferenceSession

TIMING = dataclasses.replace(BRIEF.timing, min_rounds=10)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SLEEPING = DOUBLING.replace("return x * 2", "__import__('time').sleep(0.01)\n        return x * 2")
SLOW_BACKWARD = """
import time
class Double(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x + x)
    backward = staticmethod(lambda context, gradient: time.sleep(0.03) or gradient * {})
"""


def sleeping(seconds, answer="x + x"):
    return solution_source(f"time.sleep({seconds})\nreturn {answer}", "import time")


def shown(result):
    console = Console(file=io.StringIO(), width=200)
    show_result(console, result)
    return console.file.getvalue()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("by_policy", [False, True])
def test_every_case_of_a_grid_is_timed(verdict, write, by_policy, device):
    write("p/problem.yaml", "grid: {size: [8, 4096]}")
    source = sleeping("0.04 * (len(x) > 64)")
    timing = dataclasses.replace(TIMING, cases="all" if by_policy else "main")
    options = Options(device, case=None if by_policy else "all")
    result = verdict(source, write("p/model.py", SLEEPING), options, timing=timing)
    verdicts = [(each.case, each.input_bytes, each.verdict) for each in result.timings]
    assert verdicts == [("main", 256, "faster"), ("size=8", 32, "faster"), ("size=4096", 16384, "slower")]
    assert result.timing == result.timings[0]
    assert parse_result(result.to_json()).timings == result.timings
    plot = [line for line in shown(result).splitlines() if "|" in line]
    assert [line.index("S") < line.index("R") for line in plot] == [True, True, False]
    assert "geometric mean of the 3 forward passes" in shown(result)


@pytest.mark.parametrize(
    ("grid", "words"), [("{size: []}", "0 cases"), ("{sise: [1]}", "size"), ("{size: 3}", "a list")]
)
def test_a_bad_grid_is_explained(write, grid, words):
    write("p/problem.yaml", f"grid: {grid}")
    with pytest.raises(UsageError, match=words):
        load_problem(write("p/model.py", DOUBLING))


@pytest.mark.parametrize("device", DEVICES)
def test_a_slow_backward_pass_is_called_slower(verdict, device):
    source = solution_source("return Double.apply(x)", SLOW_BACKWARD.format(2))
    result = verdict(source, SLEEPING, Options(device, backward=True), timing=TIMING)
    assert [(each.phase, each.verdict) for each in result.timings] == [
        ("forward", "faster"),
        ("backward", "slower"),
    ]
    reference = result.timings[1].reference
    assert reference.forward_ms > 10 > reference.median_ms


def test_gradients_that_turn_wrong_during_timing_fail(verdict):
    top = "calls = []" + SLOW_BACKWARD.format("(2 if calls.append(1) or len(calls) < 3 else 3)")
    result = verdict(solution_source("return Double.apply(x)", top), options=Options("cpu", backward=True))
    assert (result.status, codes(result)[0], result.timings) == ("incorrect", "gradient_mismatch", [])


@pytest.mark.parametrize("device", DEVICES)
def test_other_solutions_are_timed_and_their_failures_are_their_own(verdict, device):
    dying = solution_source(
        "calls.append(1)\nlen(calls) > 9 and os._exit(1)\nreturn x + x", "import os\ncalls = []"
    )
    texts = {"slow": sleeping(0.04), "wrong": sleeping(0, "x"), "broken": "1 / 0", "dying": dying}
    against = {name: solution_from_text(text) for name, text in texts.items()}
    result = verdict(sleeping(0.01), options=Options(device, against=against), timing=TIMING)
    assert result.status == "pass"
    assert {name: each.verdict for name, each in result.timing.against.items()} == {
        "slow": "faster",
        "wrong": "slower",
    }
    warnings = [(each.code, each.message.split()[0]) for each in result.findings if "baseline" in each.code]
    assert warnings == [
        ("baseline_differs", "wrong"),
        ("baseline_failed", "broken"),
        ("baseline_failed", "dying"),
    ]


def test_a_baseline_is_given_the_weights_that_seeding_left_unequal(verdict):
    def model(name, weight):
        init = f"    def __init__(self):\n        super().__init__(); self.w = torch.nn.Parameter({weight})\n"
        return DOUBLING.replace("Model(torch.nn.Module):\n", f"{name}(torch.nn.Module):\n{init}").replace(
            "x * 2", "x * self.w"
        )

    unset = model("ModelNew", "torch.zeros(size)")
    against = {"right": solution_from_text(unset), "wrong": solution_from_text(unset.replace("x * ", "x + "))}
    result = verdict(unset, model("Model", "torch.randn(size)"), Options("cpu", against=against))
    assert result.timing.against.keys() == {"right", "wrong"}
    assert [each.message.split()[0] for each in result.findings if "baseline" in each.code] == ["wrong"]


@pytest.mark.slow
def test_the_gate_compares_with_a_git_ref(write, tmp_path):
    def gate(ref="HEAD"):
        done = run(tmp_path, "gate", "--against", ref, "--json", *BRIEF_FLAGS)
        return done.returncode, done.stdout and [each["code"] for each in json.loads(done.stdout)["findings"]]

    write("brief.yaml", BRIEF_YAML.replace("min_rounds: 3", "min_rounds: 10"))
    write("problems/p/model.py", DOUBLING)
    write(
        "problems/p/model_new.py",
        sleeping("PAUSE").replace("import time", "import time\nfrom pauses import PAUSE"),
    )
    write("pauses.py", "PAUSE = 0.02")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
    subprocess.run(commit, shell=True, cwd=tmp_path, check=True)
    assert gate()[0] == 0
    write("pauses.py", "PAUSE = 0.040")
    status, found = gate()
    assert (status, found[0]) == (1, "slowdown")
    assert gate("no-such-ref") == (2, "")


def test_a_policy_can_reward_by_the_devices_clock(verdict, monkeypatch):
    # Only a GPU has one otherwise.
    monkeypatch.setattr(CpuTarget, "has_own_clock", True)
    result = verdict(sleeping(0), SLEEPING, timing=dataclasses.replace(TIMING, clock="device"))
    device = result.timing.device
    assert (device.verdict, result.timing.headline) == ("faster", device)
    assert device.solution.samples_ms != result.timing.solution.samples_ms
    result.custom_kernels.ran = True
    assert reward(result) == 1 + credited(device.speedup, device.interval)
    assert "the reference on the GPU" in shown(result).splitlines()[1]


def test_the_clocks_overhead_is_subtracted_after_the_last_timing(verdict, monkeypatch):
    steps, sample = [], Sampler.sample
    monkeypatch.setattr(CpuTarget, "has_own_clock", True)
    monkeypatch.setattr(Sampler, "sample", lambda self: steps.append("timed") or sample(self))
    monkeypatch.setattr(ReferenceSession, "clock_overhead_ms", lambda _: steps.append("profiled") or 1e4)
    result = verdict(sleeping(0), options=Options("cpu", backward=True))
    assert steps == ["timed", "timed", "profiled"]
    assert [each.device.solution.median_ms for each in result.timings] == [5e-4] * 2


@pytest.mark.parametrize(("stream", "code"), [(7, "host_bound"), (13, "no_device_time")])
def test_the_devices_time_is_held_against_the_trace(stream, code):
    traces = [Trace([Launch("k", 0, 0.1, each)], 0.1, 0.1, 0) for each in (7, stream)]
    pair = SimpleNamespace(result=stored_result(), traces=traces)
    timing, side = pair.result.timing, SideTiming(0.01, [0.01], None)
    timing.device, pair.result.timings = DeviceTiming(1, (1, 1), "tie", side, side), [timing]
    measure.add_traces(pair, timing)
    assert (codes(pair.result), bool(timing.device)) == ([code], code == "host_bound")


@pytest.mark.gpu
def test_a_kernel_behind_slow_python_keeps_its_time_on_the_gpu(verdict):
    result = verdict(sleeping(0.0005), options=Options("cuda"), timing=TIMING)
    assert "host_bound" in codes(result)
    assert result.timing.device.solution.median_ms < result.timing.solution.median_ms / 10


@pytest.mark.gpu
def test_the_gpus_clock_is_checked_against_the_profiler(verdict):
    spinning = solution_source("torch.cuda._sleep(10_000)\nreturn x")
    problem = DOUBLING.replace("return x * 2", "return x")
    timing = verdict(spinning, problem, options=Options("cuda"), timing=TIMING).timing
    assert timing.device.solution.median_ms == pytest.approx(timing.solution.device_ms, abs=7e-4)


@pytest.mark.parametrize(
    ("spread", "cores", "words"), [(1.01, 99, None), (3, 99, "cores busy"), (3, 0, "only 6 rounds")]
)
def test_noise_is_named(spread, cores, words):
    result = stored_result(speedup=1.3, width=0.5)
    result.timings = [result.timing]
    result.timing.solution.samples_ms = result.timing.reference.samples_ms = [1, spread] * 3
    result.timing.noise = noise.cause(result.timing, cores)
    noise.report(result)
    assert [each.code for each in result.findings] == ["too_noisy"] * bool(words)
    assert (words or "Too close to tell") in shown(result)
    assert ("Too noisy to tell" in shown(result)) == bool(words)


@pytest.mark.parametrize(
    ("forward", "further", "moved"),
    [
        ("x * 2", "", 2 * 256),
        ("x[torch.arange(4)] * 2", "", 2 * 16),
        ("x[:8] * 2", "", 2 * 32),
        ("x * 2", "def get_work(): return {'bytes_moved': size}", 64),
    ],
)
def test_only_the_bytes_that_are_touched_count(verdict, forward, further, moved):
    result = verdict(solution_source(f"return {forward}"), DOUBLING.replace("x * 2", forward) + further)
    assert result.timing.bytes_moved == moved


def test_a_ceiling_that_was_stored_on_a_busy_device_is_measured_again(monkeypatch, tmp_path):
    monkeypatch.setenv("KERNEL_HARNESS_CACHE", str(tmp_path))
    seconds = iter([2.0, 1.0])
    monkeypatch.setattr(rates, "_best_seconds", lambda *_: next(seconds))
    busy = rates._peak_bandwidth_gb_s(targets.cpu(), 0)
    assert rates._peak_bandwidth_gb_s(targets.cpu(), busy) == busy
    assert [rates._peak_bandwidth_gb_s(targets.cpu(), each) for each in (100 * busy, 0)] == [2 * busy] * 2
