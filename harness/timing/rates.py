"""Says how close each side comes to the device's ceilings."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Sequence

import torch

from harness.results.codes import Code
from harness.results.schema import Timing
from harness.results.storage import cached_on_disk
from harness.targets.base import Target
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.tensors import HALF_TYPES

_CEILING_REPEATS = 5


def add_rates(pair: ModelPair, instance: Instance, timing: Timing) -> None:
    """Add each side's bandwidth and FLOP/s. The bytes count what the reference touches, once."""
    inputs = pair.draw(instance).tensors
    itemsize = 2 if pair.policy.precision in HALF_TYPES or "16" in (pair.problem.dtype or "") else None
    weight_bytes = sum(
        math.prod(weight.shape) * (itemsize or weight.itemsize)
        for weight in instance.matching.reference
        if weight.name and weight.is_parameter
    )
    touched = sum(tensor.nbytes for tensor in inputs) + weight_bytes - pair.reference.work.untouched_bytes
    stated = instance.inputs.stated_work()
    timing.bytes_moved = stated.get("bytes_moved", max(0, touched) + instance.output_bytes)
    timing.flops = flops = stated.get("flops", pair.reference.work.flops)
    with contextlib.suppress(torch.OutOfMemoryError):
        reached_gb_s = _needed_bytes(pair, instance, timing) / timing.solution.median_ms / 1e6
        timing.ceiling_bandwidth_gb_s = _peak_bandwidth_gb_s(pair.target, reached_gb_s)
        timing.ceiling_tflop_s = (
            _peak_tflop_s(pair.target, _product_precision(pair, inputs)) if flops else None
        )
    for side in (timing.reference, timing.solution):
        ms = side.device_ms or side.median_ms
        side.bandwidth_gb_s, side.tflop_s = timing.bytes_moved / ms / 1e6, flops / ms / 1e9 if flops else None
    _report_if_below_floor(pair, instance, timing)
    _drop_exceeded_ceilings(timing, pair.target.ceilings.bandwidth_headroom)


def _drop_exceeded_ceilings(timing: Timing, headroom: float) -> None:
    """Leave out a ceiling that a side beats. It needs fewer bytes, or multiplies in a cheaper precision."""
    sides = timing.reference, timing.solution
    if max(side.bandwidth_gb_s or 0 for side in sides) > headroom * (
        timing.ceiling_bandwidth_gb_s or math.inf
    ):
        timing.ceiling_bandwidth_gb_s = None
    if max(side.tflop_s or 0 for side in sides) > (timing.ceiling_tflop_s or math.inf):
        timing.ceiling_tflop_s = None


def _needed_bytes(pair: ModelPair, instance: Instance, timing: Timing) -> int:
    """Writes may stay in the cache."""
    return (timing.bytes_moved or 0) - min(instance.output_bytes, pair.target.cache_bytes)


def _report_if_below_floor(pair: ModelPair, instance: Instance, timing: Timing) -> None:
    if not (timing.bytes_moved and timing.ceiling_bandwidth_gb_s):
        return
    # A reference below the floor shows that not every byte is needed.
    floor_ms = _needed_bytes(pair, instance, timing) / timing.ceiling_bandwidth_gb_s / 1e6
    if (
        timing.solution.median_ms * pair.target.ceilings.bandwidth_headroom
        < floor_ms
        <= timing.reference.median_ms
    ):
        message = (
            f"The solution takes {timing.solution.median_ms:.3g} ms, and moving the problem's"
            f" {timing.bytes_moved / 1e6:.0f} MB takes {floor_ms:.3g} ms here. Check that it may skip"
            " what it skips."
        )
        pair.result.report(Code.BELOW_MEMORY_FLOOR, message)


def _product_precision(pair: ModelPair, inputs: Sequence[torch.Tensor]) -> str:
    """Return the precision that the reference multiplies matrices in."""
    for name, dtype in HALF_TYPES.items():
        if any(tensor.dtype == dtype for tensor in inputs):
            return name
    return (
        "tf32" if any("tf32" in launch.name for launch in pair.traces[0].kernels) else pair.policy.precision
    )


def _peak_bandwidth_gb_s(target: Target, reached_gb_s: float) -> float:
    """Time a large copy, counting the bytes read and the bytes written.

    A stored figure that a solution has beaten is measured again, since the device may have been busy then.
    """

    def measure_copy() -> float:
        source, destination = torch.ones(2, target.ceilings.copy_bytes // 4, device=target.torch_device)
        return 2.0 * int(source.nbytes) / _best_seconds(lambda: destination.copy_(source), target) / 1e9

    key = "bandwidth", repr(target), torch.__version__
    least = reached_gb_s / target.ceilings.bandwidth_headroom
    return cached_on_disk(key, float, measure_copy, is_usable=lambda stored: stored >= least)


@functools.cache
def _peak_tflop_s(target: Target, precision: str) -> float:
    """Time a large matrix product."""

    def measure_product() -> float:
        size = target.ceilings.matrix_size
        dtype = HALF_TYPES.get(precision) if target.ceilings.multiplies_halves else None
        left, right = torch.randn(2, size, size, device=target.torch_device, dtype=dtype)
        previous = torch.backends.cuda.matmul.allow_tf32
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        try:
            return 2.0 * size * size * size / _best_seconds(lambda: left @ right, target) / 1e12
        finally:
            torch.backends.cuda.matmul.allow_tf32 = previous

    return cached_on_disk(("flops", repr(target), precision, torch.__version__), float, measure_product)


def _best_seconds(work: Callable[[], object], target: Target) -> float:
    times = []
    for _ in range(_CEILING_REPEATS):
        started = time.perf_counter()
        for _ in range(target.ceilings.batch):
            work()
        target.synchronize()
        times.append((time.perf_counter() - started) / target.ceilings.batch)
    return min(times)
