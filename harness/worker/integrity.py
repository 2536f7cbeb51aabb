"""Notices when a solution replaces a clock, a comparison or a part of the harness in its process."""

import inspect
import operator
import sys
import time
from collections.abc import Callable
from itertools import compress, count
from typing import Any

import torch

_LIBRARY_NAMES = {
    "time": (time, "perf_counter perf_counter_ns monotonic monotonic_ns time time_ns"),
    "torch": (torch, "allclose isclose equal"),
    "torch.Tensor": (torch.Tensor, "allclose isclose equal"),
    "torch.testing": (torch.testing, "assert_close"),
    "torch.cuda": (torch.cuda, "synchronize Event"),
    "torch.cuda.Event": (torch.cuda.Event, "record elapsed_time synchronize"),
}
# Every other module of the harness is watched, so that code can't move out of sight. These hold only data
# and the builder, and watching them would slow every reply.
_UNWATCHED = ("harness.build", "harness.spec", "harness.results", "harness.errors")
_UNWATCHED_MEMBERS = {"__repr__", "__eq__", "__hash__", "__delattr__", "__dict__", "__weakref__"}


def _harness_namespaces() -> dict[str, Any]:
    """Return the loaded modules of the harness that are watched, and their classes."""
    namespaces: dict[str, Any] = {}
    for label, module in list(sys.modules.items()):
        if label.startswith("harness.") and not label.startswith(_UNWATCHED):
            namespaces[label] = module
            for name, item in vars(module).items():
                if inspect.isclass(item) and item.__module__ == label:
                    namespaces[f"{label}.{name}"] = item
    return namespaces


def _code_names(owner: object) -> list[str]:
    members = ((name, item) for name, item in vars(owner).items() if name not in _UNWATCHED_MEMBERS)
    return [name for name, item in members if callable(item) or hasattr(type(item), "__get__")]


class IntegrityMonitor:
    """Remembers the watched functions and classes as they are when it is created."""

    def __init__(self) -> None:
        watched = [(label, owner, names.split()) for label, (owner, names) in _LIBRARY_NAMES.items()]
        watched += [(label, owner, _code_names(owner)) for label, owner in _harness_namespaces().items()]
        self._labels: list[str] = []
        self._getters: list[Callable[[str], object]] = []
        self._names: list[str] = []
        for label, owner, names in watched:
            self._labels += [label] * len(names)
            self._getters += [vars(owner).get] * len(names)
            self._names += names
        self._originals = list(map(operator.call, self._getters, self._names))

    def replaced(self) -> list[str]:
        # This runs before every reply, so its loop is left to C.
        changed = map(operator.is_not, map(operator.call, self._getters, self._names), self._originals)
        return [f"{self._labels[number]}.{self._names[number]}" for number in compress(count(), changed)]
