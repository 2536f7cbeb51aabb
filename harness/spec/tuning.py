"""Gives other values to a solution's top-level constants."""

import ast
import dataclasses
from collections.abc import Mapping
from typing import Any

from harness.errors import UsageError, unknown_name
from harness.spec.problem import bound_names, parse_value
from harness.spec.solution import Solution
from harness.spec.sources import parse_python


def parse_choices(text: str) -> tuple[str, list[Any]]:
    """Read NAME=A,B,C. A value that has commas of its own stands in brackets."""
    name, equals, listed = text.partition("=")
    values = parse_value(f"[{listed}]")
    if not isinstance(values, list):
        values = [parse_value(each.strip()) for each in listed.split(",") if each.strip()]
    if not (equals and name.strip().isidentifier() and values):
        raise UsageError(f"--tune takes NAME=A,B,C, and {text!r:.100} isn't that.")
    return name.strip(), list({repr(each): each for each in values}.values())


def tuned(solution: Solution, values: Mapping[str, Any]) -> Solution:
    """Return the solution with these values. Every line keeps its number, and derived constants follow."""
    if not (tree := parse_python(solution.source)):
        raise UsageError(
            f"{solution.path} is not valid Python, so it can't be tuned. Judge it without --tune."
        )
    known = {name for statement in tree.body for name in bound_names(statement)}
    for name in sorted(values.keys() - known):
        raise unknown_name(f"top-level constant of {solution.path.name}", name, known)
    # A node's columns count bytes.
    lines = solution.source.encode(errors="surrogateescape").split(b"\n")
    for statement in reversed(tree.body):
        changes = [
            _assignment(statement, name, values[name]) for name in bound_names(statement) if name in values
        ]
        number, column = (statement.end_lineno or 1) - 1, statement.end_col_offset
        lines[number] = lines[number][:column] + "".join(changes).encode() + lines[number][column:]
    return dataclasses.replace(solution, source=b"\n".join(lines).decode(errors="surrogateescape"))


def _assignment(statement: ast.stmt, name: str, value: Any) -> str:
    given = getattr(statement, "value", None)
    # Triton's kernels can read a global only in this wrapper.
    if isinstance(given, ast.Call) and (wrapper := ast.unparse(given.func)).endswith("constexpr"):
        return f"; {name} = {wrapper}({value!r})"
    return f"; {name} = {value!r}"
