"""Keeps the inputs and the reference's answers of one solution's checks for the next solution."""

import dataclasses
import pickle
from collections.abc import Callable, Iterable

import torch

from harness.clients.model import CallResult
from harness.correctness.metrics import same_bytes
from harness.process import resources
from harness.targets.base import Target
from harness.worker.tensors import Inputs

# The share of the device's memory that kept weights may take, and again kept inputs and answers.
_KEPT_SHARE = 0.015


def kept_bytes(target: Target) -> int:
    return int(_KEPT_SHARE * (target.memory_bytes() or resources.memory_bytes()))


class SharedWork:
    """It lives in the judge, out of every worker's reach.

    Once it is full it takes nothing more. Solutions ask in the same order, so evicting would lose every entry
    just before its turn.
    """

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = max_bytes
        self._inputs: dict[str, Inputs] = {}
        self._answers: dict[str, tuple[Inputs, CallResult]] = {}
        self._counted: set[int] = set()

    def give_up(self) -> None:
        """Let go of everything, and take nothing more."""
        self._free_bytes = 0
        self._inputs.clear()
        self._answers.clear()

    def inputs(self, key: str, draw: Callable[[], Inputs]) -> Inputs:
        if key in self._inputs:
            return self._inputs[key]
        inputs = draw()
        if self._reserve(inputs.tensors):
            self._inputs[key] = inputs
        return inputs

    def answer(self, key: str, inputs: Inputs) -> CallResult | None:
        """Return the answer that is stored under `key`, if it was to exactly these inputs."""
        asked, answer = self._answers.get(key, (inputs, None))
        return answer if _are_same(asked, inputs) else None

    def add_answer(self, key: str, inputs: Inputs, answer: CallResult) -> None:
        if key not in self._answers and self._reserve(inputs.tensors, answer.report.outputs.size):
            tensors = {path: tensor.clone() for path, tensor in answer.tensors.items()}
            self._answers[key] = inputs, dataclasses.replace(answer, tensors=tensors)

    def _reserve(self, tensors: Iterable[torch.Tensor], further_bytes: int = 0) -> bool:
        new = {id(each): each.untyped_storage().nbytes() for each in tensors if id(each) not in self._counted}
        if (size := sum(new.values()) + further_bytes) >= self._free_bytes:
            return False
        self._free_bytes -= size
        self._counted.update(new)
        return True


def _are_same(one: Inputs, other: Inputs) -> bool:
    return one is other or (
        pickle.dumps(one.arguments) == pickle.dumps(other.arguments)
        and all(
            first is second or (first.stride() == second.stride() and same_bytes(first, second))
            for first, second in zip(one.tensors, other.tensors, strict=True)
        )
    )
