"""Imports a worker's problem and solution, once for each set of constants."""

import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.spec.formats.adapters import defined
from harness.spec.imports import project_imports
from harness.spec.problem import Problem, execute, execute_problem, import_problem, new_module
from harness.spec.replies import global_names
from harness.spec.solution import Solution
from harness.targets.base import Target
from harness.worker.call import Call
from harness.worker.construction import cast_weights
from harness.worker.invocation import Invocation
from harness.worker.tensors import HALF_TYPES, seed_everything, split_inputs


@dataclass(frozen=True)
class LoadedModel:
    model_class: Any
    # The module with `get_inputs` and `get_init_inputs`. Without a problem, this is the solution's own.
    inputs_module: types.ModuleType
    problem: Problem | None

    def init_inputs(self) -> Any:
        return vars(self.inputs_module).get("get_init_inputs", list)()

    def inputs(self) -> Any:
        return vars(self.inputs_module)["get_inputs"]()

    def invocation(self, call: Call, target: Target, precision: str) -> Invocation:
        """Return a call of a new model, on inputs that are drawn in this process."""
        cast_weights(model := self.model_class(*self.init_inputs()), self.problem)
        model.to(target.torch_device, HALF_TYPES.get(precision))
        return Invocation(model, call, split_inputs(self.inputs(), target, precision))


class ModelLoader:
    """Loads `ModelNew` if there is a solution, and otherwise the problem's `Model`."""

    def __init__(self, problem: Problem | None, solution: Solution | None, seed: int, target: Target) -> None:
        self.problem, self.solution, self._seed, self._target = problem, solution, seed, target
        self._loaded: dict[str, LoadedModel] = {}
        self._first_solution_module: types.ModuleType | None = None

    @property
    def _is_wrapped(self) -> bool:
        """Whether the solution is in its problem set's form. It then runs in a namespace of its own."""
        return bool(
            self.problem
            and self.problem.rules
            and self.solution
            and "ModelNew" not in global_names(self.solution.source)[0]
        )

    def load(self, constants: Mapping[str, Any], sizes: Mapping[str, Any] | None = None) -> LoadedModel:
        """`sizes` change further constants for the model's arguments, and not for its code."""
        if self.problem and sizes:
            model_class = self.load(constants).model_class
            seed_everything(self._seed, self._target)
            inputs_module = import_problem(self.problem, {**constants, **sizes})
            if self.solution:
                self._activate(self.solution)
            return LoadedModel(model_class, inputs_module, self.problem)
        key = repr(constants)
        if key not in self._loaded:
            seed_everything(self._seed, self._target)
            reference = import_problem(self.problem, constants) if self.problem else None
            own = self._solution_module(self.solution, reference, constants) if self.solution else reference
            assert own
            if not self.solution:
                model_class, _ = (defined(vars(own), name) for name in ("Model", "get_inputs"))
            elif self._is_wrapped:
                model_class = vars(reference)["wrap_solution"](vars(own))
            else:
                model_class = defined(vars(own), "ModelNew")
            self._loaded[key] = LoadedModel(model_class, reference or own, self.problem)
        return self._loaded[key]

    def _solution_module(
        self, solution: Solution, reference: types.ModuleType | None, constants: Mapping[str, Any]
    ) -> types.ModuleType:
        """Run the solution in the reference's namespace, as KernelBench does.

        Not every file can be run twice, so it runs again only if it reads one of the reference's names.
        """
        if self._first_solution_module and (
            self._is_wrapped or not _reads_reference(solution, vars(reference))
        ):
            self._activate(solution)
            return self._first_solution_module
        seed_everything(self._seed, self._target)
        module = new_module(f"solution_{len(self._loaded)}", solution.path)
        if self.problem and not self._is_wrapped:
            execute_problem(module, self.problem, constants)
            if self.problem.path != solution.path:
                vars(module).pop("ModelNew", None)
        self._activate(solution)
        execute(module, solution.source, solution.path)
        self._first_solution_module = self._first_solution_module or module
        return module

    def _activate(self, solution: Solution) -> None:
        own = solution.import_paths or [solution.path.absolute().parent]
        project_imports.activate([*own, *(self.problem.import_paths if self.problem else ())])


def _reads_reference(solution: Solution, reference: Mapping[str, Any]) -> bool:
    """Return whether the solution reads a global that only the reference binds, other than a module."""
    bound, read = global_names(solution.source)
    borrowed = (read - bound - {"__file__", "__name__", "__doc__"}) & reference.keys()
    return not all(isinstance(reference[name], types.ModuleType) for name in borrowed)
