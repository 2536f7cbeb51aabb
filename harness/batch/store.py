"""Stores a batch's results, one file each. Their names are its only state, so a kill can lose nothing.

A name ends in a key of everything that the verdict depends on, so a changed solution is judged again.
"""

import contextlib
import os
import re
from pathlib import Path

from harness.errors import CorruptResultError
from harness.results.schema import JUDGED, Result
from harness.results.storage import read_result, write_result
from harness.spec.sources import digest

# This marks a result that says nothing about its solution. The next run tries it again.
_UNJUDGED = ".unjudged.json"
_KEY_CHARS = 16


class ResultStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names = {name for name in os.listdir(folder) if name.endswith(".json")}
        self._by_key = {name[-5 - _KEY_CHARS : -5]: name for name in self._names}
        self._keys = {name.partition(".")[0][-_KEY_CHARS:] for name in self._names}

    def has_key(self, key: str) -> bool:
        return key[:_KEY_CHARS] in self._keys

    def name_for(self, label: str, key: str) -> str:
        readable = re.sub(r"[^\w]+", "_", label.removesuffix(".py"), flags=re.ASCII)[:80]
        return f"{readable}-{digest(label)[:6]}-{key[:_KEY_CHARS]}.json"

    def read(self, name: str) -> Result | None:
        """Return a stored result, or None if it is missing or damaged."""
        if name in self._names:
            with contextlib.suppress(CorruptResultError):
                return read_result(self.folder / name)
        return None

    def read_by_key(self, key: str) -> Result | None:
        """Return the stored verdict on an identical solution, under whatever name."""
        return self.read(self._by_key.get(key[:_KEY_CHARS], ""))

    def write(self, name: str, result: Result) -> str:
        """Store a result, and return the name of its file."""
        provisional = name.removesuffix(".json") + _UNJUDGED
        is_verdict = result.status in JUDGED
        if is_verdict:
            (self.folder / provisional).unlink(missing_ok=True)
        chosen = name if is_verdict else provisional
        write_result(result, self.folder / chosen)
        return chosen
