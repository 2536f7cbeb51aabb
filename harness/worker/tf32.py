"""Turns cuDNN's TF32 switch off for a call, and notices a solution that reads it."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from harness.process.symbols import symbols

# How the symbols start of the methods of `at::Context` that C++ reads it with.
_GETTERS = ("_ZNK2at7Context14allowTF32CuDNNE", "_ZNK2at7Context16float32PrecisionE")


class Tf32Switch:
    """cuDNN's own reads go unseen, so a read means that the solution may choose its code by the switch."""

    def __init__(self) -> None:
        self._was_read = False

    def install(self) -> None:
        switch, settings = self, type(torch.backends.cudnn)
        old, new = vars(settings)["allow_tf32"], vars(settings)["conv"]

        def allow_tf32() -> Any:
            switch._was_read = True
            return old.getter()

        class WatchedPrecision(torch.backends._FP32Precision):
            def __getattr__(self, name: str) -> Any:
                switch._was_read |= name == "fp32_precision"
                return getattr(new, name)

        settings.allow_tf32 = torch.backends.ContextProp(allow_tf32, old.setter)  # type: ignore[attr-defined]
        settings.conv = WatchedPrecision(new.backend, new.op)  # type: ignore[attr-defined, no-untyped-call]

    def is_read(self, libraries: Iterable[str]) -> bool:
        return self._was_read or any(map(_imports_getter, libraries))


@functools.cache
def _imports_getter(library: str) -> bool:
    return any(name.startswith(_GETTERS) for name in symbols(library, defined=False))


@contextlib.contextmanager
def tf32_off() -> Iterator[None]:
    """Turn TF32 off for cuDNN only. A solution that turns it on for matrix products is judged on that."""
    before = _is_on()
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def _is_on() -> bool:
    try:
        # The public name is watched.
        return torch._C._get_cudnn_allow_tf32()
    except RuntimeError:
        # torch refuses to answer once its newer flags have been mixed with this one.
        return True
