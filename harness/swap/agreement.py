"""Compares and times two ways of making one call, in the user's process."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from harness.correctness.metrics import Difference
from harness.swap.loading import generators_kept
from harness.timing import statistics
from harness.worker.snapshot import leaves

# Rounding errors grow through a model's layers, so these are looser than a verdict's.
_TOLERANCES = {torch.bfloat16: 6e-2, torch.float16: 1e-2}
_USUAL_TOLERANCE = 3e-3
_MIN_ROUNDS, _MAX_ROUNDS, _BUDGET_SECONDS = 10, 200, 2.0


@contextlib.contextmanager
def leaving_no_trace(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Give each call the same random numbers and the same running statistics."""
    buffers = [(each, each.clone()) for each in model.buffers()]
    with generators_kept(device), torch.no_grad():
        try:
            yield
        finally:
            for buffer, before in buffers:
                buffer.copy_(before)


def disagreement(expected: Any, actual: Any, model: nn.Module) -> str | None:
    wanted, given = (dict(leaves(each, "output")) for each in (expected, actual))
    tensors = {path: each for path, each in wanted.items() if isinstance(each, torch.Tensor)}
    dtypes = {each.dtype for each in (*tensors.values(), *model.parameters())}
    tolerance = max(_TOLERANCES.get(each, _USUAL_TOLERANCE) for each in (*dtypes, None))  # type: ignore[arg-type]
    for path, tensor in tensors.items():
        other = given.get(path)
        if not isinstance(other, torch.Tensor) or (other.shape, other.dtype) != (tensor.shape, tensor.dtype):
            return f"{path} has another shape or type"
        error = Difference(other, tensor).measure()
        if error.nonfinite or error.relative > tolerance:
            return f"{path} has other NaNs" if error.nonfinite else f"{path} is off by {error.relative:.1%}"
    return None


def speedup(
    call: Callable[[], Any], switch: Callable[[bool], None], device: torch.device
) -> statistics.Speedup:
    """Time `call` in turns with `switch` off and on. This leaves it on."""
    times: dict[bool, list[float]] = {False: [], True: []}
    chance, deadline = random.Random(), time.monotonic() + _BUDGET_SECONDS

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() * 1e3

    while len(times[True]) <= _MIN_ROUNDS or (len(times[True]) < _MAX_ROUNDS and time.monotonic() < deadline):
        for is_on in chance.sample([False, True], 2):
            switch(is_on)
            started = now()
            call()
            times[is_on].append(now() - started)
    switch(True)
    # One process runs both, so they differ by no more than their samples do.
    return statistics.speedup(times[False][1:], times[True][1:], host_share=0)
