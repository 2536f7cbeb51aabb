"""Reads stored results back. Fields that a later version adds are ignored."""

import dataclasses
import functools
import json
import math
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from harness.result import SCHEMA, Result
from harness.userfile import UsageError

Reader = Callable[[Any], Any]
# Beside a batch's results.
SUMMARY_FILE = "summary.json"


class Damaged(Exception):
    pass


class NoResult(Damaged):
    """Sound JSON of another kind."""


def read_result(path: Path) -> Result:
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or not data.keys() & {"schema", "status"}:
            raise NoResult("it holds no result")
        if data.get("schema") != SCHEMA:
            raise Damaged(f"its schema is {data.get('schema')!r:.20}, and this version reads {SCHEMA}")
        result: Result = _reader(Result)({"status": None, **data})
    except (OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise Damaged(str(error)) from None
    if (timing := result.timing) and min(timing.speedup, *timing.interval, timing.solution.median_ms) <= 0:
        raise Damaged("a time in it isn't positive")
    return result


def as_stored(result: Result) -> Result:
    stored: Result = _reader(Result)(json.loads(result.to_json()))
    return stored


def read_folders(folders: Iterable[Path], on_damage: Callable[[Path, str], None]) -> Iterator[Result]:
    """The judgements in and below the folders."""
    paths: set[Path] = set()
    for folder in folders:
        if not folder.exists():
            raise UsageError(f"{folder} does not exist. Name a folder of results.")
        paths.update(path.resolve() for path in (folder.rglob("*.json") if folder.is_dir() else [folder]))
    for path in sorted(paths):
        try:
            result = read_result(path)
            if not (result.problem and result.solution and result.policy and result.time):
                raise Damaged("it lacks its problem, solution, policy or time")
        except Damaged as damage:
            if not (isinstance(damage, NoResult) and path.name in ("eval_results.json", SUMMARY_FILE)):
                on_damage(path, str(damage))
        else:
            yield result


def _expect(value: Any, holds: bool) -> Any:
    if not holds:
        raise ValueError(f"{value!r:.40} is out of place in it")
    return value


def _number(value: Any) -> float:
    return float(_expect(value, type(value) in (int, float) and math.isfinite(value)))


@functools.cache
def _reader(hint: Any) -> Reader:
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: value
    if hint is float:
        return _number
    if origin is Literal:
        return lambda value: _expect(value, value in inner)
    if origin in (Union, types.UnionType):
        present = _reader(inner[0])
        return lambda value: None if value is None else present(value)
    if origin in (list, tuple):
        item = _reader(inner[0])
        return lambda value: origin(
            map(item, _expect(value, type(value) is list and (origin is list or len(value) == len(inner))))
        )
    if origin is dict:
        item = _reader(inner[1])
        return lambda value: {key: item(each) for key, each in _expect(value, type(value) is dict).items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = {name: _reader(kind) for name, kind in get_type_hints(hint).items()}
        return lambda value: hint(
            **{
                key: fields[key](each)
                for key, each in _expect(value, type(value) is dict).items()
                if key in fields
            }
        )
    return lambda value: _expect(value, type(value) is hint)
