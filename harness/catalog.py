"""Finds problems, solutions and policies by name: in the working folder first, then among those shipped."""

import ast
import dataclasses
from pathlib import Path

from harness.policy import Policy, load_policy
from harness.problem import Problem, load_problem
from harness.solution import Solution, load_solution
from harness.userfile import UsageError, unknown

_PACKAGE = Path(__file__).resolve().parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
SHIPPED_AUTHOR = "kernel-harness"


def problem_paths() -> dict[str, Path]:
    paths = {}
    for root in (SHIPPED, Path.cwd()):
        paths.update({path.stem: path for path in sorted(root.glob("problems/[!_]*.py"))})
        paths.update({path.parent.name: path.parent for path in sorted(root.glob("problems/*/model.py"))})
    return paths


def policy_paths() -> dict[str, Path]:
    # Shipped names win: many projects have a configs/ folder of their own.
    return {path.stem: path for root in (Path.cwd(), SHIPPED) for path in sorted(root.glob("configs/*.yaml"))}


def find_problem(name: str) -> Problem:
    known = problem_paths()
    if name in known:
        return load_problem(known[name])
    if "/" in name or name.endswith(".py") or Path(name, "model.py").is_file():
        return load_problem(Path(name))
    raise unknown("problem", name, known)


def find_policy(name: str) -> Policy:
    known = policy_paths()
    if name in known:
        return load_policy(known[name])
    if "/" in name or name.endswith((".yaml", ".yml")):
        return load_policy(Path(name))
    raise unknown("policy", name, known)


def solution_paths(problem: Problem) -> list[Path]:
    folder = problem.path.resolve().parent
    in_folder = problem.path.name == "model.py"
    paths = list(folder.glob("model_new.py")) if in_folder else []
    if any(getattr(node, "name", None) == "ModelNew" for node in ast.parse(problem.source).body):
        paths.append(problem.path)
    problems = folder.parent if in_folder else folder
    roots = [problems.parent] if problems.name == "problems" else []
    for root in (*roots, Path.cwd()):
        paths += [author / f"{problem.name}.py" for author in sorted(root.glob("solutions/*"))]
    return list(dict.fromkeys(path.resolve() for path in paths if path.is_file()))


def find_solutions(problem: Problem) -> list[Solution]:
    solutions = [load_solution(path) for path in solution_paths(problem)]
    if not solutions:
        raise UsageError(f"No solution of {problem.name} was found. Name one with --solution FILE.")
    return [
        dataclasses.replace(solution, author=SHIPPED_AUTHOR)
        if solution.path.is_relative_to(SHIPPED / "problems")
        else solution
        for solution in solutions
    ]
