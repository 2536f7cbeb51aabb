"""Starts the warm parent, and asks it for children."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.build.slim.kit import Kit
from harness.build.toolchain import COMPILER_VARIABLES
from harness.policy import Limits
from harness.result import Stop
from harness.worker import launch
from harness.worker.channel import Channel
from harness.worker.child import Child

Role = Literal["model", "builder", "kit"]

# Only these reach a worker. All else in the user's environment may be a secret.
_PASSED = re.compile(
    r"HOME|LANG|LC_\w+|TZ|LD_LIBRARY_PATH|LD_PRELOAD|PYTHON(PATH|HOME|USERBASE|NOUSERSITE)|VIRTUAL_ENV|CONDA_PREFIX"
    r"|(CUDA|CUDNN|CUBLAS|NVIDIA|TORCH|PYTORCH|TRITON|OMP|GOMP|KMP|MKL|OPENBLAS|ATEN)_\w+|"
    + "|".join(COMPILER_VARIABLES)
)
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH")


@dataclass(frozen=True)
class Order:
    role: Role
    # Without limits the child is the harness's own code, and is not contained.
    limits: Limits | None
    # A kit for the parent to load first, so that this child and all later ones inherit it.
    kit: Kit | None


class Spawner:
    """The parent takes seconds to import torch. Starting it doesn't wait for that; the first `spawn` does."""

    def __init__(self, variables: Mapping[str, str], cores: Collection[int] = ()) -> None:
        self._cores = cores
        passed = {
            name: value
            for name, value in os.environ.items()
            if _PASSED.fullmatch(name) and not _SECRET.search(name)
        }
        # Without the last, importing cpp_extension would start CUDA, which doesn't survive a fork.
        self._environment = {**passed, **variables, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self.scratch = Path(tempfile.gettempdir()).resolve() / f"kernel-harness-{os.urandom(6).hex()}"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            # A session of its own keeps Ctrl-C from it: it must live to clean up.
            self._process = subprocess.Popen(
                launch.command("harness.worker.parent", theirs.fileno(), self.scratch),
                pass_fds=[theirs.fileno()],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        self._channel = Channel(ours)
        if self._cores:
            os.sched_setaffinity(self._process.pid, self._cores)

    def spawn(self, role: Role, limits: Limits | None = None, kit: Kit | None = None) -> Child:
        pairs = [socket.socketpair() for _ in ("main", "builds", "life")]
        output, their_output = os.pipe()
        try:
            with self._lock:
                if self._process.poll() is not None and self._channel.socket.fileno() >= 0:
                    self.close()
                    self._start()
                self._channel.send_pickled(
                    Order(role, limits, kit),
                    descriptors=[*(pair[1].fileno() for pair in pairs), their_output],
                )
                pid = self._channel.receive_json()["pid"]
        except (EOFError, OSError):
            os.close(output)
            cause = (
                ""
                if self._log.closed
                else os.pread(self._log.fileno(), 1 << 16, 0).decode(errors="replace")[-500:]
            )
            raise Stop(
                "harness_error",
                "internal_error",
                f"The workers' parent process ended. Run `doctor`.\n{cause}",
            ) from None
        finally:
            os.close(their_output)
            for _, theirs in pairs:
                theirs.close()
        return Child(pid, pairs[0][0], pairs[1][0], pairs[2][0], output)

    def close(self) -> None:
        self._channel.close()
        self._process.terminate()
        self._process.wait()
        self._log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)
