"""Finds the constants of a problem that could be sizes."""

import ast
import contextlib
from collections.abc import Mapping
from typing import Any

from harness.spec import syntax
from harness.spec.problem import Problem, bound_names


def whole_numbers(value: Any) -> list[int]:
    items = value if isinstance(value, tuple | list) else [value]
    return list(items) if all(type(each) is int for each in items) else []


def literal_sizes(problem: Problem, constants: Mapping[str, Any]) -> dict[str, Any]:
    """Return the constants that are whole numbers or tuples of them, and aren't computed from others."""
    found: dict[str, Any] = {}
    for statement in syntax.parse(problem.source).body:
        names = bound_names(statement)
        for name in names:
            found.pop(name, None)
        nodes = ast.walk(statement.value) if isinstance(statement, ast.Assign) else None
        if nodes and not any(isinstance(node, ast.Name) for node in nodes):
            values: dict[str, Any] = {}
            with contextlib.suppress(Exception):
                exec(compile(ast.Module([statement], []), str(problem.path), "exec"), {}, values)
            found |= values
    return {name: value for name, value in {**found, **constants}.items() if whole_numbers(value)}
