"""The sizes of a reference's tensors, from a run on tensors that take no memory."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from harness.problem import Problem
from harness.worker.loading import load_reference

# On such tensors these are unrolled step by step, which takes seconds. So does a long loop in Python.
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_MOST_OPERATIONS = 2000


def _sizes(values: Iterable[Any]) -> list[int]:
    return [each.numel() * each.itemsize for each in pytree.tree_leaves(values) if torch.is_tensor(each)]


class _SeenEnough(BaseException):
    pass


class _Largest(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.bytes, self._operations = 0, itertools.count()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _RECURRENT or next(self._operations) > _MOST_OPERATIONS:
            raise _SeenEnough
        result = function(*args, **(kwargs or {}))
        self.bytes = max([self.bytes, *_sizes([result])])
        return result


def warm_up() -> None:
    """The first operations on such tensors import much of torch's compiler."""
    square = torch.randn(2, 2, device="meta")
    torch.addmm(square, square, square).relu()


def of_reference(problem: Problem, constants: Mapping[str, Any]) -> dict[str, int]:
    """The bytes of its inputs, of its weights, and of the largest tensor that a call makes."""
    largest = _Largest()
    with torch.device("meta"), torch.no_grad():
        names = vars(load_reference(problem, constants))
        inputs = names["get_inputs"]()
        model = names["Model"](*names.get("get_init_inputs", list)())
        with contextlib.suppress(_SeenEnough), largest:
            model(*inputs)
    weights = [*model.parameters(), *model.buffers()]
    return {"inputs": sum(_sizes(inputs)), "weights": sum(_sizes(weights)), "largest": largest.bytes}
