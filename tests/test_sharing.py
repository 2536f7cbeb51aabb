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
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from conftest import BRIEF, DOUBLING, ROOT, SCALING, codes, living, solution_source
from hypothesis import given
from hypothesis import strategies as st

from harness import calm
from harness.compiling import compile_solution
from harness.judge import judge
from harness.options import Options
from harness.problem import load_problem
from harness.solution import load_solution
from harness.stations.job import Job
from harness.stations.machine import Machine
from harness.stations.seating import Seating
from harness.stations.sizing import Sizer
from harness.stations.station import Station
from harness.timing.seat import Seat
from harness.worker.memory_file import sealed_file

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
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
    """Under BRIEF, two calls are checks and the third is timed."""
    return f"calls.append(1)\nif len(calls) == {number}: hold({name!r})\nreturn x + x"


def held(name, judged):
    while not judged.done():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.name() == name:
                    return process
        time.sleep(0.02)
    raise AssertionError(judged.result())


def never_built(mark):
    return SCALING.replace("* 2;", f"* 2; /* {mark} */")


def judge_here(workshop, task, paired):
    return judge(workshop, task.problem, task.solution, task.policy, task.options, paired=paired)


@pytest.fixture
def job(write):
    def make(name, forward="return x + x", top="", problem=DOUBLING, device="cpu", **policy):
        return Job(
            load_problem(write(f"{name}/problem.py", problem)),
            load_solution(write(f"{name}/solution.py", solution_source(forward, top))),
            dataclasses.replace(BRIEF, **policy),
            Options(device),
        )

    return make


@pytest.fixture(scope="module", params=DEVICES)
def pair(request):
    """Two stations on one device."""
    roster = sealed_file(2)
    seats = [Seat(number, 2, roster, [min(os.sched_getaffinity(0))]) for number in range(2)]
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, roster)
        stations = [
            stack.enter_context(contextlib.closing(Station(request.param, (), True, seat))) for seat in seats
        ]
        for station in stations:
            station.start()
        yield stations


@pytest.fixture
def start(pair, job):
    """Starts a judgement at one of the pair."""
    with ThreadPoolExecutor(2) as pool:
        yield lambda seat, forward, top=HOLDING, **policy: pool.submit(
            pair[seat].judge, job(str(seat), forward, top, device=pair[seat].device, **policy)
        )


def test_checks_overlap_and_a_timing_waits_for_a_running_model(start):
    slow = start(0, holding_in_call(1, "running"))
    running = held("running", slow)
    quick = start(1, holding_in_call(2, "checking"))
    held("checking", quick).send_signal(signal.SIGUSR1)
    with pytest.raises(TimeoutError):
        quick.result(timeout=2)
    running.send_signal(signal.SIGUSR1)
    assert (slow.result().status, quick.result().status) == ("pass", "pass")
    assert quick.result().stages["waiting"] > 0 < quick.result().stages["alone"]


def test_a_timing_stops_an_import_whose_timeout_does_not_count_that(start):
    slow = start(0, "return x + x", f"{HOLDING}\nhold('importing')", timeout=4)
    importing = held("importing", slow)
    quick = start(1, holding_in_call(3, "timed"))
    timed = held("timed", quick)
    found = importing.status(), timed.cpu_affinity()
    time.sleep(4)
    for process in (timed, importing):
        process.send_signal(signal.SIGUSR1)
    assert found == (psutil.STATUS_STOPPED, [min(os.sched_getaffinity(0))])
    assert (slow.result().status, quick.result().status) == ("pass", "pass")


def test_a_timing_stops_builds_whose_limits_do_not_count_that(start, workshop, job, tmp_path):
    workshop.builds.kit(print)
    unbuilt = job("unbuilt", "return ops.scale(x)", never_built(tmp_path))
    importing = job("importing", timeout=3)
    timing = start(0, holding_in_call(3, "timed"))
    timed, said = held("timed", timing), []
    with ThreadPoolExecutor(2) as pool:
        built = pool.submit(judge_here, workshop, unbuilt, paired=False)
        ahead = pool.submit(
            compile_solution, workshop, importing.solution, None, importing.policy, said.append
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
    late = f"calls.append(1)\nif len(calls) == 3: exec({never_built(tmp_path)!r})"
    result = verdict(solution_source(f"{late}\nreturn x + x", "calls = []"))
    assert (result.status, result.build.count) == ("pass", 1)


ENDLESS_TIMINGS = """
import threading, time
from harness.calm import Calm

def time_for_ever():
    while True:
        (calm := Calm()).begin()
        print(flush=True)
        time.sleep(0.3)
        calm.end()

for _ in range(3):
    threading.Thread(target=time_for_ever).start()
    time.sleep(0.1)
"""


def test_timings_that_overlap_for_ever_starve_no_build_and_no_build_starves_them(monkeypatch):
    monkeypatch.setattr(calm, "_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(calm, "_SLICE_SECONDS", 0.2)
    sent = []
    with (
        subprocess.Popen(
            [sys.executable, "-c", ENDLESS_TIMINGS], cwd=ROOT, stdout=subprocess.PIPE
        ) as timings,
        contextlib.closing(calm.Brake(sent.append, print)) as brake,
    ):
        timings.stdout.read(3)
        deadline = time.monotonic() + 30
        (watchdog := threading.Timer(30, timings.kill)).start()
        while sent.count(signal.SIGCONT) < 2 and time.monotonic() < deadline:
            brake.give_way()
        outlived = timings.poll() is not None
        watchdog.cancel()
        timings.kill()
    assert (sent[0], sent.count(signal.SIGCONT), outlived) == (signal.SIGSTOP, 2, False)


def test_a_hang_is_over_before_the_next_timing(start):
    hanging = start(0, holding_in_call(1, "hanging"), timeout=2)
    hung = held("hanging", hanging)
    other = start(1, holding_in_call(3, "timed"))
    timed = held("timed", other)
    survivors = living([hung])
    timed.send_signal(signal.SIGUSR1)
    assert (survivors, hanging.result().status, other.result().status) == ([], "timeout", "pass")


def test_a_station_that_dies_while_it_times_holds_nobody_up(pair, start):
    dying = start(0, holding_in_call(3, "timed"))
    held("timed", dying)
    other = start(1, "return x + x")
    pair[0].close()
    assert other.result().status == "pass"


def test_a_paired_judge_gives_the_same_findings(workshop, job):
    task = job(
        "zeros", "return x - x", problem=DOUBLING.replace("x * 2", "x * 0"), checks=("audit", "replay")
    )
    alone, paired = (judge_here(workshop, task, paired=way) for way in (False, True))
    assert (paired.status, codes(paired)) == ("pass", codes(alone))
    assert "problem_zeros_pass" in codes(paired)


def test_what_a_full_device_hid_is_said_and_not_remembered(workshop, job, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_HARNESS_CACHE", str(tmp_path / "cache"))
    (full := tmp_path / "full").touch()
    forward = f"""if torch._C._len_torch_dispatch_stack() and __import__("os").path.exists({str(full)!r}):
            raise MemoryError
        return x[None] @ (2 * torch.eye(size))"""
    task = job("product", "return (x + x)[None]", problem=DOUBLING.replace("return x * 2", forward))
    crowded = judge_here(workshop, task, paired=True)
    full.unlink()
    roomy = judge_here(workshop, task, paired=True)
    assert (crowded.timing.flops, "memory_low" in codes(crowded)) == (None, True)
    assert (roomy.timing.flops, "memory_low" in codes(roomy)) == (2 * 64 * 64, False)


def test_memory_is_told_ahead_by_the_largest_tensor(workshop, job):
    def needed(name, forward):
        return sizer.bytes_for(job(name, problem=DOUBLING.replace("x * 2", forward)))

    sizer = Sizer(workshop)
    plain = needed("plain", "x * 2")
    assert needed("by_value", "x * x[0].item()") == needed("dies", "__import__('os').abort()") == math.inf
    # A terabyte on the way to one number.
    assert 2**40 < needed("wide", "x.repeat(2**32).sum()") - plain < 2**45
    assert needed("looping", "[x + x for _ in iter(int, 1)]") == plain


@given(st.lists(st.floats(0.01, 1.5), min_size=1, max_size=12), st.integers(1, 2), st.integers(1, 3))
def test_all_are_seated_and_no_device_is_overfilled(shares, gpus, seats):
    seating = Seating([Station(f"cuda:{gpu}") for gpu in range(gpus) for _ in range(seats)])
    present, seen, lock = {}, [], threading.Lock()

    def visit(share):
        with seating.station_for("problem", lambda _: share) as station:
            with lock:
                assert station not in present
                present[station] = share
                seen.append([part for each, part in present.items() if each.device == station.device])
            time.sleep(0.001)
            with lock:
                del present[station]

    with ThreadPoolExecutor(len(shares)) as pool:
        list(pool.map(visit, shares))
    assert len(seen) == len(shares)
    assert all(len(together) == 1 or sum(together) <= 1 + 1e-9 for together in seen)


def test_small_ones_pass_a_large_one_only_where_that_does_not_delay_it():
    seating, order = Seating([Station("cuda:0") for _ in range(6)]), []

    def visit(name, share):
        asked.set()
        with seating.station_for(name, lambda _: share):
            order.append(name)

    with ThreadPoolExecutor(3) as pool, seating.station_for("first", lambda _: 0.5):
        for name, share in (("large", 0.8), ("middling", 0.3), ("small", 0.1)):
            asked = threading.Event()
            last = pool.submit(visit, name, share)
            asked.wait()
            time.sleep(0.1)
        last.result()
    assert order == ["small", "large", "middling"]


@pytest.mark.gpu
def test_a_neighbour_that_fills_the_gpu_fails_nobody(job):
    hog = "room = torch.empty(torch.cuda.mem_get_info()[0] - (4 << 30), dtype=torch.uint8, device='cuda')"
    modest = "torch.empty(8 << 30, dtype=torch.uint8, device='cuda')\nreturn x + x"
    with contextlib.closing(Machine(pairs=True)) as machine, ThreadPoolExecutor(2) as pool:
        if machine.judges == len(machine.devices):
            pytest.skip("needs room for two stations on a GPU")
        filling = pool.submit(machine.judge, job("hog", top=f"{HOLDING}\n{hog}\nhold('full')"))
        full = held("full", filling)
        starved = pool.submit(machine.judge, job("modest", modest))
        with pytest.raises(TimeoutError):
            starved.result(timeout=25)
        full.send_signal(signal.SIGUSR1)
        assert starved.result().status == "pass"
