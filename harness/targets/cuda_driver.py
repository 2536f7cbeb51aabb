"""Calls libcuda directly, and allocates GPU memory that another process can map.

Calls keep the GIL, so a solution's Python threads can't do any work between two of them.
"""

import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from harness.errors import HarnessError

OUT_OF_MEMORY, NOT_INITIALIZED, NOT_SUPPORTED = 2, 3, 801
_PINNED = _POSIX_DESCRIPTOR = _ON_DEVICE = 1
_READ_WRITE = 3
_MULTIPROCESSOR_COUNT, _MAX_SHARED_BYTES_OPT_IN, _MAX_DYNAMIC_SHARED_BYTES = 16, 97, 8


class DriverError(HarnessError, RuntimeError):
    def __init__(self, function: str, code: int) -> None:
        text = ctypes.c_char_p()
        library().cuGetErrorString(code, byref(text))
        super().__init__(f"CUDA error: {(text.value or b'unknown').decode()} ({function} gave {code})")
        self.code = code


@functools.cache
def library() -> ctypes.PyDLL:
    return ctypes.PyDLL("libcuda.so.1")


def call(function: str, *arguments: Any) -> None:
    if code := getattr(library(), function)(*arguments):
        raise DriverError(function, code)


def query(kind: Any, function: str, *arguments: Any) -> Any:
    """Call a function whose first parameter receives its result."""
    value = kind()
    call(function, byref(value), *arguments)
    return value.value


def attribute(number: int, device: int | None) -> int:
    return int(query(c_int, "cuDeviceGetAttribute", number, device))


def failure_to_start() -> str | None:
    """Return why a driver that is installed offers no GPU."""
    try:
        call("cuInit", 0)
    except DriverError as error:
        return str(error)
    except OSError:
        pass
    return None


class _Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("windows_metadata", c_void_p),
        ("flags", c_uint64),
    )


def allocate(size: int, device: int) -> tuple[int, int]:
    """Allocate outside torch's pool. Return a descriptor and the true size, which may be larger.

    The memory is freed when its last mapping is.
    """
    properties = _Properties(_PINNED, _POSIX_DESCRIPTOR, _ON_DEVICE, device)
    granule = query(c_size_t, "cuMemGetAllocationGranularity", byref(properties), 0)
    size = -(-size // granule) * granule
    handle = c_uint64(query(c_uint64, "cuMemCreate", c_size_t(size), byref(properties), c_uint64(0)))
    try:
        return query(c_int, "cuMemExportToShareableHandle", handle, _POSIX_DESCRIPTOR, c_uint64(0)), size
    finally:
        call("cuMemRelease", handle)


def map_descriptor(descriptor: int, size: int, device: int) -> int:
    handle = c_uint64(
        query(c_uint64, "cuMemImportFromShareableHandle", c_void_p(descriptor), _POSIX_DESCRIPTOR)
    )
    try:
        address: int = query(
            c_uint64, "cuMemAddressReserve", c_size_t(size), c_size_t(0), c_uint64(0), c_uint64(0)
        )
        call("cuMemMap", c_uint64(address), c_size_t(size), c_size_t(0), handle, c_uint64(0))
    finally:
        call("cuMemRelease", handle)
    access = (c_int * 3)(_ON_DEVICE, device, _READ_WRITE)
    call("cuMemSetAccess", c_uint64(address), c_size_t(size), access, c_size_t(1))
    return address


def unmap(address: int, size: int) -> None:
    call("cuMemUnmap", c_uint64(address), c_size_t(size))
    call("cuMemAddressFree", c_uint64(address), c_size_t(size))


@functools.cache
def _fill_kernel(device: int) -> tuple[c_void_p, int, int]:
    """Return the kernel that fills shared memory, the number of multiprocessors, and a block's most bytes."""
    count, size = attribute(_MULTIPROCESSOR_COUNT, device), attribute(_MAX_SHARED_BYTES_OPT_IN, device)
    module = query(c_void_p, "cuModuleLoadData", Path(__file__).with_name("fill_shared.ptx").read_bytes())
    function = c_void_p(query(c_void_p, "cuModuleGetFunction", c_void_p(module), b"fill_shared"))
    call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, size)
    return function, count, size


def fill_shared_memory(byte: int, device: int) -> None:
    """Fill every multiprocessor's shared memory. The next kernel finds it so, unless it sets it itself."""
    function, count, size = _fill_kernel(device)
    values = ctypes.c_uint32(size), ctypes.c_uint32(byte * 0x01010101)
    parameters = (c_void_p * 2)(*map(ctypes.addressof, values))
    call("cuLaunchKernel", function, 2 * count, 1, 1, 256, 1, 1, size, None, parameters, None)
