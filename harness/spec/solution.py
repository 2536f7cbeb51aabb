"""A solution is a Python file that defines `ModelNew`, and the source files that it names."""

import ast
import os
import re
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import UsageError
from harness.spec.sources import digest, normalize_text, read_text

SOURCE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".py")
_QUOTED = re.compile(r"""["']([^"'\n\0]{1,200})["']""")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([\w+-]*)[^`]*$")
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
        """Its folder, or None if it came as text or from another machine."""
        return self.path.parent if self.path.is_absolute() and os.path.isdir(self.path.parent) else None

    @property
    def cpu_only(self) -> bool:
        """Whether it lies in a folder named `cpu`, and so runs on the CPU even where there is a GPU."""
        return self.path.parent.name == "cpu"


def load_solution(path: Path, author: str | None = None) -> Solution:
    path = Path(os.path.abspath(path))
    source = extract_code(read_text(path))
    if author is None:
        author = path.parent.name if path.parent.parent.name == "solutions" else "local"
    return Solution(path.stem, author, path, source, _companions(path, source))


def solution_from_text(text: str, path: Path = Path("kernel.py"), author: str = "local") -> Solution:
    """Make a solution from source text. `path` is used only in messages."""
    return Solution(path.stem, author, path, extract_code(normalize_text(text, "The solution")))


def _companions(path: Path, source: str) -> dict[Path, str]:
    """Read the source files that the solution names, and those that they name in turn."""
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
    """Return whether a file is a module for the solutions beside it, rather than a solution."""
    statement = re.compile(rf"^\s*(?:from|import)\s+{re.escape(path.stem)}\b", re.MULTILINE)
    try:
        return path.name.startswith("_") or (
            "ModelNew" not in read_text(path)
            and any(statement.search(read_text(other)) for other in path.parent.glob("*.py"))
        )
    except UsageError:
        return False


def extract_code(text: str) -> str:
    """Return the Markdown code block that defines ModelNew, keeping its line numbers.

    Text that is already valid Python is returned unchanged.
    """
    if ("```" not in text and "~~~" not in text) or _parses(text):
        return text
    blocks = _fenced_blocks(text.split("\n"))
    defining = [
        block for block in blocks if re.search(r"^\s*(class ModelNew\b|ModelNew\s*=)", block[1], re.M)
    ]
    if not defining:
        return text
    start, code = defining[-1]
    return "\n" * start + textwrap.dedent(code)


def _parses(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _fenced_blocks(lines: list[str]) -> list[tuple[int, str]]:
    """Return each block and the number of lines above it. The last one may lack its closing fence."""
    blocks, opening, start = [], "", 0
    for number, line in enumerate(lines):
        if not (fence := _FENCE.match(line)):
            continue
        if not opening:
            opening, start = fence[1], number + 1
        elif fence[1].startswith(opening) and not fence[2]:
            blocks.append((start, "\n".join(lines[start:number])))
            opening = ""
    return [*blocks, (start, "\n".join(lines[start:]))] if opening else blocks
