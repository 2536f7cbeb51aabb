"""What the problem and the solution that stand for two functions run, in the judge and in the workers."""

import importlib.util
import itertools
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.trials.values import redrawn


def _unpickle(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


class FunctionModel(torch.nn.Module):
    pickled: Path
    # The numbers of the tensors whose examples ask for no gradient, where others do.
    detached: tuple[int, ...]

    def __init__(self) -> None:
        super().__init__()
        self.function = _unpickle(self.pickled)

    def forward(self, *arguments: Any) -> Any:
        if self.detached and torch.is_grad_enabled():
            numbers = itertools.count()
            arguments = pytree.tree_map_only(
                torch.Tensor,
                lambda each: each.detach() if next(numbers) in self.detached else each,
                arguments,
            )
        return self.function(*arguments)


def draw_inputs(pickled: Path, redraw: bool) -> Any:
    with torch.device("cpu"):
        inputs = _unpickle(pickled)
        if not callable(inputs):
            return pytree.tree_map_only(torch.Tensor, redrawn, inputs) if redraw else inputs
    drawn = inputs()
    return [drawn] if torch.is_tensor(drawn) else drawn


def load_extension(name: str, path: str) -> ModuleType:
    """Load a library that the caller's own process built."""
    if getattr(sys.modules.get(name), "__file__", None) != path:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
