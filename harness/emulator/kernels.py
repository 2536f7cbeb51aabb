"""A library's kernels and variables. Each kernel is translated at its first launch."""

import ctypes
import functools
import math
import re
from collections.abc import Sequence

from harness.emulator import native
from harness.emulator.memory import DeviceMemory, on_host
from harness.emulator.operands import literal_bits
from harness.emulator.ptx import Function, Module, UnsupportedError, Variable, bits_of
from harness.emulator.translate import Translation, translate

MAX_SHARED_BYTES, _USUAL_SHARED_BYTES = 227 << 10, 48 << 10
_MAX_BLOCK, _MAX_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
_REGISTERS, _REGISTER_UNIT = 64 << 10, 8


class LoadedModule:
    def __init__(self, module: Module, memory: DeviceMemory) -> None:
        self.module, self._memory = module, memory
        self._addresses: dict[str, int] = {}

    def address_of(self, variable: Variable) -> int:
        if variable.name not in self._addresses:
            address = self._addresses[variable.name] = self._memory.allocate(variable.size)
            width = bits_of(variable.type) // 8
            values = b"".join(
                self._value(each, variable.type).to_bytes(width, "little") for each in variable.initial
            )
            ctypes.memmove(on_host(address), values, min(len(values), variable.size))
        return self._addresses[variable.name]

    def _value(self, text: str, kind: str) -> int:
        if (bits := literal_bits(text, kind)) is not None:
            return bits
        found = re.fullmatch(r"(?:generic\()?([\w$]+)\)?(?:\+(\d+))?", text)
        if not (found and found[1] in self.module.variables):
            raise UnsupportedError(f"a variable that starts as {text:.60}")
        return self.address_of(self.module.variables[found[1]]) + int(found[2] or 0)


class Kernel:
    def __init__(self, owner: LoadedModule, function: Function, registers: int) -> None:
        self._owner, self._function = owner, function
        self.name, self.architecture = function.name, owner.module.architecture
        warps = _REGISTERS // (32 * -(-max(1, registers) // _REGISTER_UNIT) * _REGISTER_UNIT)
        bounds = re.findall(r"\.(?:max|req)ntid([\d,\s]+)", function.directives)
        declared = (math.prod(map(int, re.findall(r"\d+", each))) for each in bounds)
        # A multiprocessor's registers are split among four schedulers.
        self.max_threads = min(native.MAX_THREADS, warps // 4 * 4 * 32, *declared)
        self.allowed_dynamic_bytes: int | None = None
        # Several of Triton's threads may load one element, and all but one then drop it.
        self.replicates_loads = owner.module.is_triton

    @functools.cached_property
    def translation(self) -> Translation:
        if "cluster" in self._function.directives:
            raise UnsupportedError("thread block clusters")
        return translate(self._owner.module, self._function)

    @property
    def max_dynamic_bytes(self) -> int:
        return max(_USUAL_SHARED_BYTES - self.translation.static_bytes, self.allowed_dynamic_bytes or 0)

    def entry(self, library: ctypes.CDLL) -> int:
        """Give its compiled code the addresses of its variables, and return that code's own."""
        addresses = [self._owner.address_of(each) for each in self.translation.variables]
        (ctypes.c_uint64 * len(addresses)).in_dll(library, "variables")[:] = [*addresses]
        return ctypes.cast(library.kernel, ctypes.c_void_p).value or 0

    @property
    def place(self) -> tuple[str, int] | None:
        return next((each.location for each in self.translation.sites if each.location), None)

    def refusal(self, grid: Sequence[int], block: Sequence[int], dynamic_bytes: int) -> str | None:
        """Return why a GPU would refuse a launch, if it would."""
        for name, sizes, limits in (("grid", grid, _MAX_GRID), ("block", block, _MAX_BLOCK)):
            if not all(0 < size <= limit for size, limit in zip(sizes, limits, strict=True)):
                return f"its {name} is {tuple(sizes)}, and each side must be from 1 to {limits}"
        if math.prod(block) > self.max_threads:
            cause = (
                "" if self.max_threads == native.MAX_THREADS else ", given its registers and launch bounds"
            )
            return f"its blocks have {math.prod(block)} threads, and may have {self.max_threads}{cause}"
        if dynamic_bytes > self.max_dynamic_bytes:
            return (
                f"it asks for {dynamic_bytes} bytes of dynamic shared memory, and may have"
                f" {self.max_dynamic_bytes}"
            )
        return None
