"""The calls that a verdict speaks for."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from harness.functions.calls import layout_of, outline
from harness.results.schema import Axes

Shapes = tuple[Sequence[int], ...]

_PLAIN_TENSORS = (torch.Tensor, nn.Parameter)
_REMEMBERED_SHAPES = 4096


@dataclass(eq=False)
class KnownShapes:
    """The inputs' shapes in a problem's cases, and for each size that the probes varied, its axes."""

    probed: Sequence[Axes]
    cases: list[Shapes] = field(default_factory=list)

    def allows(self, shapes: Shapes) -> bool:
        return any(self._is_like(case, shapes) for case in self.cases)

    def _is_like(self, case: Shapes, shapes: Shapes) -> bool:
        """Only probed axes may differ, and those that always changed together must stay equal."""
        lengths: dict[Any, int] = {}
        for number, both in enumerate(zip(case, shapes, strict=True)):
            for dim, (known, given) in enumerate(zip(*both, strict=True)):
                sizes = tuple((number, dim) in axes for axes in self.probed)
                if given != (lengths.setdefault((sizes, known), given) if any(sizes) else known):
                    return False
        return True


_allows = functools.lru_cache(_REMEMBERED_SHAPES)(KnownShapes.allows)


@dataclass
class Coverage:
    names: tuple[str, ...]
    device: torch.device
    autocast: torch.dtype | None
    # None for a function, and for a problem that is judged in both modes.
    training: bool | None
    has_gradients: bool
    probed_axes: Sequence[Axes]
    # Whether the problem's limits rule some sizes or layouts out, so that only its own cases are known.
    is_limited: bool

    def __post_init__(self) -> None:
        self._device_type, self._describe = self.device.type, layout_of if self.is_limited else _kind_of
        self._known: dict[Any, KnownShapes] = {}

    def add_case(self, arguments: Iterable[Any]) -> None:
        kind, tensors = self._outline(tuple(arguments))
        known = self._known.setdefault(kind, KnownShapes(self.probed_axes))
        known.cases.append(tuple(each.shape for each in tensors))

    def covers(self, arguments: tuple[Any, ...], weights: list[torch.Tensor]) -> bool:
        kind, tensors = self._outline(arguments)
        if not ((known := self._known.get(kind)) and _allows(known, tuple([each.shape for each in tensors]))):
            return False
        refuses_gradients = not self.has_gradients and torch.is_grad_enabled()
        for each in tensors + weights:
            is_usable = type(each) in _PLAIN_TENSORS and each.device == self.device
            if not is_usable or (refuses_gradients and each.requires_grad):
                return False
        is_casting = torch.is_autocast_enabled(self._device_type)
        return (torch.get_autocast_dtype(self._device_type) if is_casting else None) == self.autocast

    def _outline(self, arguments: tuple[Any, ...]) -> tuple[Any, list[torch.Tensor]]:
        tensors = []

        def describe(tensor: torch.Tensor) -> Any:
            tensors.append(tensor)
            return self._describe(tensor)

        return outline(arguments, describe), tensors


def _kind_of(tensor: torch.Tensor) -> Any:
    return tensor.dtype, tensor.dim(), tensor.layout, tensor.is_nested
