"""Notices when a solution replaces a clock, a comparison or a part of the harness in its process."""

import inspect
import operator
import sys
import time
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
        self._watched = [
            (label, vars(owner), name, vars(owner).get(name))
            for label, owner, names in watched
            for name in names
        ]
        defined = [entry[1:] for entry in self._watched if entry[3] is not None]
        self._namespaces, self._names, self._originals = zip(*defined, strict=True)
        # A class inherits these, so a solution would replace one by defining it.
        self._inherited = [entry for entry in self._watched if entry[3] is None]

    def replaced(self) -> list[str]:
        return [
            f"{label}.{name}"
            for label, namespace, name, original in (self._inherited if self._is_intact() else self._watched)
            if namespace.get(name) is not original
        ]

    def _is_intact(self) -> bool:
        """Test the defined names in one loop in C, because this runs before every reply."""
        try:
            return all(
                map(operator.is_, map(operator.getitem, self._namespaces, self._names), self._originals)
            )
        except KeyError:
            return False
