"""Makes a result's paths relative, so that it can be published and says nothing of the machine."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self, TypeVar

from harness.results.schema import EvaluationError, Result, new_result
from harness.spec.companions import is_shared_folder
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution

T = TypeVar("T")

_PATH_START = r"(?:(?<![\w.~/])|(?<=-[IL]))"
_PATH_END = r"""(?=$|[\s'":,)]|\.(?:\s|$))"""
_PACKAGES = re.compile(rf"{_PATH_START}(?:/[^\s/'\":]+)+/(?:site|dist)-packages/")
_HARNESS_PARENT = Path(__file__).parents[2]


class Roots:
    """The folders that paths are relative to. The first one that holds a path is used."""

    def __init__(self, folders: Iterable[Path]) -> None:
        named = (str(each) for folder in folders for each in (folder, folder.resolve()))
        self._folders = [each for each in dict.fromkeys(named) if each != "/"]

    @classmethod
    def of(cls, problem: Problem | None, solution: Solution) -> Self:
        """Take the working folder, and for what lies outside it, the roots of the two projects."""
        folders = [*[Path.cwd()] * (not is_shared_folder(Path.cwd())), *_outermost_first(solution)]
        if problem:
            # A problem that is in no project keeps its folder's name, which may be its own or its level's.
            is_loose = len(problem.import_paths) == 1
            folders += [*[problem.path.parent.parent] * is_loose, *_outermost_first(problem)]
        return cls(folders)

    def shortened(self, text: str) -> str:
        text = _PACKAGES.sub("", text)
        for folder in (*self._folders, str(_HARNESS_PARENT)):
            start = _PATH_START + re.escape(folder)
            text = re.sub(start + _PATH_END, ".", re.sub(f"{start}/", "", text))
        return re.sub(f"{_PATH_START}{re.escape(str(Path.home()))}/", "~/", text)

    def resolved(self, path: str) -> Path:
        """Return the file that a stored path stands for."""
        places = [Path(folder, os.path.expanduser(path)) for folder in self._folders] or [Path(path)]
        return next(filter(os.path.exists, places), places[0])

    def apply(self, result: Result) -> Result:
        """Rewrite every path in the result, and return it."""
        result.problem = result.problem and self._with(result.problem, "path")
        result.solution = result.solution and self._with(result.solution, "path")
        result.findings = [self._with(each, "file", "message") for each in result.findings]
        result.probes = [self._with(each, "call", "reason") for each in result.probes]
        result.build = self._with(result.build, "reason")
        result.build.diagnostics = [self._with(each, "file", "message") for each in result.build.diagnostics]
        result.sources = result.sources and self._keys(result.sources)
        result.dependencies = result.dependencies and self._keys(result.dependencies)
        for timing in filter(None, (result.timing, *result.timings)):
            timing.against = self._keys(timing.against)
        return result

    def _with(self, item: T, *names: str) -> T:
        changes = {name: self.shortened(text) for name in names if (text := getattr(item, name))}
        return dataclasses.replace(item, **changes)  # type: ignore[type-var]

    def _keys(self, mapping: Mapping[str, T]) -> dict[str, T]:
        """Two projects may each have a file of one name. The second then keeps its whole path."""
        renamed: dict[str, T] = {}
        for path, value in mapping.items():
            renamed[path if (short := self.shortened(path)) in renamed else short] = value
        return renamed


def _outermost_first(item: Problem | Solution) -> list[Path]:
    roots = sorted(item.import_paths, key=lambda each: len(each.parts))
    return [*roots, *[item.path.parent] * item.path.is_absolute()]


def error_result(
    error: EvaluationError, problem: Problem | None, solution: Solution, policy: Policy
) -> Result:
    """Make the result of a job that failed before any judge could give one."""
    result = new_result(problem, solution, policy)
    result.status, result.findings = error.status, [error.finding]
    return Roots.of(problem, solution).apply(result)
