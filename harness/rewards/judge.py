"""The one judge that all of a trainer's processes use."""

import functools
import threading
from collections.abc import Sequence
from typing import Protocol

from harness.evaluator import Evaluator
from harness.results.schema import Result
from harness.rewards.placement import free_device
from harness.spec.problem import Problem
from harness.spec.solution import Solution
from harness.spec.sources import digest

Pair = tuple[Problem, Solution]


class Judge(Protocol):
    def judge(self, pairs: Sequence[Pair]) -> list[Result]:
        """Raise JudgeUnavailableError if the judge can't be reached, or has nowhere to run."""


class LocalJudge:
    """It chooses its GPUs at its first call, by when the trainer has taken its own."""

    def __init__(self, asked: Evaluator) -> None:
        self._asked, self._lock = asked, threading.Lock()

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        return self._place(self._asked)

    def _place(self, asked: Evaluator) -> Evaluator:
        device = asked.device if asked.ray else free_device(asked.device)
        return asked if device == asked.device else Evaluator(asked.policy, device)

    def judge(self, pairs: Sequence[Pair]) -> list[Result]:
        with self._lock:
            evaluator = self._evaluator
        return evaluator.evaluate_many(pairs)


def name_of(asked: Evaluator) -> str:
    """Return a name that all evaluators with these settings have."""
    return f"kernel-harness-judge-{digest(repr((asked.policy, asked.device, asked.ray)))[:16]}"
