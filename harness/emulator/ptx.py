"""Parses PTX into its variables and functions. A function's body is parsed only when it is needed."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from harness.errors import HarnessError

# A file's name and a line in it.
Location = tuple[str, int]

_TYPE = re.compile(r"[usbf](8|16|32|64|128)|b?f16x2|bf16|tf32|e[45]m[32](x2)?|[us]16x2|[us]4|b1|pred")
_FUNCTION = re.compile(r"\.(entry|func)\b\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])")
_VARIABLE = re.compile(r"((?:\.\S+\s+(?:\d+\s+)?)+)([\w$%]+)\s*((?:\[\d*\])*)\s*(?:=(.*))?", re.DOTALL)
_STATEMENT = re.compile(r"\s*([{}]|[\w$]+\s*:(?!:)|[^;]*;)")
_INSTRUCTION = re.compile(r"(?:@(!?[\w%$]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_NAME = re.compile(r"[%$\w]+")
_SPACES = ("global", "const", "shared", "local", "param", "reg")


class UnsupportedError(HarnessError):
    """The emulator lacks something that the solution uses. The message names it."""


def bits_of(kind: str) -> int:
    if kind == "pred":
        return 8
    width = 8 if kind[0] == "e" else int(re.findall(r"\d+", kind)[0])
    return width * (2 if kind.endswith("x2") else 1)


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    type: str
    alignment: int
    # Zero for dynamic shared memory.
    size: int
    initial: tuple[str, ...] = ()


@dataclass(frozen=True)
class Instruction:
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    guard: str | None = None
    location: Location | None = None
    # Whether it reads what another thread may have set as a signal.
    listens: bool = False

    @property
    def written_names(self) -> list[str]:
        return _NAME.findall(self.operands[0]) if self.operands and "[" not in self.operands[0] else []

    @property
    def read_names(self) -> list[str]:
        return _NAME.findall(" ".join([*self.operands[bool(self.written_names) :], self.guard or ""]))

    @property
    def address_names(self) -> list[str]:
        return _NAME.findall(" ".join(each for each in self.operands if "[" in each))

    @functools.cached_property
    def types(self) -> list[str]:
        return [each for each in self.modifiers if _TYPE.fullmatch(each)]

    def choice(self, *options: str) -> str | None:
        """Return the first of its modifiers that is among the options."""
        return next((each for each in self.modifiers if each in options), None)

    def __str__(self) -> str:
        return ".".join((self.name, *self.modifiers))


@dataclass(frozen=True)
class Label:
    name: str
    # The labels that an indexed branch chooses among, if this names such a list.
    targets: tuple[str, ...] = ()


@dataclass
class Scope:
    statements: list["Instruction | Label | Variable | Scope"] = field(default_factory=list)


@dataclass(frozen=True)
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    # Such as `.maxntid 256, 1, 1`.
    directives: str
    body: str


def split_operands(text: str) -> tuple[str, ...]:
    return tuple(filter(None, ("".join(each.split()) for each in _OPERAND.findall(text))))


def _variables(text: str) -> Iterator[Variable]:
    """Yield what one declaration declares. `%r<3>` stands for three registers."""
    if registers := re.fullmatch(r"\.reg\s*\.(\w+)\s+([^.].*)", text, re.DOTALL):
        for name in split_operands(registers[2]):
            stem, _, total = name.rstrip(">").partition("<")
            for each in [f"{stem}{number}" for number in range(int(total))] if total else [stem]:
                yield Variable(each, "reg", registers[1], 1, 0)
    elif found := _VARIABLE.fullmatch(text):
        words = re.findall(r"\.(\w+)", found[1])
        space = next((each for each in words if each in _SPACES), None)
        kind = next((each for each in words if _TYPE.fullmatch(each)), None)
        if space and kind and space != "reg":
            size, initial = bits_of(kind) // 8, tuple(re.findall(r"[^\s{},]+", found[4] or ""))
            # After `.ptr`, an alignment is that of what the pointer points to.
            aligned = re.search(r"\.align\s+(\d+)", found[1].partition(".ptr")[0])
            count = math.prod(int(each or len(initial)) for each in re.findall(r"\[(\d*)\]", found[3]))
            yield Variable(found[2], space, kind, int(aligned[1]) if aligned else size, size * count, initial)


def _listed(text: str | None) -> list[Variable]:
    return [variable for each in (text or "").split(",") for variable in _variables(each.strip())]


class Module:
    def __init__(self, text: str, own_file: Callable[[str], str | None], is_triton: bool = False) -> None:
        """`own_file` gives the name to report for a source file, or None if it isn't the user's."""
        self.is_triton = is_triton
        self._files = {
            int(number): own_file(name) for number, name in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', text)
        }
        self.architecture = int(next(iter(re.findall(r"\.target\s+sm_(\d+)", text)), 0))
        # Newer LLVMs give an assembly statement's second line the number of the source's next one.
        text = _INLINE_ASSEMBLY.sub(lambda found: re.sub(r"(?m)^\s*\.loc\s.*", "", found[0]), text)
        text = re.sub(
            r"//[^\n]*|/\*.*?\*/",
            "",
            re.sub(r"(?m)^\s*\.(file|version|target|address_size)\b.*", "", text),
            flags=re.DOTALL,
        )
        text = re.sub(r"\.section\b[^{]*\{[^}]*\}", "", text)
        self.functions: dict[str, Function] = {}
        outside, position = [], 0
        while found := _FUNCTION.search(text, position):
            outside.append(text[position : found.start()] + ";")
            position = _closing_brace(text, found.end()) if found[6] == "{" else found.end()
            if found[6] == "{":
                body = text[found.end() : position - 1]
                self.functions[found[3]] = Function(
                    found[3], found[1] == "entry", _listed(found[2]), _listed(found[4]), found[5], body
                )
        declarations = "".join([*outside, text[position:]]).split(";")
        self.variables = {each.name: each for text in declarations for each in _variables(text.strip())}

    def parse(self, function: Function) -> Scope:
        scopes, location = [Scope()], None
        # Each place's innermost line of the user's own, through the calls that it was inlined at.
        places: dict[tuple[int, ...], Location | None] = {}
        body = re.sub(r"(?m)^(\s*\.loc\s.*)", r"\1;", function.body)
        for text in (each.rstrip("; \t\n") for each in _STATEMENT.findall(body)):
            statements = scopes[-1].statements
            if text == "{":
                scopes.append(Scope())
                statements.append(scopes[-1])
            elif text == "}":
                scopes = scopes[:-1] or scopes
            elif text.endswith(":"):
                statements.append(Label(text[:-1].strip()))
            elif re.match(r"\.loc\s", text):
                place, *callers = (tuple(map(int, each)) for each in re.findall(r"\s(\d+) (\d+) (\d+)", text))
                location = places[place] = (
                    self._own(place)
                    or next((places.get(each) or self._own(each) for each in callers), None)
                    or location
                )
            elif (
                text.startswith(".branchtargets")
                and statements
                and isinstance(label := statements[-1], Label)
            ):
                statements[-1] = Label(label.name, split_operands(text.removeprefix(".branchtargets")))
            elif text.startswith("."):
                statements += _variables(text)
            elif found := _INSTRUCTION.fullmatch(text):
                name, *modifiers = found[2].split(".")
                statements.append(
                    Instruction(name, tuple(modifiers), split_operands(found[3]), found[1], location)
                )
            elif text:
                raise UnsupportedError(f"the PTX statement {text!r:.80}")
        return scopes[0]

    def _own(self, place: tuple[int, ...]) -> Location | None:
        return (file, place[1]) if (file := self._files.get(place[0])) and place[1] else None


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, start):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return brace.end()
    return len(text)
