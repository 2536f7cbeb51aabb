"""Runs compiler commands side by side, and stops at the first that fails."""

import contextlib
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil

# A broken template can print gigabytes.
_MAX_LOG_BYTES = 1 << 20


@dataclass(frozen=True)
class Ended:
    ok: bool
    log: str


Shell = Callable[[str], Ended]
Job = Callable[[Shell], Ended]


def run_together(jobs: Sequence[Job]) -> list[Ended | None]:
    """Each job runs its commands through the shell that it is given. None is one that was cut short."""
    processes: list[subprocess.Popen[bytes]] = []
    failed: list[Job] = []
    lock = threading.Lock()

    def shell(command: str) -> Ended:
        with tempfile.TemporaryFile() as log:
            with lock:
                if failed:
                    return Ended(False, "")
                process = subprocess.Popen(command, shell=True, stdout=log, stderr=log)
                processes.append(process)
            code = process.wait()
            log.seek(0)
            text = log.read(_MAX_LOG_BYTES).decode(errors="replace")
        return Ended(code == 0, text + "\nKilled" * (code in (-9, 137)))

    def run(job: Job) -> Ended | None:
        ended = job(shell)
        with lock:
            if failed:
                return None
            if not ended.ok:
                failed.append(job)
                for process in processes:
                    _kill(process)
        return ended

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is not None:
        return
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(process.pid)
        for member in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                member.kill()
