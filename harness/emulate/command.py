"""Starts the user's command in an environment that gives it the emulator."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.build.cache import size_cap, trim
from harness.build.emulator import emulator_tools
from harness.build.toolchain import Toolchain, find_toolchain
from harness.emulate.settings import CAPABILITY, Settings
from harness.errors import UsageError
from harness.results.storage import cache_root

# A process in the middle of a launch can't act on an interrupt.
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Outcome:
    # As a shell would give it.
    status: int
    faults: list[str]


def run(command: Sequence[str], budget: int) -> Outcome:
    """Raise EvaluationError if this machine can't emulate a GPU."""
    toolchain, cache = find_toolchain(), cache_root() / "kernels"
    tools = emulator_tools(toolchain)
    trim(cache, size_cap())
    with tempfile.TemporaryDirectory(prefix="emulate-") as folder:
        settings = Settings(
            folder, str(tools.library), tools.compiler, str(toolchain.torch_folder), str(cache), budget
        )
        settings.faults.touch()
        status = _status_of(command, os.environ | _variables(toolchain) | settings.as_variable())
        return Outcome(status, list(dict.fromkeys(settings.faults.read_text("utf-8").splitlines())))


def _variables(toolchain: Toolchain) -> dict[str, str]:
    def before(first: str, name: str, separator: str) -> str:
        return separator.join(filter(None, [first, os.environ.get(name)]))

    return {
        **{name: toolchain.environment()[name] for name in ("CUDA_HOME", "PATH")},
        "PYTHONPATH": before(str(Path(__file__).with_name("startup")), "PYTHONPATH", os.pathsep),
        "PYTEST_PLUGINS": before("harness.emulate.pytest_plugin", "PYTEST_PLUGINS", ","),
        "TORCH_CUDA_ARCH_LIST": CAPABILITY,
        "TRITON_CACHE_DIR": str(cache_root() / "triton"),
        # An isolated build would get a torch of its own, with no emulator. For pip, 0 turns isolation off.
        "PIP_NO_BUILD_ISOLATION": "0",
        "UV_NO_BUILD_ISOLATION": "1",
        # A wheel that was built here must not be installed again later, on a GPU.
        "PIP_NO_CACHE_DIR": "1",
        "UV_NO_CACHE": "1",
    }


def _status_of(command: Sequence[str], environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        advice = "Give a program, such as `python script.py` or `pytest`."
        raise UsageError(f"Can't run {command[0]!r}: {error.strerror}. {advice}") from None
    try:
        process.wait()
    except (KeyboardInterrupt, SystemExit) as stop:
        # The terminal has sent it the interrupt too.
        if isinstance(stop, SystemExit):
            process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.wait(_GRACE_SECONDS)
        process.send_signal(signal.SIGKILL)
        raise
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
