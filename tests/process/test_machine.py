"""Containers' limits, GPUs that are divided or restricted, and a run that is suspended."""

import contextlib
import ctypes
import dataclasses
import math
import signal
import subprocess
import sys

import psutil
import pytest
from conftest import ROOT, SOURCES, codes, solution_source

from harness import targets
from harness.cli import doctor
from harness.errors import JudgeUnavailableError
from harness.process import resources
from harness.process.locks import RWLock
from harness.rewards.placement import free_device
from harness.scheduling.local_pool import divide_cores
from harness.spec.job import Options
from harness.targets import cuda_driver
from harness.targets.cuda import CudaTarget

V2, V1 = "cgroup2 cgroup2 rw", "cgroup cgroup rw,cpu,cpuacct,memory"


@pytest.mark.parametrize(
    ("membership", "root", "kind", "files", "cpus", "memory"),
    [
        ("0::/", "/", V2, {"cpu.max": "max 100000", "memory.max": "max"}, math.inf, math.inf),
        ("0::/a/b", "/", V2, {"a/cpu.max": "300 100", "a/b/cpu.max": "800 100", "a/b/memory.max": "9"}, 3, 9),
        ("0::/a/b", "/", V2, {"a/memory.high": "5", "a/b/memory.max": "9"}, math.inf, 5),
        (
            "3:cpu,cpuacct,memory:/docker/x/job",
            "/docker/x",
            V1,
            {"cpu.cfs_quota_us": "150", "cpu.cfs_period_us": "100", "job/memory.limit_in_bytes": "7"},
            1.5,
            7,
        ),
        (
            "3:cpu,cpuacct,memory:/",
            "/",
            V1,
            {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "9"},
            math.inf,
            math.inf,
        ),
    ],
)
def test_the_tightest_cgroup_binds(write, tmp_path, membership, root, kind, files, cpus, memory):
    write("proc/cgroup", membership)
    write("proc/mountinfo", f"30 25 0:26 {root} {tmp_path}/fs rw shared:4 - {kind}")
    for name, text in files.items():
        write(f"fs/{name}", text)
    process = tmp_path / "proc"
    assert (resources.cgroup_cpus(process), resources.cgroup_memory_bytes(process)) == (cpus, memory)


def test_a_small_quota_on_a_large_host_sets_no_cores_aside():
    assert divide_cores(range(64), 1, quota=2) == ([[]], [])


@pytest.fixture(scope="module")
def fake_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "libfake.so"
    source = SOURCES / "fake_driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", source, "-o", library], check=True)
    return ctypes.PyDLL(library)


@pytest.fixture
def fake_gpu(fake_library, monkeypatch):
    def install(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"FAKE_{name}", str(value))
        monkeypatch.setattr(cuda_driver, "library", lambda: fake_library)
        CudaTarget.discover.cache_clear()

    yield install
    CudaTarget.discover.cache_clear()


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"MODE": 3}, "exclusive-process"), ({"MODE": 2}, "prohibits"), ({"VMM": 0}, "vGPU")],
)
def test_a_gpu_that_cannot_be_used_is_explained_and_blames_no_solution(verdict, fake_gpu, settings, words):
    fake_gpu(**settings)
    result = verdict(solution_source(), options=Options("cuda"))
    assert (result.status, codes(result), words in result.findings[0].message) == (
        "not_run",
        ["no_gpu"],
        True,
    )
    assert [row.state for row in doctor._devices() if words in row.detail] == ["limited"]


def test_exclusive_mode_works_under_mps(fake_gpu):
    fake_gpu(MODE=3, MPS=1)
    assert CudaTarget.discover()[0].obstacle() is None


@pytest.mark.parametrize(("is_slice", "start"), [(1, "MIG-22222222-"), (0, "GPU-11111111-")])
def test_a_worker_is_shown_its_own_mig_slice(fake_gpu, is_slice, start):
    fake_gpu(MIG=is_slice)
    assert CudaTarget.discover()[0].for_worker()[1]["CUDA_VISIBLE_DEVICES"].startswith(start)


def test_a_worker_gets_one_copy_queue_unless_the_user_asks_for_more(fake_gpu, monkeypatch):
    fake_gpu()
    (gpu,), name = CudaTarget.discover(), "CUDA_DEVICE_MAX_COPY_CONNECTIONS"
    monkeypatch.delenv(name, raising=False)
    assert gpu.for_worker()[1][name] == "1"
    monkeypatch.setenv(name, "4")
    assert gpu.for_worker()[1][name] == "4"


def test_a_cuda_12_torch_is_not_sent_to_pip_for_nvcc(runtime):
    toolchain = dataclasses.replace(runtime.toolchain, torch_cuda="12.8", cuda_home=None)
    assert "cuda-nvcc-impl cuda-cudart-dev cuda-version=12.8" in toolchain.missing_tool(with_cuda=True)


def test_doctor_says_why_a_driver_offers_no_gpu(fake_gpu):
    fake_gpu(INIT=100)
    assert "MIG mode needs a slice" in list(doctor._devices())[-1].detail


HOLDS_A_DEVICE = """
from harness.process import flocks, locks
flocks.release_while_suspended()
locks.RWLock.for_device("suspended").acquire_exclusive()
while True:
    print(flush=True)
    input()
"""


def test_a_suspended_run_gives_up_its_locks_and_takes_them_again(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_HARNESS_LOCKS", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        psutil.Popen([sys.executable, "-c", HOLDS_A_DEVICE], cwd=ROOT, **pipes) as other,
        contextlib.closing(RWLock.for_device("suspended")) as lock,
        contextlib.ExitStack() as cleanup,
    ):
        cleanup.callback(other.kill)
        other.stdout.readline()
        held = [lock.is_held_by_others()]
        other.send_signal(signal.SIGTSTP)
        while other.status() != psutil.STATUS_STOPPED:
            continue
        held.append(lock.is_held_by_others())
        other.resume()
        other.stdin.write(b"\n")
        other.stdout.readline()
        assert [*held, lock.is_held_by_others()] == [True, False, True]


@pytest.mark.parametrize(
    ("asked", "own", "trainers", "indices"),
    [
        ("auto", 0b0001, 0, [1, 2, 3]),
        ("cuda", 0b0100, 2, [3]),
        ("cuda:0", 0b1111, 4, [0]),
        ("auto", 0b1000, 3, None),
    ],
)
def test_a_trainers_judge_takes_only_free_gpus(fake_gpu, monkeypatch, caplog, asked, own, trainers, indices):
    fake_gpu(COUNT=4, OPEN=own)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(trainers))
    with contextlib.nullcontext() if indices else pytest.raises(JudgeUnavailableError, match="Leave one"):
        assert [each.index for each in targets.find_all(free_device.__wrapped__(asked))] == indices
    assert ("shares cuda:0" in caplog.text) == (asked == "cuda:0")
