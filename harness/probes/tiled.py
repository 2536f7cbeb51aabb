"""Calls that are too large to draw. The solution's worker makes their inputs by repeating small ones."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from harness.clients.model import CallResult
from harness.probes.attempt import Attempt, ProbeCall, SkippedError
from harness.probes.comparison import compare
from harness.probes.prober import Prober
from harness.probes.sizes import Shape, Size
from harness.trials.conduct import require_clean_call
from harness.trials.examine import rejection
from harness.trials.trial import Trial
from harness.worker.call import Arrangement, Tiling
from harness.worker.protocol import ReleaseMemory

_HUGE = 1 << 31
# A call that is this many times smaller shows how long the whole would take.
_TRIAL_SHARE, _MAX_MS = 64, 1000
# This leaves room for a solution's temporaries, beside its inputs and outputs.
_MEMORY_FACTOR = 2
# Others may need the rest of the host's memory, or of a GPU that judges share.
_MAX_SHARED_BYTES = 1 << 29
# Statistics over a batch have up to two billion terms here.
_TOLERANCE = 5e-2


def huge(prober: Prober, shape: Shape) -> Iterator[Attempt]:
    for size in prober.sizes.items[:1]:
        if can_tile(size) and size.most * prober.sizes.elements(shape) > _HUGE * shape[size.name]:
            probe = TiledProbe(prober, shape, size)
            outcome = prober.outcome_of(probe.require)
            condition = "a tensor has over 2^31 elements"
            if outcome.is_wrong and probe.is_on_trial:
                condition = f"{prober.sizes.spelled(size.name)} is very large"
            yield Attempt("huge", (probe.call,), outcome, condition, size.name)


def can_tile(size: Size) -> bool:
    return len(dict(size.axes)) == len(size.axes) and not size.is_constructors


class TiledProbe:
    def __init__(self, prober: Prober, shape: Shape, size: Size, repeats: int | None = None) -> None:
        """By default, the largest tensor gets over 2³¹ elements."""
        self._prober, self._dims, self._repeats = prober, dict(size.axes), repeats
        self.call = ProbeCall(shape)
        # Whether the last call was the shorter one that is timed first.
        self.is_on_trial = False

    def require(self) -> None:
        prober, pair = self._prober, self._prober.pair
        instance = prober.instance(self.call.shape)
        inputs, plain = prober.draw(self.call, instance), prober.new_call(self.call, instance)
        own, expected = prober.expected(plain, instance, inputs)
        expected = replace(expected, tensors={path: each.clone() for path, each in expected.tensors.items()})
        shapes = {path: tuple(each.shape) for path, each in expected.tensors.items()}
        tensors = [*(inputs.tensors[number] for number in self._dims), *expected.tensors.values()]
        repeats = self._repeats or _HUGE // max(1, *(each.numel() for each in tensors)) + 2
        is_sampled = pair.target.watches_accesses

        def tiled(times: int) -> Arrangement:
            return Arrangement(tiling=Tiling(self._dims, times, shapes))

        def run(arrangement: Arrangement) -> CallResult:
            self.call = replace(self.call, arrangement=arrangement)
            result = pair.run_solution(instance, prober.new_call(self.call, instance), inputs, expected)
            require_clean_call(result.report)
            return result

        if not is_sampled and _MEMORY_FACTOR * repeats * sum(each.nbytes for each in tensors) > self._room():
            raise SkippedError("It doesn't fit in the memory that can be spared.")
        if not (twice := pair.reference.run_copy(replace(own, arrangement=tiled(2)), inputs)):
            raise SkippedError("The reference can't take a larger size.")
        # A sum over the repeated size, say, has no known answer. Only faults count there.
        is_periodic = all(_is_close(each, expected.tensors[path]) for path, each in twice.tensors.items())
        if is_sampled:
            run(replace(tiled(repeats), is_sampled=True))
            return
        shorter, self.is_on_trial = tiled(repeats // _TRIAL_SHARE + 1), True
        if not any(run(shorter).report.ms * _TRIAL_SHARE < _MAX_MS for _ in range(3)):
            raise SkippedError("The solution would take too long.")
        self.is_on_trial = False
        trial = Trial(instance, inputs, own, expected, run(tiled(repeats)), lambda: inputs, "probe")
        mismatch = compare(pair, prober.main, trial, _TOLERANCE) if is_periodic else None
        pair.solution.worker.ask(ReleaseMemory())
        if mismatch:
            raise rejection(mismatch, context="In the last rows:")

    def _room(self) -> float:
        pair = self._prober.pair
        total = pair.target.memory_bytes()
        if not total or pair.reference.session.shares_device:
            return _MAX_SHARED_BYTES
        return total * (1 - pair.target.memory_in_use())


def _is_close(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and one.to(torch.cdouble).allclose(other.to(torch.cdouble), 1e-2, 1e-4)
