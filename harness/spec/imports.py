"""Lets problems and solutions import their own modules, without one getting another's of the same name."""

import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class ProjectImports:
    """An import finder. A project's package beats an installed one, and an installed module beats its own."""

    def __init__(self) -> None:
        self._active: list[str] = []
        self._known: set[str] = set()
        # `sys.path` and the modules from before any project was active.
        self._baseline: tuple[list[str], set[str]] | None = None
        # Modules that had to make way for others of the same name, by the folder that they came from.
        self._set_aside: dict[str, dict[str, ModuleType]] = defaultdict(dict)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path or name in sys.stdlib_module_names or not (own := PathFinder.find_spec(name, self._active)):
            return None
        is_package = own.origin and own.submodule_search_locations
        installed = PathFinder.find_spec(name, [each for each in sys.path if each not in self._known])
        return own if is_package or not (installed and installed.origin) else None

    def activate(self, folders: Sequence[Path]) -> None:
        """Import from these folders from now on."""
        if self._baseline is None:
            self._baseline = list(sys.path), set(sys.modules)
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        self._active = list(dict.fromkeys(map(str, folders)))
        others = self._known - set(self._active[:1])
        self._known.update(self._active)
        for name, home in self._loaded_from(others).items():
            if self._provider(name) not in (None, home):
                self._set_aside[home] |= _unload(name)
        for home in self._active:
            for name in [name for name in self._set_aside[home] if self._provider(name) == home]:
                sys.modules[name] = self._set_aside[home].pop(name)

    def deactivate(self) -> None:
        """Stop importing from the folders, and keep what has been imported."""
        self._active = []

    def forget(self) -> None:
        """Unload what projects have imported, so that the next one starts afresh and sees any edits."""
        if self._baseline:
            path = self._baseline[0]
            for name in self._loaded_from(self._known | set(map(os.path.abspath, set(sys.path) - set(path)))):
                _unload(name)
            sys.path[:] = path
            sys.meta_path.remove(self)
            importlib.invalidate_caches()
        self._active, self._known, self._baseline = [], set(), None
        self._set_aside.clear()

    def _provider(self, name: str) -> str | None:
        spec = self.find_spec(name.partition(".")[0])
        return _home(spec) if spec else None

    def _loaded_from(self, folders: set[str]) -> dict[str, str]:
        """Return the folder of each top-level module that a project has imported from one of these."""
        assert self._baseline
        names = [name for name in sys.modules.keys() - self._baseline[1] if "." not in name]
        specs = {name: getattr(sys.modules[name], "__spec__", None) for name in names if folders}
        return {name: home for name, spec in specs.items() if spec and (home := _home(spec)) in folders}


def _home(spec: ModuleSpec) -> str:
    location = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return os.path.dirname(os.path.abspath(location)) if location else ""


def _unload(package: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}


# There is one, as there is one `sys.modules`.
project_imports = ProjectImports()
