"""Turns entries into jobs, a problem at a time, leaving out duplicates and what is judged already."""

import dataclasses
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.batch.entries import Entry, find_entries, left_out, load_entry
from harness.batch.freshness import DataHashes, Freshness
from harness.batch.resume_key import resume_key
from harness.batch.store import ResultStore
from harness.errors import TooLargeError, UsageError, unknown_name
from harness.results.codes import Code
from harness.results.paths import Roots, error_result
from harness.results.schema import EvaluationError, Identity, Result
from harness.results.scores import reward
from harness.spec import catalog
from harness.spec.formats import load_problem
from harness.spec.job import Job, Options
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution
from harness.spec.sources import digest

# An entry that gets a task's result, with the identity and the author of its solution.
Recipient = tuple[Entry, Identity, str]


@dataclass(frozen=True)
class Task:
    job: Job
    key: str
    # All the entries that have this source.
    recipients: list[Recipient]
    # From before it is judged, so that a file which changes meanwhile counts as changed.
    data: DataHashes


@dataclass(frozen=True)
class Settings:
    source: Path
    problems: Path | None
    policy: Policy
    options: Options
    author: str | None = None
    # If this is given, every entry is a candidate for it.
    problem: Problem | None = None


class Plan:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.policy = settings, settings.policy
        self.has_one_problem = settings.problem is not None
        self._known = (
            {settings.problem.name: settings.problem.path}
            if settings.problem
            else catalog.with_aliases(catalog.problem_paths(settings.problems))
        )
        self.entries = sorted(find_entries(settings.source, settings.problem), key=self._group)
        self.left_out = left_out(settings.source, self.entries, settings.problem)
        own = (
            settings.source / each.label if settings.source.is_dir() else settings.source
            for each in self.entries
        )
        self.freshness = Freshness(set(own))
        self._lock = threading.Lock()
        if not any(entry.problem in self._known for entry in self.entries):
            name = next(entry.problem for entry in self.entries if entry.problem)
            remedy = "" if settings.problems else " Name the folder of its problems with --problems."
            raise UsageError(f"{unknown_name('problem', name, self._known)}{remedy}")
        self._check_constants()

    def _group(self, entry: Entry) -> str:
        return str(self._known.get(entry.problem, entry.problem))

    def _check_constants(self) -> None:
        """Raise UsageError for a constant that none of the batch's problems has."""
        names: set[str] = set()
        wanted = self._settings.options.constants.keys()
        for name in {entry.problem for entry in self.entries} if wanted else ():
            if isinstance(problem := self._problem(name), Problem):
                names |= problem.constant_names
        for name in wanted - names:
            raise unknown_name("constant", name, names)

    def _problem(self, name: str) -> Problem | UsageError:
        try:
            return self._settings.problem or (
                load_problem(self._known[name])
                if name in self._known
                else unknown_name("problem", name, self._known)
            )
        except UsageError as error:
            return error

    def tasks(self, store: ResultStore, on_result: Callable[[Result, bool], None]) -> Iterator[Task]:
        """Yield the work that is left. `on_result` gets each entry's result, and whether it was resumed."""
        self._store, self._on_result = store, on_result
        for _, group in itertools.groupby(self.entries, self._group):
            entries = list(group)
            problem = self._problem(entries[0].problem)
            waiting: dict[str, list[Recipient]] = defaultdict(list)
            for entry in entries:
                if (job := self._job(entry, problem)) and not self._is_done(
                    entry, job, key := resume_key(job, store)
                ):
                    waiting[key].append(_recipient(entry, job))
            for key, recipients in waiting.items():
                yield from self._tasks_for(key, recipients, problem)

    def _tasks_for(
        self, key: str, recipients: list[Recipient], problem: Problem | UsageError
    ) -> Iterator[Task]:
        """Read the sources again, since holding them all would take too much memory. One may have changed."""
        for position, (entry, _, _) in enumerate(recipients):
            if job := self._job(entry, problem):
                if (current := resume_key(job, self._store)) == key:
                    yield self._task(job, key, recipients[position:])
                    return
                yield self._task(job, current, [_recipient(entry, job)])

    def _task(self, job: Job, key: str, recipients: list[Recipient]) -> Task:
        return Task(job, key, recipients, self.freshness.hashes(job))

    def _job(self, entry: Entry, problem: Problem | UsageError) -> Job | None:
        """Return the entry's job. If it can't be judged, record that and return None."""
        settings = self._settings
        solution = Solution(entry.label, settings.author or settings.source.stem, Path(entry.label), "")
        try:
            solution = load_entry(settings.source, entry, settings.author)
        except TooLargeError as error:
            # A generation that runs on and on has failed.
            failure = EvaluationError("compile_error", Code.RESOURCE_LIMIT, f"{entry.label}: {error}")
        except (UsageError, OSError) as error:
            failure = EvaluationError("not_run", Code.UNREADABLE, f"{entry.label}: {error}")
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
            failure = EvaluationError("problem_error", Code.BAD_PROBLEM, f"{entry.label}: {problem}")
        result = error_result(
            failure, problem if isinstance(problem, Problem) else None, solution, settings.policy
        )
        result.problem = result.problem or Identity(entry.problem, "")
        self._record(entry, digest(""), result)
        return None

    def _is_done(self, entry: Entry, job: Job, key: str) -> bool:
        name = self._store.name_for(entry.label, key)
        earlier = (stored := self._store.read(name)) or self._store.read_by_key(key)
        if not earlier or not self.freshness.still_holds(earlier, job):
            return False
        if stored and stored.id == entry.id:
            entry.result, earlier.reward = name, reward(earlier)
            with self._lock:
                self._on_result(earlier, True)
        else:
            self.finish(self._task(job, key, [_recipient(entry, job)]), earlier)
        return True

    def finish(self, task: Task, result: Result) -> None:
        for entry, identity, author in task.recipients:
            # The judge's hash also covers the files that the run turned out to read.
            identity = dataclasses.replace(identity, hash=(result.solution or identity).hash)
            own = dataclasses.replace(
                result, solution=identity, author=author, findings=list(result.findings)
            )
            own.data_hash = task.data.of(result)
            if result.solution and result.solution.path != identity.path:
                own.report(
                    Code.DUPLICATE,
                    f"The source is identical to {result.solution.path}, so this is that file's verdict.",
                )
            self._record(entry, task.key, own)

    def _record(self, entry: Entry, key: str, result: Result) -> None:
        result.id, result.reward = entry.id, reward(result)
        with self._lock:
            entry.result = self._store.write(self._store.name_for(entry.label, key), result)
            self._on_result(result, False)


def _recipient(entry: Entry, job: Job) -> Recipient:
    solution = job.solution
    path = Roots.of(job.problem, solution).shortened(str(solution.path))
    return entry, Identity(solution.name, solution.hash, path), solution.author
