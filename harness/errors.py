"""The root of the harness's exceptions, and those that several packages raise."""

import difflib
from collections.abc import Iterable


class HarnessError(Exception):
    """The base class of the harness's exceptions."""


class UsageError(HarnessError):
    """The user's input is wrong. The message names the cause and the remedy."""


class TooLargeError(UsageError):
    """A source is over the limit."""


class CorruptResultError(HarnessError):
    """A file can't be read as a result."""


class JudgeUnavailableError(HarnessError):
    """A trainer's replies can't be judged, through no fault of theirs."""


class NodeLostError(HarnessError):
    """A cluster node went away, which says nothing about the job that it had."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """Build the error for a misspelled name. It suggests the closest known name, or lists them."""
    choices = sorted(known)
    same = [each for each in choices if each.lower() == str(name).strip().lower()]
    if close := same or difflib.get_close_matches(str(name), choices, n=1):
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {close[0]!r}?")
    shown = ", ".join(choices[:20]) + ", ..." * (len(choices) > 20)
    return UsageError(f"Unknown {kind} {name!r}. Known: {shown or 'none'}.")


def listed(names: Iterable[str], limit: int = 6) -> str:
    items = list(names)
    return ", ".join(items[:limit]) + (f" and {len(items) - limit} more" if len(items) > limit else "")
