"""A captured problem's `captured.json`, which says what in a live model the problem stands for."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.errors import UsageError
from harness.spec.sources import read_text, validate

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
    try:
        data = json.loads(read_text(path := folder / FILE))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}. Capture the problem again.") from None
    return validate(Captured, data, "key", subject=str(path))
