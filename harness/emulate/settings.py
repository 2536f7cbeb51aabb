"""What `emulate` tells each of its processes, and the files through which they answer. Imports no torch."""

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path

VARIABLE = "KERNEL_HARNESS_EMULATE"
# The newest GPU for which libraries use none of Hopper's instructions.
CAPABILITY = "8.9"


@dataclass(frozen=True)
class Settings:
    # A temporary folder that lasts as long as the command.
    folder: str
    library: str
    compiler: str
    torch_folder: str
    # Where compiled kernels are kept.
    cache: str
    # The steps that one test may take.
    budget: int

    @property
    def faults(self) -> Path:
        """It has a line for each fault."""
        return Path(self.folder, "faults")

    @property
    def child_mark(self) -> Path:
        """It exists once a process other than pytest's own has used the emulator."""
        return Path(self.folder, "used")

    def as_variable(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(vars(self))}


@functools.cache
def settings() -> Settings:
    return Settings(**json.loads(os.environ[VARIABLE]))
