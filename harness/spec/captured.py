"""A captured problem's `captured.json`, which says what in a live model the problem stands for."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.errors import UsageError
from harness.spec.sources import read_text, type_adapter

FILE = "captured.json"


@dataclass(frozen=True)
class Captured:
    kind: Literal["module", "function"]
    # Where the class or the function is defined, and its qualified name there.
    module: str
    name: str
    # The name of each argument that `Model.forward` takes.
    arguments: tuple[str, ...]
    # The dtype of autocast, if that was on.
    autocast: str | None = None
    # A hash of the files as they were written. Once they differ, they are the user's.
    written: str = ""
    schema: Literal[1] = 1

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2) + "\n"


def read_captured(folder: Path) -> Captured:
    text = read_text(path := folder / FILE)
    try:
        captured: Captured = type_adapter(Captured).validate_python(json.loads(text))
    except (ValueError, RecursionError):
        raise UsageError(
            f"{path} is damaged, or comes from a later version. Capture into a new folder."
        ) from None
    return captured
