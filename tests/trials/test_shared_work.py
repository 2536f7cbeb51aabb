"""The candidates of a batch share the reference's work, and get the verdicts that they would get alone."""

import contextlib
import dataclasses

import pytest
import torch
from conftest import BRIEF, judge, solution_source

from harness import Evaluator
from harness.clients.worker import WorkerClient
from harness.pipeline.judge import Judge
from harness.process.leases import JudgeSlot
from harness.spec.formats import load_problem
from harness.spec.job import Job, Options
from harness.spec.policy import Policy
from harness.spec.solution import solution_from_text
from harness.targets.cpu import CpuTarget
from harness.trials.inputs import InputSource
from harness.trials.memory import DeviceMemory
from harness.trials.shared import SharedWork
from harness.worker.protocol import Run, RunCopy
from harness.worker.tensors import Inputs

POLICY = Policy(timing=BRIEF.timing, probes="none")
MODEL = """
import torch
class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(300))
        self.count = 0
        {init}
    def forward(self, x):
        {forward}
def get_inputs():
    return [torch.randn(300)]
"""
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def jobs(write, reference, solutions, init="pass", device="cpu", policy=POLICY):
    problem = load_problem(write("p.py", MODEL.format(name="Model", init=init, forward=reference)))
    texts = (MODEL.format(name="ModelNew", init=init, forward=each) for each in solutions)
    return [Job(problem, solution_from_text(each), policy, Options(device, seed=7), True) for each in texts]


@pytest.fixture
def shared(runtime):
    with contextlib.closing(Judge(runtime, JudgeSlot())) as made:
        yield made


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_a_later_candidate_costs_no_draw_or_call_outside_its_timing(shared, write, monkeypatch, device):
    # The softmax of these is inexact enough to need the float64 copy.
    exact = "return (x.double() * self.weight + 1e4).softmax(0).float()"
    batch = jobs(write, "return (x * self.weight + 1e4).softmax(0)", [exact] * 2, device=device)
    post, draw, calls, seeds = WorkerClient.post, InputSource.draw, [], []

    def counted_post(worker, request, *rest):
        if worker.is_reference and isinstance(request, Run | RunCopy) and shared._session.seeds.are_repeated:
            calls[-1].append(isinstance(request, RunCopy) and request.options.float64)
        return post(worker, request, *rest)

    monkeypatch.setattr(WorkerClient, "post", counted_post)
    monkeypatch.setattr(InputSource, "draw", lambda source, seed: seeds[-1].add(seed) or draw(source, seed))
    for job in batch:
        calls.append([]), seeds.append(set())
        assert shared.evaluate(job).status == "pass"
    assert len(calls[0]) > 20 and any(calls[0])
    assert calls[1] == []
    # The second drew only its timed inputs, and the first was given none of those.
    assert seeds[1] and not seeds[0] & seeds[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("init", "forward"),
    [
        ("pass", "return x * self.weight"),
        ("pass", "return x.mul_(self.weight)"),
        ("pass", "return torch.dropout(x, 0.5, self.training) * self.weight"),
        ("self.norm = torch.nn.BatchNorm1d(3)", "return self.norm(x.view(100, 3))"),
        ("self.register_buffer('sum', torch.zeros(300))", "self.sum.data.add_(x); return self.sum + x"),
        ("pass", "self.count += 1; return x * self.weight * self.count"),
    ],
)
def test_each_status_is_that_of_the_solution_judged_alone(shared, runtime, write, init, forward):
    wrong = f"return 1.1 * ({forward.partition('return ')[2]})"
    batch = jobs(write, forward, [wrong, forward, "return x", forward], init)
    together = [shared.evaluate(job) for job in batch]
    assert [each.status for each in together] == ["incorrect", "pass"] * 2
    alone = judge(runtime, dataclasses.replace(batch[2], shares_seed=False))
    assert together[2].findings == alone.findings


def test_weights_are_made_once_for_a_seed(shared, write):
    batch = jobs(write, "return x * self.weight", ["return x"] * 2, "print('constructed')", policy=BRIEF)
    batch.append(dataclasses.replace(batch[0], options=Options("cpu", seed=8)))
    counts = []
    for job in batch:
        assert shared.evaluate(job).status == "incorrect"
        counts.append(shared._session.client.worker.child.output().count("constructed"))
    assert counts == [1, 1, 2]


@pytest.mark.parametrize(("device_bytes", "is_released"), [(1 << 30, False), (1 << 14, True)])
def test_a_crowded_device_costs_only_a_large_problem_its_shared_work(
    shared, write, monkeypatch, device_bytes, is_released
):
    readings, releases = [], []
    monkeypatch.setattr(CpuTarget, "memory_bytes", lambda _: device_bytes)
    monkeypatch.setattr(CpuTarget, "memory_in_use", lambda _: readings.append(1) or 0.5)
    monkeypatch.setattr(DeviceMemory, "release", lambda _: releases.append(1))
    untimed = dataclasses.replace(POLICY, timing=dataclasses.replace(POLICY.timing, enabled=False))
    (job,) = jobs(write, "return x * self.weight", ["return self.weight * x"], policy=untimed)
    assert shared.evaluate(job).status == "pass"
    assert (bool(releases), len(readings) > 1) == (is_released, is_released)


@pytest.mark.gpu
def test_a_solution_that_fills_the_gpu_counts_as_large_on_small_inputs(shared, write, monkeypatch):
    releases, release = [], DeviceMemory.release
    monkeypatch.setattr(DeviceMemory, "release", lambda it: releases.append(release(it)))
    half = "torch.empty(torch.cuda.get_device_properties(0).total_memory // 2, dtype=torch.uint8, device=0)"
    policy = dataclasses.replace(BRIEF, timing=dataclasses.replace(BRIEF.timing, enabled=False))
    modest, hungry = jobs(
        write, "return x * 2", ["return x + x", f"{half}; return x + x"], "", "cuda", policy
    )
    assert (shared.evaluate(modest).status, bool(releases)) == ("pass", False)
    assert (shared.evaluate(hungry).status, bool(releases)) == ("pass", True)


def test_the_store_keeps_within_its_budget():
    store, drawn = SharedWork(1000), []

    def draw():
        drawn.append(1)
        return Inputs((), [torch.zeros(100)])

    for key in "abcabc":
        store.inputs(key, draw)
    assert len(drawn) == 4


@pytest.mark.slow
def test_only_solutions_that_are_sent_together_share_a_seed(write):
    pair = (write("q.py", MODEL.format(name="Model", init="pass", forward="return x + x")), solution_source())
    with Evaluator(BRIEF, "cpu") as evaluator:
        seeds = [{each.seed for each in evaluator.evaluate_many([pair] * 2)} for _ in range(2)]
    assert [len(each) for each in seeds] == [1, 1]
    assert seeds[0] != seeds[1]


def test_a_reference_gives_large_buffers_back_and_keeps_its_worker(shared, write, monkeypatch):
    monkeypatch.setattr("harness.pipeline.evaluate._MAX_KEPT_BYTES", 0)
    workers = set()
    for job in jobs(write, "return x * self.weight", ["return x", "return -x"], policy=BRIEF):
        assert shared.evaluate(job).findings[0].code == "value_mismatch"
        assert shared._session.buffer_bytes == 0
        workers.add(shared._session.client.worker.child.pid)
    assert len(workers) == 1
