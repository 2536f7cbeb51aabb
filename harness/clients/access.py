"""Decides which of the user's files a solution may read. Imports no torch."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.errors import UsageError
from harness.process.paths import linked_projects
from harness.process.survey import Survey, surveyed
from harness.process.view import View, real
from harness.spec.companions import is_shared_folder, named_paths
from harness.spec.environment import HEADER_SUFFIXES, model_caches, passed_variables, token_files
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution, defines_solution, load_python_solution


@dataclass(frozen=True)
class Access:
    view: View
    # What it could read if no folder were empty or too large. This also answers for a deleted file.
    in_principle: View
    # The project's files that aren't private. Code that came as text may read only some of them.
    project_files: list[str]


def access_for(problem: Problem | None, solution: Solution, policy: Policy) -> Access:
    """A file may read its project, without what is private there. Text gets what its problem needs."""
    variables = passed_variables(policy)
    roots = _projects([*solution.import_paths, *filter(None, [solution.folder])])
    roots += _projects(problem.import_paths if problem else ())
    # These are readable anyway, or may lie in a folder that is, such as /usr/src.
    others = [*linked_projects(), *_projects(_absolute(variables.values()))]
    nearby = [each for each in _projects([*others, Path.cwd()]) if each not in roots]
    withheld = {*_others_work([*roots, *nearby], problem, solution), *token_files(variables)}
    survey = surveyed(roots, nearby, set(map(real, withheld)))
    if solution.folder:
        own, closed = [*roots, *_loose_files(solution, roots, survey)], []
    else:
        own = list(filter(View(tuple(roots), survey.hidden).allows, _needs(problem)))
        closed = list(map(real, roots))
    allowed = [Path(os.path.abspath(os.path.expanduser(each))) for each in policy.readable_paths]
    known = [path for path in (problem.files if problem else ()) if path.is_absolute()]
    loose = itertools.filterfalse(View(tuple(own), (*survey.hidden, *closed)).allows, known)
    readable = tuple(
        dict.fromkeys([*own, *loose, *allowed, *others, *_absolute(model_caches(variables).values())])
    )
    is_allowed = View(tuple(allowed)).allows

    def without(paths: Iterable[Path]) -> View:
        hidden = (each for each in (*paths, *closed) if not (allowed and is_allowed(each)))
        return View(readable, tuple(hidden))

    return Access(without(survey.hidden), without(survey.private), survey.files)


def quotable_files(solution: Solution, view: View) -> dict[Path, str]:
    """Return the files that a result may quote. The solution names the others, and may not read them."""
    return {
        path: text
        for path, text in solution.files.items()
        if path == solution.path or not os.path.isfile(path) or view.allows(path)
    }


def _absolute(values: Iterable[str]) -> list[Path]:
    return [Path(part) for value in values for part in value.split(os.pathsep) if os.path.isabs(part)]


def _projects(folders: Iterable[Path]) -> list[Path]:
    return [each for each in dict.fromkeys(folders) if not is_shared_folder(each)]


def _needs(problem: Problem | None) -> list[Path]:
    if not (problem and problem.import_paths):
        return []
    has_folder = problem.path.name == "model.py" or problem.rules
    packages = [path.parent for path in problem.companions if path.name == "__init__.py"]
    folders = [*[problem.path.parent] * bool(has_folder), *packages]
    return [*_projects(folders), *named_paths(problem.files, problem.import_paths)]


def _loose_files(solution: Solution, roots: list[Path], survey: Survey) -> Iterator[Path]:
    """Yield its files that no readable folder holds. Naming a private file doesn't make it one of them."""
    folder = solution.path.parent
    near = folder if is_shared_folder(folder.parent) else folder.parent
    readable = View(tuple(roots), survey.hidden)
    private = View(survey.private)
    for path in (each for each in solution.files if not readable.allows(each)):
        steps = Path(os.path.relpath(real(path), real(folder))).parts
        is_private = private.allows(path) or any(re.match(r"\.[^.]", step) for step in steps)
        if path == solution.path or (not is_private and (path.suffix != ".py" or path.is_relative_to(near))):
            yield path


def _others_work(roots: Iterable[Path], problem: Problem | None, solution: Solution) -> Iterator[Path]:
    """Yield the other authors' solutions, and the folders of the problems that this one has no use for."""
    own = real(solution.path) if solution.folder else Path()
    files = {**solution.files, **(problem.files if problem else {})}
    for root in map(real, roots):
        names = {each.stem for each in root.glob("problems/*")} | ({problem.name} if problem else set())
        # KernelBench keeps each model's solutions in a folder of runs/.
        for entry in (*root.glob("solutions/*"), *root.glob("runs/*")):
            if not own.is_relative_to(entry) and _holds_solutions(entry, solution, names):
                yield entry
        for folder in (each.parent for each in _near_top(root / "problems", "*/model.py")):
            if problem and not _is_used(folder, files):
                yield folder
            elif not (own.is_relative_to(root / "problems") or _is_local(solution)):
                yield from _own_solution(folder, files=problem.files if problem else {})
    if problem and not solution.folder and problem.path.name == "model.py":
        yield from _own_solution(problem.path.parent, problem.files)
    yield from (
        each for each in (problem.rules.solutions if problem and problem.rules else ()) if real(each) != own
    )


def _holds_solutions(entry: Path, solution: Solution, problems: Collection[str]) -> bool:
    """A folder of headers or helpers is no author's."""
    files = _near_top(entry, "*.py") if entry.is_dir() else [entry] * (not _is_local(solution))
    return any(each.suffix == ".py" and (each.stem in problems or defines_solution(each)) for each in files)


def _is_local(solution: Solution) -> bool:
    return bool(solution.folder) and solution.author == "local"


def _near_top(folder: Path, pattern: str) -> Iterator[Path]:
    return itertools.chain.from_iterable(folder.glob("*/" * depth + pattern) for depth in range(3))


def _is_used(folder: Path, files: Mapping[Path, str]) -> bool:
    named = re.compile(rf"""["'/]{re.escape(folder.name)}["'/]""")
    return any(real(path).is_relative_to(folder) or named.search(text) for path, text in files.items())


def _own_solution(folder: Path, files: Mapping[Path, str]) -> Iterator[Path]:
    """Yield the parts of a problem's model_new.py, but for its headers and for the problem's own `files`."""
    with contextlib.suppress(UsageError):
        for path in load_python_solution(folder / "model_new.py").files:
            if path.is_relative_to(folder) and path.suffix not in HEADER_SUFFIXES:
                yield from [path] * (real(path) not in map(real, files))
        yield folder / "__pycache__"
