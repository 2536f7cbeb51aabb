"""Tells which files a verdict may depend on, beyond the sources in its hash. Imports no torch.

Native code reads a file without Python's hooks seeing it. So every file that a solution could read counts,
unless it is of a kind that is known to be no input.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.clients.access import access_for
from harness.process.survey import surveyed
from harness.process.view import View, real
from harness.spec.companions import is_shared_folder, named_paths
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution

_PROSE = re.compile(r"(?i).*\.(md|rst|log|out|err)|licen[cs]e.*")
_PICTURE = re.compile(r"(?i).*\.(png|jpe?g|gif|svg|pdf|html)")


class DataFiles:
    def __init__(self, problem: Problem, solution: Solution, policy: Policy) -> None:
        self._access = access_for(problem, solution, policy)
        items = problem, solution
        self._own_folders = {real(item.path.parent) for item in items if item.import_paths}
        # A problem isn't contained, so what it names counts wherever that lies.
        named = named_paths(problem.files, problem.import_paths)
        self._outside = [*named, *(Path(each).expanduser() for each in policy.readable_paths)]
        self._is_outside = View(tuple(named)).allows
        self._is_named = View((*named, *named_paths(solution.files, solution.import_paths))).allows

    def include(self, path: Path) -> bool:
        """Return whether a file counts. It needn't exist any more."""
        return (self._access.in_principle.allows(path) or self._is_outside(path)) and self._may_be_input(path)

    def __iter__(self) -> Iterator[Path]:
        folders = [each for each in self._outside if each.is_dir() and not is_shared_folder(each)]
        inside = filter(self._access.view.allows, self._access.project_files)
        paths = (
            *map(Path, (*inside, *surveyed(folders, (), ()).files)),
            *map(real, filter(Path.is_file, self._outside)),
        )
        return (path for path in dict.fromkeys(paths) if self._may_be_input(path))

    def _may_be_input(self, path: Path) -> bool:
        if path.suffix == ".pyc":
            return False
        if _PICTURE.fullmatch(path.name):
            return path.parent in self._own_folders or self._is_named(path)
        return not _PROSE.fullmatch(path.name) or self._is_named(path)
