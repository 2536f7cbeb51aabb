"""Writes and reads results, and keeps small computed values in the cache folder."""

import json
import os
import re
import reprlib
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from harness.errors import CorruptResultError, UsageError
from harness.results.schema import SCHEMA, Result, Rival, Timing
from harness.spec.sources import digest, type_adapter

T = TypeVar("T")

# A batch writes these beside its results.
SUMMARY_FILE, EVAL_RESULTS_FILE = "summary.json", "eval_results.json"
# The ends of the names that `save_result` and a batch give. Such a file needn't be opened to know it.
_RESULT_NAME = re.compile(r"-(\d{14}-[0-9a-f]{6}|[0-9a-f]{6}-[0-9a-f]{16}(\.unjudged)?)\.json$")
_START_AS_WRITTEN = b'{"schema": %d, "status": ' % SCHEMA
# How a result starts, and a summary, a conversation, the gate's JUnit report and the leaderboard's page.
_OUTPUT_START = re.compile(
    rb'\{\s*("schema": \d+,\s*"status"|"total": \d+,\s*"resumed"|"conversation": \d+,\s*"model")'
    rb'|<\?xml[^>]*>\s*<testsuites name="kernel-harness"|(?s:.*)<title>Kernel leaderboard<'
)


def is_harness_output(path: str) -> bool:
    if not path.endswith((".json", ".jsonl", ".xml", ".html")):
        return False
    if _RESULT_NAME.search(path) or os.path.basename(path) == EVAL_RESULTS_FILE:
        return True
    with suppress(OSError), open(path, "rb") as stream:
        return bool(_OUTPUT_START.match(stream.read(1024)))
    return False


class NotAResultError(CorruptResultError):
    """The file is valid JSON of another kind."""


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that it gets its name only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_result(result: Result, path: Path) -> None:
    write_atomically(path, (result.to_json() + "\n").encode())


def save_result(result: Result, folder: Path) -> Path:
    """Write the result under a new name in `folder`, so that no earlier one is lost."""
    stamp = re.sub(r"\D", "", result.time or "")[:14]
    parts = (result.problem.name if result.problem else "", result.author or "", stamp, secrets.token_hex(3))
    path = folder / ("-".join(re.sub(r"[^\w]+", "_", part)[:40] for part in parts) + ".json")
    write_result(result, path)
    return path


def parse_result(text: str | bytes) -> Result:
    """Read a result's JSON, or raise CorruptResultError. Fields that a later version adds are ignored."""
    result = _as_written(text) or _in_any_form(text)
    timings = [*filter(None, [result.timing]), *result.timings]
    speedups: list[Timing | Rival] = [
        *timings,
        *(rival for each in timings for rival in each.against.values()),
    ]
    numbers = [each.solution.median_ms for each in timings]
    for speedup in filter(None, (*speedups, *(each.device for each in speedups))):
        numbers += [speedup.speedup, *speedup.interval]
    if min(numbers, default=1) <= 0:
        raise CorruptResultError("a time in it isn't positive")
    return result


def _as_written(text: str | bytes) -> Result | None:
    """Read a sound file of the harness's own. This takes half the time, which a large board needs."""
    if isinstance(text, bytes) and text.startswith(_START_AS_WRITTEN):
        with suppress(ValidationError):
            result: Result = type_adapter(Result).validate_json(text)
            return result
    return None


def _in_any_form(text: str | bytes) -> Result:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CorruptResultError(str(error)) from None
    if not isinstance(data, dict) or not data.keys() & {"schema", "status"}:
        raise NotAResultError("it holds no result")
    if data.get("schema") != SCHEMA:
        raise CorruptResultError(f"its schema is {data.get('schema')!r:.20}, and this version reads {SCHEMA}")
    try:
        # Without this None, a missing status would get the dataclass's default.
        result: Result = type_adapter(Result).validate_python({"status": None, **data})
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        fault = "is missing" if first["type"] == "missing" else f"can't be {reprlib.repr(first['input'])}"
        raise CorruptResultError(f"its field {field} {fault}") from None
    return result


def read_result(path: Path) -> Result:
    try:
        return parse_result(path.read_bytes())
    except OSError as error:
        raise CorruptResultError(str(error)) from None


def read_folders(folders: Iterable[Path], on_corrupt: Callable[[Path, str], None]) -> Iterator[Result]:
    """Yield the results in and below the folders. `on_corrupt` gets each unreadable file and its cause."""
    return (result for _, _, result in read_files(folders, on_corrupt))


def read_files(
    folders: Iterable[Path], on_corrupt: Callable[[Path, str], None]
) -> Iterator[tuple[str, bytes, Result]]:
    """Do the same, and yield each result's path and bytes with it."""
    paths: set[str] = set()
    for folder in folders:
        if not folder.exists():
            raise UsageError(f"{folder} does not exist. Name a folder of results.")
        root = folder.resolve()
        found = (
            os.path.join(inner, name)
            for inner, _, names in os.walk(root)
            for name in names
            if name.endswith(".json")
        )
        paths.update(
            (os.path.realpath(each) if os.path.islink(each) else each for each in found)
            if root.is_dir()
            else [str(root)]
        )
    for path in sorted(paths):
        try:
            with open(path, "rb", buffering=0) as stream:
                result = parse_result(text := stream.read())
            if not (result.problem and result.solution and result.policy and result.time):
                raise CorruptResultError("it lacks its problem, solution, policy or time")
        except (CorruptResultError, OSError) as error:
            is_batch_file = os.path.basename(path) in (EVAL_RESULTS_FILE, SUMMARY_FILE)
            if not (isinstance(error, NotAResultError) and is_batch_file):
                on_corrupt(Path(path), str(error))
        else:
            yield path, text, result


def cache_root() -> Path:
    if chosen := os.environ.get("KERNEL_HARNESS_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-harness"


def cached_on_disk(
    key: tuple[object, ...],
    kind: type[T],
    compute: Callable[[], T],
    keep: Callable[[], bool] = lambda: True,
    is_usable: Callable[[T], bool] = lambda stored: True,
) -> T:
    """Return the usable value under `key`, or compute it and, if `keep()` is true afterwards, store it."""
    adapter = type_adapter(kind)
    path = cache_root() / "facts" / f"{digest(repr((key, adapter.json_schema())))[:32]}.json"
    with suppress(OSError, ValueError):
        stored: T = adapter.validate_json(path.read_bytes())
        if is_usable(stored):
            return stored
    value = compute()
    if keep():
        with suppress(OSError, ValueError):
            write_atomically(path, adapter.dump_json(value))
    return value
