"""Tells an error of Triton's compiler from any other, and finds its line in the kernel."""

import sys
import traceback
from collections.abc import Iterator
from typing import Any


def compiler_message(error: BaseException) -> str | None:
    """Return what is wrong with a kernel, if `error` was raised while Triton compiled it."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    places = ((each.f_globals.get("__name__"), each.f_code.co_name) for each in frames)
    if ("triton.compiler.compiler", "compile") not in places:
        return None
    cause = _causes(error)[-1]
    return str(getattr(cause, "error_message", None) or f"{type(cause).__name__}: {cause}")


def kernel_frames(error: BaseException) -> Iterator[tuple[str, int]]:
    """Yield the kernels' files and lines that the compiler had reached, with the innermost last."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    launched: list[Any] = [each for each in owners if _is_kernel(each)]
    kernels = {
        each.src: each for one in launched for each in (*one.__globals__.values(), one) if _is_kernel(each)
    }
    # An error of a later pass has no line of its own.
    yield from ((each.fn.__code__.co_filename, _line_of_def(each)) for each in launched)
    for cause in _causes(error):
        kernel, line = (
            kernels.get(getattr(cause, "src", None)),
            getattr(vars(cause).get("node"), "lineno", None),
        )
        if kernel and line:
            yield kernel.fn.__code__.co_filename, _line_of_def(kernel) + line - 1


def _is_kernel(value: object) -> bool:
    return isinstance(value, sys.modules["triton.runtime.jit"].JITFunction)


def _causes(error: BaseException) -> list[BaseException]:
    """Triton wraps an error, in one without a message, for each function that it lies in."""
    causes = [error]
    while not getattr(causes[-1], "error_message", True) and causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    return causes


def _line_of_def(kernel: Any) -> int:
    decorator_lines = len(kernel.raw_src) - len(kernel.src.splitlines())
    return int(kernel.starting_line_number + decorator_lines)
