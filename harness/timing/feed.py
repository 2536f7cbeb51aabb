"""New values for every timed call, even where `get_inputs` is slow."""

import dataclasses
import functools
import itertools
import random
import time

import torch

from harness.checks import values
from harness.checks.bench import Bench, Instance
from harness.checks.variations import free_inputs
from harness.worker.side import Inputs

# Drawing may take this long in each round.
_QUICK_SECONDS = 0.005
# Or as long as moving the inputs takes at this rate, since rescaling them would be no quicker.
_QUICK_BYTES_PER_SECOND = 100e9
_ROTATED_SETS = 3
_ROTATED_BYTES = 4 << 30


class Feed:
    def __init__(self, bench: Bench, instance: Instance) -> None:
        self._draw = functools.partial(bench.draw, instance)
        self._random = random.Random(bench.seed("rescaling"))
        started = time.perf_counter()
        first, second = self._draw(), self._draw()
        seconds = (time.perf_counter() - started) / 2
        self._free = free_inputs(bench, first)
        repeats = any(
            one.shape == other.shape and torch.equal(one, other)
            for one, other in zip(first.tensors, second.tensors, strict=False)
            if one.numel() > 64
        )
        self._sets = None
        size = sum(tensor.nbytes for tensor in first.tensors)
        if self._free and (seconds > _QUICK_SECONDS + size / _QUICK_BYTES_PER_SECOND or repeats):
            fits = size * _ROTATED_SETS < _ROTATED_BYTES
            sets = [first, second, self._draw()] if fits else [first]
            self._sets = itertools.cycle(sets)
            cause = "repeats itself" if repeats else f"takes {seconds * 1e3:.0f} ms"
            bench.result.add(
                "rotated_inputs",
                "note",
                f"get_inputs {cause}, so timed calls take turns on {len(sets)} of its draws, rescaled a"
                " little each time.",
            )

    def next(self) -> Inputs:
        if self._sets is None:
            return self._draw()
        inputs = next(self._sets)
        # Below 1, so that values keep to their range.
        factor = self._random.uniform(0.75, 1)
        tensors = [
            values.like(tensor, tensor * factor) if number in self._free else tensor
            for number, tensor in enumerate(inputs.tensors)
        ]
        return dataclasses.replace(inputs, tensors=tensors)
