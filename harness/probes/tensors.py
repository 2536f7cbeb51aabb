"""Probes of inputs that lie otherwise in memory, or hold other values."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from harness.probes.attempt import Attempt, Outcome, ProbeCall
from harness.probes.prober import Prober
from harness.probes.sizes import Shape
from harness.trials import values
from harness.trials.examine import MismatchError
from harness.worker.arrangements import CHANGES
from harness.worker.call import Arrangement
from harness.worker.tensors import Inputs, misalignment

_LAYOUTS = {
    "transposed": "is transposed",
    "sliced": "is a slice of a larger tensor",
    "expanded": "is expanded, with a stride of 0",
    "channels-last": "is channels-last",
}
_MAX_INPUTS = 6
# A shorter row has no run to speak of.
_MIN_ROW = 8


class TensorProbes:
    def __init__(self, prober: Prober, shape: Shape) -> None:
        self._prober, self._shape, self._problem = prober, shape, prober.pair.problem
        self._inputs = Inputs((), [])
        prober.outcome_of(self._draw)
        self._free = values.free_inputs(self._problem, self._inputs)

    def _draw(self) -> None:
        self._inputs = self._prober.draw(
            ProbeCall(self._shape), self._prober.instance(self._shape, is_kept=True)
        )

    def _tensors(self) -> Iterator[tuple[int, torch.Tensor]]:
        # torch can't copy most packed types.
        return (
            (n, each)
            for n, each in enumerate(self._inputs.tensors[:_MAX_INPUTS])
            if each.numel() > 1 and each.dtype != torch.float4_e2m1fn_x2
        )

    def _is_new(self, tensor: torch.Tensor, layout: str) -> bool:
        made = CHANGES[layout](torch.empty(tuple(min(each, 2) for each in tensor.shape)))
        return not made.is_contiguous()

    def layouts(self) -> Iterator[Attempt]:
        if self._problem.limits.contiguous:
            return
        written = (*self._prober.pair.reference.written_inputs, *self._problem.limits.overwrites)
        for number, tensor in self._tensors():
            # Elements that share their memory can't be written, and can't be distinct indices.
            can_expand = number in self._free and number not in written
            for layout in (each for each in _LAYOUTS if can_expand or each != "expanded"):
                if self._is_new(tensor, layout):
                    yield (
                        attempt := self._layout(
                            f"input {number}", layout, ProbeCall(self._shape, {number: layout})
                        )
                    )
                    if attempt.outcome.is_wrong:
                        break
        for layout in _LAYOUTS if self._prober.pair.job.checks_gradients else ():
            if any(self._is_new(each, layout) for _, each in self._tensors()):
                call = ProbeCall(self._shape, arrangement=Arrangement(gradient_layout=layout))
                yield (attempt := self._layout("the incoming gradient", layout, call))
                if attempt.outcome.is_wrong:
                    break

    def _layout(self, subject: str, layout: str, call: ProbeCall) -> Attempt:
        outcome = self._prober.attempt(call)
        if layout == "expanded" and call.changes and isinstance(outcome.error, MismatchError):
            control = replace(call, changes=dict.fromkeys(call.changes, "repeated"))
            if not self._prober.attempt(control).is_right:
                outcome = Outcome("skipped", "Equal rows are too ill-conditioned to compare, in any layout.")
        return Attempt("layout", (call,), outcome, f"{subject} {_LAYOUTS[layout]}")

    def alignment(self) -> Iterator[Attempt]:
        for number, tensor in self._tensors():
            if not misalignment(tensor):
                call = ProbeCall(self._shape, {number: "misaligned"})
                condition = f"input {number} starts one element into its storage"
                yield (attempt := Attempt("alignment", (call,), self._prober.attempt(call), condition))
                if attempt.outcome.is_wrong:
                    return

    def values(self) -> Iterator[Attempt]:
        ranged = [number for number, settings in self._problem.inputs.items() if settings.range]
        free = {
            number: each for number, each in self._tensors() if number in self._free and number not in ranged
        }
        halves = [number for number, each in free.items() if each.itemsize == 2]
        if {"large", "extreme"}.isdisjoint(self._problem.skipped_variations):
            for number in halves:
                yield self._values(number, "large", f"input {number} has values in the hundreds")
        for number in (number for number, each in free.items() if each.shape[-1] >= _MIN_ROW):
            yield self._values(number, "masked", f"input {number} has long runs of -inf")

    def _values(self, number: int, change: str, condition: str) -> Attempt:
        call = ProbeCall(self._shape, {number: change})
        return Attempt("values", (call,), self._prober.attempt(call), condition)
