"""Parses Python, from any number of threads."""

import ast
import threading
from typing import Any

# Early releases of Python 3.11 raise SystemError if two threads parse at once.
_PARSING = threading.RLock()


def parse(source: str, filename: str = "<unknown>") -> ast.Module:
    with _PARSING:
        return ast.parse(source, filename)


def parse_literal(text: str) -> Any:
    with _PARSING:
        return ast.literal_eval(text)
