"""`--watch`, which judges again whenever a file that the verdict depends on is saved."""

import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from rich.console import Console

from harness.errors import UsageError
from harness.process.cancellation import cancelled_by
from harness.report import terminal
from harness.report.changes import History
from harness.results.paths import Roots
from harness.results.schema import Result
from harness.spec.job import Job
from harness.spec.problem import SETTINGS_NAME

# An editor may write a file in several steps, so a save ends with this long a pause.
_QUIET_MS = 20
_SOURCE_NAME = re.compile(r"\w.*\.(c|cc|cpp|cu|cuh|h|hpp)")


def _notify_of_save(paths: set[Path], saved: threading.Event) -> None:
    """Set `saved` when one of the files changes, or an input comes or goes in one of the folders."""
    # Imported here because it would slow down the start of every other run.
    import watchfiles

    paths = {each for path in paths for each in (path.parent.resolve() / path.name, path.resolve())}
    with_parents = paths.union(*(path.parents for path in paths))

    def matters(change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        if change == watchfiles.Change.modified:
            return path in paths and path.is_file()
        is_input = SETTINGS_NAME.fullmatch(path.name) or _SOURCE_NAME.fullmatch(path.name)
        return path in with_parents or (bool(is_input) and path.parent in paths)

    # An editor may replace a file, so it is watched through its folder.
    saves = watchfiles.watch(
        *{next(filter(Path.is_dir, (path, *path.parents))) for path in paths},
        watch_filter=matters,
        step=_QUIET_MS,
        rust_timeout=1,
        yield_on_timeout=True,
        stop_event=saved,
        recursive=False,
        ignore_permission_denied=True,
    )
    # Nothing is watched before the first step, so that can't be left to the thread.
    first = next(saves, None)

    def wait() -> None:
        if first or any(saves):
            saved.set()

    threading.Thread(target=wait).start()


def _paths_of(jobs: list[Job]) -> set[Path]:
    folders = {job.problem.path.parent for job in jobs}
    files = (path for job in jobs for path in (*job.problem.files, *job.solution.files))
    return {*files, *folders, *(path for folder in folders for path in folder.glob("[pP]roblem.*"))}


def watch(
    read_jobs: Callable[[], list[Job]], judge: Callable[[Job], Result], policy_file: Path, out: Console
) -> NoReturn:
    """Judge the jobs, and again after each save, until the user interrupts."""
    jobs, history, watched = read_jobs(), History(), {policy_file}

    def add(paths: set[Path]) -> None:
        if new := paths - watched:
            watched.update(new)
            _notify_of_save(new, saved)

    while True:
        saved = threading.Event()
        watched.update(_paths_of(jobs))
        # This comes before the files are read, so that no save falls in between.
        _notify_of_save(watched, saved)
        try:
            try:
                add(_paths_of(jobs := read_jobs()))
            except UsageError as error:
                out.print(terminal.plain(f"error: {error}", "red"), soft_wrap=True)
            else:
                with cancelled_by(saved):
                    for job in jobs:
                        result = judge(job)
                        add(set(map(Roots.of(job.problem, job.solution).resolved, result.dependencies or ())))
                        for line in history.describe(result):
                            out.print(terminal.plain(line))
            if not saved.is_set():
                out.print(terminal.plain("Waiting for a save. Ctrl-C ends this.", "dim"))
            saved.wait()
        finally:
            # This ends the threads.
            saved.set()
