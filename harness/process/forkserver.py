"""The fork server's own process. It forks children, enforces their limits and ends them.

It never starts CUDA, runs a tensor operation or holds a seed, so a child inherits none of those. When its
parent goes, in whatever way, it ends every descendant.
"""

import contextlib
import faulthandler
import importlib
import itertools
import os
import pkgutil
import selectors
import shutil
import signal
import socket
import sys
import time
import traceback
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness.process import resources, sandbox
from harness.process.channel import Channel
from harness.process.child import ExitStatus, ForkRequest
from harness.process.imports import without_collection
from harness.spec.policy import Limits

# Memory fills at a few GB a second at most, so a limit is overshot by less than 1 GB.
# It is polled because CUDA reserves address ranges that are too large for RLIMIT_AS.
_LIMIT_POLL_SECONDS = 0.2


@dataclass
class _ChildRecord:
    control: Channel
    folder: Path
    limits: Limits | None
    exceeded_limit: str | None = None
    exit_reported: bool = False
    # Whether the parent has closed its handle. Until then the child isn't reaped, so its id stays its own.
    released: bool = False


class _Server:
    def __init__(self, parent: Channel, scratch: Path) -> None:
        self._parent, self._scratch = parent, scratch
        self._children: dict[int, _ChildRecord] = {}
        self._numbers = itertools.count()
        self._selector = selectors.PollSelector()
        self._selector.register(parent.socket, selectors.EVENT_READ)
        self._signal_reader, self._signal_writer = socket.socketpair()
        self._signal_writer.setblocking(False)
        self._selector.register(self._signal_reader, selectors.EVENT_READ)
        self._stopping = False

    def serve(self) -> None:
        sandbox.adopt_orphans()
        signal.set_wakeup_fd(self._signal_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        self._scratch.mkdir(mode=0o700)
        try:
            self._loop()
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            self._children.clear()
            while self._kill_orphans():
                time.sleep(0.002)
            shutil.rmtree(self._scratch, ignore_errors=True)
            os._exit(0)

    def _loop(self) -> None:
        last_poll, last_search = time.monotonic(), 0.0
        while not self._stopping:
            for key, _ in self._selector.select(_LIMIT_POLL_SECONDS if self._children else None):
                if key.fileobj is self._parent.socket:
                    self._fork(self._parent.receive_pickled())
                elif key.fileobj is self._signal_reader:
                    self._signal_reader.recv(4096)
                    # A timing stops a child after every call, and each search reads all of /proc.
                    if _has_dead_child() or time.monotonic() - last_search > _LIMIT_POLL_SECONDS:
                        self._kill_orphans()
                        last_search = time.monotonic()
                else:
                    self._selector.unregister(key.fileobj)
                    self._children[key.data].released = True
                    _kill_group(key.data)
            self._reap()
            if time.monotonic() - last_poll > _LIMIT_POLL_SECONDS:
                self._enforce_limits()
                last_poll = time.monotonic()

    def _fork(self, request: ForkRequest) -> None:
        main, requests, control, output = self._parent.descriptors
        folder = self._scratch / str(next(self._numbers))
        folder.mkdir()
        with without_collection():
            for preload in request.preloads:
                preload()
        if (pid := os.fork()) == 0:
            try:
                os.close(control)
                self._become_child(output)
                pkgutil.resolve_name(request.entry_point)(Channel(main), Channel(requests), folder)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        for descriptor in (main, requests, output):
            os.close(descriptor)
        self._children[pid] = _ChildRecord(Channel(control), folder, request.limits)
        self._selector.register(self._children[pid].control.socket, selectors.EVENT_READ, pid)
        self._parent.send_pickled(pid)

    def _become_child(self, output: int) -> None:
        """Let go of everything that belongs to the server, and write to `output` from now on."""
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        controls = [child.control.socket for child in self._children.values()]
        for inherited in (self._parent.socket, self._signal_reader, self._signal_writer, *controls):
            inherited.close()
        for standard in (1, 2):
            os.dup2(output, standard)
        os.close(output)
        sys.dont_write_bytecode = True
        faulthandler.enable(all_threads=False)
        sandbox.bind_to_parent()

    def _reap(self) -> None:
        for pid, child in list(self._children.items()):
            status = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if status and not child.exit_reported:
                child.exit_reported = True
                code = status.si_status if status.si_code == os.CLD_EXITED else -status.si_status
                with contextlib.suppress(OSError):
                    child.control.send_json(ExitStatus(code, child.exceeded_limit))
            if status and child.released:
                os.waitpid(pid, 0)
                del self._children[pid]
                child.control.close()
                shutil.rmtree(child.folder, ignore_errors=True)

    def _kill_orphans(self) -> bool:
        """Kill the processes that children left behind, and return whether there were any."""
        orphans = [
            process.pid for process in psutil.Process().children() if process.pid not in self._children
        ]
        for pid in orphans:
            _kill_group(pid)
            os.waitpid(pid, os.WNOHANG)
        return bool(orphans)

    def _enforce_limits(self) -> None:
        by_parent: dict[int, list[psutil.Process]] = defaultdict(list)
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                by_parent[process.ppid()].append(process)
        for root in by_parent[os.getpid()]:
            child = self._children.get(root.pid)
            tree = [root]
            for process in tree:
                tree += by_parent[process.pid]
            if child and child.limits and (exceeded := _exceeded_limit(tree, child.limits)):
                child.exceeded_limit = exceeded
                _kill_group(root.pid)


def _exceeded_limit(tree: list[psutil.Process], limits: Limits) -> str | None:
    private_bytes = running = 0
    for process in tree:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            # The judge's buffers are shared memory, and don't count against the child.
            private_bytes += memory.rss - memory.shared
            running += memory.rss > 0
    allowed = limits.memory_fraction * resources.memory_bytes()
    if running > limits.processes:
        return f"it had {running} processes, over the limit of {limits.processes} (limits.processes)"
    if private_bytes > allowed:
        return (
            f"it held {private_bytes / 1e9:.1f} GB of memory, over the limit of {allowed / 1e9:.1f} GB"
            " (limits.memory_fraction)"
        )
    return None


def _has_dead_child() -> bool:
    with contextlib.suppress(ChildProcessError):
        return bool(os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    return False


def _kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def serve(parent: Channel, scratch: Path) -> None:
    """Make this process a fork server, whose children get folders in `scratch`. It never returns."""
    _Server(parent, scratch).serve()


def main(parent: Channel, scratch: str, *modules: str) -> None:
    with parent.exit_on_hangup(), without_collection():
        for module in modules:
            importlib.import_module(module)
    serve(parent, Path(scratch))
