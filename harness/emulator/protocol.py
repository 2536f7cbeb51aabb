"""What the emulator is given, and what it tells the judge. Nothing here imports torch."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# The loader ignores whatever follows a library's last section.
_MARKER = b"\0kernel-harness device code\0"


@dataclass(frozen=True)
class EmulatorTools:
    # csrc/, compiled.
    library: Path
    compiler: str


@dataclass(frozen=True)
class Observation:
    # A hazard does harm only if the value that it leaves undefined matters. A symptom is a fault that such a
    # value may have caused. `launched` names a kernel at its first run, and `imported` a kernel language that
    # the emulator has no driver for. `spoilt` says that a sampled launch may have left a counter half way.
    # Every kind but these three and a hazard ends the evaluation.
    kind: Literal["fault", "symptom", "hazard", "lack", "too_long", "launched", "imported", "spoilt"]
    message: str
    code: str = ""
    # Files and lines, as the compiler saw them. `{0}` and `{1}` in the message stand for them.
    places: tuple[tuple[str, int] | None, ...] = ()


@dataclass(frozen=True)
class DeviceCode:
    """The PTX of a library's sources, and how many registers each kernel needs."""

    modules: list[str] = field(default_factory=list)
    registers: dict[str, int] = field(default_factory=dict)
    # The library's name, the folder that it was built in, and the user's files there.
    name: str = ""
    folder: str = ""
    files: list[str] = field(default_factory=list)

    def appended_to(self, library: bytes) -> bytes:
        return library + _MARKER + json.dumps(vars(self)).encode()

    @classmethod
    def of(cls, library: bytes) -> "DeviceCode":
        _, marker, text = library.rpartition(_MARKER)
        return cls(**json.loads(text)) if marker else cls()
