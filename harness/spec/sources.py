"""Reads and validates users' files, with errors that name the cause and the remedy."""

import ast
import dataclasses
import difflib
import functools
import hashlib
import re
import reprlib
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import yaml
from pydantic import BeforeValidator, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from harness.errors import TooLargeError, UsageError, unknown_name
from harness.spec import syntax
from harness.spec.documents import parse_yaml

T = TypeVar("T")

# The largest public solutions are under 100 KiB.
MAX_SOURCE_BYTES = 1 << 20
_C_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)

# What a value should have been, by the start of pydantic's name for the error.
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "greater_than": "a positive number",
    "string": "a string",
    "tuple": "a list, such as [a, b]",
    "dict": "a section of `key: value` lines",
    "dataclass": "a section of `key: value` lines",
}


def read_text(path: Path) -> str:
    """Return a file's text with Unix line ends. It may be saved as UTF-8, UTF-16 or Windows-1252."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file. Name a file.")
        with path.open("rb") as stream:
            data = stream.read(MAX_SOURCE_BYTES + 1)
        _check_size(data, str(path))
        return decode(data)
    except UnicodeDecodeError:
        raise UsageError(f"{path} starts like UTF-16 text, and isn't. Save it as UTF-8.") from None
    except FileNotFoundError:
        siblings = [entry.name for entry in path.parent.glob(f"*{path.suffix}")]
        close = difflib.get_close_matches(path.name, siblings, n=1)
        remedy = f"Did you mean {path.parent / close[0]}?" if close else "Check the path."
        raise UsageError(f"{path} does not exist. {remedy}") from None
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Check its path and permissions.") from None


def decode(data: bytes) -> str:
    # Imported here because the processes that only run models never read a file.
    from ftfy import guess_bytes

    return _tidy(guess_bytes(data)[0])


def normalize_text(text: str, subject: str) -> str:
    """Return source that came as a string, as `read_text` would have read it from a file."""
    data = text.encode(errors="replace")
    _check_size(data, subject)
    return _tidy(data.decode())


def _check_size(data: bytes, subject: str) -> None:
    if len(data) > MAX_SOURCE_BYTES:
        raise TooLargeError(f"{subject} is over the limit of 1 MiB for a source file. Move data out of it.")


def _tidy(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()


def _as_section(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    return {} if value is None else value


# Marks a YAML mapping. It may be left empty, and its keys may be written as numbers.
SECTION = BeforeValidator(_as_section)


def read_yaml_data(path: Path) -> tuple[Any, str]:
    """Return a YAML file's data, and its text."""
    text = read_text(path)
    try:
        return parse_yaml(text), text
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else str(path)
        raise UsageError(f"{place} is not valid YAML: {getattr(error, 'problem', error)}.") from None


def read_yaml(path: Path, kind: type[T], noun: str, reserved: Collection[str] = ()) -> tuple[T, str]:
    """Read a YAML file into the dataclass `kind`. Return that, and the file's text."""
    data, text = read_yaml_data(path)
    try:
        return validate(kind, _as_section(data), noun, reserved), text
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


# Returns pydantic's validator for a type. Making one takes milliseconds, so they are kept.
type_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def without_defaults(value: object, *left_out: str) -> dict[str, Any]:
    """Return the fields of a dataclass, and of those inside it, that differ from their defaults."""
    return dict(type_adapter(type(value)).dump_python(value, exclude_defaults=True, exclude=set(left_out)))


def validate(
    kind: type[T], data: object, noun: str, reserved: Collection[str] = (), subject: str = "It"
) -> T:
    """Convert a user's data to the dataclass `kind`, or raise UsageError.

    Messages call the data `subject`, and a key a `noun`. `reserved` names the fields that a user may not set.
    """
    known = [key for key in _dotted_keys(kind) if key not in reserved]
    for key in reserved:
        if isinstance(data, Mapping) and key in data:
            raise unknown_name(noun, key, known)
    try:
        value: T = type_adapter(kind).validate_python(data, extra="forbid")
    except ValidationError as error:
        # A misspelled key also shows as a missing one, and the misspelling is the cause.
        cause = min(error.errors(), key=lambda details: details["type"] == "missing")
        raise _usage_error(cause, noun, known, subject) from None
    return value


def _dotted_keys(kind: Any) -> list[str]:
    if get_origin(kind) is dict:
        return [f"NAME.{key}" for key in _dotted_keys(get_args(kind)[1])]
    hints = get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}
    return [*hints, *(f"{key}.{inner}" for key, hint in hints.items() for inner in _dotted_keys(hint))]


def _usage_error(error: ErrorDetails, noun: str, known: list[str], subject: str) -> UsageError:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))[:100]
    kind, value = error["type"], error["input"]
    shown = reprlib.repr(value)
    if kind in ("unexpected_keyword_argument", "invalid_key"):
        return unknown_name(noun, key or shown, known)
    if kind == "missing":
        return UsageError(f"{subject} needs `{key}`. Add that {noun}.")
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return unknown_name(f"value of {key}", value if isinstance(value, str) else shown, choices)
    subject = f"`{key}`" if key else subject
    if error["loc"] and isinstance(error["loc"][-1], int):
        subject = f"Each item of {subject}"
    expected = next((words for start, words in _EXPECTED.items() if kind.startswith(start)), None)
    return UsageError(
        f"{subject} must be {expected}, not {shown}."
        if expected
        else f"{subject}: {error['msg'].removeprefix('Value error, ')}."
    )


def parse_python(text: str) -> ast.Module | None:
    """Return None for text that isn't Python. Importing it will say why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return syntax.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def without_comments(path: Path, text: str) -> str:
    """Return a source file's code. In Python, docstrings go too, and so do C comments inside strings."""
    if path.suffix in (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"):
        return _C_COMMENT.sub("", text)
    if not (tree := parse_python(text)):
        return text
    try:
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = None
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                node.value = _C_COMMENT.sub("", node.value)
        return ast.unparse(tree)
    except (ValueError, RecursionError):
        return text
