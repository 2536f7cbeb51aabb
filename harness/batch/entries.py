"""Finds what a batch is asked to judge. An entry only says where its source is, so it takes little memory."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.batch.records import Place, find_records, read_record
from harness.errors import UsageError
from harness.spec.catalog import python_files
from harness.spec.formats import load_solution
from harness.spec.formats.definitions import definition_of
from harness.spec.problem import Problem
from harness.spec.solution import Solution, is_helper, solution_from_text

_RUN_FILE = re.compile(r"level_?(\d+)[_/]problem_(\d+)(?:_sample_(\d+))?(?:_kernel)?\.py", re.I)


@dataclass(slots=True)
class Entry:
    # Unique in its batch.
    label: str
    problem: str
    # Its level, problem and sample in a KernelBench run.
    numbers: tuple[int, int, int] | None = None
    # Where it is in a batch file.
    place: Place | None = None
    # The name of its result's file, once it has one.
    result: str | None = None
    # Whatever its line gives as `id`, once that has been read.
    id: Any = None


def find_entries(source: Path, problem: Problem | None = None) -> list[Entry]:
    """Given a problem, every file or line is a candidate for it."""
    try:
        if problem:
            entries = _candidates(source, problem)
        else:
            entries = _in_folder(source) if source.is_dir() else _in_file(source)
    except OSError as error:
        raise UsageError(f"Can't read {source}: {error.strerror}. Check its path and permissions.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{source} starts like UTF-16 text, and isn't. Save it as UTF-8.") from None
    if not entries and problem:
        raise UsageError(f'{source} holds no candidate. Give a folder of .py files, or JSON Lines of "code".')
    if not entries:
        raise UsageError(
            f"{source} holds no solution. Give a KernelBench run folder, a folder of <problem>.py files, "
            'or JSON Lines of "problem" and "code".'
        )
    return entries


def left_out(source: Path, entries: list[Entry], problem: Problem | None) -> list[str]:
    """Return the Python files of a folder that are no entry, and aren't the problem's own."""
    taken = {source / entry.label for entry in entries} | {
        path.resolve() for path in (problem.files if problem else ())
    }
    files = python_files(source) if source.is_dir() else []
    return [str(path.relative_to(source)) for path in files if path not in taken]


def _candidates(source: Path, problem: Problem) -> list[Entry]:
    if source.is_dir():
        own = {path.resolve() for path in problem.files}
        paths = (path for path in sorted(source.glob("*.[pP][yY]")) if path.resolve() not in own)
        entries = [Entry(path.name, problem.name) for path in paths if not is_helper(path)]
        return entries + [each for each in _json_solutions(source) if each.problem == problem.name]
    if source.is_file() and (source.suffix.lower() == ".py" or definition_of(source)):
        return [Entry(source.name, problem.name)]
    return _in_file(source, problem.name)


def _in_folder(folder: Path) -> list[Entry]:
    names = [path.name for path in sorted(folder.glob("*.[pP][yY]"))]
    nested = [f"{path.parent.name}/{path.name}" for path in sorted(folder.glob("level*/*.[pP][yY]"))]
    run = [(name, found) for name in names + nested if (found := _RUN_FILE.fullmatch(name))]
    if not run:
        public = (name for name in names + nested if Path(name).name[0] != "_")
        return _json_solutions(folder) or [
            Entry(name, name[:-3]) for name in public if not is_helper(folder / name)
        ]
    numbered = [(name, (int(found[1]), int(found[2]), int(found[3] or 0))) for name, found in run]
    for numbers, count in Counter(numbers for _, numbers in numbered).items():
        if count > 1:
            duplicates = " and ".join(name for name, each in numbered if each == numbers)
            raise UsageError(f"{duplicates} in {folder} are the same sample. Remove or renumber one.")
    return [Entry(name, f"level{numbers[0]}/{numbers[1]}", numbers) for name, numbers in numbered]


def _json_solutions(folder: Path) -> list[Entry]:
    named = ((path, definition_of(path)) for path in sorted(folder.rglob("*.json")))
    return [Entry(str(path.relative_to(folder)), name) for path, name in named if name]


def _in_file(file: Path, problem: str = "") -> list[Entry]:
    """A bad line costs only itself. A fault that every line has is the file's."""
    entries, causes, has_code = [], [], False
    for number, place in find_records(file):
        entries.append(entry := Entry(f"line{number}", problem, place=place))
        try:
            record = read_record(file, place)
            has_code |= record.has_code_key
            entry.problem = problem or record.problem
        except UsageError as error:
            causes.append(f"{file}:{number}: {error}")
    if causes and len(causes) == len(entries):
        raise UsageError(f"{causes[0]} No other line can be used either.")
    if entries and not has_code:
        raise UsageError(f'No line of {file} has "code". Put each solution under that key.')
    return entries


def load_entry(source: Path, entry: Entry, author: str | None) -> Solution:
    """Read an entry's solution, or raise UsageError. The default author is the run's name."""
    if entry.place is None:
        folder = source if source.is_dir() else source.parent
        # A JSON solution names its own author.
        return load_solution(
            folder / entry.label, author or (None if entry.label.endswith(".json") else folder.name)
        )
    record = read_record(source, entry.place)
    entry.id = record.get("id")
    if not entry.problem:
        # This raises the reason why it has none.
        entry.problem = record.problem
    author = author or str(record.get("author") or source.stem).strip()
    return solution_from_text(record.code or "", Path(f"{entry.label}.py"), author)
