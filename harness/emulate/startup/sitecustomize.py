"""Every Python process under `emulate` imports this as it starts. The emulator starts with torch."""

import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
from typing import Any

# The function to call once each of these modules has been imported.
_HOOKS = {
    "torch": "harness.emulate.program:start",
    "triton": "harness.emulate.program:start_triton",
    "torch.utils.cpp_extension": "harness.emulate.builds:install",
}


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKS:
            return None
        others = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec: Any = next(filter(None, others), None)
        if spec and spec.loader:
            usual = spec.loader.exec_module

            def execute(module: Any) -> None:
                usual(module)
                if module.__name__ == name:
                    pkgutil.resolve_name(_HOOKS[name])()

            spec.loader.exec_module = execute
        return spec


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if each != here]
    if os.environ.get("KERNEL_HARNESS_EMULATE"):
        sys.meta_path.insert(0, _Finder())
        if not importlib.util.find_spec("harness"):
            sys.path.append(os.path.normpath(os.path.join(here, "../../..")))
    # This file hides the system's or the user's own.
    if (hidden := importlib.machinery.PathFinder.find_spec("sitecustomize")) and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


_start()
