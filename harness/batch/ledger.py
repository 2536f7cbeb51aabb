"""A batch's results, one whole file each. Their names are its only state, so a kill can lose nothing.

A name ends in a key of all that the verdict depends on, so a changed solution is judged again.
"""

import contextlib
import os
import re
from pathlib import Path

from harness.records import Damaged, read_result
from harness.result import JUDGED, Result
from harness.storage import write_atomically
from harness.userfile import digest

# A result that says nothing of its solution. The next run tries again.
_UNJUDGED = ".unjudged.json"
_KEY_CHARS = 16


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names = {name for name in os.listdir(folder) if name.endswith(".json")}
        self._by_key = {name[-5 - _KEY_CHARS : -5]: name for name in self._names}

    def name_for(self, label: str, key: str) -> str:
        readable = re.sub(r"[^\w]+", "_", label.removesuffix(".py"), flags=re.ASCII)[:80]
        return f"{readable}-{digest(label)[:6]}-{key[:_KEY_CHARS]}.json"

    def read(self, name: str) -> Result | None:
        """None for one that is missing or damaged, and so still to be had."""
        if name in self._names:
            with contextlib.suppress(Damaged):
                return read_result(self.folder / name)
        return None

    def of_twin(self, key: str) -> Result | None:
        """The verdict on an identical solution."""
        return self.read(self._by_key.get(key[:_KEY_CHARS], ""))

    def write(self, name: str, result: Result) -> str:
        """Gives the name that it went under."""
        provisional = name.removesuffix(".json") + _UNJUDGED
        is_verdict = result.status in JUDGED
        if is_verdict:
            (self.folder / provisional).unlink(missing_ok=True)
        chosen = name if is_verdict else provisional
        write_atomically(self.folder / chosen, (result.to_json() + "\n").encode())
        return chosen
