"""The most that a device can move and compute, measured once."""

import functools
import time
from collections.abc import Callable

import torch

from harness.device import Device
from harness.storage import remembered
from harness.worker.protocol import HALF_TYPES

_REPEATS = 5
# Many times any cache, and large enough to reach the peak.
_COPY_BYTES = {"cuda": 1 << 30, "cpu": 1 << 28}
_MATRIX_SIZE = {"cuda": 4096, "cpu": 1024}


@functools.cache
def bandwidth_gb_s(device: Device) -> float:
    """A large copy, counting the bytes read and the bytes written."""

    def measure() -> float:
        source, target = torch.ones(2, _COPY_BYTES[device.type] // 4, device=str(device))
        return 2.0 * int(source.nbytes) / _best_seconds(lambda: target.copy_(source), device) / 1e9

    return float(remembered(("bandwidth", repr(device), torch.__version__), measure))


@functools.cache
def tflop_s(device: Device, precision: str) -> float:
    """A large matrix product."""

    def measure() -> float:
        size = _MATRIX_SIZE[device.type]
        dtype = HALF_TYPES.get(precision) if device.is_cuda else None
        left, right = torch.randn(2, size, size, device=str(device), dtype=dtype)
        before = torch.backends.cuda.matmul.allow_tf32
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        try:
            return 2.0 * size * size * size / _best_seconds(lambda: left @ right, device) / 1e12
        finally:
            torch.backends.cuda.matmul.allow_tf32 = before

    return float(remembered(("flops", repr(device), precision, torch.__version__), measure))


def _best_seconds(work: Callable[[], object], device: Device) -> float:
    batch = 8 if device.is_cuda else 1
    times = []
    for _ in range(_REPEATS):
        started = time.perf_counter()
        for _ in range(batch):
            work()
        if device.is_cuda:
            torch.cuda.synchronize(device.index)
        times.append((time.perf_counter() - started) / batch)
    return min(times)
