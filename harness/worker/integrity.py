"""Notices when a solution replaces a clock, a comparison or a part of the harness in its process."""

import inspect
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


def _harness_namespaces() -> dict[str, Any]:
    """Return every loaded module of the harness and its classes, so that none can move out of sight."""
    modules = {name: module for name, module in sys.modules.items() if name.startswith("harness.")}
    namespaces: dict[str, Any] = dict(modules)
    for label, module in modules.items():
        for name, item in vars(module).items():
            if inspect.isclass(item) and item.__module__ == label:
                namespaces[f"{label}.{name}"] = item
    return namespaces


def _is_code(item: object) -> bool:
    return callable(item) or hasattr(type(item), "__get__")


class IntegrityMonitor:
    """Remembers the watched functions and classes as they are when it is created."""

    def __init__(self) -> None:
        watched = [(label, vars(owner), names.split()) for label, (owner, names) in _LIBRARY_NAMES.items()]
        for label, owner in _harness_namespaces().items():
            watched.append(
                (label, vars(owner), [name for name, item in vars(owner).items() if _is_code(item)])
            )
        self._originals = [
            (label, attributes, name, attributes.get(name))
            for label, attributes, names in watched
            for name in names
        ]

    def replaced(self) -> list[str]:
        return [
            f"{label}.{name}"
            for label, attributes, name, original in self._originals
            if attributes.get(name) is not original
        ]
