"""What the readers share."""

import ast
import keyword
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from harness.errors import UsageError
from harness.spec import syntax
from harness.spec.problem import Problem, SetRules, problem_from_text
from harness.spec.sources import digest, parse_python, type_adapter

T = TypeVar("T")
# The harness's own comparison is never looser than this, however loose a set's is.
_LOOSEST = 0.05


def checked(kind: type[T], data: object, place: object) -> T:
    """Convert a file's data to a dataclass, or raise UsageError. Other fields are passed over."""
    try:
        value: T = type_adapter(kind).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))[:100]
        fault = "is missing. Add it" if first["type"] == "missing" else f"is wrong. {first['msg']}"
        raise UsageError(f"{place}: {f'the field `{field}`' if field else 'its content'} {fault}.") from None
    return value


def assignments(constants: Mapping[str, Any], place: Path) -> str:
    """Return source that makes each a top-level constant, which cases and --set can then change."""
    for name, value in constants.items():
        if not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(
                f"{place}: {name[:50]!r} can't be the name of a size. Use letters, digits and _."
            )
        if not is_literal(value):
            raise UsageError(
                f"{place}: the field `{name}` must be a finite number, a string or a list of those."
            )
    return "".join(f"{name} = {value!r}\n" for name, value in constants.items())


def is_literal(value: object) -> bool:
    try:
        return bool(syntax.parse_literal(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def keywords_of(source: str, function: str) -> dict[str, float] | None:
    """Return the numbers that the first call of a function passes by name, or None if it isn't called."""
    for node in ast.walk(parse_python(source) or ast.Pass()):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(function):
            values = {each.arg: getattr(each.value, "value", None) for each in node.keywords if each.arg}
            return {name: value for name, value in values.items() if isinstance(value, int | float)}
    return None


def floor_for(*tolerances: float) -> float:
    return min(_LOOSEST, max(tolerances, default=0))


def make_problem(
    name: str, path: Path, source: str, texts: Mapping[Path, str], rules: SetRules, **fields: Any
) -> Problem:
    """`texts` are the set's files that the problem was made from."""
    problem = problem_from_text(source, path)
    identity = digest(source, repr(fields.get("cases")), *sorted(texts.values()))
    companions = {file: text for file, text in texts.items() if file != path}
    return Problem(name, path, problem.source, identity, companions=companions, rules=rules, **fields)
