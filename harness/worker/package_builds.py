"""Builds an extension of the solution's own `setup.py` as it is imported, so no stale copy is judged."""

import contextlib
import functools
import importlib.util
import runpy
import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from harness.build.protocol import for_architecture
from harness.worker.extensions import Extensions
from harness.worker.setup_script import load_arguments

_HARNESS = str(Path(__file__).parents[1])


class PackageBuilds:
    """An import finder. It runs a `setup.py` only once the project imports something that isn't Python."""

    def __init__(self, roots: Iterable[Path], extensions: Extensions) -> None:
        self._roots = [each for each in roots if (each / "setup.py").is_file()]
        self._extensions = extensions
        self._declared = functools.cache(_declared_extensions)
        self._is_busy = False

    def install(self) -> None:
        if self._roots:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if self._is_busy or not (root := next(filter(_importer().is_relative_to, self._roots), None)):
            return None
        others = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        # A folder of sources may have the extension's name.
        if (
            (usual := next(filter(None, others), None))
            and usual.origin
            and not isinstance(usual.loader, ExtensionFileLoader)
        ):
            return usual
        with mock.patch.object(self, "_is_busy", True):
            declared = self._declared(root)
        if isinstance(declared, str) and not usual:
            raise ModuleNotFoundError(
                f"No module named {name!r}, and {root}/setup.py raised {declared}", name=name
            )
        if isinstance(declared, str) or name not in declared:
            return usual
        return importlib.util.spec_from_loader(name, _Loader(self._extensions, declared[name]))  # type: ignore[arg-type]


class _Loader:
    def __init__(self, extensions: Extensions, arguments: dict[str, Any]) -> None:
        self._extensions, self._arguments = extensions, arguments

    def create_module(self, spec: ModuleSpec) -> Any:
        capability = (
            "{}.{}".format(*torch.cuda.get_device_capability()) if torch.cuda.is_available() else None
        )
        flags = for_architecture(self._arguments["extra_cuda_cflags"], capability)
        return self._extensions.build(
            self._arguments | {"extra_cuda_cflags": flags, "is_python_module": True}
        )

    def exec_module(self, module: Any) -> None:
        """Loading it has run it."""


def _importer() -> Path:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    return Path(
        next((each for each in files if "importlib" not in each and not each.startswith(_HARNESS)), "")
    )


def _declared_extensions(root: Path) -> dict[str, dict[str, Any]] | str:
    """Return the arguments of `load` for each extension, by its name, or else why the script failed."""
    found: dict[str, dict[str, Any]] = {}

    def setup(ext_modules: Iterable[Any] | None = None, **_: object) -> None:
        found.update({each.name: load_arguments(each) for each in ext_modules or ()})

    try:
        with (
            contextlib.chdir(root),
            mock.patch("setuptools.setup", setup),
            mock.patch.multiple(sys, argv=["setup.py", "build_ext"], path=[str(root), *sys.path]),
        ):
            runpy.run_path(str(root / "setup.py"), run_name="__main__")
    except (Exception, SystemExit) as error:
        return repr(error)
    return found
