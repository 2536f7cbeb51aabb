"""Starts, watches and ends the harness's child processes.

A child is a new interpreter or a fork of the fork server. `Child` is the handle on both. Its entry point is
named as `module:function`, so that the parent needn't import what the child runs, such as torch.
"""

import contextlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from harness.errors import HarnessError
from harness.process import cancellation
from harness.process.channel import Channel
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.spec.policy import Limits

_OUTPUT_TAIL_BYTES = 4096
_EXIT_STATUS_SECONDS = 5
# Short, because another judge's timing may be waiting for this process to notice it.
_POLL_SECONDS = 0.01
_SUSPENDED_SECONDS = 1.0


class ChildTimeoutError(HarnessError):
    """The child didn't answer in time."""


@dataclass(frozen=True)
class ExitStatus:
    # Negative for a signal. None if the child is alive, and has sent something that is no message.
    code: int | None = None
    # The limit that it was ended for, in words.
    exceeded_limit: str | None = None

    def __str__(self) -> str:
        if self.code is None:
            return "stopped following the harness's protocol"
        if self.code < 0:
            return f"was killed by signal {-self.code} ({signal.strsignal(-self.code)})"
        return f"exited with status {self.code}"


class ChildExitError(HarnessError):
    """The child has ended, or can no longer be understood."""

    def __init__(self, status: ExitStatus) -> None:
        super().__init__(str(status))
        self.exceeded_limit = status.exceeded_limit


class Pauser(Protocol):
    """Pauses children while another judge is timing."""

    # How long it has held them up so far. No timeout counts this.
    seconds_lost: float

    def pause_if_needed(self) -> None: ...


class Child(ABC):
    """A process that leads its own process group, with a channel to it and the end of its output."""

    _send_seconds: float | None = None

    def __init__(self, pid: int, connection: socket.socket, output: int) -> None:
        self.pid, self.channel = pid, Channel(connection)
        self.output_bytes = 0
        self._output_tail = b""
        self._exit_status: ExitStatus | None = None
        self._reader = threading.Thread(target=self._read_output, args=(output,), daemon=True)
        self._reader.start()

    @abstractmethod
    def close(self) -> None:
        """End the child and everything that it started."""

    @abstractmethod
    def _owns_pid(self) -> bool:
        """Return whether the child is still unreaped, so that its id can't belong to another process."""

    @abstractmethod
    def _wait_for_exit(self) -> ExitStatus: ...

    def _exit_notices(self) -> list[socket.socket]:
        """Return further sockets that become readable when the child ends."""
        return []

    def _read_output(self, output: int) -> None:
        with open(output, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                self.output_bytes += len(chunk)
                self._output_tail = (self._output_tail + chunk)[-_OUTPUT_TAIL_BYTES:]

    def output(self) -> str:
        """Return the end of what it wrote to stdout and stderr."""
        if self._exit_status:
            self._reader.join(0.5)
        return self._output_tail.decode(errors="replace")

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        try:
            self.channel.socket.settimeout(self._send_seconds)
            self.channel.send_pickled(message, descriptors=descriptors)
        except OSError:
            raise self._exit_error() from None

    def receive_trusted(self, cancellable: bool = False) -> Any:
        """Wait for a pickle, without a time limit. Never use this on a child that runs a solution."""
        try:
            self.channel.socket.settimeout(None)
            poller = select.poll()
            poller.register(self.channel.socket, select.POLLIN)
            while cancellable and not poller.poll(cancellation.POLL_SECONDS * 1000):
                cancellation.raise_if_cancelled()
            return self.channel.receive_pickled()
        except (EOFError, OSError):
            raise self._exit_error() from None

    def receive(self, kind: Any, deadline: Callable[[], float], pauser: Pauser | None = None) -> Any:
        """Wait for a JSON message of the type `kind`. `deadline` is a function because waits move it."""
        poller = select.poll()
        for watched in (self.channel.socket, *self._exit_notices()):
            poller.register(watched, select.POLLIN)
        step = _POLL_SECONDS if pauser else cancellation.POLL_SECONDS
        suspended = 0.0

        def poll() -> dict[int, int]:
            nonlocal suspended
            started = time.monotonic()
            ready = dict(poller.poll(max(0, min(step, deadline() + suspended - started)) * 1000))
            # Time for which this process was stopped, as by Ctrl-Z, doesn't count against the child.
            if (overslept := time.monotonic() - started - step) > _SUSPENDED_SECONDS:
                suspended += overslept
            return ready

        def wait() -> None:
            while not (ready := poll()):
                cancellation.raise_if_cancelled()
                if pauser:
                    pauser.pause_if_needed()
                if time.monotonic() >= deadline() + suspended:
                    raise ChildTimeoutError("it didn't answer in time")
            if self.channel.socket.fileno() not in ready:
                raise EOFError

        try:
            return self.channel.receive_json(kind, wait)
        except (EOFError, OSError):
            raise self._exit_error() from None
        except ValidationError:
            raise
        except ValueError:
            raise ChildExitError(ExitStatus()) from None

    def _exit_error(self) -> ChildExitError:
        self._exit_status = self._exit_status or self._wait_for_exit()
        return ChildExitError(self._exit_status)

    def signal(self, number: int) -> None:
        if self._owns_pid():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def set_affinity(self, cores: Collection[int]) -> None:
        if cores and self._owns_pid():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self.pid, cores)

    def kill(self) -> None:
        """Kill the child and wait until it has gone, along with any GPU kernel that it left running."""
        self.signal(signal.SIGKILL)
        self._exit_error()


def launch_command(entry_point: str, descriptor: int, *arguments: object) -> list[str]:
    """Return the command that calls `entry_point` in a new interpreter."""
    script = Path(__file__).with_name("launch.py")
    return [sys.executable, "-P", str(script), entry_point, str(descriptor), *map(str, arguments)]


class Interpreter(Child):
    """A child that is a new Python interpreter. Creating one doesn't wait for it to be ready."""

    def __init__(
        self,
        entry_point: str,
        arguments: Sequence[object],
        environment: Mapping[str, str],
        cores: Collection[int] = (),
        descriptors: Sequence[int] = (),
        stop_signal: int = signal.SIGKILL,
    ) -> None:
        self._stop_signal = stop_signal
        parent_end, child_end = socket.socketpair()
        output, child_output = os.pipe()
        with child_end, open(child_output, "wb") as sink:
            self._process = subprocess.Popen(
                launch_command(entry_point, child_end.fileno(), *arguments),
                pass_fds=[child_end.fileno(), *descriptors],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                # Keeps Ctrl-C from it, so that it lives to clean up.
                start_new_session=True,
            )
        super().__init__(self._process.pid, parent_end, output)
        self.set_affinity(cores)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def _owns_pid(self) -> bool:
        return self._process.returncode is None

    def _wait_for_exit(self) -> ExitStatus:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_STATUS_SECONDS)
        return ExitStatus(self._process.returncode)

    def close(self) -> None:
        self._process.send_signal(self._stop_signal)
        self._process.wait()
        self.channel.close()


class Fork(Child):
    """A child of the fork server. It has a second channel, on which it can make requests of its own."""

    # A solution may stop reading its channel.
    _send_seconds = 60

    def __init__(
        self, pid: int, main: socket.socket, requests: socket.socket, control: socket.socket, output: int
    ) -> None:
        super().__init__(pid, main, output)
        self.requests = Channel(requests)
        # The fork server reports the exit status on this, and ends the child when it closes.
        self._control = Channel(control)

    def _owns_pid(self) -> bool:
        return self._control.is_open

    def _exit_notices(self) -> list[socket.socket]:
        return [self._control.socket]

    def _wait_for_exit(self) -> ExitStatus:
        with contextlib.suppress(EOFError, OSError):
            self._control.socket.settimeout(_EXIT_STATUS_SECONDS)
            status: ExitStatus = self._control.receive_json(ExitStatus)
            return status
        return ExitStatus()

    def close(self) -> None:
        self._control.close()
        self.channel.close()
        with contextlib.suppress(OSError):
            self.requests.socket.shutdown(socket.SHUT_RDWR)
        self.requests.close()


@dataclass(frozen=True)
class ForkRequest:
    # The function that the child runs. It gets the two channels and a scratch folder.
    entry_point: str
    # None for the harness's own code, which needs no limits.
    limits: Limits | None = None
    # These run in the fork server first, so that this child and all later ones inherit what they load.
    preloads: Collection[Callable[[], None]] = ()


def request_fork(server: Child, request: ForkRequest) -> Fork:
    """Only one thread at a time may ask a server."""
    (main, requests, control), child_ends = zip(*(socket.socketpair() for _ in range(3)), strict=True)
    output, child_output = os.pipe()
    try:
        server.send(request, [*(end.fileno() for end in child_ends), child_output])
        pid: int = server.receive_trusted()
    except ChildExitError:
        os.close(output)
        raise
    finally:
        os.close(child_output)
        for end in child_ends:
            end.close()
    return Fork(pid, main, requests, control, output)


class ForkServer:
    """The handle on a process that imports `modules` once, and then forks children in milliseconds.

    Importing torch takes seconds. Creating the server doesn't wait for that, but the first `fork` does.
    """

    def __init__(
        self, modules: Sequence[str], environment: Mapping[str, str], cores: Collection[int] = ()
    ) -> None:
        self._modules, self._environment, self._cores = modules, environment, cores
        self._lock = threading.RLock()
        self._start()

    def _start(self) -> None:
        self.scratch = Path(tempfile.gettempdir()).resolve() / f"kernel-harness-{os.urandom(6).hex()}"
        self._server = Interpreter(
            "harness.process.forkserver:main",
            [self.scratch, *self._modules],
            self._environment,
            self._cores,
            stop_signal=signal.SIGTERM,
        )

    def fork(self, request: ForkRequest) -> Fork:
        try:
            with self._lock:
                if not self._server.is_running and self._server.channel.is_open:
                    self.restart()
                return request_fork(self._server, request)
        except ChildExitError as error:
            message = f"The fork server {error}. Run `doctor`.\n{self._server.output()[-500:]}"
            raise EvaluationError("harness_error", Code.INTERNAL_ERROR, message) from None

    def restart(self) -> None:
        """End the server and all of its children, and start another."""
        with self._lock:
            self.close()
            self._start()

    def close(self) -> None:
        self._server.close()
        shutil.rmtree(self.scratch, ignore_errors=True)
