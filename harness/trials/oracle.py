"""Answers the rules' questions about one trial, by calling throwaway copies of the reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import torch

from harness.clients.model import CallResult
from harness.correctness.answers import Answer
from harness.correctness.metrics import ErrorStats
from harness.correctness.oracle import Oracle
from harness.correctness.randomness import is_repeated
from harness.trials.pair import ModelPair
from harness.trials.trial import Trial
from harness.worker.call import Call, CopyOptions, TieRule, Ties
from harness.worker.poison import POISON_BYTES, is_poison
from harness.worker.tensors import Inputs

# A solution's outputs, and how close two scores must be to tie.
Choices = tuple[Sequence[torch.Tensor], float]


class ReferenceOracle(Oracle):
    def __init__(self, pair: ModelPair, trial: Trial, choices: Choices | None = None) -> None:
        """With `choices`, every answer breaks its ties as they do."""
        self._pair, self._trial, self._choices, work = pair, trial, choices, pair.reference.work
        self.ranks_values, self.has_unsorted_topk = work.ranks_values, work.has_unsorted_topk
        self.has_long_sum = work.has_long_sum

    def _run(
        self, call: Call | None = None, inputs: Inputs | None = None, **options: Any
    ) -> CallResult | None:
        """`options` set any field of `CopyOptions`."""
        if self._choices:
            tensors, closeness = self._choices
            options = {"ties": Ties(len(self._trial.inputs.tensors), closeness), **options}
            inputs = inputs or replace(self._trial.inputs, tensors=[*self._trial.inputs.tensors, *tensors])
        call, inputs = call or self._trial.call, inputs or self._trial.inputs
        return self._pair.reference.run_copy(call, inputs, CopyOptions(**options))

    def _ask(self, call: Call | None = None, inputs: Inputs | None = None, **options: Any) -> Answer | None:
        reply = self._run(call, inputs, **options)
        return reply.tensors if reply else None

    def _reseeded(self) -> Call:
        return replace(self._trial.call, seed=self._pair.seeds.next("draws"))

    def suspects_tf32(self) -> bool:
        pair, target = self._pair, self._pair.target
        # A solution's own kernels may follow cuDNN's switch even where there is no cuDNN.
        return pair.tf32.is_suspected and (target.has_tf32 or (target.runs_cuda and pair.reads_tf32_switch()))

    def own_errors(self, path: str) -> list[ErrorStats]:
        trial = self._trial
        return trial.instance.own_errors.setdefault(
            (trial.kind, trial.call.training, trial.call.without_tf32, path), []
        )

    def following(self, choices: Sequence[torch.Tensor], closeness: float) -> tuple[Oracle, Answer] | None:
        chosen = choices, closeness
        if not (reply := ReferenceOracle(self._pair, self._trial, chosen)._run()):
            return None
        answer = {path: each.clone() for path, each in reply.tensors.items()}
        followed = replace(self._trial, expected=replace(reply, tensors=answer))
        return ReferenceOracle(self._pair, followed, chosen), answer

    def with_each_tie_break(self, closeness: float) -> Iterator[Answer]:
        count = len(self._trial.inputs.tensors)
        return filter(None, (self._ask(ties=Ties(count, closeness, rule)) for rule in get_args(TieRule)))

    def is_random(self) -> bool:
        trial, known = self._trial, self._trial.instance.is_random
        if trial.call.training not in known:
            other = self._run(replace(self._reseeded(), backward=False).reporting(gradients={}))
            known[trial.call.training] = bool(
                other and other.report.drew_random and not is_repeated(other.tensors, trial.expected.tensors)
            )
        return known[trial.call.training]

    def with_other_seeds(self, count: int) -> Iterator[Answer]:
        # Another seed would also give a backward pass another gradient.
        draws = range(0 if self._trial.call.backward else count)
        return filter(None, (self._ask(self._reseeded()) for _ in draws))

    def unwritten_elements(self, paths: Sequence[str]) -> dict[str, torch.Tensor]:
        if not self._pair.reference.work.leaves_memory_unwritten:
            return {}
        expected = self._trial.expected.tensors
        masks = {path: expected[path].new_ones((), dtype=torch.bool) for path in paths}
        for poison in POISON_BYTES:
            if not masks or not (answer := self._ask(self._trial.call.poisoned(poison))):
                return {}
            masks = {
                path: kept
                for path, mask in masks.items()
                if answer[path].shape == expected[path].shape
                and (kept := mask & is_poison(answer[path], poison)).any()
            }
        return masks

    def in_float64(self) -> Answer | None:
        return self._ask(float64=True)

    def without_tf32(self) -> Answer | None:
        return self._ask(replace(self._trial.call, without_tf32=True))

    def on_other_inputs(self, paths: Sequence[str]) -> tuple[Answer, Answer] | None:
        inputs = self._trial.redraw()
        usual = {
            path: each.clone() for path, each in (self._ask(inputs=inputs) or {}).items() if path in paths
        }
        exact = self._ask(inputs=inputs, float64=True)
        return (usual, exact) if exact else None

    def with_rounded_sums(self) -> Answer | None:
        return self._ask(float64=True, rounds_long_sums=True)

    def on_nudged_inputs(self, size: float, seed: int) -> Answer | None:
        return self._ask(float64=True, jitter=(size, seed))

    def release_memory(self) -> None:
        self._pair.reference.drop_copy()
