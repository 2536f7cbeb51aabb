"""Sends each call to the solution if that was judged for such a call, and otherwise to the original."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad

from harness.functions.calls import body_of, named_arguments
from harness.swap.coverage import Coverage


def _is_traced() -> bool:
    """Return whether torch records or transforms its operators. It wouldn't see a solution's kernels."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


class Dispatcher:
    """Stands in for a module's `forward`, or for a function. A deep copy of a model gets its own.

    A small kernel saves only microseconds, so each step of a call is kept cheap.
    """

    def __init__(self, original: Callable[..., Any], solution: nn.Module, coverage: Coverage) -> None:
        self._original, self._solution, self._coverage = original, solution, coverage
        functools.update_wrapper(self, body := body_of(original), updated=())
        # torch.export reads a model's arguments from this.
        self.__code__ = getattr(body, "__code__", None)
        self._signature = inspect.signature(body)
        self._positional_count = _positional_count(self._signature, coverage.names)
        self._owner = getattr(original, "__self__", None)
        self._weight_tables = [each._parameters for each in solution.modules() if each._parameters]
        self._weight_types = [each.dtype for each in self._weights()]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_traced() and (arguments := self._arguments(args, kwargs)) is not None:
            try:
                # It was judged with its tensors on the current device.
                with torch.accelerator.device_index(self._coverage.device.index):
                    return self._solution.forward(*arguments)
            except (torch.OutOfMemoryError, torch.AcceleratorError):
                raise
            except Exception:
                # That is how a solution refuses a call.
                pass
        return self._original(*args, **kwargs)

    def _weights(self) -> list[torch.Tensor]:
        return [each for table in self._weight_tables for each in table.values() if each is not None]

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        training = getattr(self._owner, "training", False)
        if self._coverage.training not in (None, training):
            return None
        if self._solution.training != training:
            self._solution.train(training)
        if kwargs or len(args) != self._positional_count:
            try:
                named = named_arguments(self._signature, args, kwargs)
            except TypeError:
                return None
            if tuple(named) != self._coverage.names:
                return None
            args = tuple(named.values())
        weights = self._weights()
        is_alike = [each.dtype for each in weights] == self._weight_types
        return args if is_alike and self._coverage.covers(args, weights) else None


def _positional_count(signature: inspect.Signature, names: tuple[str, ...]) -> int | None:
    """Return how many arguments there are, if giving them all by position gives them these names."""
    try:
        return len(names) if tuple(named_arguments(signature, names, {})) == names else None
    except TypeError:
        return None
