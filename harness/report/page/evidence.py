"""Packs every result's file into the page. The browser unpacks a chunk only when an entry in it is opened."""

import base64
import gzip
import json
import os
import shlex
from concurrent.futures import Future, ThreadPoolExecutor

from harness.report.text import printable
from harness.results import migrations
from harness.results.schema import Result
from harness.spec.problem import MAIN_CASE

CHUNK_SIZE = 64
# Higher levels take twice as long, and save a tenth.
_COMPRESSION_LEVEL = 4
# No JSON text holds these, and no printable command, so neither needs escaping.
_RECORD_SEPARATOR, _FIELD_SEPARATOR = "\x1e", "\x1f"


def packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), _COMPRESSION_LEVEL, mtime=0)).decode()


def replay_command(result: Result) -> str:
    assert result.problem and result.solution and result.policy
    settings, timings = result.settings, result.timings or list(filter(None, [result.timing]))
    case = "all" if len({each.case for each in timings}) > 1 else settings.get("case", MAIN_CASE)
    flags = {
        "problem": result.problem.path or result.problem.name,
        "solution": result.solution.path,
        "policy": result.policy.name,
        "device": (result.device or {}).get("type"),
        "precision": settings.get("precision"),
        "case": None if case == MAIN_CASE else case,
        "seed": result.seed,
    }
    pairs = [(name, value) for name, value in flags.items() if value is not None]
    # Setting a constant leaves the further cases out, so a run that had them set none.
    if isinstance(constants := settings.get("constants"), dict) and not settings.get("further_cases"):
        pairs += [("set", f"{name}={value!r}") for name, value in constants.items()]
    pairs += [("against", name) for each in timings[:1] for name in each.against]
    words = [f"--{name}={value}" for name, value in pairs] + ["--backward"] * bool(settings.get("backward"))
    return printable(shlex.join(["kernel-harness", *words]))


class Evidence:
    def __init__(self) -> None:
        # By a result's id, its number in the page and the folder that it came from.
        self._places: dict[int, tuple[int, str]] = {}
        self._open: list[str] = []
        self._chunks: list[Future[str]] = []
        # Compressing releases the GIL, so it goes on beside the reading.
        self._pool = ThreadPoolExecutor(1)

    def add(self, path: str, text: bytes, result: Result) -> None:
        self._places[id(result)] = len(self._places), os.path.dirname(path)
        shown = replay_command(result), text.decode(json.detect_encoding(text), "replace")
        if roots := migrations.roots_of_absolute_paths(result):
            shown = replay_command(roots.apply(result)), result.to_json()
        self._open.append(_FIELD_SEPARATOR.join(shown))
        if len(self._open) == CHUNK_SIZE:
            self._close_chunk()

    def _close_chunk(self) -> None:
        self._chunks.append(self._pool.submit(packed, _RECORD_SEPARATOR.join(self._open)))
        self._open = []

    def number_of(self, result: Result) -> int:
        return self._places[id(result)][0]

    def folder_of(self, result: Result) -> str:
        return self._places[id(result)][1]

    def chunks(self) -> list[str]:
        self._close_chunk()
        return [each.result() for each in self._chunks]
