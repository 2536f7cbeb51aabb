"""Builds stand still while anything on this machine is timed. Imports no torch.

Cores of its own don't shield a timing: builds on the others can double the host's share of a call.

Each timing holds the `calm` lock, shared. A build that has waited long takes the `door` lock, which keeps new
timings from starting, since those of several devices could overlap for ever.
"""

import contextlib
import fcntl
import os
import signal
import threading
import time
from collections.abc import Callable

from harness.storage import could_lock, locked, machine_lock, try_lock

# A build waits this long before it shuts the door, and then keeps it shut for about one slim build.
_PATIENCE_SECONDS, _SLICE_SECONDS = 15.0, 3.0
_SILENT_SECONDS, _LOOK_SECONDS = 2.0, 0.02
# Looking takes the lock for a moment, which another thread's look would mistake for a timing.
_looking = threading.Lock()
_held_here: set["Calm"] = set()


class Calm:
    """One judgement's call for it. Its own process builds on, since a timed call may wait for a build."""

    def __init__(self) -> None:
        self._lock = contextlib.ExitStack()

    def begin(self) -> None:
        if self not in _held_here:
            with locked(machine_lock("door"), mode=fcntl.LOCK_SH):
                _held_here.add(self)
                self._lock.enter_context(locked(machine_lock("calm"), mode=fcntl.LOCK_SH))

    def end(self) -> None:
        self._lock.close()
        _held_here.discard(self)


class Brake:
    """Stops one build's processes for as long as others call for calm."""

    def __init__(self, send_signal: Callable[[int], None], progress: Callable[[str], None]) -> None:
        self._send_signal, self._progress = send_signal, progress
        self._calm, self._door = (os.open(machine_lock(name), os.O_RDONLY) for name in ("calm", "door"))
        self._door_opens_at: float | None = None
        self.seconds_lost = 0.0

    def give_way(self) -> None:
        """Call often."""
        if self._door_opens_at and time.monotonic() > self._door_opens_at:
            fcntl.flock(self._door, fcntl.LOCK_UN)
            self._door_opens_at = None
        if self._is_called_for():
            started = time.monotonic()
            try:
                self._wait(started)
            finally:
                self._send_signal(signal.SIGCONT)
                self.seconds_lost += time.monotonic() - started

    def close(self) -> None:
        os.close(self._calm)
        os.close(self._door)

    def _wait(self, started: float) -> None:
        has_said = False
        while self._is_called_for():
            # Each time, since a process that has only just been forked has no group to signal yet.
            self._send_signal(signal.SIGSTOP)
            waited = time.monotonic() - started
            if waited > _SILENT_SECONDS and not has_said:
                self._progress("waiting for another run's timing to end")
                has_said = True
            if waited > _PATIENCE_SECONDS and try_lock(self._door, fcntl.LOCK_EX):
                self._door_opens_at = time.monotonic() + _SLICE_SECONDS
            time.sleep(_LOOK_SECONDS)

    def _is_called_for(self) -> bool:
        with _looking:
            return not (_held_here or could_lock(self._calm, fcntl.LOCK_EX))
