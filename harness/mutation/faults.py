"""Lists the small faults that can be injected into a solution's kernel source."""

import io
import re
import tokenize
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.spec.solution import Solution

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"[^"\n]*"|^[ \t]*\#[^\n]*|\b(?:TORCH_CHECK|static_assert)\b[^;]*;""", re.S | re.M
)
_CPP_FUNCTION = re.compile(r"\)\s*\{.*;.*\}", re.S)
_TRITON_BODY = re.compile(r"^@triton\.jit\b.*?\)[^\n()]*:\n((?:[ \t][^\n]*\n|\n)+)", re.S | re.M)
_OPERAND = r"[A-Za-z_][\w.]*\b(?![(\[<:.])"
_SWAPS = {
    "<": "<=",
    "<=": "<",
    ">": ">=",
    ">=": ">",
    "+": "-",
    "-": "+",
    "+=": "-=",
    "-=": "+=",
    "*": "+",
    "/": "*",
}

# For each kind, a pattern whose first group is replaced, and what replaces it.
_KINDS: dict[str, tuple[str, Callable[[str], str]]] = {
    "bound": (r"(?<=[\w)\]])(?: |(?=[<>]=))([<>]=?)(?![<>=])", _SWAPS.__getitem__),
    "tail": (rf"[\w)\]] ?< ?({_OPERAND})\s*[;)&,]", lambda bound: f"{bound} - 1"),
    "barrier": (r"\b(__sync(?:threads|warp)\(\))", lambda _: ""),
    "stride": (rf"[\w)] ?\* ?({_OPERAND})\s*[+\]]", lambda stride: f"({stride} + 1)"),
    "operator": (r"[\w)\]] ?(?<!\de)([+-]=?|(?<= )\*(?= )|/) ?(?=[\w(])", _SWAPS.__getitem__),
    "constant": (
        r"(?<![\w.])(?<!\de-)(\d+\.\d*(?:e[+-]?\d+)?|\d+e[+-]?\d+|\d+)(?=[fuUlL]*(?![\w.]))",
        lambda number: str(int(number) + 1) if number.isdigit() else repr(2 * float(number) or 1.0),
    ),
}


@dataclass(frozen=True)
class Fault:
    kind: str
    file: Path
    # The characters of the file that are replaced, and what takes their place.
    start: int
    end: int
    replacement: str

    def apply(self, text: str) -> str:
        return text[: self.start] + self.replacement + text[self.end :]


def faults_in(solution: Solution) -> list[Fault]:
    faults = []
    for file, text in solution.files.items():
        for start, end in _kernel_spans(file, text):
            code = _NOT_CODE.sub(lambda found: "@" * len(found[0]), text[start:end])
            faults += [
                Fault(kind, file, start + found.start(1), start + found.end(1), replace(found[1]))
                for kind, (pattern, replace) in _KINDS.items()
                for found in re.finditer(pattern, code)
            ]
    return faults


def _kernel_spans(file: Path, text: str) -> Iterator[tuple[int, int]]:
    """Yield a C++ file whole. Of a Python file, yield the Triton kernels and the strings that hold C++."""
    if file.suffix != ".py":
        yield 0, len(text)
        return
    yield from (found.span(1) for found in _TRITON_BODY.finditer(text))
    line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.STRING and _CPP_FUNCTION.search(token.string):
            start = line_starts[token.start[0] - 1] + token.start[1]
            # The quotes are left out, or all that is between them would pass for a C++ string.
            opening = len(token.string) - len(token.string.lstrip("rRbBfF\"'"))
            yield start + opening, start + len(token.string.rstrip("\"'"))
