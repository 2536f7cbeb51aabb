"""Redirects functions of the libraries in this process to Python.

torch has bound the real CUDA runtime long before a worker starts, so only a jump at a function's own first
byte reaches every caller.
"""

import ctypes
import mmap
import os
import platform
import struct
from collections.abc import Callable
from typing import Any

_JUMPS = {
    # movabs rax, target; jmp rax
    "x86_64": b"\x48\xb8%b\xff\xe0",
    # ldr x16, +8; br x16
    "aarch64": b"\x50\x00\x00\x58\x00\x02\x1f\xd6%b",
}
_libc = ctypes.CDLL(None, use_errno=True)
_callbacks: list[object] = []


def redirect(original: Any, replacement: Callable[..., Any], result: Any, *parameters: Any) -> None:
    """`result` and `parameters` are ctypes' types. Trailing parameters can be left off."""
    _callbacks.append(callback := ctypes.CFUNCTYPE(result, *parameters)(replacement))
    jump(original, callback)


def jump(original: Any, replacement: Any) -> None:
    start, target = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in (original, replacement))
    code, page = _JUMPS[platform.machine()] % struct.pack("Q", target), start - start % mmap.PAGESIZE
    pages = ctypes.c_void_p(page), ctypes.c_size_t(start + len(code) - page)
    if _libc.mprotect(*pages, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), "this system doesn't let a process change its own code")
    ctypes.memmove(start, code, len(code))
    _libc.mprotect(*pages, mmap.PROT_READ | mmap.PROT_EXEC)


def loaded_path(stem: str) -> str | None:
    """Return the file of a library that this process has loaded, such as `libcudart`."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return next((line[line.index("/") : -1] for line in maps if f"/{stem}.so" in line), None)


def library_at(address: int) -> str:
    """Return the file of the library that holds an address."""
    # The first member of Dl_info.
    info = (ctypes.c_char_p * 4)()
    _libc.dladdr(ctypes.c_void_p(address), info)
    return os.fsdecode(info[0] or b"")
