"""The few entry points of libcuda that the harness needs.

Calls keep the GIL, so no Python thread of a solution's can slip work in between two of them.
"""

import ctypes
import functools
from typing import Any

OUT_OF_MEMORY = 2


class DriverError(RuntimeError):
    def __init__(self, function: str, code: int) -> None:
        text = ctypes.c_char_p()
        library().cuGetErrorString(code, ctypes.byref(text))
        super().__init__(f"CUDA error: {(text.value or b'unknown').decode()} ({function} gave {code})")
        self.code = code


@functools.cache
def library() -> ctypes.PyDLL:
    return ctypes.PyDLL("libcuda.so.1")


def call(function: str, *arguments: Any) -> None:
    if code := getattr(library(), function)(*arguments):
        raise DriverError(function, code)


def query(kind: Any, function: str, *arguments: Any) -> Any:
    """Calls a function whose first parameter receives its result."""
    value = kind()
    call(function, ctypes.byref(value), *arguments)
    return value.value
