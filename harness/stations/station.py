"""A judge in a process of its own. Whatever a problem's code does there costs one result."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Collection

from harness.result import Result, Stop
from harness.stations.job import Job
from harness.timing.seat import Seat
from harness.worker import launch
from harness.worker.channel import Channel


class Station:
    """For one thread at a time."""

    def __init__(
        self, device: str, cores: Collection[int] = (), paired: bool = False, seat: Seat | None = None
    ) -> None:
        self.device, self._cores, self.paired = device, cores, paired
        self._seat = seat or Seat()
        self.last_problem: str | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Doesn't wait for it to be ready."""
        if self._process and self._process.poll() is None:
            return
        self.close()
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        role, seat = "paired" if self.paired else "alone", self._seat
        # Its cores are the builds' too, and a thread for each would spin while it waits for the rest.
        threads = {"OMP_NUM_THREADS": str(len(seat.timing_cores))} if seat.timing_cores else {}
        with theirs:
            self._process = subprocess.Popen(
                launch.command("harness.stations.serving", theirs.fileno(), role, json.dumps(vars(seat))),
                pass_fds=[each for each in (theirs.fileno(), seat.roster) if each is not None],
                env={**threads, **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                start_new_session=True,
            )
        if self._cores:
            os.sched_setaffinity(self._process.pid, self._cores)

    def judge(self, job: Job) -> Result:
        self.start()
        self.last_problem = job.problem.hash
        is_sound = False
        try:
            self._channel.send_pickled(job)
            answer: tuple[Result, bool] = self._channel.receive_pickled()
            result, is_sound = answer
            return result
        except (EOFError, OSError):
            message = (
                f"The judge's process ended while it ran this problem. Run `doctor`.\n{self._last_words()}"
            )
            return job.stopped(Stop("harness_error", "internal_error", message.strip()))
        finally:
            # Also where the caller was interrupted: the answer would reach the next one.
            if not is_sound:
                self.close()

    def _last_words(self) -> str:
        with contextlib.suppress(OSError, ValueError):
            size = os.fstat(self._log.fileno()).st_size
            return os.pread(self._log.fileno(), 500, max(0, size - 500)).decode(errors="replace")
        return ""

    def close(self) -> None:
        """Its workers' parent then ends them, and itself."""
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
            self._seat.mark(at_work=False)
            self._channel.close()
            self._log.close()
