"""Imports a problem and its solution into the user's process, with builds from the harness's cache."""

import contextlib
import functools
import random
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy
import torch

from harness.build.protocol import BuildRequest
from harness.clients.runtime import Runtime
from harness.spec import catalog
from harness.spec.imports import project_imports
from harness.spec.job import no_progress
from harness.worker.extensions import Extensions


class _Builder:
    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack

    @functools.cached_property
    def _runtime(self) -> Runtime:
        return self._stack.enter_context(Runtime())

    def build(self, request: BuildRequest, origins: Mapping[str, str]) -> tuple[bytes, Path | None]:
        built = self._runtime.builds.build(request, catalog.find_policy("release"), no_progress)
        if built.outcome.exception:
            raise RuntimeError(built.outcome.exception[1])
        return built.library, built.glue

    def note_load_failure(self, message: str) -> None:
        """The loader's own exception says enough."""


class Libraries:
    """A process can load a library only once, so these outlast each `apply`."""

    def __init__(self) -> None:
        self._stack, self._folder = contextlib.ExitStack(), tempfile.TemporaryDirectory()
        self._builder = _Builder(self._stack)
        self._extensions = Extensions(self._builder, Path(self._folder.name))

    @contextlib.contextmanager
    def building(self) -> Iterator[Extensions]:
        with self._stack, self._extensions.install():
            self._stack.callback(vars(self._builder).pop, "_runtime", None)
            self._stack.callback(project_imports.deactivate)
            yield self._extensions


libraries = functools.cache(Libraries)


@contextlib.contextmanager
def generators_kept(device: torch.device) -> Iterator[None]:
    states = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(states[0])
        numpy.random.set_state(states[1])
