"""Finds what a batch is asked to judge. An entry only says where its source is, so it takes little memory."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.spec.solution import Solution, is_helper, load_solution, solution_from_text
from harness.spec.sources import MAX_SOURCE_BYTES

_RUN_FILE = re.compile(r"level_?(\d+)[_/]problem_(\d+)(?:_sample_(\d+))?(?:_kernel)?\.py")
_CODE_KEYS = ("code", "kernel_code", "kernel", "solution")
# JSON may spell one character as six.
_MAX_LINE_BYTES = 8 * MAX_SOURCE_BYTES


@dataclass(slots=True)
class Entry:
    # Unique in its batch.
    label: str
    problem: str
    # Its level, problem and sample in a KernelBench run.
    numbers: tuple[int, int, int] | None = None
    # Where its line starts in a JSON Lines file.
    offset: int | None = None
    # The name of its result's file, once it has one.
    result: str | None = None


def find_entries(source: Path) -> list[Entry]:
    try:
        entries = _in_folder(source) if source.is_dir() else list(_in_lines(source))
    except OSError as error:
        raise UsageError(f"Can't read {source}: {error.strerror}. Check its path and permissions.") from None
    if not any(entry.problem for entry in entries):
        raise UsageError(
            f"{source} holds no solution. Give a KernelBench run folder, a folder of <problem>.py files, "
            'or JSON Lines of "problem" and "code".'
        )
    return entries


def _in_folder(folder: Path) -> list[Entry]:
    names = [path.name for path in sorted(folder.glob("*.py"))]
    nested = [f"{path.parent.name}/{path.name}" for path in sorted(folder.glob("level*/*.py"))]
    run = [(name, found) for name in names + nested if (found := _RUN_FILE.fullmatch(name))]
    if not run:
        return [Entry(name, name[:-3]) for name in names + nested if not is_helper(folder / name)]
    numbered = [(name, (int(found[1]), int(found[2]), int(found[3] or 0))) for name, found in run]
    for numbers, count in Counter(numbers for _, numbers in numbered).items():
        if count > 1:
            duplicates = " and ".join(name for name, each in numbered if each == numbers)
            raise UsageError(f"{duplicates} in {folder} are the same sample. Remove or renumber one.")
    return [Entry(name, f"level{numbers[0]}/{numbers[1]}", numbers) for name, numbers in numbered]


def _in_lines(file: Path) -> Iterator[Entry]:
    if file.exists() and not file.is_file():
        raise UsageError(f"{file} is not a regular file. Save it to one, so that the batch can resume.")
    with file.open("rb") as stream:
        offset = 0
        for number, line in enumerate(stream, 1):
            if line.removeprefix(codecs.BOM_UTF8).strip():
                try:
                    problem = _problem_of(_record(line))
                except UsageError:
                    problem = ""
                yield Entry(f"line{number}", problem, offset=offset)
            offset += len(line)


def _record(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The line is not valid JSON: {error}.") from None
    if not isinstance(record, dict):
        raise UsageError('The line must be an object with "problem" and "code".')
    return record


def _problem_of(record: dict[str, Any]) -> str:
    if isinstance(record.get("problem"), str) and record["problem"]:
        return str(record["problem"])
    if "level" in record and "problem_id" in record:
        return f"level{record['level']}/{record['problem_id']}"
    raise UsageError('The line needs "problem", or "level" and "problem_id".')


def load_entry(source: Path, entry: Entry, author: str | None) -> Solution:
    """Read an entry's solution, or raise UsageError. The default author is the run's name."""
    if entry.offset is None:
        return load_solution(source / entry.label, author or source.name)
    with source.open("rb") as stream:
        stream.seek(entry.offset)
        line = stream.readline(_MAX_LINE_BYTES)
    if len(line) == _MAX_LINE_BYTES:
        raise UsageError("The line is over the limit of 8 MiB. Move data out of it.")
    record = _record(line)
    _problem_of(record)
    code = next((record[key] for key in _CODE_KEYS if isinstance(record.get(key), str)), None)
    if code is None:
        raise UsageError('The line needs "code", a string.')
    return solution_from_text(
        code, Path(f"{entry.label}.py"), author or str(record.get("author") or source.stem)
    )
