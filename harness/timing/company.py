"""Several judges on one device: all check at once, and all stand still while one of them times."""

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Iterator

import torch

from harness.device import Device
from harness.storage import could_lock
from harness.timing.conditions import lock_folder
from harness.timing.seat import Seat
from harness.worker.handle import Worker


class Company:
    """One judgement's part in that.

    Each judge at work holds the `quiet` lock, shared. One that wants the device to itself takes the `turn`
    lock, at which the others let go of theirs. The locks die with their holders, and bind other runs too.
    """

    def __init__(self, device: Device, seat: Seat) -> None:
        self._seat = seat
        self._turn, self._quiet = (
            os.open(lock_folder(kind, device), os.O_RDONLY) for kind in ("turn", "quiet")
        )
        self._workers: list[Worker] = []
        self._usual_cores = os.sched_getaffinity(0)
        self._alone_since: float | None = None
        self._counted_at = time.monotonic()
        self.seconds_alone = self.seconds_waited = 0.0
        # No timeout counts these: the waits, and the others' share of the device.
        self.seconds_lost = 0.0

    def adopt(self, worker: Worker) -> None:
        self._workers.append(worker)
        worker.give_way, worker.seconds_lost = self.give_way, lambda: self.seconds_lost

    def join(self) -> None:
        """Waits until nobody is timing, and works beside the others from then on."""
        with self._standing_aside():
            fcntl.flock(self._turn, fcntl.LOCK_SH)
            fcntl.flock(self._quiet, fcntl.LOCK_SH)
            fcntl.flock(self._turn, fcntl.LOCK_UN)
            self._seat.mark(at_work=True)

    def hush(self) -> None:
        """Waits until all others stand still. They do until the next `join`."""
        if self._alone_since is None:
            with self._standing_aside():
                fcntl.flock(self._turn, fcntl.LOCK_EX)
                fcntl.flock(self._quiet, fcntl.LOCK_EX)
                self._move_to(set(self._seat.timing_cores) or self._usual_cores)
            self._alone_since = time.monotonic()

    def give_way(self) -> None:
        """Call often. A model that is running can't be stopped, so a timing waits for it."""
        if self._alone_since is not None:
            return
        now = time.monotonic()
        self.seconds_lost += (now - self._counted_at) * (1 - 1 / max(1, self._seat.count_at_work()))
        self._counted_at = now
        can_stand_still = all(worker.can_stand_still for worker in self._workers)
        if can_stand_still and not could_lock(self._turn, fcntl.LOCK_SH):
            self.join()

    def close(self) -> None:
        self._leave()
        os.close(self._turn)
        os.close(self._quiet)

    @contextlib.contextmanager
    def _standing_aside(self) -> Iterator[None]:
        started = time.monotonic()
        self._signal(signal.SIGSTOP)
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            self._leave()
            yield
        finally:
            self._signal(signal.SIGCONT)
            self._counted_at = time.monotonic()
            self.seconds_waited += self._counted_at - started
            self.seconds_lost += self._counted_at - started

    def _leave(self) -> None:
        if self._alone_since is not None:
            self.seconds_alone += time.monotonic() - self._alone_since
            self._alone_since = None
            self._move_to(self._usual_cores)
        self._seat.mark(at_work=False)
        for lock in (self._quiet, self._turn):
            fcntl.flock(lock, fcntl.LOCK_UN)

    def _move_to(self, cores: set[int]) -> None:
        os.sched_setaffinity(0, cores)
        for worker in self._workers:
            worker.child.move_to(cores)

    def _signal(self, number: int) -> None:
        for worker in self._workers:
            worker.child.signal(number)
