"""Where a command's results go."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.report import terminal
from harness.result import Result
from harness.storage import save_result

Reporter = Callable[[Result, Path | None], None]


@contextlib.contextmanager
def reporter(as_json: bool) -> Iterator[Reporter]:
    if not as_json:
        out = terminal.console()
        yield lambda result, saved: terminal.show_result(out, result, saved)
        return
    # Whatever a problem's code or a library prints must not get among the records.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as records:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        yield lambda result, _: print(result.to_json(), file=records, flush=True)


def save_and_report(result: Result, folder: Path, report: Reporter) -> list[str]:
    """Gives the statuses that bear on the exit status."""
    try:
        saved = save_result(result, folder)
    except OSError as error:
        saved = None
        result.add("not_saved", "warning", f"This result couldn't be written to {folder}: {error.strerror}.")
    report(result, saved)
    return [result.status] if saved else [result.status, "harness_error"]


def name_damage(path: Path, cause: str) -> None:
    terminal.console(stderr=True).print(terminal.plain(f"warning: skipped {path}: {cause}", "yellow"))
