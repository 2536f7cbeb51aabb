"""Translates one kernel, with the functions that it calls, to a C file."""

import functools
import itertools
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from harness.emulator import instructions
from harness.emulator.instructions.memory import ORDERS
from harness.emulator.instructions.warp import HANDLERS as WAITING
from harness.emulator.lockstep import reads_after_stores
from harness.emulator.native import FIRST_BYTE
from harness.emulator.operands import Operands, Symbol, elements
from harness.emulator.polling import Listeners
from harness.emulator.ptx import (
    Function,
    Instruction,
    Label,
    Module,
    Scope,
    UnsupportedError,
    Variable,
    bits_of,
)

_LOADS = ("ld", "ldu", "atom", "ldmatrix", "wmma", "call")
_DYNAMIC_ALIGNMENT = _WIDEST_WRITE = 16


@dataclass
class Translation:
    source: str = ""
    # By the number that the C code reports.
    sites: list[Instruction] = field(default_factory=lambda: [Instruction("", (), ())])
    # What the emulator lacks, at the sites where it lacks something.
    lacks: dict[int, str] = field(default_factory=dict)
    # The offset and the size of each of the kernel's parameters.
    parameters: list[tuple[int, int]] = field(default_factory=list)
    # Those in global or constant memory. The C array `variables` must be given their addresses.
    variables: list[Variable] = field(default_factory=list)
    static_bytes: int = 0
    dynamic_start: int = 0
    local_bytes: int = 0
    has_loops: bool = False
    has_lockstep: bool = False

    @functools.cached_property
    def has_atomics(self) -> bool:
        return any(each.name in ("atom", "red") for each in self.sites)

    @functools.cached_property
    def smallest_write(self) -> int:
        """The bytes of its smallest store or atomic that may go to global memory."""
        writes = (each for each in self.sites if each.name in ("st", "atom", "red") or each.choice("store"))
        sizes = (
            bits_of(each.types[-1]) // 8 * (len(elements(each.operands[1])) if each.name == "st" else 1)
            for each in writes
            if each.types
            and not any(word.startswith(("shared", "local", "param")) for word in each.modifiers)
        )
        return max(1, min([_WIDEST_WRITE, *sizes]))

    @functools.cached_property
    def waits(self) -> bool:
        return (
            self.polls
            or self.has_lockstep
            or any(each.name in (*WAITING, "cp") or each.choice("volatile") for each in self.sites)
        )

    @functools.cached_property
    def listens(self) -> bool:
        return any(each.listens for each in self.sites)

    @functools.cached_property
    def polls(self) -> bool:
        """Whether a thread may wait for another's flag. Drawing a number from a counter is no wait."""
        has_fence = any(each.name in ("membar", "fence") or each.choice(*ORDERS) for each in self.sites)
        return any(
            each.listens and (each.name == "ld" or each.choice("cas", "exch") or has_fence)
            for each in self.sites
        )

    def depends_on_data(self, site: int) -> bool:
        """Return whether an access's address may be computed from what the kernel has loaded."""
        writers = defaultdict(list)
        for each in self.sites:
            for name in each.written_names:
                writers[name].append(each)
        pending = self.sites[site].address_names
        for name in pending:
            for each in writers.pop(name, ()):
                if each.name in _LOADS and not each.choice("param"):
                    return True
                pending += each.read_names
        return False


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def _walk(scope: Scope) -> Iterator[Instruction | Label | Variable]:
    for statement in scope.statements:
        yield from _walk(statement) if isinstance(statement, Scope) else [statement]


def translate(module: Module, kernel: Function) -> Translation:
    return _Translator(module).translate(kernel)


class _Translator:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._result, self._numbers = Translation(), itertools.count()
        self._globals: dict[str, Symbol] = {}
        # The C name of each function that has been reached, and those that are being translated.
        self._functions: dict[str, str] = {}
        self._callers: list[str] = []
        self._definitions: list[str] = []
        self._dynamic_alignment = _DYNAMIC_ALIGNMENT

    def translate(self, kernel: Function) -> Translation:
        result, end = self._result, 0
        for each in kernel.parameters:
            result.parameters.append((start := _aligned(end, each.alignment), each.size))
            end = start + each.size
        name = self._function(kernel)
        result.dynamic_start = _aligned(result.static_bytes, self._dynamic_alignment)
        result.local_bytes = _aligned(result.local_bytes, 16)
        arguments = ", ".join(f"parameters + {start}" for start, _ in result.parameters)
        lines = [
            "#include <kernel.h>",
            f"enum {{ dynamic_shared = {FIRST_BYTE + result.dynamic_start} }};",
            f"u64 variables[{len(result.variables) + 1}];",
            *self._definitions,
        ]
        result.source = "\n".join([*lines, f"void kernel(char* parameters) {{ {name}({arguments}); }}\n"])
        return result

    def _function(self, function: Function) -> str:
        if function.name in self._callers:
            raise UnsupportedError("recursion")
        if function.name not in self._functions:
            self._callers.append(function.name)
            self._functions[function.name] = name = f"function{next(self._numbers)}"
            self._definitions.append(_Body(self, self._module, self._result).define(name, function))
            self._callers.pop()
        return self._functions[function.name]

    def call(self, at: Operands) -> str:
        groups = [each for each in at.operands if each[0] == "("]
        callee = next(each for each in at.operands if each[0] != "(")
        if callee in ("vprintf", "__assertfail"):
            return ";" if callee == "vprintf" else f"kh_stop(KH_TRAP, {at.site});"
        if callee not in self._module.functions:
            raise UnsupportedError(
                "a call through a pointer" if callee[0] == "%" else f"the device function {callee}"
            )
        arguments = [at.symbol(name) for group in groups for name in elements(group)]
        if any(each.bits for each in arguments):
            raise UnsupportedError("a call that passes registers")
        return (
            f"{self._function(self._module.functions[callee])}({', '.join(each.code for each in arguments)});"
        )

    def place(self, variable: Variable) -> Symbol:
        """Give a variable its address."""
        result = self._result
        if variable.space == "shared" and not variable.size:
            self._dynamic_alignment = max(self._dynamic_alignment, variable.alignment)
            return Symbol("dynamic_shared")
        if variable.space == "shared":
            start = _aligned(result.static_bytes, variable.alignment)
            result.static_bytes = start + variable.size
        elif variable.space == "local":
            start = _aligned(result.local_bytes, variable.alignment)
            result.local_bytes = start + variable.size
        else:
            result.variables.append(variable)
            return Symbol(f"variables[{len(result.variables) - 1}]")
        return Symbol(str(FIRST_BYTE + start))

    def globals_among(self, names: set[str]) -> dict[str, Symbol]:
        for name, variable in self._module.variables.items():
            if name in names and name not in self._globals:
                self._globals[name] = self.place(variable)
        return self._globals


class _Body:
    """Translates one function."""

    def __init__(self, translator: _Translator, module: Module, result: Translation) -> None:
        self._translator, self._module, self._result = translator, module, result
        self._numbers = itertools.count()
        self._declarations, self._lines = ["u8 carry = 0;"], list[str]()
        # For each label that has been passed, the site that follows it.
        self._label_sites: dict[str, int] = {}
        self._target_lists: dict[str, tuple[str, ...]] = {}

    def define(self, name: str, function: Function) -> str:
        scope = self._module.parse(function)
        code = [each for each in _walk(scope) if isinstance(each, Instruction)]
        self._used = {name for each in code for name in (*each.written_names, *each.read_names)}
        statements = [each for each in _walk(scope) if not isinstance(each, Variable)]
        self._listeners = Listeners(statements)
        self._in_lockstep = set(map(id, reads_after_stores(statements) if self._module.is_triton else ()))
        self._result.has_lockstep |= bool(self._in_lockstep)
        given = {
            each.name: Symbol(f"p{number}")
            for number, each in enumerate([*function.results, *function.parameters])
        }
        self._scope(scope, ChainMap(given, self._translator.globals_among(self._used)))
        parameters = ", ".join(f"char* {each.code}" for each in given.values()) or "void"
        # Most threads skip much of the code, so a quarter of it is counted.
        start = f"KH_COUNT({len(code) // 4 + 10});"
        return "\n".join(
            [f"static void {name}({parameters}) {{", *self._declarations, start, *self._lines, "}"]
        )

    def _scope(self, scope: Scope, outer: ChainMap[str, Symbol]) -> None:
        symbols = outer.new_child()
        for each in scope.statements:
            if isinstance(each, Label):
                symbols[each.name] = Symbol(f"label{next(self._numbers)}")
                self._target_lists[each.name] = each.targets
        for each in scope.statements:
            if isinstance(each, Scope):
                self._scope(each, symbols)
            elif isinstance(each, Label):
                self._label_sites[symbols[each.name].code] = len(self._result.sites)
                self._lines.append(f"{symbols[each.name].code}:;")
            elif isinstance(each, Instruction):
                if id(each) in self._in_lockstep:
                    self._lines.append(f"kh_wait_in_lockstep({len(self._result.sites)});")
                self._instruction(self._listeners.marked(each), symbols)
            elif each.name in self._used:
                symbols[each.name] = self._declare(each)

    def _declare(self, variable: Variable) -> Symbol:
        name, bits = f"v{next(self._numbers)}", bits_of(variable.type)
        if variable.space == "param":
            self._declarations.append(f"_Alignas(16) char {name}[{variable.size}];")
            return Symbol(name)
        if variable.space != "reg":
            return self._translator.place(variable)
        # Instructions on wider registers are refused, so those needn't exist.
        self._declarations += [f"r{bits} {name} = {{0}};"] * (bits <= 64)
        return Symbol(name, bits)

    def _instruction(self, instruction: Instruction, symbols: ChainMap[str, Symbol]) -> None:
        at = Operands(instruction, symbols, len(self._result.sites))
        self._result.sites.append(instruction)
        try:
            code = self._control(at) or instructions.translate(at)
        except (UnsupportedError, LookupError, ValueError) as error:
            # The other errors come from a form that the handler doesn't expect. It matters only if it is
            # reached.
            is_named = isinstance(error, UnsupportedError) and str(error) != str(instruction)
            self._result.lacks[at.site] = str(error) if is_named else f"the instruction {instruction}"
            code = f"kh_stop(KH_UNSUPPORTED, {at.site});"
        self._lines.append(
            f"if ({at.get(instruction.guard, 'pred')}) {{ {code} }}" if instruction.guard else code
        )

    def _control(self, at: Operands) -> str | None:
        name = at.instruction.name
        if name == "bra":
            return self._jump(at, at.operands[0])
        if name == "brx":
            cases = (
                f"case {number}: {self._jump(at, each)}"
                for number, each in enumerate(self._target_lists[at.operands[1]])
            )
            return f"switch ({at.get(at.operands[0], 'u32')}) {{ {' '.join(cases)} }}"
        if name == "call":
            return self._translator.call(at)
        return {"ret": "return;", "exit": "kh_exit();", "trap": f"kh_stop(KH_TRAP, {at.site});"}.get(name)

    def _jump(self, at: Operands, label: str) -> str:
        code = at.symbol(label).code
        self._result.has_loops |= code in self._label_sites
        # Counting at each jump backwards is what ends an endless loop.
        count = f"KH_COUNT({at.site - self._label_sites[code] + 1}); " if code in self._label_sites else ""
        return f"{count}goto {code};"
