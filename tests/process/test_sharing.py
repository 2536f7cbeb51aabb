"""Judges that share a device."""

import contextlib
import dataclasses
import math
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest
from conftest import BRIEF, DOUBLING, ROOT, SCALING, codes, judge, running_names, solution_source

from harness.pipeline.compile import compile_solution
from harness.process import locks
from harness.process.channel import shared_memory
from harness.process.leases import JudgeSlot
from harness.scheduling.judge_process import JudgeProcess
from harness.scheduling.local_pool import MAX_JUDGES_PER_GPU, LocalPool
from harness.scheduling.memory import MemoryEstimator
from harness.scheduling.scheduler import Scheduler
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import CompileJob, Job, Options

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("sharing")]
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
# With no time to warm up, two calls are checks, one is the warm-up, and the next is timed.
COUNTED = dataclasses.replace(BRIEF, timing=dataclasses.replace(BRIEF.timing, warmup_seconds=1e-9))
TIMED_CALL = 4
# It takes about six seconds.
LONG_KERNEL = "if x.is_cuda and not calls: torch.cuda._sleep(12 * 10**9)\n"
HOLDING = """
import signal, time
calls = []

def hold(name):
    released = []
    signal.signal(signal.SIGUSR1, lambda *_: released.append(True))
    with open("/proc/self/comm", "w") as file:
        file.write(name)
    while not released:
        time.sleep(0.01)
"""


def holding_in_call(number, name):
    return f"calls.append(1)\nif len(calls) == {number}: hold({name!r})\nreturn x + x"


def holding_process(name, judged):
    while not judged.done():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.name() == name:
                    return process
        time.sleep(0.02)
    raise AssertionError(judged.result())


def never_built(mark):
    return SCALING.replace("* 2;", f"* 2; /* {mark} */")


@pytest.fixture
def job(write):
    def make(name, forward="return x + x", top="", problem=DOUBLING, device="cpu", **policy):
        return Job(
            load_problem(write(f"{name}/problem.py", problem)),
            load_solution(write(f"{name}/solution.py", solution_source(forward, top))),
            dataclasses.replace(COUNTED, **policy),
            Options(device),
        )

    return make


@pytest.fixture(scope="module", autouse=True)
def own_locks(tmp_path_factory):
    """These tests keep one judge in a call while they start another.

    If a third process waited for the device meanwhile, the second would queue until the first timed out.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNEL_HARNESS_LOCKS", str(tmp_path_factory.mktemp("locks")))
        yield


@pytest.fixture(scope="module", params=DEVICES)
def pair(request):
    """A device's name, and two judge processes that share it."""
    activity_file = shared_memory(2)
    slots = [JudgeSlot(number, 2, activity_file, [min(os.sched_getaffinity(0))]) for number in range(2)]
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, activity_file)
        judges = [stack.enter_context(contextlib.closing(JudgeProcess((), slot))) for slot in slots]
        for process in judges:
            process.start()
        yield request.param, judges


@pytest.fixture
def start(pair, job):
    """A function that starts an evaluation on one of the two judges."""
    device, judges = pair
    with ThreadPoolExecutor(2) as pool:
        yield lambda slot, forward, top=HOLDING, **policy: pool.submit(
            judges[slot].evaluate, job(str(slot), forward, top, device=device, **policy)
        )


def test_checks_overlap_and_a_timing_waits_for_a_running_model(start):
    slow = start(0, LONG_KERNEL + holding_in_call(1, "running"))
    running = holding_process("running", slow)
    quick = start(1, holding_in_call(2, "checking"))
    holding_process("checking", quick).send_signal(signal.SIGUSR1)
    with pytest.raises(TimeoutError):
        quick.result(timeout=2)
    running.send_signal(signal.SIGUSR1)
    assert (slow.result().status, quick.result().status) == ("pass", "pass")
    assert quick.result().stages["waiting"] > 0 < quick.result().stages["alone"]


def test_a_call_that_is_busy_on_the_host_holds_up_no_timing_on_a_gpu(pair, start):
    slow = start(0, holding_in_call(1, "busy"))
    running = holding_process("busy", slow)
    quick = start(1, "return x + x")
    is_timed_meanwhile = bool(wait([quick], timeout=2 if pair[0] == "cpu" else 20).done)
    running.send_signal(signal.SIGUSR1)
    assert (slow.result().status, quick.result().status) == ("pass", "pass")
    assert is_timed_meanwhile == (pair[0] != "cpu")


@pytest.mark.gpu
def test_a_kernel_that_hangs_is_set_aside_and_the_timing_goes_ahead(pair, job):
    device, judges = pair
    if device == "cpu":
        pytest.skip("A call on the host can't be told from a kernel there.")
    endless = "torch.cuda._sleep(10**12)\n" + holding_in_call(1, "hanging")
    hanging = dataclasses.replace(job("0", endless, HOLDING, device=device), patience=0.5)
    with ThreadPoolExecutor(1) as pool:
        hung = pool.submit(judges[0].evaluate, hanging)
        holding_process("hanging", hung)
        quick = judges[1].evaluate(job("1", device=device))
    assert (quick.status, hung.result().findings[0].code) == ("pass", "set_aside")
    assert quick.timing.solution.median_ms < 1


def test_spare_workers_stand_still_during_a_timing(pair, start):
    for slot in (0, 0, 1, 1):
        start(slot, "return x + x").result()
    timing = start(0, holding_in_call(TIMED_CALL, "timed"))
    timed = holding_process("timed", timing)
    judges = [psutil.Process(each.start().pid) for each in pair[1]]
    workers = [worker for each in judges for server in each.children() for worker in server.children()]
    running = [each for each in workers if each.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)]
    timed.send_signal(signal.SIGUSR1)
    # The other judge's reference has nothing to do.
    assert (len(workers) >= 7, len(running) <= 2, timing.result().status) == (True, True, "pass")


def test_a_timing_stops_an_import_whose_timeout_does_not_count_that(start):
    slow = start(0, "return x + x", f"{HOLDING}\nhold('importing')", timeout=4)
    importing = holding_process("importing", slow)
    quick = start(1, holding_in_call(TIMED_CALL, "timed"))
    timed = holding_process("timed", quick)
    found = importing.status(), timed.cpu_affinity()
    time.sleep(4)
    for process in (timed, importing):
        process.send_signal(signal.SIGUSR1)
    assert found == (psutil.STATUS_STOPPED, [min(os.sched_getaffinity(0))])
    assert (slow.result().status, quick.result().status) == ("pass", "pass")


def test_a_timing_stops_builds_whose_limits_do_not_count_that(start, runtime, job, tmp_path):
    runtime.builds.kit(print)
    unbuilt = job("unbuilt", "return ops.scale(x)", never_built(tmp_path))
    importing = job("importing", timeout=3)
    timing = start(0, holding_in_call(TIMED_CALL, "timed"))
    timed, said = holding_process("timed", timing), []
    with ThreadPoolExecutor(2) as pool:
        built = pool.submit(judge, runtime, unbuilt)
        ahead = pool.submit(
            compile_solution, runtime, CompileJob(importing.solution, None, importing.policy), said.append
        )
        while not (said[1:] or ahead.done()):
            time.sleep(0.05)
        time.sleep(2)
        ours = psutil.Process().children(recursive=True)
        stopped = sum(each.status() == psutil.STATUS_STOPPED for each in ours)
        ended = built.done(), ahead.done()
        timed.send_signal(signal.SIGUSR1)
    # The builder and the importer.
    assert (stopped >= 2, ended) == (True, (False, False))
    assert said[1:] == ["waiting for another run's timing to end"]
    assert (timing.result().status, built.result().status, codes(ahead.result())) == (
        "pass",
        "pass",
        ["no_build"],
    )
    assert built.result().build.seconds < built.result().stages["total"] - 2


def test_a_timed_call_may_wait_for_a_build_of_its_own(verdict, tmp_path):
    late = f"calls.append(1)\nif len(calls) == {TIMED_CALL}: exec({never_built(tmp_path)!r})"
    result = verdict(solution_source(f"{late}\nreturn x + x", "calls = []"), timing=COUNTED.timing)
    assert (result.status, result.build.count) == ("pass", 1)


ENDLESS_TIMINGS = """
import threading, time
from harness.process.locks import TimingLock

def time_for_ever():
    while True:
        (lock := TimingLock()).acquire()
        print(flush=True)
        time.sleep(0.3)
        lock.release()

for _ in range(3):
    threading.Thread(target=time_for_ever).start()
    time.sleep(0.1)
"""


def test_timings_that_overlap_for_ever_starve_no_build_and_no_build_starves_them(monkeypatch):
    monkeypatch.setattr(locks, "_MAX_BUILD_WAIT_SECONDS", 0.5)
    monkeypatch.setattr(locks, "_BUILD_TURN_SECONDS", 0.2)
    sent = []
    with (
        subprocess.Popen(
            [sys.executable, "-c", ENDLESS_TIMINGS], cwd=ROOT, stdout=subprocess.PIPE
        ) as timings,
        contextlib.closing(locks.BuildPauser(sent.append, print)) as pauser,
    ):
        timings.stdout.read(3)
        deadline = time.monotonic() + 30
        (watchdog := threading.Timer(30, timings.kill)).start()
        while sent.count(signal.SIGCONT) < 2 and time.monotonic() < deadline:
            pauser.pause_if_needed()
        outlived = timings.poll() is not None
        watchdog.cancel()
        timings.kill()
    assert (sent[0], sent.count(signal.SIGCONT), outlived) == (signal.SIGSTOP, 2, False)


def test_a_hang_is_over_before_the_next_timing(start):
    hanging = start(0, LONG_KERNEL + holding_in_call(1, "hanging"), timeout=2)
    hung = holding_process("hanging", hanging)
    other = start(1, holding_in_call(TIMED_CALL, "timed"))
    timed = holding_process("timed", other)
    survivors = running_names([hung])
    timed.send_signal(signal.SIGUSR1)
    assert (survivors, hanging.result().status, other.result().status) == ([], "timeout", "pass")


def test_a_judge_that_dies_while_it_times_holds_nobody_up(pair, start):
    dying = start(0, holding_in_call(TIMED_CALL, "timed"))
    holding_process("timed", dying)
    other = start(1, "return x + x")
    pair[1][0].close()
    assert other.result().status == "pass"


def test_a_judge_that_shares_its_device_gives_the_same_findings(runtime, job):
    task = job(
        "zeros", "return x - x", problem=DOUBLING.replace("x * 2", "x * 0"), checks=("audit", "replay")
    )
    alone, shared = (judge(runtime, task, slot) for slot in (None, JudgeSlot()))
    assert (shared.status, codes(shared)) == ("pass", codes(alone))
    assert "problem_zeros_pass" in codes(shared)


def test_what_a_full_device_hid_is_said_and_not_remembered(runtime, job, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_HARNESS_CACHE", str(tmp_path / "cache"))
    (full := tmp_path / "full").touch()
    forward = f"""if torch._C._len_torch_dispatch_stack() and __import__("os").path.exists({str(full)!r}):
            raise MemoryError
        return x[None] @ (2 * torch.eye(size))"""
    task = job("product", "return (x + x)[None]", problem=DOUBLING.replace("return x * 2", forward))
    crowded = judge(runtime, task, JudgeSlot())
    full.unlink()
    roomy = judge(runtime, task, JudgeSlot())
    assert (crowded.timing.flops, "memory_low" in codes(crowded)) == (None, True)
    assert (roomy.timing.flops, "memory_low" in codes(roomy)) == (2 * 64 * 64, False)


def test_memory_is_estimated_from_the_largest_tensor(runtime, job):
    def needed(name, forward):
        return estimator.bytes_for(job(name, problem=DOUBLING.replace("x * 2", forward)))

    estimator = MemoryEstimator(runtime)
    plain = needed("plain", "x * 2")
    assert needed("by_value", "x * x[0].item()") == needed("dies", "__import__('os').abort()") == math.inf
    # A terabyte on the way to one number.
    assert 2**40 < needed("wide", "x.repeat(2**32).sum()") - plain < 2**45
    assert needed("looping", "[x + x for _ in iter(int, 1)]") == plain


@pytest.mark.gpu
def test_a_neighbour_that_fills_the_gpu_fails_nobody(job):
    hog = "room = torch.empty(torch.cuda.mem_get_info()[0] - (4 << 30), dtype=torch.uint8, device='cuda')"
    modest = "torch.empty(8 << 30, dtype=torch.uint8, device='cuda')\nreturn x + x"
    with (
        Scheduler([local := LocalPool(judges_per_gpu=MAX_JUDGES_PER_GPU)]) as scheduler,
        ThreadPoolExecutor(2) as pool,
    ):
        if not local.judges[0].is_shared:
            pytest.skip("needs room for two judges on a GPU")
        filling = pool.submit(scheduler.evaluate, job("hog", top=f"{HOLDING}\n{hog}\nhold('full')"))
        full = holding_process("full", filling)
        starved = pool.submit(scheduler.evaluate, job("modest", modest))
        with pytest.raises(TimeoutError):
            starved.result(timeout=25)
        full.send_signal(signal.SIGUSR1)
        assert starved.result().status == "pass"
