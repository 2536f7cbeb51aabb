"""Reads the records of a batch file, which is JSON Lines or one JSON array."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from harness.errors import UsageError
from harness.spec.documents import parse_json
from harness.spec.sources import MAX_SOURCE_BYTES

# JSON may spell one character as six.
_MAX_LINE_BYTES = 8 * MAX_SOURCE_BYTES
_MAX_WHOLE_BYTES = 256 << 20
_TOO_LONG = "The line is over the limit of 8 MiB. Put each record on a line of its own, and move data out."
_CODE_KEYS = ("code", "kernel_code", "kernel", "solution")

# Where a record's line starts in the file, which takes no memory, or a list of the record alone.
Place = int | list[Any]


class Record:
    """One entry's fields. Their names may be in any letter case, with or without separators."""

    def __init__(self, value: object) -> None:
        if not isinstance(value, dict):
            raise UsageError('The line must be an object with "problem" and "code".')
        self._keys = set(map(_plain, value))
        self._fields = [(_plain(key), key, item) for key, item in value.items() if item is not None]

    def get(self, name: str) -> Any:
        found = {key: item for plain, key, item in self._fields if plain == _plain(name)}
        if name not in found and len(found) > 1:
            raise UsageError(f"The line has both {' and '.join(map(repr, found))}. Keep one.")
        return found.get(name, next(iter(found.values()), None))

    @property
    def problem(self) -> str:
        name, level = self.get("problem"), self.get("level")
        is_number = level is not None and _number(name) is not None
        if isinstance(name, str) and name.strip() and not is_number:
            return name.strip()
        given = {"level": level, "problem_id": name if is_number else self.get("problem_id")}
        if None in given.values():
            raise UsageError('The line needs "problem", or "level" and "problem_id".')
        for key in (key for key, value in given.items() if _number(value) is None):
            raise UsageError(f'"{key}" must be a whole number, not {given[key]!r:.40}.')
        return "level{}/{}".format(*map(_number, given.values()))

    @property
    def code(self) -> str | None:
        return next((value for value in map(self.get, _CODE_KEYS) if isinstance(value, str)), None)

    @property
    def has_code_key(self) -> bool:
        return not self._keys.isdisjoint(map(_plain, _CODE_KEYS))


def _plain(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


def _number(value: object) -> int | None:
    found = re.fullmatch(r"(?i)(?:level[ _]?)?(\d{1,9})(?:\.0+)?", str(value).strip())
    return int(found[1]) if found else None


def find_records(file: Path) -> Iterator[tuple[int, Place]]:
    """Yield each record's number and place. The number is its line's or, in an array, its position."""
    if file.exists() and not file.is_file():
        raise UsageError(f"{file} is not a regular file. Save it to one, so that the batch can resume.")
    with _open(file) as stream:
        for position, (number, offset, start) in enumerate(_lines(file, stream)):
            if position == 0 and start.lstrip().startswith("["):
                if file.stat().st_size > _MAX_WHOLE_BYTES:
                    raise UsageError(f"{file} is over 256 MiB. Save it as JSON Lines, of up to 8 MiB a line.")
                yield from enumerate(([each] for each in _parse(file.read_bytes(), str(file))), 1)
                return
            yield number, offset


def _open(file: Path) -> TextIO:
    with file.open("rb") as stream:
        encoding = json.detect_encoding(stream.read(4))
    # A stray byte then costs only its line.
    return file.open(encoding=encoding, errors="surrogateescape")


def _lines(file: Path, stream: TextIO) -> Iterator[tuple[int, int, str]]:
    """Yield the number, the offset and the start of each line that isn't blank."""
    for number in itertools.count(1):
        offset, parts = stream.tell(), 1
        if not (start := (part := stream.readline(_MAX_LINE_BYTES))):
            return
        if start.strip():
            yield number, offset, start
        while len(part) == _MAX_LINE_BYTES and not part.endswith("\n"):
            if (parts := parts + 1) * _MAX_LINE_BYTES > _MAX_WHOLE_BYTES:
                raise UsageError(f"{file}:{number}: {_TOO_LONG}")
            part = stream.readline(_MAX_LINE_BYTES)


def read_record(file: Path, place: Place) -> Record:
    if isinstance(place, list):
        return Record(place[0])
    with _open(file) as stream:
        stream.seek(place)
        line = stream.readline(_MAX_LINE_BYTES).encode(errors="surrogateescape")
    if len(line) >= _MAX_LINE_BYTES:
        raise UsageError(_TOO_LONG)
    return Record(_parse(line, "The line"))


def _parse(data: bytes, subject: str) -> Any:
    try:
        return parse_json(data)
    except UnicodeDecodeError:
        raise UsageError(f"{subject} is neither UTF-8 nor UTF-16. Save the file as UTF-8.") from None
    except ValueError as error:
        remedy = "Put each record on one line, as `jq -c` does, or all in one array."
        raise UsageError(f"{subject} is not valid JSON: {error}. {remedy}") from None
