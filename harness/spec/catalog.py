"""Finds problems, solutions and policies by name: in the working folder first, then among those shipped."""

import contextlib
import dataclasses
import glob
import os
import re
from collections import Counter
from pathlib import Path

from harness.errors import UsageError, unknown_name
from harness.spec import syntax
from harness.spec.formats import find_problems, load_problem, load_solution
from harness.spec.formats.definitions import definition_name
from harness.spec.policy import Policy, load_policy
from harness.spec.problem import Problem
from harness.spec.replies import global_names
from harness.spec.solution import Solution
from harness.spec.sources import read_text

_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
SHIPPED_AUTHOR = "kernel-harness"
_MAX_DEPTH = 6


def python_files(folder: Path) -> list[Path]:
    """Return those in and below a folder, but not in a hidden one."""
    found = []
    for inner, folders, names in os.walk(folder, followlinks=True):
        is_deep = len(Path(inner).relative_to(folder).parts) >= _MAX_DEPTH
        folders[:] = [name for name in folders if name[0] != "." and name != "site-packages" and not is_deep]
        found += [Path(inner, name) for name in names if name.endswith(".py") and name[0] != "."]
    return sorted(found)


def problems_in(folder: Path) -> dict[str, Path]:
    """Return a folder's problems. One in a folder below has its own name too, unless that is taken."""
    paths = {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}
    paths |= {path.parent.name: path.parent for path in sorted(folder.glob("*/model.py"))}
    # Any other folder may be a whole checkout.
    below = (
        [each for each in python_files(folder) if each.parent != folder] if folder.name == "problems" else []
    )
    nested = [place for place in map(_problem_at, below) if place and place not in paths.values()]
    counts = Counter([*paths, *(place.name.removesuffix(".py") for place in nested)])
    for place in nested:
        name = place.name.removesuffix(".py")
        paths[name if counts[name] == 1 else str(place.relative_to(folder)).removesuffix(".py")] = place
    return paths


def _problem_at(file: Path) -> Path | None:
    if file.name == "model.py":
        return file.parent
    if file.name[0] == "_" or file.name == "model_new.py" or file.with_name("model.py").exists():
        return None
    return file if {"Model", "get_inputs"} <= defined_names(file) else None


def defined_names(file: Path) -> set[str]:
    """Return the globals that a Python file binds. One that can't be read binds none."""
    with contextlib.suppress(UsageError):
        return global_names(read_text(file))[0]
    return set()


def problem_paths(collection: Path | None = None) -> dict[str, Path]:
    """Return the known problems by name.

    `collection` is a folder of problems, or a set's checkout. KernelBench's names look like `level2/33`.
    """
    if collection is None:
        return problems_in(SHIPPED / "problems") | problems_in(Path.cwd() / "problems")
    if not collection.is_dir():
        raise UsageError(f"{collection} is not a folder. Give --problems a folder of problems.")
    collection = collection.resolve()
    folders = [collection, *collection.glob("level*"), *collection.glob("KernelBench/level*")]
    numbered = {
        f"{folder.name}/{path.name.partition('_')[0]}": path
        for folder in sorted(folders)
        if re.fullmatch(r"level\d+", folder.name)
        for path in sorted(folder.glob("[0-9]*_*.py"), key=lambda path: (path.name.index("_"), path))
    }
    inner = collection / "problems"
    own = problems_in(inner if inner.is_dir() else collection)
    # Another project's checkout has Python files at its top that are no problems.
    return numbered or (own if any(map(Path.is_dir, own.values())) else find_problems(collection) or own)


def with_aliases(paths: dict[str, Path]) -> dict[str, Path]:
    """Add a numbered problem under its file's name too, and a definition under the name inside it."""
    aliases = {
        prefix + name: path
        for key, path in paths.items()
        if "/" in key and path.suffix == ".py"
        for prefix in ("", f"{path.parent.name}/", f"KernelBench/{path.parent.name}/")
        for name in (path.stem, path.name)
    }
    definitions = {name: path for path in paths.values() if (name := definition_name(path))}
    return aliases | definitions | paths


def policy_paths() -> dict[str, Path]:
    # Shipped names win: many projects have a configs/ folder of their own.
    return {path.stem: path for root in (Path.cwd(), SHIPPED) for path in sorted(root.glob("configs/*.yaml"))}


def find_problem(name: str, collection: Path | None = None) -> Problem:
    known = with_aliases(problem_paths(collection))
    if name in known:
        return load_problem(known[name])
    if re.fullmatch(r"level\d+/\d+", name) and not Path(name).exists():
        if collection:
            raise unknown_name("problem", name, known)
        raise UsageError(f"To find {name}, name a KernelBench checkout with --problems.")
    if "/" in name or name.endswith((".py", ".json", ".yml")) or Path(name).is_dir():
        return load_problem(Path(name))
    raise unknown_name("problem", name, known)


def find_policy(name: str) -> Policy:
    known = policy_paths()
    if name in known:
        return load_policy(known[name])
    if "/" in name or name.lower().endswith((".yaml", ".yml")):
        return load_policy(Path(name))
    raise unknown_name("policy", name, known)


def solution_paths(problem: Problem) -> list[Path]:
    if problem.rules:
        return list(problem.rules.solutions)
    folder = problem.path.resolve().parent
    in_folder = problem.path.name == "model.py"
    paths = list(folder.glob("model_new.py")) if in_folder else []
    if any(getattr(node, "name", None) == "ModelNew" for node in syntax.parse(problem.source).body):
        paths.append(problem.path)
    parent = folder.parent if in_folder else folder
    problems = next(
        (each for each in (parent, *parent.parents[:_MAX_DEPTH]) if each.name == "problems"), parent
    )
    nested = parent.relative_to(problems) / problem.name
    # Where two nested problems share a name, a solution's place must repeat its problem's.
    namesakes = (problems.glob(f"**/{glob.escape(problem.name)}{end}") for end in (".py", "/model.py"))
    is_shared = problems != parent and sum(len(list(each)) for each in namesakes) > 1
    names = dict.fromkeys([nested] if is_shared else [Path(problem.name), nested])
    for root in (*[problems.parent] * (problems.name == "problems"), Path.cwd()):
        authors = *sorted(root.glob("solutions/*")), root / "solutions"
        paths += [author / f"{name}.py" for author in authors for name in names]
    return list(dict.fromkeys(path.resolve() for path in paths if path.is_file()))


def find_solutions(problem: Problem) -> list[Solution]:
    solutions = [load_solution(path) for path in solution_paths(problem)]
    if not solutions:
        raise UsageError(f"No solution of {problem.name} was found. Name one with --solution FILE.")
    return [with_shipped_author(solution) for solution in solutions]


def with_shipped_author(solution: Solution) -> Solution:
    is_shipped = solution.path.is_relative_to(SHIPPED / "problems")
    return dataclasses.replace(solution, author=SHIPPED_AUTHOR) if is_shipped else solution
