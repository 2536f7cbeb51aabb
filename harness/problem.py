"""A problem: the reference's source, and what its problem.yaml adds."""

import ast
import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.userfile import UsageError, digest, mapping, read_text, read_yaml, unknown

MAIN_CASE = "main"
VARIATIONS = ("sign", "negative", "large", "small", "offset", "extreme")


@dataclass(frozen=True)
class Problem:
    name: str
    path: Path
    source: str
    hash: str
    description: str = ""
    cases: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: {MAIN_CASE: {}})
    backward: bool = False
    skipped_variations: tuple[str, ...] = ()
    fixed_inputs: tuple[int, ...] = ()

    def constants(self, case: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """The top-level constants that `case`, with `overrides` on top, changes."""
        if case not in self.cases:
            raise unknown(f"case of {self.name}", case, self.cases)
        changed = {**self.cases[case], **overrides}
        for name in changed.keys() - self.constant_names:
            raise unknown(f"constant of {self.name}", name, self.constant_names)
        return changed

    @functools.cached_property
    def constant_names(self) -> set[str]:
        return {name for statement in ast.parse(self.source).body for name in bound_names(statement)}


def bound_names(statement: ast.stmt) -> list[str]:
    """The names that a plain assignment binds."""
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    else:
        return []
    nodes = (node for target in targets for node in ast.walk(target))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def parse_value(text: str) -> Any:
    """A constant as typed by a user: a Python literal, or else a string."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text.strip())
    return {"true": True, "false": False}.get(text, text)


def problem_from_text(source: str, path: Path) -> Problem:
    try:
        ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        place = f"{path}:{getattr(error, 'lineno', None) or 1}"
        raise UsageError(f"{place} is not valid Python: {getattr(error, 'msg', error)}.") from None
    return Problem(path.stem, path, source, digest(source))


def load_problem(path: Path) -> Problem:
    """From a folder with a model.py, or from a bare KernelBench file."""
    path = path.absolute()
    model = path / "model.py" if path.is_dir() else path
    source = read_text(model)
    bare = problem_from_text(source, model)
    if model.name != "model.py":
        return bare
    name, settings = model.resolve().parent.name, model.with_name("problem.yaml")
    if not settings.exists():
        return Problem(name, model, source, digest(source))
    data, text = read_yaml(settings)
    problem = Problem(name, model, source, digest(source, text), **_settings(data, str(settings)))
    for case in problem.cases:
        try:
            problem.constants(case, {})
        except UsageError as error:
            raise UsageError(f"{settings}, case {case!r}: {error}") from None
    return problem


def _settings(data: dict[str, Any], place: str) -> dict[str, Any]:
    mapping(data, place, ("description", "cases", "backward", "variations"))
    cases = {
        name: {key: _number(value) for key, value in mapping(values, f"{place}, case {name!r}").items()}
        for name, values in mapping(data.get("cases"), f"{place}, cases").items()
    }
    if cases.get(MAIN_CASE):
        raise UsageError(f"{place}: the case 'main' is model.py as written. Give this case another name.")
    if not isinstance(data.get("backward", False), bool):
        raise UsageError(f"{place}: backward must be true or false.")
    variations = mapping(data.get("variations"), f"{place}, variations", ("skip", "fixed_inputs"))
    skipped, fixed = variations.get("skip", []), variations.get("fixed_inputs", [])
    if not isinstance(skipped, list):
        raise UsageError(f"{place}: variations.skip must be a list, such as [sign].")
    for name in skipped:
        if name not in VARIATIONS:
            raise UsageError(f"{place}: {unknown('variation', name, VARIATIONS)}")
    if not isinstance(fixed, list) or not all(isinstance(position, int) for position in fixed):
        raise UsageError(f"{place}: variations.fixed_inputs must list positions, such as [1].")
    return {
        "description": str(data.get("description", "")).strip(),
        "cases": {MAIN_CASE: {}, **cases},
        "backward": data.get("backward", False),
        "skipped_variations": tuple(skipped),
        "fixed_inputs": tuple(fixed),
    }


def _number(value: Any) -> Any:
    """YAML reads `1e-5` and `(3, 3)` as strings."""
    parsed = parse_value(value) if isinstance(value, str) else value
    return parsed if isinstance(parsed, float | tuple) else value
