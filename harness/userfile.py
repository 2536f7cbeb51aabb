"""Reading what users hand in, and the error that says what is wrong with it."""

import codecs
import difflib
import hashlib
import io
import tokenize
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

# The largest public solutions are under 100 KiB.
MAX_SOURCE_BYTES = 1 << 20


class UsageError(Exception):
    """Bad input from the user. The message names the cause and the remedy."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    choices = sorted(known)
    close = difflib.get_close_matches(str(name), choices, n=1)
    if close:
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {close[0]!r}?")
    shown = ", ".join(choices[:20]) + ", ..." * (len(choices) > 20)
    return UsageError(f"Unknown {kind} {name!r}. Known: {shown or 'none'}.")


def read_text(path: Path) -> str:
    """The file's text with Unix line ends, whichever BOM or coding line it was saved with."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file. Name a file.")
        with path.open("rb") as stream:
            data = stream.read(MAX_SOURCE_BYTES + 1)
    except FileNotFoundError:
        siblings = [entry.name for entry in path.parent.glob(f"*{path.suffix}")]
        close = difflib.get_close_matches(path.name, siblings, n=1)
        remedy = f"Did you mean {path.parent / close[0]}?" if close else "Check the path."
        raise UsageError(f"{path} does not exist. {remedy}") from None
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Check its path and permissions.") from None
    if len(data) > MAX_SOURCE_BYTES:
        raise UsageError(f"{path} is over the limit of 1 MiB for a source file. Move data out of it.")
    return _unix_lines(_decode(data))


def checked_text(text: str, subject: str) -> str:
    """Source that came as a string, as it would have been read from a file."""
    data = text.removeprefix("\ufeff").encode(errors="replace")
    if len(data) > MAX_SOURCE_BYTES:
        raise UsageError(f"{subject} is over the limit of 1 MiB for a source file. Move data out of it.")
    return _unix_lines(data.decode())


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    except (SyntaxError, UnicodeDecodeError):
        return data.decode("cp1252", errors="replace")


def read_yaml(path: Path) -> tuple[dict[str, Any], str]:
    """A YAML mapping, and the text that it came from."""
    text = read_text(path)
    try:
        data = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else str(path)
        raise UsageError(f"{place} is not valid YAML: {getattr(error, 'problem', error)}.") from None
    return mapping(data, str(path)), text


def mapping(value: object, place: str, keys: Iterable[str] | None = None) -> dict[str, Any]:
    """`value` as a mapping whose keys are all among `keys`. An empty YAML node is an empty mapping."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise UsageError(f"{place} must hold `key: value` lines, not {value!r:.60}.")
    for key in value:
        if keys is not None and key not in keys:
            raise UsageError(f"{place}: {unknown('key', key, keys)}")
    return {str(key): item for key, item in value.items()}


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()
