"""An evaluation's hold on its device, whether its judge has that device alone or shares it."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Protocol

from harness.process.child import Child, Pauser
from harness.process.locks import RWLock, TimingLock
from harness.spec.job import Progress

_LONG_CALL_SECONDS = 0.04
# A call that is stopped waits this long for the device to fall idle. Failing that, it runs on for a while.
_SETTLE_SECONDS, _RETRY_SECONDS = 0.04, 0.1
_HANDOVER_SECONDS = 0.001


class SetAside(BaseException):
    """A solution's kernel has held up the others' timings for too long. That is no verdict."""


class Need(Enum):
    """What a stage of an evaluation needs from the machine."""

    CPU = auto()
    SHARED_DEVICE = auto()
    # Nothing else may use the device, and builds are paused.
    EXCLUSIVE_DEVICE = auto()


class Pausable(Protocol):
    """A worker, as a lease sees it."""

    pauser: Pauser | None
    is_reference: bool

    @property
    def child(self) -> Child: ...

    @property
    def can_pause(self) -> bool: ...

    @property
    def can_interrupt(self) -> bool: ...


class Device(Protocol):
    """A target, as a lease sees it."""

    def synchronize(self) -> None: ...

    def is_seen_idle(self) -> bool: ...


class DeviceLease:
    """One evaluation's hold on its device, for a judge that has the device's memory to itself.

    It keeps other runs off the device during every stage that uses the device.
    """

    def __init__(self, device_id: str | None, progress: Progress) -> None:
        """`device_id` is None for a device that needs no turns, such as the CPU."""
        self._device = RWLock.for_device(device_id) if device_id else None
        self._timing = TimingLock()
        self._progress = progress

    def watch(self, worker: Pausable) -> None:
        """Take charge of one of the evaluation's workers."""

    def watch_spare(self, worker: Pausable) -> None:
        """Take charge of a worker that is starting for a later evaluation."""

    def acquire(self, need: Need) -> None:
        """Wait until the need is met, and give up whatever it doesn't call for."""
        if need is not Need.EXCLUSIVE_DEVICE:
            self._timing.release()
        # The device comes first, because a judge that holds it may itself be waiting for a build.
        self._acquire_device(need)
        if need is Need.EXCLUSIVE_DEVICE:
            self._timing.acquire()

    def _acquire_device(self, need: Need) -> None:
        if self._device and need is Need.CPU:
            self._device.release()
        elif self._device:
            self._device.acquire_exclusive(
                lambda: self._progress("waiting for another run to finish with the GPU")
            )

    def close(self) -> dict[str, float]:
        """Release everything. Return any seconds that belong among the result's stages."""
        self._timing.release()
        if self._device:
            self._device.close()
        return {}


class Activity(IntEnum):
    IDLE = 0
    WORKING = 1
    # Its model has been running for a while, and no timing can start until that ends.
    LONG_CALL = 2
    READY_TO_TIME = 3


@dataclass(frozen=True)
class JudgeSlot:
    """A judge's place among those that share one device."""

    number: int = 0
    count: int = 2
    # The descriptor of a file with one byte for each slot, which holds its judge's `Activity`.
    activity_file: int | None = None
    # The cores that are kept for whichever judge is timing.
    timing_cores: Sequence[int] = ()

    def set_activity(self, activity: Activity) -> None:
        if self.activity_file is not None:
            os.pwrite(self.activity_file, bytes([activity]), self.number)

    def activities(self) -> bytes:
        return b"" if self.activity_file is None else os.pread(self.activity_file, self.count, 0)


class SharedDeviceLease(DeviceLease):
    """The lease of a judge that checks beside others on one device. All pause while one of them times.

    It holds the device's lock shared even in CPU stages, so that its workers are paused then too.
    """

    _device: RWLock

    def __init__(
        self, device_id: str, progress: Progress, slot: JudgeSlot, target: Device, patience: float = math.inf
    ) -> None:
        """It raises SetAside once a solution's call has kept a timing waiting for `patience` seconds."""
        super().__init__(device_id, progress)
        self._slot, self._target, self._patience = slot, target, patience
        self._blocking_since = math.inf
        self._next_interruption = 0.0
        self._workers: list[Pausable] = []
        # These run only while the device is shared, so that no judge waits for one before it times.
        self._spares: list[Pausable] = []
        self._is_in_long_call = False
        self._usual_cores = os.sched_getaffinity(0)
        self._is_held = False
        self._exclusive_since: float | None = None
        self._accounted_until = self._pausable_at = time.monotonic()
        self._seconds_exclusive = self._seconds_waited = 0.0
        # The waits, and the other judges' share of the device.
        self.seconds_lost = 0.0

    def watch(self, worker: Pausable) -> None:
        if worker in self._spares:
            self._spares.remove(worker)
        self._workers.append(worker)
        worker.pauser = self
        worker.child.signal(signal.SIGCONT)

    def watch_spare(self, worker: Pausable) -> None:
        self._spares.append(worker)
        worker.child.signal(signal.SIGCONT)

    def _acquire_device(self, need: Need) -> None:
        is_exclusive = self._exclusive_since is not None
        if need is Need.EXCLUSIVE_DEVICE and not is_exclusive:
            with self._workers_paused():
                self._slot.set_activity(Activity.READY_TO_TIME)
                self._device.acquire_exclusive()
                self._slot.set_activity(Activity.IDLE)
                self._set_affinity(set(self._slot.timing_cores) or self._usual_cores)
            self._exclusive_since = time.monotonic()
        elif need is not Need.EXCLUSIVE_DEVICE and (is_exclusive or not self._is_held):
            self._acquire_shared()

    def _acquire_shared(self) -> None:
        with self._workers_paused():
            self._device.acquire_shared()
            # One pause serves every timing that is waiting.
            while Activity.READY_TO_TIME in self._slot.activities():
                self._device.release()
                time.sleep(_HANDOVER_SECONDS)
                self._device.acquire_shared()
            self._slot.set_activity(Activity.WORKING)
        _signal(self._spares, signal.SIGCONT)

    def pause_if_needed(self) -> None:
        """Let a waiting timing go first. A kernel that is running can't be stopped, so the timing waits."""
        if self._exclusive_since is not None:
            return
        now, activities = time.monotonic(), self._slot.activities()
        active = activities.count(Activity.WORKING) + activities.count(Activity.LONG_CALL)
        self.seconds_lost += (now - self._accounted_until) * (1 - 1 / max(1, active))
        self._accounted_until = now
        if not all(worker.can_pause for worker in self._workers):
            if self._pause_in_call():
                return
            if not self._is_in_long_call and now - self._pausable_at > _LONG_CALL_SECONDS:
                self._is_in_long_call = True
                self._slot.set_activity(Activity.LONG_CALL)
            return
        self._blocking_since = math.inf
        # Pausing gains nothing during another judge's long call. After its own, a judge always pauses, or
        # two could keep a timing waiting for ever.
        must_yield = self._is_in_long_call or Activity.LONG_CALL not in activities
        if self._is_in_long_call:
            self._is_in_long_call = False
            self._slot.set_activity(Activity.WORKING)
        if must_yield and self._device.has_waiting_writer():
            self._acquire_shared()
        self._pausable_at = time.monotonic()

    def _pause_in_call(self) -> bool:
        """Pause a call that is busy on the host, as one that compiles or hangs there is. Return if it was."""
        started = time.monotonic()
        is_free = started >= self._next_interruption
        if not (
            is_free
            and all(each.can_interrupt for each in self._workers)
            and self._device.has_waiting_writer()
        ):
            return False
        _signal(self._workers, signal.SIGSTOP)
        try:
            while (
                not (is_idle := self._target.is_seen_idle()) and time.monotonic() < started + _SETTLE_SECONDS
            ):
                time.sleep(0.001)
            self.seconds_lost += time.monotonic() - started
            self._accounted_until = time.monotonic()
            if is_idle:
                self._is_in_long_call, self._blocking_since = False, math.inf
                self._acquire_shared()
            else:
                self._next_interruption = time.monotonic() + _RETRY_SECONDS
                self._count_blocking(started)
            return is_idle
        finally:
            _signal(self._workers, signal.SIGCONT)

    def _count_blocking(self, now: float) -> None:
        if any(not (each.is_reference or each.can_pause) for each in self._workers):
            self._blocking_since = min(self._blocking_since, now)
            if now - self._blocking_since > self._patience:
                raise SetAside

    def close(self) -> dict[str, float]:
        self._timing.release()
        _signal(self._spares, signal.SIGSTOP)
        self._release_device()
        super().close()
        for worker in self._workers:
            worker.pauser = None
        return {"alone": round(self._seconds_exclusive, 4), "waiting": round(self._seconds_waited, 4)}

    @contextlib.contextmanager
    def _workers_paused(self) -> Iterator[None]:
        """Release the device, and keep the workers stopped until the body has acquired it again."""
        started = time.monotonic()
        _signal([*self._workers, *self._spares], signal.SIGSTOP)
        try:
            self._target.synchronize()
            self._release_device()
            yield
            self._is_held = True
        finally:
            _signal(self._workers, signal.SIGCONT)
            self._accounted_until = self._pausable_at = time.monotonic()
            self._seconds_waited += self._accounted_until - started
            self.seconds_lost += self._accounted_until - started

    def _release_device(self) -> None:
        if self._exclusive_since is not None:
            self._seconds_exclusive += time.monotonic() - self._exclusive_since
            self._exclusive_since = None
            self._set_affinity(self._usual_cores)
        self._slot.set_activity(Activity.IDLE)
        self._device.release()
        self._is_held = False

    def _set_affinity(self, cores: set[int]) -> None:
        os.sched_setaffinity(0, cores)
        for worker in self._workers:
            worker.child.set_affinity(cores)


def _signal(workers: Sequence[Pausable], number: int) -> None:
    for worker in workers:
        worker.child.signal(number)
