"""Makes users' text stay text in each kind of output."""

import os
import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Spell out control characters. What is left is also safe in XML."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def shortened(text: object) -> str:
    """Make the paths below the working folder relative."""
    return str(text).replace(f"{os.getcwd()}/", "") if os.getcwd() != "/" else str(text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def markdown_cell(text: object) -> str:
    one_line = " ".join(printable(text).split())
    # An underscore inside a word, and a colon or a dot outside an address, mean nothing.
    return re.sub(
        r"[\\`*\[\]()<>&|~!#@$]|\b_|_\b|:(?=\S)|(?<=www)\.", lambda found: f"&#{ord(found[0])};", one_line
    )


def markdown_table(headers: list[str], rows: list[list[str]]) -> str:
    lines = [
        list(map(markdown_cell, headers)),
        ["---"] * len(headers),
        *(list(map(markdown_cell, row)) for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def csv_cell(value: object) -> object:
    """Quote text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
