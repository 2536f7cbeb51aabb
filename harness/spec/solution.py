"""A solution is a Python file that defines `ModelNew`, and the source files that it names."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import UsageError
from harness.spec.companions import find_companions, import_paths
from harness.spec.replies import extract_code, global_names
from harness.spec.sources import digest, normalize_text, parse_python, read_text

_DEFINITION = re.compile(r"(?m)^(class +ModelNew|def +custom_kernel)\b")


@dataclass(frozen=True)
class Solution:
    name: str
    author: str
    path: Path
    source: str
    companions: Mapping[Path, str] = field(default_factory=dict)
    # The folders that its imports are looked up in.
    import_paths: tuple[Path, ...] = ()
    # Whether it came in a reply that ends before its code does.
    is_cut_off: bool = False
    # The compute capability of the only GPUs that it is built for.
    capability: str | None = None

    @property
    def hash(self) -> str:
        return digest(self.source, *sorted(self.companions.values()), *["cut off"] * self.is_cut_off)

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
        return self.path.parent.name == "cpu" or any(
            each.match("solutions/cpu") for each in self.path.parents[:3]
        )


def load_python_solution(path: Path, author: str | None = None) -> Solution:
    path = Path(os.path.abspath(path))
    code, roots = extract_code(read_text(path)), import_paths(path)
    if author is None:
        author = next((each.name for each in path.parents[:3] if each.parent.name == "solutions"), "local")
    companions = find_companions(path, code.source, roots)
    return Solution(path.stem, author, path, code.source, companions, roots, code.is_cut_off)


def solution_from_text(text: str, path: Path = Path("kernel.py"), author: str = "local") -> Solution:
    """Make a solution from source text. `path` is used only in messages."""
    code = extract_code(normalize_text(text, "The solution"))
    return Solution(path.stem, author, path, code.source, is_cut_off=code.is_cut_off)


def defines_solution(path: Path) -> bool:
    try:
        text = read_text(path)
    except UsageError:
        return False
    # A solution that doesn't parse is still one, and parsing is slow.
    if _DEFINITION.search(text):
        return True
    names = {name for name in ("ModelNew", "custom_kernel") if name in text}
    return bool(names and names & global_names(extract_code(text).source)[0])


def is_helper(path: Path) -> bool:
    """Return whether a file is a module for the solutions beside it, rather than a solution."""
    is_private = path.name.startswith("_")
    if defines_solution(path):
        return is_private and _is_imported(path)
    return is_private or _is_imported(path)


def _is_imported(path: Path) -> bool:
    for other in (each for each in path.parent.glob("*.py") if each != path):
        with contextlib.suppress(UsageError):
            if path.stem in (text := read_text(other)) and path.stem in imported_names(
                extract_code(text).source
            ):
                return True
    return False


def imported_names(source: str) -> Iterator[str]:
    """Yield the top-level modules that it imports. Each line stands alone if the whole doesn't parse."""
    whole = parse_python(source)
    trees = [whole] if whole else map(parse_python, map(str.strip, source.split("\n")))
    for node in (node for tree in filter(None, trees) for node in ast.walk(tree)):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from (str(each.value) for each in node.args if isinstance(each, ast.Constant))
