"""Stands in for the CUDA runtime. A function that isn't here is reported as a lack when it is called."""

import ctypes
import functools
import os
import re
from collections import deque
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from typing import Any, NamedTuple

from harness.emulator import detour
from harness.emulator.device import ILLEGAL_ADDRESS, INVALID_VALUE, SUCCESS, Device
from harness.emulator.kernels import MAX_SHARED_BYTES, Kernel, LoadedModule
from harness.emulator.memory import on_host
from harness.emulator.native import DEVICE_BIT
from harness.emulator.protocol import DeviceCode, Observation
from harness.emulator.ptx import Module, UnsupportedError, Variable
from harness.emulator.streams import Streams
from harness.process.symbols import symbols
from harness.results.codes import Code

_MAX_DYNAMIC_SHARED_BYTES, _PINNED_MEMORY, _DEVICE_MEMORY = 8, 1, 2
_INVALID_PITCH = 12
_MEMORY_BYTES, _THREADS_PER_MULTIPROCESSOR = 80 << 30, 2048
# These work without a driver.
_KEPT = ("cudaGetErrorString", "cudaGetErrorName", "cudaRuntimeGetVersion")
# These have nothing to do.
_IDLE = re.compile(
    r"cuda(SetDevice|(Stream|Event)Destroy|(Func|Device)Set(Cache|SharedMem)Config|Profiler\w+"
    r"|ThreadExchangeStreamCaptureMode)|__cuda(RegisterFatBinaryEnd|UnregisterFatBinary|InitModule)"
)
# The functions that store one number through their first parameter.
_ANSWERS = {"cudaGetDeviceCount": 1, "cudaDriverGetVersion": 99990}
# Of the functions that a library imports, these need a real GPU, unless they have a stand-in.
_GPU_LIBRARIES = re.compile(r"(cublas|cudnn|cufft|curand|cusparse|cusolver|nvrtc)[A-Z]")

Handler = Callable[..., int | None]


class Dim3(ctypes.Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))

    @property
    def sides(self) -> tuple[int, int, int]:
        return self.x, self.y, self.z


class _LaunchConfig(ctypes.Structure):
    """cudaLaunchConfig_t."""

    _fields_ = (
        ("grid", Dim3),
        ("block", Dim3),
        ("dynamic_bytes", c_size_t),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class _Code(NamedTuple):
    # A name is looked up in these in order, since two sources may each have a static kernel of that name.
    modules: deque[LoadedModule]
    registers: dict[str, int]


class CudaRuntime:
    def __init__(self, device: Device) -> None:
        self.device, self._memory = device, device.memory
        self._last_error = SUCCESS
        self.streams = Streams()
        self._redirected: set[str] = set()
        # What libraries have registered: each source's code by its handle, and the rest by host address.
        self._sources: dict[int, _Code] = {}
        self._libraries: dict[str, _Code] = {}
        self._kernels: dict[int, Kernel] = {}
        self._variables: dict[int, tuple[LoadedModule, Variable]] = {}
        self._configurations: list[tuple[bytes, bytes, int, int]] = []

    def install(self) -> None:
        path = detour.loaded_path("libcudart") or ""
        library, handlers = ctypes.CDLL(path), self._handlers()
        for name in set(symbols(path, defined=True)) - set(_KEPT):
            plain = re.sub(r"(_v\d)?(_pt[sd][zs])?$", "", name)
            # Guards call these while an exception is being raised, when Python can't be called.
            if _IDLE.fullmatch(plain) or plain == "cudaGetDevice":
                native = self.device.library
                detour.jump(
                    library[name], native.kh_get_device if plain == "cudaGetDevice" else native.kh_succeed
                )
            else:
                self.redirect(library, name, *handlers.get(plain, ()))

    def redirect(
        self, library: ctypes.CDLL, name: str, handler: Handler | None = None, *parameters: Any
    ) -> None:
        def guarded(*arguments: Any) -> int:
            code: int | None = ILLEGAL_ADDRESS
            with self.device.reporting_lacks():
                if not handler:
                    raise UnsupportedError(f"the function {name}")
                code = handler(*arguments)
            if code and name.startswith(("cuda", "__cudaLaunch")) and "LastError" not in name:
                self._last_error = code
            return code or SUCCESS

        self._redirected.add(name)
        detour.redirect(library[name], guarded, c_size_t, *parameters)

    def _refuse_other_libraries(self, path: str) -> None:
        """Report a call into a GPU library as a lack. Its error code might go unchecked."""
        library = ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY)
        for name in set(filter(_GPU_LIBRARIES.match, symbols(path, defined=False))) - self._redirected:
            if "String" not in name and hasattr(library, name):
                self.redirect(library, name)

    def take_error(self) -> int:
        code, self._last_error = self._last_error, SUCCESS
        return code

    def _handlers(self) -> dict[str, tuple[Any, ...]]:
        number, address, pointers = POINTER(c_int), POINTER(c_void_p), POINTER(c_size_t)
        launch, streams = (self._launch, c_size_t, Dim3, Dim3, pointers, c_size_t, c_size_t), self.streams

        def create(out: Any, flags: int = 0) -> None:
            out[0] = streams.create(flags)

        groups: dict[str, tuple[Any, ...]] = {
            **{name: (functools.partial(_store, value), number) for name, value in _ANSWERS.items()},
            "__cudaRegisterFatBinary": (self._register_source, c_size_t),
            "__cudaRegisterFunction": (self._register_kernel, c_size_t, c_size_t, c_size_t, c_char_p),
            "__cudaRegisterVar": (self._register_variable, c_size_t, c_size_t, c_size_t, c_char_p),
            "__cudaPushCallConfiguration": (self._push, Dim3, Dim3, c_size_t, c_size_t),
            "__cudaPopCallConfiguration": (self._pop, c_void_p, c_void_p, pointers, pointers),
            "__cudaGetKernel": (lambda out, function: _store(function, out), address, c_size_t),
            "__cudaLaunchKernel cudaLaunchKernel": launch,
            "cudaLaunchKernelExC": (self._launch_with, POINTER(_LaunchConfig), c_size_t, pointers),
            "cudaGetLastError": (self.take_error,),
            "cudaPeekAtLastError": (lambda: self._last_error,),
            "cudaGetDeviceProperties": (self._describe_device, c_void_p),
            "cudaDeviceGetAttribute": (self._device_attribute, number, c_int),
            "cudaDeviceGetStreamPriorityRange": (lambda least, most: _store(0, least, most), number, number),
            "cudaMemGetInfo": (functools.partial(_store, _MEMORY_BYTES), pointers, pointers),
            "cudaStreamIsCapturing cudaStreamGetCaptureInfo": (
                lambda _, out: _store(0, out),
                c_size_t,
                number,
            ),
            "cudaStreamCreate cudaEventCreate cudaEventCreateWithFlags": (create, address),
            "cudaStreamCreateWithFlags cudaStreamCreateWithPriority": (create, address, c_uint),
            "cudaEventRecord cudaEventRecordWithFlags": (streams.record, c_size_t, c_size_t),
            "cudaStreamWaitEvent": (streams.wait, c_size_t, c_size_t),
            "cudaStreamSynchronize cudaEventSynchronize cudaStreamQuery cudaEventQuery": (
                streams.finish,
                c_size_t,
            ),
            "cudaDeviceSynchronize": (lambda: streams.finish_all() and SUCCESS,),
            "cudaEventElapsedTime": (functools.partial(_store, 1), POINTER(c_float)),
            "cudaFuncSetAttribute": (self._set_attribute, c_size_t, c_int, c_int),
            "cudaFuncGetAttributes": (self._describe_kernel, c_void_p, c_size_t),
            "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags": (
                self._occupancy,
                number,
                c_size_t,
                c_int,
                c_size_t,
            ),
            "cudaMalloc cudaMallocAsync": (
                lambda out, size: _store(self.device.allocate_unset(size), out),
                address,
                c_size_t,
            ),
            "cudaFree cudaFreeAsync": (
                lambda at: INVALID_VALUE * bool(at and not self._memory.free(at)),
                c_size_t,
            ),
            "cudaHostAlloc cudaMallocHost": (
                lambda out, size: _store(self._memory.pin(on_host(self._memory.allocate(size)), size), out),
                address,
                c_size_t,
            ),
            "cudaHostRegister": (
                lambda start, size: self._memory.pin(start, size) and SUCCESS,
                c_size_t,
                c_size_t,
            ),
            "cudaFreeHost cudaHostUnregister": (self._memory.unpin, c_size_t),
            "cudaHostGetDevicePointer": (lambda out, start: _store(start, out), address, c_size_t),
            "cudaMemcpy cudaMemcpyAsync": (self._copy, c_size_t, c_size_t, c_size_t),
            "cudaMemcpy2D cudaMemcpy2DAsync": (self._copy_rows, *[c_size_t] * 6),
            "cudaMemset cudaMemsetAsync": (self._fill, c_size_t, c_int, c_size_t),
            "cudaMemcpyToSymbol cudaMemcpyToSymbolAsync": (
                lambda to, source, size, offset: self._copy(self._symbol(to) + offset, source, size),
                *[c_size_t] * 4,
            ),
            "cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync": (
                lambda to, source, size, offset: self._copy(to, self._symbol(source) + offset, size),
                *[c_size_t] * 4,
            ),
            "cudaPointerGetAttributes": (self._describe_pointer, pointers, c_size_t),
            "cudaGetSymbolAddress": (
                lambda out, symbol: _store(self._symbol(symbol), out),
                address,
                c_size_t,
            ),
        }
        occupancy = "cudaOccupancyMaxActiveBlocksPerMultiprocessor"
        groups[occupancy] = groups[f"{occupancy}WithFlags"]
        return {name: handler for names, handler in groups.items() for name in names.split()}

    def _register_source(self, address: int) -> int:
        """A library's sources register in the order in which they were linked."""
        if (path := detour.library_at(address)) not in self._libraries:
            with open(path, "rb") as stream:
                code = DeviceCode.of(stream)
            modules = [LoadedModule(Module(text, code.own_file), self._memory) for text in code.modules]
            self._libraries[path] = _Code(deque(modules), code.registers)
            if modules:
                self._refuse_other_libraries(path)
        library = self._libraries[path]
        self._sources[handle := self.streams.create()] = _Code(library.modules.copy(), library.registers)
        library.modules.rotate(-1)
        return handle

    def _register_kernel(self, source: int, address: int, _: int, name: bytes) -> None:
        modules, registers = self._sources[source]
        for owner in reversed(modules):
            if function := owner.module.functions.get(name.decode()):
                self._kernels[address] = Kernel(owner, function, registers.get(function.name, 0))

    def _register_variable(self, source: int, address: int, _: int, name: bytes) -> None:
        for owner in reversed(self._sources[source].modules):
            if variable := owner.module.variables.get(name.decode()):
                self._variables[address] = owner, variable

    def _kernel(self, address: int) -> Kernel:
        if address not in self._kernels:
            library = os.path.basename(detour.library_at(address))
            raise UnsupportedError(f"the code of a kernel in {library}, which wasn't built for it")
        return self._kernels[address]

    def _symbol(self, address: int) -> int:
        if address not in self._variables:
            raise UnsupportedError("a symbol that it wasn't told of")
        owner, variable = self._variables[address]
        return owner.address_of(variable)

    def _push(self, grid: Dim3, block: Dim3, dynamic_bytes: int, stream: int) -> None:
        self._configurations.append((bytes(grid), bytes(block), dynamic_bytes, stream))

    def _pop(self, grid: int, block: int, dynamic_bytes: Any, stream: Any) -> None:
        *sides, dynamic_bytes[0], stream[0] = self._configurations.pop()
        for to, value in zip((grid, block), sides, strict=True):
            ctypes.memmove(to, value, ctypes.sizeof(Dim3))

    def _launch(
        self, function: int, grid: Dim3, block: Dim3, arguments: Any, dynamic_bytes: int, stream: int
    ) -> int:
        kernel = self._kernel(function)
        if self.streams.is_too_early(stream):
            message = "The kernel at {0} is launched on a stream that doesn't wait for the caller's."
            self.device.observe(Observation("hazard", message, Code.UNJOINED_WORK, (kernel.place,)))
        self.streams.launch(stream)
        values = arguments[: len(kernel.translation.parameters)] if arguments else []
        return self.device.launch(kernel, grid.sides, block.sides, dynamic_bytes, values)

    def _launch_with(self, config: Any, function: int, arguments: Any) -> int:
        if config[0].attribute_count:
            raise UnsupportedError("launch attributes")
        return self._launch(
            function,
            config[0].grid,
            config[0].block,
            arguments,
            config[0].dynamic_bytes,
            config[0].stream or 0,
        )

    def _describe_device(self, out: int) -> None:
        self.device.library.kh_describe_device(c_void_p(out))

    def _device_attribute(self, out: Any, attribute: int) -> None:
        out[0] = self.device.library.kh_device_attribute(attribute)
        if out[0] < 0:
            raise UnsupportedError(f"the device attribute number {attribute}")

    def _set_attribute(self, function: int, attribute: int, value: int) -> int:
        kernel = self._kernel(function)
        if attribute == _MAX_DYNAMIC_SHARED_BYTES:
            if value + kernel.translation.static_bytes > MAX_SHARED_BYTES:
                return INVALID_VALUE
            kernel.allowed_dynamic_bytes = value
        return SUCCESS

    def _describe_kernel(self, out: int, function: int) -> None:
        kernel = self._kernel(function)
        sizes = kernel.max_threads, kernel.translation.static_bytes, kernel.max_dynamic_bytes
        self.device.library.kh_describe_kernel(c_void_p(out), *sizes, kernel.architecture)

    def _occupancy(self, out: Any, function: int, threads: int, dynamic_bytes: int) -> None:
        shared = self._kernel(function).translation.static_bytes + dynamic_bytes
        out[0] = min(32, _THREADS_PER_MULTIPROCESSOR // threads, MAX_SHARED_BYTES // max(1, shared))

    def _are_valid(self, size: int, *addresses: int) -> bool:
        return all(
            self._memory.holds(each, size) if each & DEVICE_BIT else each or not size for each in addresses
        )

    def _copy(self, to: int, source: int, size: int) -> int:
        if not self._are_valid(size, to, source):
            return INVALID_VALUE
        if self.device.is_sampling and not to & DEVICE_BIT:
            raise UnsupportedError("real values, at this size")
        if not self.device.is_sampling or not source & DEVICE_BIT:
            ctypes.memmove(on_host(to), on_host(source), size)
        return SUCCESS

    def _copy_rows(self, to: int, to_pitch: int, source: int, pitch: int, width: int, rows: int) -> int:
        if width > min(to_pitch, pitch):
            return _INVALID_PITCH
        codes = (self._copy(to + row * to_pitch, source + row * pitch, width) for row in range(rows))
        return next(filter(None, codes), SUCCESS)

    def _fill(self, to: int, byte: int, size: int) -> int:
        if not self._memory.holds(to, size):
            return INVALID_VALUE
        ctypes.memset(on_host(to), byte, 0 if self.device.is_sampling else size)
        return SUCCESS

    def _describe_pointer(self, out: Any, address: int) -> None:
        """Fill a cudaPointerAttributes: the kind of memory with the device's number, then both addresses."""
        if address & DEVICE_BIT:
            out[0], out[1], out[2] = _DEVICE_MEMORY, address, 0
        else:
            is_pinned = self._memory.is_pinned(address)
            out[0], out[1], out[2] = _PINNED_MEMORY * is_pinned, address * is_pinned, address


def _store(value: int, *pointers: Any) -> None:
    for pointer in filter(None, pointers):
        pointer[0] = value
