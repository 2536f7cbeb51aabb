"""Tells whether a reference has changed, and keeps unchanged ones for the next solution."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from harness.correctness.metrics import as_bytes
from harness.worker.construction import Constructed
from harness.worker.invocation import copy_model
from harness.worker.protocol import Construct

_MAX_DEPTH = 4
_PLAIN = (bool, int, float, complex, str, bytes, type(None))


def state_of(model: nn.Module) -> list[object]:
    """Return a value that changes when the model's attributes do, or its class's or its module's."""
    kind = type(model)
    owners = [*model.modules(), kind, *filter(None, [sys.modules.get(kind.__module__)])]
    named = (item for owner in owners for name, item in vars(owner).items() if not name.startswith("__"))
    leaves = list(_leaves(list(named), _MAX_DEPTH))
    # A write through `.data` leaves the version as it was.
    sums = [_checksum(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return [*map(_summary, leaves), *map(int, sums)]


def _leaves(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, list | tuple | set | dict) and depth:
        yield len(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, depth - 1)
    elif hasattr(value, "__dict__") and not callable(value) and type(value) is not type(sys) and depth:
        yield value
        yield from _leaves(vars(value), depth - 1)
    else:
        yield value


def _summary(leaf: Any) -> object:
    if isinstance(leaf, torch.Tensor):
        return id(leaf), leaf.is_inference() or leaf._version
    if isinstance(leaf, torch.Generator):
        return leaf.get_state().numpy().tobytes()
    if hasattr(leaf, "__next__") or type(leaf).__module__.startswith(("numpy", "random", "collections")):
        # These can change out of sight, so they never count as unchanged.
        return object() if not callable(leaf) else id(leaf)
    return repr(leaf) if isinstance(leaf, _PLAIN) else id(leaf)


def _checksum(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_meta or nn.parameter.is_lazy(tensor):
        return torch.zeros(())
    memory = as_bytes(tensor.detach())
    is_aligned = len(memory) % 8 == 0 and memory.storage_offset() % 8 == 0
    return (memory.view(torch.int64) if is_aligned else memory).sum()


class KeptModels:
    """Freshly constructed references. Handing out a copy that shares the parameters costs almost nothing."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Constructed, list[object]]] = {}
        self._bytes = 0

    @property
    def are_usable(self) -> bool:
        return bool(self._kept) and all(state_of(each.model) == was for each, was in self._kept.values())

    def get(self, request: Construct, construct: Callable[[], Constructed]) -> Constructed:
        key = repr((request.constants, request.sizes, request.seed, request.changes, request.large_on_device))
        if key in self._kept:
            kept, was = self._kept[key]
            if state_of(kept.model) == was:
                return _copy(kept)
        made = construct()
        size = sum(math.prod(weight.shape) * weight.itemsize for weight in made.weights)
        if key not in self._kept and self._bytes + size < request.kept_bytes:
            fresh = _copy(made)
            self._kept[key], self._bytes = (fresh, state_of(fresh.model)), self._bytes + size
        return made


def _copy(made: Constructed) -> Constructed:
    return made._replace(model=copy_model(made.model, share_parameters=True))
