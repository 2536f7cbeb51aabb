"""The warm parent: has imported torch, never touches CUDA, forks every child and ends it.

It runs no tensor operation and holds no seed. When the judge goes, however it goes, so does all below.
"""

import contextlib
import gc
import itertools
import os
import selectors
import shutil
import signal
import socket
import time
import traceback
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness.policy import Limits
from harness.worker import roles, sandbox
from harness.worker.channel import Channel
from harness.worker.spawner import Order

# Memory fills at a few GB a second at most, so a limit is overshot by less than one.
_WATCH_SECONDS = 0.2


@dataclass
class _Ward:
    life: Channel
    folder: Path
    limits: Limits | None
    broken_limit: str | None = None
    reported: bool = False
    dismissed: bool = False


class Parent:
    def __init__(self, descriptor: int, scratch: Path) -> None:
        self._judge = Channel(socket.socket(fileno=descriptor))
        self._scratch = scratch
        self._wards: dict[int, _Ward] = {}
        self._numbers = itertools.count()
        self._selector = selectors.PollSelector()
        self._selector.register(self._judge.socket, selectors.EVENT_READ)
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._alarm, selectors.EVENT_READ)
        self._ending = False

    def serve(self) -> None:
        sandbox.adopt_orphans()
        signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_ending", True))
        self._scratch.mkdir(mode=0o700)
        try:
            self._loop()
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            self._wards.clear()
            while self._end_strays():
                time.sleep(0.002)
            shutil.rmtree(self._scratch, ignore_errors=True)
            os._exit(0)

    def _loop(self) -> None:
        watched = time.monotonic()
        while not self._ending:
            for key, _ in self._selector.select(_WATCH_SECONDS if self._wards else None):
                if key.fileobj is self._judge.socket:
                    self._fork(self._judge.receive_pickled())
                elif key.fileobj is self._alarm:
                    self._alarm.recv(4096)
                    self._end_strays()
                else:
                    self._selector.unregister(key.fileobj)
                    self._wards[key.data].dismissed = True
                    _kill_group(key.data)
            self._collect()
            if time.monotonic() - watched > _WATCH_SECONDS:
                self._enforce_limits()
                watched = time.monotonic()

    def _fork(self, order: Order) -> None:
        main, builds, life, output = self._judge.descriptors
        folder = self._scratch / str(next(self._numbers))
        folder.mkdir()
        roles.preload(order.kit)
        # Keeps the collector in a child from copying, and walking, all of torch's objects.
        gc.freeze()
        if (pid := os.fork()) == 0:
            try:
                self._leave(life)
                roles.run(order.role, main, builds, output, folder)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        for descriptor in (main, builds, output):
            os.close(descriptor)
        self._wards[pid] = _Ward(Channel(socket.socket(fileno=life)), folder, order.limits)
        self._selector.register(self._wards[pid].life.socket, selectors.EVENT_READ, pid)
        self._judge.send_json({"pid": pid})

    def _leave(self, life: int) -> None:
        """In a new child: lets go of all that is the parent's."""
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.close(life)
        lives = [ward.life.socket for ward in self._wards.values()]
        for held in (self._judge.socket, self._alarm, self._bell, *lives):
            held.close()

    def _collect(self) -> None:
        for pid, ward in list(self._wards.items()):
            status = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if status and not ward.reported:
                ward.reported = True
                code = status.si_status if status.si_code == os.CLD_EXITED else -status.si_status
                with contextlib.suppress(OSError):
                    ward.life.send_json({"code": code, "limit": ward.broken_limit})
            if status and ward.dismissed:
                os.waitpid(pid, 0)
                del self._wards[pid]
                ward.life.close()
                shutil.rmtree(ward.folder, ignore_errors=True)

    def _end_strays(self) -> bool:
        """What a child leaves behind becomes this process's child, even from another session."""
        strays = [process.pid for process in psutil.Process().children() if process.pid not in self._wards]
        for pid in strays:
            _kill_group(pid)
            os.waitpid(pid, os.WNOHANG)
        return bool(strays)

    def _enforce_limits(self) -> None:
        children: dict[int, list[psutil.Process]] = defaultdict(list)
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                children[process.ppid()].append(process)
        for root in children[os.getpid()]:
            ward = self._wards.get(root.pid)
            family = [root]
            for member in family:
                family += children[member.pid]
            if ward and ward.limits and (broken := _broken_limit(family, ward.limits)):
                ward.broken_limit = broken
                _kill_group(root.pid)


def _broken_limit(family: list[psutil.Process], limits: Limits) -> str | None:
    own_bytes = living = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            # The judge's buffers are shared memory, and not the child's doing.
            own_bytes += memory.rss - memory.shared
            living += memory.rss > 0
    allowed = limits.memory_fraction * sandbox.memory_bytes()
    if living > limits.processes:
        return f"it had {living} processes, over the limit of {limits.processes} (limits.processes)"
    if own_bytes > allowed:
        return (
            f"it held {own_bytes / 1e9:.1f} GB of memory, over the limit of {allowed / 1e9:.1f} GB"
            " (limits.memory_fraction)"
        )
    return None


def _kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def main(descriptor: int, scratch: str) -> None:
    Parent(descriptor, Path(scratch)).serve()
