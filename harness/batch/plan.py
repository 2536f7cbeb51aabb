"""Turns entries into jobs, a problem at a time, leaving out what is judged already or is a copy."""

import dataclasses
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import catalog
from harness.batch.entries import Entry, find_entries, load_entry
from harness.batch.ledger import Ledger
from harness.options import Options
from harness.policy import Policy
from harness.problem import Problem, load_problem
from harness.recording import stopped
from harness.result import Identity, Result, Stop
from harness.solution import Solution
from harness.stations.job import Job
from harness.userfile import UsageError, digest, unknown

# An entry, with the identity and the author of its solution.
Twin = tuple[Entry, Identity, str]


@dataclass(frozen=True)
class Task:
    job: Job
    key: str
    # The entries with this very source.
    twins: list[Twin]


@dataclass(frozen=True)
class Settings:
    source: Path
    problems: Path | None
    policy: Policy
    options: Options
    author: str | None = None


class Plan:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._known = catalog.with_aliases(catalog.problem_paths(settings.problems))
        self.entries = sorted(find_entries(settings.source), key=self._group)
        self._lock = threading.Lock()
        if not any(entry.problem in self._known for entry in self.entries):
            name = next(entry.problem for entry in self.entries if entry.problem)
            remedy = "" if settings.problems else " Name the folder of its problems with --problems."
            raise UsageError(f"{unknown('problem', name, self._known)}{remedy}")
        self._check_constants()

    def _group(self, entry: Entry) -> str:
        return str(self._known.get(entry.problem, entry.problem))

    def _check_constants(self) -> None:
        """Each constant applies to the problems that have it, and must apply to one."""
        names: set[str] = set()
        wanted = self._settings.options.constants.keys()
        for name in {entry.problem for entry in self.entries} if wanted else ():
            if isinstance(problem := self._problem(name), Problem):
                names |= problem.constant_names
        for name in wanted - names:
            raise unknown("constant", name, names)

    def _problem(self, name: str) -> Problem | UsageError:
        try:
            return (
                load_problem(self._known[name])
                if name in self._known
                else unknown("problem", name, self._known)
            )
        except UsageError as error:
            return error

    def tasks(self, ledger: Ledger, on_result: Callable[[Result, bool], None]) -> Iterator[Task]:
        """`on_result` hears of every entry once, and whether its result is an earlier run's."""
        self._ledger, self._on_result = ledger, on_result
        for _, group in itertools.groupby(self.entries, self._group):
            entries = list(group)
            problem = self._problem(entries[0].problem)
            waiting: dict[str, list[Twin]] = defaultdict(list)
            for entry in entries:
                if (job := self._job(entry, problem)) and not self._is_done(
                    entry, job, key := self._key(job)
                ):
                    waiting[key].append(_twin(entry, job.solution))
            for key, twins in waiting.items():
                yield from self._tasks_for(key, twins, problem)

    def _tasks_for(self, key: str, twins: list[Twin], problem: Problem | UsageError) -> Iterator[Task]:
        """Sources are read again now, rather than all held, and one may have been edited since."""
        for position, (entry, _, _) in enumerate(twins):
            if job := self._job(entry, problem):
                if self._key(job) == key:
                    yield Task(job, key, twins[position:])
                    return
                yield Task(job, self._key(job), [_twin(entry, job.solution)])

    def _job(self, entry: Entry, problem: Problem | UsageError) -> Job | None:
        """None for an entry that can't be judged, once that has been recorded."""
        settings = self._settings
        solution = Solution(entry.label, settings.author or settings.source.stem, Path(entry.label), "")
        try:
            solution = load_entry(settings.source, entry, settings.author)
        except (UsageError, OSError) as error:
            stop = Stop("not_run", "unreadable", f"{entry.label}: {error}")
        else:
            if isinstance(problem, Problem):
                wanted = settings.options.constants.items()
                constants = {name: value for name, value in wanted if name in problem.constant_names}
                return Job(
                    problem,
                    solution,
                    settings.policy,
                    dataclasses.replace(settings.options, constants=constants),
                )
            stop = Stop("problem_error", "bad_problem", f"{entry.label}: {problem}")
        result = stopped(stop, problem if isinstance(problem, Problem) else None, solution, settings.policy)
        result.problem = result.problem or Identity(entry.problem, "")
        self._record(entry, digest(""), result)
        return None

    def _key(self, job: Job) -> str:
        return digest(job.problem.hash, job.solution.hash, repr(job.policy), repr(job.options))

    def _is_done(self, entry: Entry, job: Job, key: str) -> bool:
        name = self._ledger.name_for(entry.label, key)
        if earlier := self._ledger.read(name):
            entry.result = name
            with self._lock:
                self._on_result(earlier, True)
        elif earlier := self._ledger.of_twin(key):
            self.finish(Task(job, key, [_twin(entry, job.solution)]), earlier)
        return earlier is not None

    def finish(self, task: Task, result: Result) -> None:
        for entry, identity, author in task.twins:
            own = dataclasses.replace(
                result, solution=identity, author=author, findings=list(result.findings)
            )
            if result.solution and result.solution.path != identity.path:
                own.add(
                    "duplicate",
                    "note",
                    f"The source is that of {result.solution.path}, whose verdict this is.",
                )
            self._record(entry, task.key, own)

    def _record(self, entry: Entry, key: str, result: Result) -> None:
        with self._lock:
            entry.result = self._ledger.write(self._ledger.name_for(entry.label, key), result)
            self._on_result(result, False)


def _twin(entry: Entry, solution: Solution) -> Twin:
    return entry, Identity(solution.name, solution.hash, str(solution.path)), solution.author
