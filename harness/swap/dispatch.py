"""Sends each call to the solution if that was judged for such a call, and otherwise to the original."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from harness.functions.calls import autocast_dtype, body_of, layout_of, named_arguments, outline


@dataclass
class Coverage:
    """The calls that a verdict speaks for. Its probes cover other sizes and layouts, but not other types."""

    names: tuple[str, ...]
    device_type: str
    autocast: str | None
    # None for a function, and for a problem that is judged in both modes.
    training: bool | None
    has_gradients: bool
    # Whether the problem's limits rule some sizes or layouts out, so that only its own cases are known.
    is_limited: bool
    outlines: set[Any] = field(default_factory=set)

    def outline_of(self, arguments: Iterable[Any]) -> Any:
        return outline(tuple(arguments), layout_of if self.is_limited else _kind_of)

    def covers(self, named: dict[str, Any], weights: Iterable[torch.Tensor]) -> bool:
        if tuple(named) != self.names or self.outline_of(named.values()) not in self.outlines:
            return False
        tensors = [*(each for each in pytree.tree_leaves(named) if isinstance(each, torch.Tensor)), *weights]
        needs_gradients = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
        return (
            (self.has_gradients or not needs_gradients)
            and autocast_dtype(self.device_type) == self.autocast
            and all(
                each.device.type == self.device_type and type(each) in (torch.Tensor, nn.Parameter)
                for each in tensors
            )
        )


def _kind_of(tensor: torch.Tensor) -> Any:
    return tensor.dtype, tensor.dim(), tensor.layout, tensor.is_nested


class Dispatcher:
    """Stands in for a module's `forward`, or for a function. A deep copy of a model gets its own."""

    def __init__(self, original: Callable[..., Any], solution: nn.Module, coverage: Coverage) -> None:
        self.original, self.solution, self.coverage = original, solution, coverage
        self.__signature__ = inspect.signature(body_of(original))
        self._weight_types = [each.dtype for each in solution.parameters()]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The compiler can't see into a solution's kernels, and fuses the original itself.
        if not torch.compiler.is_compiling() and (arguments := self._arguments(args, kwargs)) is not None:
            try:
                return self.solution.forward(*arguments)
            except (torch.OutOfMemoryError, torch.AcceleratorError):
                raise
            except Exception:
                # That is how a solution refuses a call.
                pass
        return self.original(*args, **kwargs)

    def _arguments(self, args: Any, kwargs: dict[str, Any]) -> list[Any] | None:
        training = getattr(getattr(self.original, "__self__", None), "training", False)
        if self.coverage.training not in (None, training):
            return None
        if self.solution.training != training:
            self.solution.train(training)
        try:
            named = named_arguments(self.__signature__, args, kwargs)
        except TypeError:
            return None
        weights = list(self.solution.parameters())
        is_covered = [each.dtype for each in weights] == self._weight_types and self.coverage.covers(
            named, weights
        )
        return list(named.values()) if is_covered else None
