"""When a judge that shares a device gives way to another's timing."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness.process.channel import shared_memory
from harness.process.leases import Activity, JudgeSlot, Need, SetAside, SharedDeviceLease
from harness.process.locks import RWLock


@pytest.fixture
def judges(tmp_path, monkeypatch):
    """Three leases on one device, each with a worker that does nothing."""
    monkeypatch.setenv("KERNEL_HARNESS_LOCKS", str(tmp_path))
    activity_file, made = shared_memory(3), []
    for number in range(3):
        device = SimpleNamespace(synchronize=lambda: None, is_seen_idle=lambda: False)
        lease = SharedDeviceLease("test", print, JudgeSlot(number, 3, activity_file), device, patience=0.3)
        child = SimpleNamespace(signal=lambda number: None, set_affinity=lambda cores: None)
        lease.watch(worker := SimpleNamespace(can_pause=True, can_interrupt=False, child=child))
        lease.acquire(Need.SHARED_DEVICE)
        made.append((lease, worker))
    yield made
    os.close(activity_file)


def make_long_call(lease, worker):
    lease.pause_if_needed()
    worker.can_pause = False
    time.sleep(0.1)
    lease.pause_if_needed()


def test_others_work_through_a_long_call_but_two_long_calls_starve_no_timing(judges):
    (slow, slow_worker), (other, other_worker), (timing, _) = judges
    make_long_call(slow, slow_worker)
    with ThreadPoolExecutor(3) as pool, contextlib.closing(RWLock.for_device("test")) as lock:
        timed = pool.submit(timing.acquire, Need.EXCLUSIVE_DEVICE)
        while not lock.has_waiting_writer():
            time.sleep(0.01)
        try:
            pool.submit(make_long_call, other, other_worker).result(30)
            assert not timed.done()
            slow_worker.can_pause = True
            paused = [pool.submit(slow.pause_if_needed)]
            with pytest.raises(TimeoutError):
                paused[0].result(0.2)
            other_worker.can_pause = True
            paused.append(pool.submit(other.pause_if_needed))
            timed.result(30)
            assert not any(each.done() for each in paused)
        finally:
            for lease in (timing, slow, other):
                lease._device.release()
    for lease, _ in judges:
        lease.close()


def test_one_pause_serves_every_timing_that_is_waiting(judges):
    (checking, _), *timings = judges
    order = []

    def time_once(lease):
        lease.acquire(Need.EXCLUSIVE_DEVICE)
        order.append("timed")
        time.sleep(0.05)
        lease.close()

    with ThreadPoolExecutor(2) as pool:
        pool.map(time_once, [lease for lease, _ in timings])
        while checking._slot.activities().count(Activity.READY_TO_TIME) < 2:
            time.sleep(0.01)
        checking._acquire_shared()
        order.append("checked")
        checking.close()
    assert order == ["timed", "timed", "checked"]


@pytest.mark.parametrize("is_reference", [False, True])
def test_only_a_solution_that_holds_up_a_timing_is_set_aside(judges, is_reference):
    (hung, worker), (idle, _), (timing, _) = judges
    idle.close()
    worker.can_pause, worker.can_interrupt, worker.is_reference = False, True, is_reference

    def hang():
        for _ in range(15):
            hung.pause_if_needed()
            time.sleep(0.05)

    hang()
    with ThreadPoolExecutor(1) as pool, contextlib.closing(hung):
        pool.submit(timing.acquire, Need.EXCLUSIVE_DEVICE)
        with contextlib.nullcontext() if is_reference else pytest.raises(SetAside):
            hang()
    timing.close()
