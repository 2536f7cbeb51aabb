"""Finds the code in a language model's Markdown answer."""

import ast
import re
import textwrap
import warnings

_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([\w+-]*)[^`]*$")


def unfenced(text: str) -> str:
    """The block that defines ModelNew, on the lines where it stood. Python that parses is left alone."""
    if ("```" not in text and "~~~" not in text) or _parses(text):
        return text
    blocks = _blocks(text.split("\n"))
    defining = [
        block for block in blocks if re.search(r"^\s*(class ModelNew\b|ModelNew\s*=)", block[1], re.M)
    ]
    if not defining:
        return text
    start, code = defining[-1]
    return "\n" * start + textwrap.dedent(code)


def _parses(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _blocks(lines: list[str]) -> list[tuple[int, str]]:
    """Each with the number of lines above it. The last may be cut off before its closing fence."""
    blocks, opening, start = [], "", 0
    for number, line in enumerate(lines):
        if not (fence := _FENCE.match(line)):
            continue
        if not opening:
            opening, start = fence[1], number + 1
        elif fence[1].startswith(opening) and not fence[2]:
            blocks.append((start, "\n".join(lines[start:number])))
            opening = ""
    return [*blocks, (start, "\n".join(lines[start:]))] if opening else blocks
