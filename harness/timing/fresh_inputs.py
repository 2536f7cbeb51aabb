"""Gives every timed call new values."""

import dataclasses
import functools
import itertools
import random
import time

from harness.correctness.metrics import are_equal
from harness.results.codes import Code
from harness.trials import values
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.tensors import Inputs, with_layout_of

# Drawing inputs may take this long in a round, plus the time that moving them takes at this rate.
_QUICK_DRAW_SECONDS, _QUICK_BYTES_PER_SECOND = 0.005, 100e9
_ROTATED_SETS, _MAX_ROTATED_BYTES = 3, 4 << 30


class FreshInputs:
    """Draws inputs. If `get_inputs` is slow, it rescales a few draws in rotation."""

    def __init__(self, pair: ModelPair, instance: Instance) -> None:
        self._problem, self._draw = pair.problem, functools.partial(pair.draw, instance)
        self._random = random.Random(pair.seeds.next("rescaling"))
        started = time.perf_counter()
        first, second = self._draw(), self._draw()
        seconds = (time.perf_counter() - started) / 2
        self._free = values.free_inputs(pair.problem, first)
        repeats = any(
            one.shape == other.shape and are_equal(one, other)
            for one, other in zip(first.tensors, second.tensors, strict=False)
            if one.numel() > 64
        )
        self._rotation = None
        self._ahead: list[Inputs] = []
        size = sum(tensor.nbytes for tensor in first.tensors)
        if self._free and (seconds > _QUICK_DRAW_SECONDS + size / _QUICK_BYTES_PER_SECOND or repeats):
            sets = [first, second, self._draw()] if size * _ROTATED_SETS < _MAX_ROTATED_BYTES else [first]
            self._rotation = itertools.cycle(sets)
            cause = "repeats itself" if repeats else f"takes {seconds * 1e3:.0f} ms"
            message = (
                f"get_inputs {cause}, so timed calls rotated through {len(sets)} of its draws, rescaled a"
                " little each time."
            )
            pair.result.report(Code.ROTATED_INPUTS, message)

    def draw_ahead(self, count: int) -> None:
        """Draw now what would otherwise be drawn while the device is held."""
        self._ahead += [self._draw_new() for _ in range(count)]

    def draw(self) -> Inputs:
        return self._ahead.pop() if self._ahead else self._draw_new()

    def _draw_new(self) -> Inputs:
        if self._rotation is None:
            return self._draw()
        inputs = next(self._rotation)
        # The factor is below 1, so that values stay within their range.
        factor = self._random.uniform(0.75, 1)
        tensors = [
            values.within_range(self._problem, number, with_layout_of(tensor, tensor * factor))
            if number in self._free
            else tensor
            for number, tensor in enumerate(inputs.tensors)
        ]
        return dataclasses.replace(inputs, tensors=tensors)
