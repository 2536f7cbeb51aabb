"""Runs a problem's or a solution's source as a module."""

import ast
import linecache
import pickle
import random
import symtable
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy
import torch

from harness.problem import Problem, bound_names
from harness.solution import Solution
from harness.userfile import digest

_OVERRIDES = "__constants__"


def seed_everything(seed: int, device: torch.device) -> None:
    # torch.manual_seed visits every backend, which takes longer than a small kernel.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)


def random_state(device: torch.device) -> bytes:
    generators = [
        torch.default_generator,
        *([torch.cuda.default_generators[device.index]] if device.type == "cuda" else []),
    ]
    return pickle.dumps(
        ([each.get_state().numpy() for each in generators], random.getstate(), numpy.random.get_state())
    )


def load_reference(problem: Problem, constants: Mapping[str, Any]) -> types.ModuleType:
    """Under a name that is the same in every process, so that inputs of its own classes can be pickled."""
    module = _new_module(f"problem_{digest(problem.hash, repr(constants))[:16]}", problem.path)
    _run_problem(module, problem, constants)
    return module


def load_solution(
    solution: Solution, problem: Problem | None, constants: Mapping[str, Any], number: int
) -> types.ModuleType:
    """In the reference's namespace, as KernelBench does it."""
    module = _new_module(f"solution_{number}", solution.path)
    if problem:
        _run_problem(module, problem, constants)
        if problem.path != solution.path:
            vars(module).pop("ModelNew", None)
    _run(module, ast.parse(solution.source, str(solution.path)), solution.path, solution.source)
    return module


def borrows_constants(solution: Solution, reference: Mapping[str, Any]) -> bool:
    shared = _borrowed_names(solution) & reference.keys()
    return not all(isinstance(reference[name], types.ModuleType) for name in shared)


def _borrowed_names(solution: Solution) -> set[str]:
    """Globals that the solution reads and never binds: it gets those from the reference."""
    top = symtable.symtable(solution.source, str(solution.path), "exec")
    own = {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    return (
        {symbol.get_name() for table in _tables(top) for symbol in table.get_symbols() if symbol.is_global()}
        - own
        - {"__file__", "__name__", "__doc__"}
    )


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)


def _new_module(name: str, path: Path) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    return module


def _run_problem(module: types.ModuleType, problem: Problem, constants: Mapping[str, Any]) -> None:
    """Each changed constant is set again right after its assignment, so those derived from it follow."""
    tree = ast.parse(problem.source, str(problem.path))
    body = []
    for statement in tree.body:
        changed = [name for name in bound_names(statement) if name in constants]
        body += [
            statement,
            *ast.parse("\n".join(f"{name} = {_OVERRIDES}[{name!r}]" for name in changed)).body,
        ]
    tree.body = body
    vars(module)[_OVERRIDES] = constants
    _run(module, tree, problem.path, problem.source)


def _run(module: types.ModuleType, tree: ast.Module, path: Path, source: str) -> None:
    # Triton reads a kernel's source back, and must get the text that was judged.
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
