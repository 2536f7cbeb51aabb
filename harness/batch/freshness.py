"""Decides whether a stored verdict still holds, now that files may have changed."""

import contextlib
import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from harness.clients.data_files import DataFiles
from harness.process.view import real
from harness.results import dependencies, migrations
from harness.results.paths import Roots
from harness.results.schema import Result
from harness.spec.companions import named_paths
from harness.spec.job import Job
from harness.spec.sources import digest

# Beyond these, reading every file would take long, and each is known by its size and times.
_MAX_HASHED_FILES, _MAX_HASHED_BYTES = 2000, 1 << 20


def _ran_to_its_end(result: Result) -> bool:
    """Only then are all its imports on record. Otherwise it may have wanted a module that is there now."""
    return result.dependencies is not None and result.status in ("pass", "incorrect", "invalid")


@functools.lru_cache(_MAX_HASHED_FILES)
def _contents_hash(path: Path, stamp: object) -> str | None:
    return dependencies.fingerprint(str(path))


@dataclass(frozen=True)
class DataHashes:
    without_modules: str
    with_modules: str
    # The file that changed last, modules aside, and when.
    newest: tuple[float, str]

    def of(self, result: Result) -> str:
        return self.without_modules if _ran_to_its_end(result) else self.with_modules


class Freshness:
    def __init__(self, own_files: Collection[Path]) -> None:
        """`own_files` are the batch's solutions, which are no data of each other's."""
        self._own = set(map(real, own_files))
        # Where the batch's own output is sent.
        self._own.update(real(f"/proc/self/fd/{descriptor}") for descriptor in (1, 2))
        self._last: tuple[object, DataHashes] | None = None
        self._reported: set[str] = set()
        self.on_change: Callable[[str], None] = lambda path: None

    def hashes(self, job: Job) -> DataHashes:
        """A problem's jobs come together, and those from one folder can read the same files."""
        key = (
            job.problem.path,
            job.solution.folder,
            named_paths(job.solution.files, job.solution.import_paths),
        )
        if not self._last or self._last[0] != key:
            self._last = key, self._hash(job)
        return self._last[1]

    def _hash(self, job: Job) -> DataHashes:
        # These are in the verdict's key already.
        known = {*self._own, *map(real, job.problem.files), real(job.problem.path.with_name("problem.yaml"))}
        paths = sorted(set(DataFiles(job.problem, job.solution, job.policy)) - known)
        roots, newest = Roots.of(job.problem, job.solution), (0.0, "")
        modules, data = list[str](), list[str]()
        for path in paths:
            with contextlib.suppress(OSError):
                stat, name = path.stat(), roots.shortened(str(path))
                is_small = len(paths) <= _MAX_HASHED_FILES and stat.st_size <= _MAX_HASHED_BYTES
                stamp = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                line = f"{name} {_contents_hash(path, stamp) if is_small else stamp}"
                (modules if path.suffix == ".py" else data).append(line)
                newest = newest if path.suffix == ".py" else max(newest, (stat.st_mtime, name))
        return DataHashes(digest(*data), digest(*data, *modules), newest)

    def still_holds(self, earlier: Result, job: Job) -> bool:
        roots, hashes = Roots.of(job.problem, job.solution), self.hashes(job)
        reads = {str(roots.resolved(path)): known for path, known in (earlier.dependencies or {}).items()}
        changed_at, changed = hashes.newest
        is_newer = changed_at > dependencies.start_of(earlier)
        is_same = migrations.has_same_data(earlier, hashes.of(earlier), is_newer)
        if is_newer and not is_same and changed not in self._reported:
            self._reported.add(changed)
            self.on_change(changed)
        return is_same and dependencies.are_current(reads)
