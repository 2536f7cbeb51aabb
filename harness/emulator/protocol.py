"""What the emulator is given, and what it tells the judge. Nothing here imports torch."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

# The loader ignores whatever follows a library's last section.
_MARKER = b"\0kernel-harness device code\0"
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class EmulatorTools:
    # csrc/, compiled.
    library: Path
    compiler: str
    # The compute capability of the emulated GPU.
    capability: str = "9.0"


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
    # The folder that it was built in, and the name to report for each of the user's files there.
    folder: str = ""
    files: dict[str, str] = field(default_factory=dict)

    def appended_to(self, library: bytes) -> bytes:
        text = json.dumps(vars(self)).encode()
        return library + text + len(text).to_bytes(_LENGTH_BYTES) + _MARKER

    @classmethod
    def of(cls, library: BinaryIO) -> "DeviceCode":
        """Leave the stream where the library itself ends."""
        end = library.seek(-_LENGTH_BYTES - len(_MARKER), os.SEEK_END)
        length = int.from_bytes(library.read(_LENGTH_BYTES))
        if library.read() != _MARKER:
            return cls()
        library.seek(end - length)
        code = cls(**json.loads(library.read(length)))
        library.seek(end - length)
        return code

    def own_file(self, name: str) -> str | None:
        """Return the name to report for a file that the PTX names, or None if it isn't the user's."""
        return self.files.get(os.path.relpath(os.path.join(self.folder, name), self.folder))
