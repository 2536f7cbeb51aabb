"""Reads the tables in kernelbench.com's Python files, and imports none of them."""

import ast
import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.spec import syntax
from harness.spec.formats.common import checked
from harness.spec.problem import problem_from_text
from harness.spec.sources import read_text


@dataclass(frozen=True)
class Tolerance:
    atol: float = 0
    rtol: float = 0


@dataclass(frozen=True)
class StressCase:
    """Inputs or weights at another scale, which the set's check runs at every shape."""

    name: str
    input_scales: dict[int, float] = field(default_factory=dict)
    state_scales: dict[str, float] = field(default_factory=dict)
    tolerance: dict[str, float | Tolerance] | None = None


@dataclass(frozen=True)
class Peaks:
    peak_bandwidth_gb_s: float
    peak_tflops_dense: dict[str, float]


def assigned_in(path: Path, text: str, **names: Any) -> dict[str, Any]:
    """Run only a file's assignments. One that needs anything else is left out."""
    for statement in syntax.parse(problem_from_text(text, path).source).body:
        if isinstance(statement, ast.AnnAssign) and statement.value:
            statement = ast.copy_location(ast.Assign([statement.target], statement.value), statement)
        if isinstance(statement, ast.Assign):
            with contextlib.suppress(Exception):
                exec(compile(ast.Module([statement], []), str(path), "exec"), names)
    return names


def check_shapes(path: Path, checker: str) -> list[dict[str, Any]]:
    """Return the shapes that a check.py lists for itself, in place of those that are timed."""
    for node in ast.walk(syntax.parse(problem_from_text(checker, path).source)):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "check_shapes":
            with contextlib.suppress(ValueError):
                return checked(list[dict[str, Any]], ast.literal_eval(node.value), f"{path}, in check_shapes")
    return []


def loop_depth(source: str, path: Path) -> int:
    def depth(node: ast.AST) -> int:
        return isinstance(node, ast.For | ast.While) + max(map(depth, ast.iter_child_nodes(node)), default=0)

    return depth(syntax.parse(problem_from_text(source, path).source))


def stress_cases(folder: Path) -> list[StressCase]:
    if not (path := folder.parent.parent / "src/eval/numeric_stress.py").is_file():
        return []
    names = assigned_in(path, read_text(path), NumericStressCase=lambda name, **rest: {"name": name, **rest})
    if not isinstance(table := names.get("_CASES"), dict):
        raise UsageError(f"{path}: the table `_CASES` is missing. Write it as a plain dict.")
    return checked(list[StressCase], table.get(folder.name, ()), f"{path}, in _CASES")


def peaks_of(folder: Path, hardware: str) -> Peaks | None:
    for path in sorted(folder.parent.parent.glob("src/hardware/*.py")):
        if found := assigned_in(path, read_text(path), HardwareTarget=dict).get(hardware):
            return checked(Peaks, found, f"{path}, in {hardware}")
    return None
