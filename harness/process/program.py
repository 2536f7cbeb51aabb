"""Runs a user's command, with hooks in each of its Python processes."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.errors import UsageError

# startup/sitecustomize.py reads it.
HOOKS_VARIABLE = "KERNEL_HARNESS_HOOKS"
# A process in the middle of a launch can't act on an interrupt.
_GRACE_SECONDS = 5


def prepended(first: str, variable: str, separator: str) -> str:
    return separator.join(filter(None, [first, os.environ.get(variable)]))


def run_with_hooks(command: Sequence[str], hooks: Mapping[str, str], variables: Mapping[str, str]) -> int:
    """Return its status as a shell would. `hooks` name a function to call after each module's import."""
    environment = {
        **os.environ,
        **variables,
        HOOKS_VARIABLE: json.dumps([*json.loads(os.environ.get(HOOKS_VARIABLE, "[]")), *hooks.items()]),
        "PYTHONPATH": prepended(str(Path(__file__).with_name("startup")), "PYTHONPATH", os.pathsep),
    }
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        advice = "Give a program, such as `python script.py` or `pytest`."
        raise UsageError(f"Can't run {command[0]!r}: {error.strerror}. {advice}") from None
    try:
        process.wait()
    except (KeyboardInterrupt, SystemExit) as stop:
        # An interrupt from the terminal has reached it too.
        if isinstance(stop, SystemExit):
            process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.wait(_GRACE_SECONDS)
        process.send_signal(signal.SIGKILL)
        raise
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
