"""Whose fault it is when the device's memory runs out. The CPU stands in for a device."""

from unittest import mock

import psutil
import pytest
from conftest import codes, running_names, solution_source

from harness.clients.worker import WorkerClient
from harness.targets.cpu import CpuTarget
from harness.trials import memory
from harness.worker.protocol import RaisedException, Start

RUNS_OUT = """with open("/proc/self/comm", "w") as file:
    file.write("hungry")
raise torch.OutOfMemoryError("CUDA out of memory")"""


@pytest.mark.parametrize(
    ("forward", "free_without_it", "status", "code"),
    [
        (RUNS_OUT, 0.9, "runtime_error", "out_of_memory"),
        (RUNS_OUT, 0.1, "not_run", "out_of_memory"),
        ("1 / 0", 0.1, "runtime_error", "exception"),
    ],
    ids=["its own", "others'", "another fault"],
)
def test_a_solution_is_not_blamed_for_memory_that_others_hold(
    verdict, monkeypatch, forward, free_without_it, status, code
):
    def free_share(_):
        is_running = "hungry" in running_names(psutil.Process().children(recursive=True))
        return 0.0 if is_running else free_without_it

    monkeypatch.setattr(CpuTarget, "free_memory_share", free_share)
    if status == "not_run":
        monkeypatch.setattr(memory, "_FREEING_SECONDS", 0.1)
    result = verdict(solution_source(forward))
    assert (result.status, codes(result)[0]) == (status, code), result.findings


@pytest.mark.parametrize(
    ("message", "status"), [("CUDA error: out of memory", "not_run"), ("unknown error", "harness_error")]
)
def test_a_worker_that_finds_the_device_full_is_no_fault_of_the_harness(message, status):
    raised = RaisedException("AcceleratorError", message, [], False, False, None)
    worker = WorkerClient(mock.Mock(), is_reference=False, timeout=1)
    assert worker._exception_error(mock.Mock(spec=Start), raised).status == status
