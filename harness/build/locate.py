"""Maps a line of a compiled source back to the line of the user's own file."""

import re
from collections.abc import Mapping
from pathlib import Path

from harness.build.diagnostics import MAX_MESSAGE_CHARS, CompilerError, demangled
from harness.results.schema import Diagnostic

_MAX_SOURCE_CHARS = 240
_CONTEXT_LINES = 30
_BINDING = re.compile(r'm\.def\("([^"]*)", ')
_STRING_EDGE = re.compile(r"""^.*?[=(\[,]\s*[rRfF]{0,2}(?:\"\"\"|''')|(?:\"\"\"|''')[^"']*$""")


def to_diagnostic(
    error: CompilerError, compiled: Mapping[str, str], user_files: Mapping[Path, str]
) -> Diagnostic:
    message = _shortened(
        " ".join([error.message, *re.findall(r"(?:argument|operand) types are.*", error.details)])
    )
    file, line = error.caller if error.file not in compiled and error.caller else (error.file, error.line)
    if file is None or file not in compiled or line is None:
        return Diagnostic(file, line, message)
    lines = compiled[file].split("\n")
    line = min(line, len(lines))
    found = find_line(lines, line - 1, user_files)
    if found is None:
        return Diagnostic(Path(file).name, line, message, lines[line - 1].strip()[:_MAX_SOURCE_CHARS] or None)
    path, number = found
    text = user_files[path].split("\n")[number].strip()
    # A whole source may stand on one line of the file.
    shown = text if len(text) <= _MAX_SOURCE_CHARS else lines[line - 1].strip()
    return Diagnostic(str(path), number + 1, message, shown[:_MAX_SOURCE_CHARS])


def _shortened(message: str) -> str:
    return message if len(message) <= MAX_MESSAGE_CHARS else message[:MAX_MESSAGE_CHARS] + "..."


def _plain(line: str) -> str:
    """Remove what Python's quoting can change: spacing, backslashes and doubled braces."""
    return re.sub(r"([{}])\1+", r"\1", re.sub(r"[\s\\]+", "", line))


def find_line(lines: list[str], position: int, user_files: Mapping[Path, str]) -> tuple[Path, int] | None:
    """Find a compiled line in the user's files, by its own text and its neighbours' text."""
    if bound := _BINDING.match(lines[position]):
        return _search(
            rf"""functions\s*=[^)]*?["']({re.escape(bound[1])})["']|["']({re.escape(bound[1])})["']""",
            user_files,
        )
    wanted = [_plain(line) for line in lines]
    window = range(max(0, position - _CONTEXT_LINES), min(len(lines), position + _CONTEXT_LINES + 1))
    scores: dict[tuple[Path, int], float] = {}
    for path, text in user_files.items():
        own = [_plain(_STRING_EDGE.sub("", line[:2000])) for line in text.split("\n")]
        places: dict[str, list[int]] = {}
        for number, line in enumerate(own):
            places.setdefault(line, []).append(number)
        # Each neighbour that is found votes for where this line would then be, and nearer ones count more.
        for neighbour in window:
            for number in places.get(wanted[neighbour], []) if wanted[neighbour] else []:
                place = number + position - neighbour
                weight = min(len(wanted[neighbour]), 20) / (1 + abs(position - neighbour))
                if 0 <= place < len(own) and _may_become(own[place], wanted[position]):
                    scores[path, place] = scores.get((path, place), 0) + weight
    if scores:
        return max(scores, key=lambda place: scores[place])
    return _search(f"({re.escape(lines[position].strip())})", user_files) if lines[position].strip() else None


def _may_become(written: str, compiled: str) -> bool:
    """Return whether string formatting could turn the written line into the compiled one."""
    fixed_start = re.split(r"[{%$]", written)[0]
    return written == compiled or (fixed_start != written and compiled.startswith(fixed_start))


def _search(pattern: str, user_files: Mapping[Path, str]) -> tuple[Path, int] | None:
    for path, text in user_files.items():
        if matches := list(re.finditer(pattern, text)):
            found = min(matches, key=lambda match: match.lastindex or 0)
            return path, text.count("\n", 0, found.start(found.lastindex or 0))
    return None


def load_error_diagnostic(text: str, user_files: Mapping[Path, str]) -> Diagnostic:
    """Explain why a library can't be loaded. The linker leaves missing symbols to be found only then."""
    symbol = re.search(r"undefined symbol: (\w+)", text)
    if not symbol:
        return Diagnostic(None, None, f"the library can't be loaded: {text[-MAX_MESSAGE_CHARS:]}")
    (name,) = demangled([symbol[1]])
    message = (
        f"undefined symbol {name}: it is declared, but no source or library defines it with these parameters"
    )
    call = re.compile(rf"\b{re.escape(re.split(r'[(<]', name)[0].rpartition('::')[2])}\s*[(<]")
    declarations = (
        Diagnostic(str(path), number, message, line.strip()[:200])
        for path, source in user_files.items()
        for number, line in enumerate(source.split("\n"), 1)
        if call.search(line) and line.rstrip("\"'), ").endswith(";")
    )
    return next(declarations, Diagnostic(None, None, message))
