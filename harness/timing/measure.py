"""From samples to the `timing` of a result."""

import math
from collections.abc import Mapping, Sequence

import torch

from harness.checks.bench import Bench, Instance
from harness.checks.kernels import Trace
from harness.device import Device
from harness.result import Rival, SideTiming, Timing
from harness.timing import ceilings, statistics
from harness.timing.sampling import Sampler
from harness.worker.protocol import HALF_TYPES
from harness.worker.side import Reply, Side

# Reading alone is somewhat faster than the copy that the ceiling comes from.
_ABOVE_CEILING = 1.3


def measure(bench: Bench, instance: Instance, rivals: Mapping[str, Side]) -> None:
    reference, solution, *others = Sampler(bench, instance, list(rivals.values())).sample()
    theirs = _side(solution)
    further = {name: _against(_side(replies), theirs) for name, replies in zip(rivals, others, strict=True)}
    main = _against(_side(reference), theirs)
    bench.result.timing = Timing(
        main.speedup, main.interval, main.verdict, main.reference, theirs, bench.policy.timing.mode, further
    )


def _against(reference: SideTiming, solution: SideTiming) -> Rival:
    host_share = max(0, *(1 - (side.device_ms or 0) / side.median_ms for side in (reference, solution)))
    speedup = statistics.speedup(reference.samples_ms, solution.samples_ms, host_share)
    return Rival(speedup.ratio, speedup.interval, speedup.verdict, reference)


def _side(replies: Sequence[Reply]) -> SideTiming:
    samples = [round(reply.ms, 6) for reply in replies]
    return SideTiming(statistics.median(samples), samples, None)


def add_rates(
    bench: Bench,
    instance: Instance,
    device: Device,
    timing: Timing,
    traces: Sequence[Trace],
    flops: int | None,
) -> None:
    """The bytes are the fewest that a call must move: each input, parameter and output once."""
    inputs = bench.draw(instance).tensors
    width = 2 if bench.policy.precision in HALF_TYPES else None
    weights = sum(
        math.prod(slot.shape) * (width or slot.itemsize)
        for slot in instance.pairing.reference
        if slot.name and slot.is_parameter
    )
    timing.bytes_moved = sum(tensor.nbytes for tensor in inputs) + weights + instance.output_bytes
    timing.flops = flops
    try:
        timing.ceiling_bandwidth_gb_s = ceilings.bandwidth_gb_s(device)
        timing.ceiling_tflop_s = (
            ceilings.tflop_s(device, _arithmetic(bench, inputs, traces[0])) if flops else None
        )
    except torch.OutOfMemoryError:
        pass
    for side, trace in zip((timing.reference, timing.solution), traces, strict=True):
        side.peak_memory_bytes = trace.peak_bytes
        side.device_ms = trace.total_ms if device.is_cuda and trace.kernels else None
        ms = side.device_ms or side.median_ms
        side.bandwidth_gb_s, side.tflop_s = timing.bytes_moved / ms / 1e6, flops / ms / 1e9 if flops else None
    # Now that the kernels' share is known, the interval can be narrower.
    narrowed = _against(timing.reference, timing.solution)
    timing.interval, timing.verdict = narrowed.interval, narrowed.verdict
    if timing.ceiling_bandwidth_gb_s:
        # Writes may stay in the cache. A reference below the floor shows that not every byte is needed.
        floor_ms = (
            (timing.bytes_moved - min(instance.output_bytes, device.cache_bytes))
            / timing.ceiling_bandwidth_gb_s
            / 1e6
        )
        if (
            timing.solution.median_ms * (_ABOVE_CEILING if device.is_cuda else 2 * _ABOVE_CEILING)
            < floor_ms
            <= timing.reference.median_ms
        ):
            message = (
                f"The solution takes {timing.solution.median_ms:.3g} ms, and moving the problem's"
                f" {timing.bytes_moved / 1e6:.0f} MB takes {floor_ms:.3g} ms here. Check that it may skip"
                " what it skips."
            )
            bench.result.add("below_memory_floor", "warning", message)


def _arithmetic(bench: Bench, inputs: Sequence[torch.Tensor], reference: Trace) -> str:
    """The precision that the reference multiplies in."""
    for name, dtype in HALF_TYPES.items():
        if any(tensor.dtype == dtype for tensor in inputs):
            return name
    return "tf32" if any("tf32" in name for name, _, _ in reference.kernels) else bench.policy.precision
