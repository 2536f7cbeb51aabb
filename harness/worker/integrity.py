"""Notices when a solution replaces a clock, a comparison or a part of the harness in its process."""

import inspect
import sys
import time
from typing import Any

import torch

_WATCHED = {
    "time": (time, "perf_counter perf_counter_ns monotonic monotonic_ns time time_ns"),
    "torch": (torch, "allclose isclose equal"),
    "torch.Tensor": (torch.Tensor, "allclose isclose equal"),
    "torch.testing": (torch.testing, "assert_close"),
    "torch.cuda": (torch.cuda, "synchronize Event"),
    "torch.cuda.Event": (torch.cuda.Event, "record elapsed_time synchronize"),
}


class Integrity:
    def __init__(self) -> None:
        owners: list[tuple[str, Any, list[str]]] = [
            (label, owner, names.split()) for label, (owner, names) in _WATCHED.items()
        ]
        for label, module in list(sys.modules.items()):
            if label.startswith(("harness.worker.", "harness.cuda.")):
                classes = {
                    f"{label}.{name}": item
                    for name, item in vars(module).items()
                    if inspect.isclass(item) and item.__module__ == label
                }
                for title, holder in {label: module, **classes}.items():
                    owners.append(
                        (title, holder, [name for name, item in vars(holder).items() if callable(item)])
                    )
        self._known = [
            (f"{label}.{name}", vars(owner), name, vars(owner).get(name))
            for label, owner, names in owners
            for name in names
        ]

    def replaced(self) -> list[str]:
        return [
            label for label, attributes, name, original in self._known if attributes.get(name) is not original
        ]
