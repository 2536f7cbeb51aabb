"""Sends each call to the solution if that was judged for such a call, and otherwise to the original."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad

from harness.functions.calls import body_of, layout_of, named_arguments, outline

_PLAIN_TENSORS = (torch.Tensor, nn.Parameter)


@dataclass
class Coverage:
    """The calls that a verdict speaks for. Its probes cover other sizes and layouts, but not other types."""

    names: tuple[str, ...]
    device: torch.device
    autocast: torch.dtype | None
    # None for a function, and for a problem that is judged in both modes.
    training: bool | None
    has_gradients: bool
    # Whether the problem's limits rule some sizes or layouts out, so that only its own cases are known.
    is_limited: bool
    outlines: set[Any] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._device_type, self._describe = self.device.type, layout_of if self.is_limited else _kind_of

    def add(self, arguments: Iterable[Any]) -> None:
        self.outlines.add(outline(tuple(arguments), self._describe))

    def covers(self, arguments: Sequence[Any], weights: list[torch.Tensor]) -> bool:
        tensors = weights.copy()

        def describe(tensor: torch.Tensor) -> Any:
            tensors.append(tensor)
            return self._describe(tensor)

        if outline(arguments, describe) not in self.outlines:
            return False
        refuses_gradients = not self.has_gradients and torch.is_grad_enabled()
        for each in tensors:
            is_usable = type(each) in _PLAIN_TENSORS and each.device == self.device
            if not is_usable or (refuses_gradients and each.requires_grad):
                return False
        is_casting = torch.is_autocast_enabled(self._device_type)
        return (torch.get_autocast_dtype(self._device_type) if is_casting else None) == self.autocast


def _kind_of(tensor: torch.Tensor) -> Any:
    return tensor.dtype, tensor.dim(), tensor.layout, tensor.is_nested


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
