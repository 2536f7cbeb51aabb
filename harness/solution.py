"""A solution: a Python file with a `ModelNew`, and the sources beside it that it names."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.fences import unfenced
from harness.userfile import UsageError, checked_text, digest, read_text

SOURCE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".py")
_QUOTED = re.compile(r"""["']([^"'\n\0]{1,200})["']""")
_IMPORTED = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Solution:
    name: str
    author: str
    path: Path
    source: str
    companions: Mapping[Path, str] = field(default_factory=dict)

    @property
    def hash(self) -> str:
        return digest(self.source, *sorted(self.companions.values()))

    @property
    def files(self) -> dict[Path, str]:
        return {self.path: self.source, **self.companions}

    @property
    def folder(self) -> Path | None:
        """None for a solution that came as text, or from another machine."""
        return self.path.parent if self.path.is_absolute() and os.path.isdir(self.path.parent) else None

    @property
    def cpu_only(self) -> bool:
        """Entries in a folder named `cpu` run on the CPU even where there is a GPU."""
        return self.path.parent.name == "cpu"


def load_solution(path: Path, author: str | None = None) -> Solution:
    path = Path(os.path.abspath(path))
    source = unfenced(read_text(path))
    if author is None:
        author = path.parent.name if path.parent.parent.name == "solutions" else "local"
    return Solution(path.stem, author, path, source, _companions(path, source))


def solution_from_text(text: str, path: Path = Path("kernel.py"), author: str = "local") -> Solution:
    """`path` is only what messages call it."""
    return Solution(path.stem, author, path, unfenced(checked_text(text, "The solution")))


def _companions(path: Path, source: str) -> dict[Path, str]:
    """Source files that the solution names, and those that they name in turn."""
    parent = str(path.parent)
    named = dict.fromkeys(os.path.join(parent, name) for name in _QUOTED.findall(source))
    folders = [Path(folder) for folder in named if os.path.isdir(folder)]
    found: dict[Path, str] = {}
    pending = [(path, source)]
    while pending:
        owner, text = pending.pop()
        names = {owner.stem + name if name in SOURCE_SUFFIXES else name for name in _QUOTED.findall(text)}
        names.update(f"{module}.py" for module in _IMPORTED.findall(text))
        for name in sorted(name for name in names if name.endswith(SOURCE_SUFFIXES)):
            for folder in (owner.parent, *folders):
                if os.path.isfile(candidate := os.path.join(folder, name)):
                    file = Path(os.path.abspath(candidate))
                    if file != path and file not in found:
                        found[file] = read_text(file)
                        pending.append((file, found[file]))
    return found


def is_helper(path: Path) -> bool:
    """Whether it is a module for the solutions beside it. Any other file is an attempt, even an empty one."""
    statement = re.compile(rf"^\s*(?:from|import)\s+{re.escape(path.stem)}\b", re.MULTILINE)
    try:
        return path.name.startswith("_") or (
            "ModelNew" not in read_text(path)
            and any(statement.search(read_text(other)) for other in path.parent.glob("*.py"))
        )
    except UsageError:
        return False
