"""The judge's handle on one forked process."""

import contextlib
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from harness.worker.channel import Channel

_OUTPUT_TAIL_BYTES = 4096
# How long the parent gets to say how a child ended, or to end one.
_REPORT_SECONDS = 5
# Short, since another judge's timing may be waiting for this one to notice it.
_LOOK_SECONDS = 0.01


class TimedOut(Exception):
    pass


class ChildEnded(Exception):
    """The process is gone, or no longer makes sense. `code` is negative for a signal."""

    def __init__(self, code: int | None, limit: str | None = None) -> None:
        if code is None:
            description = "stopped following the harness's protocol"
        elif code < 0:
            description = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        else:
            description = f"exited with status {code}"
        super().__init__(description)
        self.code, self.limit = code, limit


class Child:
    def __init__(
        self, pid: int, main: socket.socket, builds: socket.socket, life: socket.socket, output: int
    ) -> None:
        self.pid = pid
        self.channel, self.builds = Channel(main), Channel(builds)
        self.output_bytes = 0
        self._life = Channel(life)
        self._tail = b""
        self._ended: ChildEnded | None = None
        self._reader = threading.Thread(target=self._drain, args=(output,), daemon=True)
        self._reader.start()

    def _drain(self, output: int) -> None:
        with open(output, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                self.output_bytes += len(chunk)
                self._tail = (self._tail + chunk)[-_OUTPUT_TAIL_BYTES:]

    def output(self) -> str:
        """The end of what it wrote to stdout and stderr."""
        if self._ended:
            self._reader.join(0.5)
        return self._tail.decode(errors="replace")

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        try:
            self.channel.socket.settimeout(60)
            self.channel.send_pickled(message, descriptors=descriptors)
        except OSError:
            raise self._ending() from None

    def receive(
        self, deadline: Callable[[], float], meanwhile: Callable[[], None] | None = None
    ) -> dict[str, Any]:
        """`deadline` is asked again as time passes, since a build moves it."""
        poller = select.poll()
        for watched in (self.channel, self._life):
            poller.register(watched.socket, select.POLLIN)
        step = _LOOK_SECONDS if meanwhile else 1

        def wait() -> None:
            while not (ready := dict(poller.poll(max(0, min(step, deadline() - time.monotonic())) * 1000))):
                if meanwhile:
                    meanwhile()
                if time.monotonic() >= deadline():
                    raise TimedOut
            if self.channel.socket.fileno() not in ready:
                raise EOFError

        try:
            return self.channel.receive_json(wait)
        except (EOFError, OSError):
            raise self._ending() from None
        except ValueError:
            raise ChildEnded(None) from None

    def _ending(self) -> ChildEnded:
        if self._ended is None:
            self._ended = ChildEnded(None)
            with contextlib.suppress(EOFError, OSError):
                self._life.socket.settimeout(_REPORT_SECONDS)
                self._ended = ChildEnded(**self._life.receive_json())
        return self._ended

    def signal(self, number: int) -> None:
        """The parent doesn't reap a child before `close`, so its id can't have passed to another process."""
        if self._life.socket.fileno() >= 0:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def move_to(self, cores: set[int]) -> None:
        if self._life.socket.fileno() >= 0:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self.pid, cores)

    def end(self) -> None:
        """Waits until it has gone, and with it any kernel that it left running."""
        self.signal(signal.SIGKILL)
        self._ending()

    def close(self) -> None:
        """When this socket closes, the parent ends the child and all that it started."""
        self._life.close()
        self.channel.close()
        with contextlib.suppress(OSError):
            self.builds.socket.shutdown(socket.SHUT_RDWR)
        self.builds.close()
