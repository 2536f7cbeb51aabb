"""Sends `load_inline` and `load` calls to a builder, instead of building in this process.

torch's own functions still run up to the build, so they take and refuse the arguments that they always do.
"""

import builtins
import contextlib
import errno
import hashlib
import inspect
import json
import os
import select
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

from torch.utils import cpp_extension

from harness.build.protocol import BuildRequest, BuildResponse, LoadFailure
from harness.build.toolchain import COMPILER_VARIABLES
from harness.emulator.target import Emulator
from harness.process.channel import Channel
from harness.process.paths import is_users_path
from harness.worker.build_request import make_request

# An answer from the cache comes sooner than this.
_CACHE_SECONDS = 0.1
_REFUSED = (errno.EROFS, errno.EACCES)


class Builder(Protocol):
    def build(self, request: BuildRequest, origins: Mapping[str, str]) -> tuple[bytes, Path | None]:
        """Return the library, and any other that must lie beside it. `origins` are its files' real paths."""

    def note_load_failure(self, message: str) -> None: ...


class JudgeBuilder:
    def __init__(self, channel: Channel, while_waiting: Callable[[], None]) -> None:
        """`while_waiting` is called when a build has to be waited for."""
        self._channel, self._while_waiting = channel, while_waiting

    def build(self, request: BuildRequest, origins: Mapping[str, str]) -> tuple[bytes, Path | None]:
        return self._ask(request)

    def note_load_failure(self, message: str) -> None:
        self._ask(LoadFailure(message))

    def _ask(self, message: BuildRequest | LoadFailure) -> tuple[bytes, Path | None]:
        self._channel.send_json(message)
        if not select.select([self._channel.socket], [], [], _CACHE_SECONDS)[0]:
            self._while_waiting()
        response: BuildResponse = self._channel.receive_pickled()
        if response.exception:
            kind, text = response.exception
            raise getattr(builtins, kind, RuntimeError)(text)
        return self._channel.take_attachment(), response.glue


class Extensions:
    def __init__(self, builder: Builder, folder: Path) -> None:
        self.emulator: Emulator | None = None
        # Gets the path of each library, once that is loaded.
        self.on_load: Callable[[Path], None] = lambda path: None
        self.loaded: dict[str, Any] = {}
        # The exceptions that builds have raised, so that a later failure can be traced to a build.
        self.failures: list[BaseException] = []
        self._builder, self._folder = builder, folder
        self._environment = {name: os.environ.get(name) for name in COMPILER_VARIABLES}
        self._written: dict[str, str] = {}
        self._skipped_folders: set[str] = set()
        self._names: list[str] = []
        self._lock = threading.RLock()

    def modules(self) -> Iterator[Any]:
        """Yield what was built here, and the user's own extensions that were built beforehand."""
        yield from self.loaded.values()
        yield from filter(_is_users_library, [*sys.modules.values()])

    def libraries(self) -> list[str]:
        """Return the files of `modules`. For a library that is no Python module, torch returns its path."""
        return [getattr(module, "__file__", module) for module in self.modules()]

    def defines(self, function: object) -> bool:
        """Return whether a built-in function belongs to one of `modules`."""
        name = getattr(function, "__module__", None)
        built = (getattr(module, "__name__", None) for module in self.loaded.values())
        return name is not None and (name in built or _is_users_library(sys.modules.get(name)))

    def install(self) -> contextlib.ExitStack:
        """Take over torch's builds until the stack is closed."""
        signature, write, mkdir = (
            inspect.signature(cpp_extension._jit_compile),
            cpp_extension._maybe_write,
            os.mkdir,
        )

        def record_and_write(path: str, text: str) -> None:
            self._written[os.path.abspath(path)] = text
            try:
                write(path, text)
            except OSError as error:
                if (
                    error.errno not in _REFUSED
                    and os.path.dirname(os.path.abspath(path)) not in self._skipped_folders
                ):
                    raise

        def mkdir_if_allowed(path: Any, *args: Any, **kwargs: Any) -> None:
            """A `build_directory` outside the sandbox can't be made, and isn't needed."""
            try:
                mkdir(path, *args, **kwargs)
            except OSError as error:
                if (
                    error.errno not in _REFUSED
                    and os.path.dirname(os.path.abspath(path)) not in self._skipped_folders
                ):
                    raise
                self._skipped_folders.add(os.path.abspath(path))

        replacements = {
            "_jit_compile": lambda *args, **kwargs: self.build(signature.bind(*args, **kwargs).arguments),
            "_maybe_write": record_and_write,
            "_check_and_build_extension_h_precompiler_headers": lambda *_: None,
            "remove_extension_h_precompiler_headers": lambda: None,
        }
        stack = contextlib.ExitStack()
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch.object(cpp_extension, name, replacement, create=True))
        stack.enter_context(mock.patch.object(os, "mkdir", mkdir_if_allowed))
        return stack

    def build(self, arguments: dict[str, Any]) -> Any:
        """Do as `load` does with these arguments."""
        if arguments.get("is_standalone") or arguments.get("with_sycl"):
            raise NotImplementedError("kernel-harness builds C++ and CUDA libraries, not programs or SYCL")
        with self._lock:
            request, origins = self.request_for(arguments)
            key = hashlib.sha256(json.dumps(vars(request), sort_keys=True).encode()).hexdigest()
            if key not in self.loaded:
                # As in torch, other sources under a name that is taken get a new name.
                version = self._names.count(request.name)
                self._names.append(request.name)
                name = f"{request.name}_v{version}" if version else request.name
                try:
                    self.loaded[key] = self._load(
                        name,
                        *self._builder.build(
                            replace(request, name=name, keeps_ptx=bool(self.emulator)), origins
                        ),
                        key,
                        arguments,
                    )
                except Exception as error:
                    self.failures.append(error)
                    raise
            return self.loaded[key]

    def _load(self, name: str, library: bytes, glue: Path | None, key: str, arguments: dict[str, Any]) -> Any:
        folder = self._folder / "libraries" / key
        folder.mkdir(parents=True, exist_ok=True)
        (path := folder / f"{name}.so").write_bytes(library)
        if glue:
            (folder / glue.name).unlink(missing_ok=True)
            (folder / glue.name).symlink_to(glue)
        if self.emulator:
            self.emulator.before_loading(str(path))
        try:
            module = cpp_extension._import_module_from_library(
                name, str(folder), arguments["is_python_module"]
            )
        except (ImportError, OSError) as error:
            self._builder.note_load_failure(str(error.__cause__ or error))
            raise
        self.on_load(path)
        return module

    def request_for(self, arguments: dict[str, Any]) -> tuple[BuildRequest, dict[str, str]]:
        now = {name: os.environ.get(name) for name in self._environment}
        changed = {name: value for name, value in now.items() if value != self._environment[name]}
        return make_request(arguments, self._written, changed, self._folder)


def _is_users_library(module: object) -> bool:
    file = str(getattr(module, "__dict__", {}).get("__file__"))
    return file.endswith(".so") and is_users_path(file)
