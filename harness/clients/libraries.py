"""Imports a problem's slow libraries once, for all of its workers. Imports no torch."""

import ast
import contextlib
import functools
import importlib.util
import threading
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from harness.process.child import ChildExitError, Fork, ForkRequest, ForkServer, request_fork
from harness.process.paths import is_packaged
from harness.spec import syntax
from harness.spec.problem import Problem

# A captured problem imports one of these, which takes longer than all the rest of a verdict.
_PACKAGE, _MODELS = "transformers", "transformers.models."
# Each holds a few hundred MB.
_MAX_SERVERS = 2


def slow_imports(problem: Problem) -> tuple[str, ...]:
    return _slow_imports(problem.source, tuple(problem.import_paths or [problem.path.absolute().parent]))


@functools.lru_cache
def _slow_imports(source: str, folders: tuple[Path, ...]) -> tuple[str, ...]:
    """The user's own copy of the package is left out, since an edit to it must be noticed."""
    statements = syntax.parse(source).body if _MODELS in source else []
    names = {each.module or "" for each in statements if isinstance(each, ast.ImportFrom)}
    modules = tuple(sorted(name for name in names if name.startswith(_MODELS)))
    found = modules and (
        PathFinder.find_spec(_PACKAGE, list(map(str, folders))) or importlib.util.find_spec(_PACKAGE)
    )
    return modules if found and is_packaged(found.origin or "") else ()


class LibraryServers:
    """Forks each worker from a server that has its modules, or else from the plain one."""

    def __init__(self, plain: ForkServer) -> None:
        self._plain = plain
        # None for one that has ended.
        self._servers: dict[str, Fork | None] = {}
        self._lock = threading.RLock()

    def start(self, modules: tuple[str, ...], variables: Mapping[str, str]) -> str:
        """Start importing, without waiting for that. Return the server's key."""
        key = repr((modules, sorted(variables.items())))
        with self._lock:
            if modules and key not in self._servers and len(self._servers) < _MAX_SERVERS:
                server = self._plain.fork(ForkRequest("harness.worker.library_server:main"))
                self._servers[key] = server
                with contextlib.suppress(ChildExitError):
                    server.send((modules, dict(variables)))
        return key

    def fork(self, modules: tuple[str, ...], variables: Mapping[str, str], request: ForkRequest) -> Fork:
        if modules:
            with self._lock:
                if server := self._servers.get(key := self.start(modules, variables)):
                    try:
                        return request_fork(server, request)
                    except ChildExitError:
                        server.close()
                        self._servers[key] = None
        return self._plain.fork(request)

    def close(self) -> None:
        for server in filter(None, self._servers.values()):
            server.close()
