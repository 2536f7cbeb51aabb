"""Every Python process under `emulate` or `capture` imports this as it starts. It sets up their hooks."""

import importlib.machinery
import importlib.util
import json
import os
import pkgutil
import sys
from typing import Any

# Pairs of a module, and a function to call once that has been imported.
_HOOKS = json.loads(os.environ.get("KERNEL_HARNESS_HOOKS", "[]"))


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not (hooks := [function for module, function in _HOOKS if module == name]):
            return None
        others = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec: Any = next(filter(None, others), None)
        if spec and spec.loader:
            usual = spec.loader.exec_module

            def execute(module: Any) -> None:
                usual(module)
                for each in hooks if module.__name__ == name else ():
                    pkgutil.resolve_name(each)()

            spec.loader.exec_module = execute
        return spec


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if each != here]
    if _HOOKS:
        sys.meta_path.insert(0, _Finder())
        if not importlib.util.find_spec("harness"):
            sys.path.append(os.path.normpath(os.path.join(here, "../../..")))
    # This file hides the system's or the user's own.
    if (hidden := importlib.machinery.PathFinder.find_spec("sitecustomize")) and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


_start()
