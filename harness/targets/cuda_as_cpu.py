"""Runs a reference that asks for a GPU on the CPU. Unlike the rest of this package, this imports torch."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode


def moved(value: Any, device: str) -> Any:
    return (
        device if isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda" else value
    )


class _CudaAsCpu(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._move = functools.partial(moved, device=device)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.item and args[0].is_meta:
            return 1
        return function(
            *map(self._move, args), **{name: self._move(value) for name, value in (kwargs or {}).items()}
        )


@contextlib.contextmanager
def cuda_as_cpu(device: str = "cpu") -> Iterator[None]:
    """The `meta` device can be given instead, for tensors without values."""
    usual: Any = torch.Generator

    class Generator(usual):  # type: ignore[misc]
        def __new__(cls, device: Any = "cpu") -> Any:
            return super().__new__(cls, moved(device, "cpu"))

    with (
        _CudaAsCpu(device),
        mock.patch.object(torch, "Generator", Generator),
        mock.patch.multiple(torch.cuda, synchronize=lambda *_: None, _lazy_init=lambda: None),
    ):
        yield


class HostUse(TorchFunctionMode):
    """Notices code that asks for the CPU, which changes nothing here and would on a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.was_asked_for = False
        # A tensor's own device would be the GPU.
        self._of_tensors: list[torch.device] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.was_asked_for |= function is torch.Tensor.cpu or any(
            str(each) == "cpu" and not any(each is own for own in self._of_tensors)
            for each in (*args, *(kwargs or {}).values())
            if isinstance(each, str | torch.device)
        )
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.device):
            self._of_tensors.append(result)
        return result
