"""When a judge that shares a device gives way to another's timing."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness.process.channel import shared_memory
from harness.process.leases import JudgeSlot, Need, SharedDeviceLease
from harness.process.locks import RWLock


@pytest.fixture
def judges(tmp_path, monkeypatch):
    """Three leases on one device, each with a worker that does nothing."""
    monkeypatch.setenv("KERNEL_HARNESS_LOCKS", str(tmp_path))
    activity_file, made = shared_memory(3), []
    for number in range(3):
        lease = SharedDeviceLease("test", print, JudgeSlot(number, 3, activity_file), lambda: None)
        child = SimpleNamespace(signal=lambda number: None, set_affinity=lambda cores: None)
        lease.watch(worker := SimpleNamespace(can_pause=True, child=child))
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
