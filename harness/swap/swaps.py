"""Finds the modules or the function that a problem stands for, and readies its solution for each."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from harness.functions.calls import first_difference, settings_of
from harness.spec.captured import Captured
from harness.spec.limits import CallLimits
from harness.spec.problem import Problem
from harness.swap.agreement import disagreement, leaving_no_trace
from harness.swap.coverage import Coverage
from harness.swap.dispatch import Dispatcher
from harness.swap.evidence import NotAppliedError, Proven
from harness.targets.base import Target
from harness.worker.construction import cast_weights, named_tensors
from harness.worker.loading import LoadedModel, ModelLoader
from harness.worker.tensors import with_layout_of


@dataclass
class Swap:
    """An attribute that can be switched between a dispatcher and what it was."""

    path: str
    owner: Any
    attribute: str
    dispatcher: Dispatcher

    def __post_init__(self) -> None:
        self._before = vars(self.owner).get(self.attribute)

    def switch(self, is_on: bool) -> None:
        if value := self.dispatcher if is_on else self._before:
            vars(self.owner)[self.attribute] = value
        else:
            vars(self.owner).pop(self.attribute, None)


def candidates_in(model: nn.Module, captured: Captured) -> dict[str, Any]:
    """Return the modules of the problem's class by path, or else the Python module that has its function."""
    if captured.kind == "function":
        home = sys.modules.get(captured.module)
        return {f"{captured.module}.{captured.name}": home} if hasattr(home, captured.name) else {}
    return {
        path: each
        for path, each in model.named_modules()
        # The class of a script has another module's name once that script is imported.
        if type(each).__qualname__ == captured.name
        and (
            type(each).__module__ == captured.module or "__main__" in (type(each).__module__, captured.module)
        )
    }


class SwapMaker:
    def __init__(self, problem: Problem, captured: Captured, proven: Proven, target: Target) -> None:
        self._problem, self._captured, self._proven, self._target = problem, captured, proven, target
        self._references, self._solutions = (
            ModelLoader(problem, each, 0, target) for each in (None, proven.solution)
        )

    def make(self, path: str, owner: Any) -> Swap:
        """Raise NotAppliedError if the solution doesn't suit it."""
        is_module = isinstance(owner, nn.Module)
        attribute = "forward" if is_module else self._captured.name
        if isinstance(original := getattr(owner, attribute), Dispatcher):
            raise NotAppliedError("It has been replaced already. Undo that first.")
        if is_module and (attribute in vars(owner) or _has_inner_hooks(owner)):
            raise NotAppliedError(
                "Its forward has been changed, or a layer of it has hooks, which a solution would skip."
            )
        cases = list(self._cases_for(owner)) if is_module else list(self._problem.cases)
        loaded = [self._solutions.load(self._problem.constants(case, {})) for case in cases]
        cast_weights(solution := loaded[0].model_class(*loaded[0].init_inputs()), self._problem)
        solution.to(self._target.torch_device)
        if is_module:
            _share_weights(owner, solution)
        training = self._problem.mode == "train" if is_module and self._problem.mode else None
        coverage = Coverage(
            self._captured.arguments,
            self._target.torch_device,
            getattr(torch, self._captured.autocast) if self._captured.autocast else None,
            training,
            self._proven.has_gradients,
            self._proven.probed_axes,
            self._problem.limits != CallLimits(),
        )
        for each in loaded:
            coverage.add_case(each.inputs())
        self._require_agreement(self._references.load(self._problem.constants(cases[0], {})), owner, solution)
        return Swap(path, owner, attribute, Dispatcher(original, solution, coverage))

    def _cases_for(self, module: nn.Module) -> Iterator[str]:
        """Yield the cases whose constructor's arguments give a module like this one."""
        live, differing = settings_of(module), []
        for case in self._problem.cases:
            loaded = self._references.load(self._problem.constants(case, {}))
            with torch.device("meta"):
                differing.append(
                    first_difference(settings_of(loaded.model_class(*loaded.init_inputs())), live)
                )
            if not differing[-1]:
                yield case
        if all(differing):
            raise NotAppliedError(f"No case of the problem has its {differing[0]}.")

    def _require_agreement(self, loaded: LoadedModel, owner: Any, solution: nn.Module) -> None:
        """A solution that keeps a copy of its own weights passes a verdict, and would ignore the model's."""
        device, training = self._target.torch_device, self._problem.mode == "train"
        cast_weights(reference := loaded.model_class(*loaded.init_inputs()), self._problem)
        if isinstance(owner, nn.Module):
            _share_weights(owner, reference.to(device))
        drawn, outputs = loaded.inputs(), []
        for each in (reference, solution):
            inputs = pytree.tree_map_only(
                torch.Tensor, lambda one: with_layout_of(one, one.to(device, copy=True)), drawn
            )
            with leaving_no_trace(reference, device):
                outputs.append(each.train(training)(*inputs))
        if wrong := disagreement(outputs[0], outputs[1], reference):
            raise NotAppliedError(f"With this model's weights, the solution's {wrong}.")


def _has_inner_hooks(module: nn.Module) -> bool:
    inner = (each for each in module.modules() if each is not module)
    return any(each._forward_hooks or each._forward_pre_hooks or each._backward_hooks for each in inner)


def _share_weights(module: nn.Module, other: nn.Module) -> None:
    """Give `other` the very tables that hold the weights, so that it follows `to` and `load_state_dict`."""
    live, own = (
        {name: (each.shape, each.dtype) for name, each in named_tensors(one).items()}
        for one in (module, other)
    )
    for name in (*live, *own):
        if live.get(name) != own.get(name):
            raise NotAppliedError(
                f"The solution's weights differ from this model's in name, shape or type, at {name}."
            )
    for path in {name.rpartition(".")[0] for name in live}:
        ours, theirs = other.get_submodule(path), module.get_submodule(path)
        vars(ours).update(_parameters=theirs._parameters, _buffers=theirs._buffers)
