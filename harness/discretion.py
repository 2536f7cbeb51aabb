"""Marks the reference's values in a message, so that they can be kept from whoever wrote the solution."""

import re

_OPEN, _CLOSE = "\x02", "\x03"


def sensitive(text: str) -> str:
    return f"{_OPEN}{text}{_CLOSE}"


def resolved(message: str, discreet: bool) -> str:
    shown = re.sub(f"{_OPEN}[^{_CLOSE}]*{_CLOSE}?", "", message) if discreet else message
    return shown.replace(_OPEN, "").replace(_CLOSE, "")
