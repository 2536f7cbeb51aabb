"""Times one call from an idle device with cold caches."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import torch

from harness.cuda import driver

_PERSISTING_L2_LIMIT = 6
_ACCESS_POLICY_WINDOW = 1
_PERSISTING = 2
# Bound now, out of reach of a solution that patches the module.
_clock = time.perf_counter
_sum = torch._C.TensorBase.sum


class CpuStopwatch:
    def __init__(self, cache_bytes: int) -> None:
        # A server's shared cache can be hundreds of MB, of which one process gets a part.
        self._filler = torch.ones(min(2 * cache_bytes, 128 << 20) // 4)

    def flush(self) -> None:
        _sum(self._filler)

    def run(self, call: Callable[[], Any]) -> tuple[Any, float]:
        started = _clock()
        result = call()
        return result, (_clock() - started) * 1e3

    def drain(self) -> float:
        return 0.0

    def launch_error(self) -> str | None:
        return None

    def pins_cache(self) -> bool:
        return False


class _Window(ctypes.Structure):
    """CUaccessPolicyWindow, padded to the size of the union that holds it."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("hit_ratio", ctypes.c_float),
        ("on_hit", ctypes.c_int),
        ("rest", ctypes.c_char * 64),
    )


class CudaStopwatch:
    """Its events are the driver's own, on the default stream, so patching torch.cuda doesn't reach them."""

    def __init__(self, cache_bytes: int) -> None:
        self._filler = torch.ones(2 * cache_bytes // 4, device="cuda")
        self._start, self._end = (
            ctypes.c_void_p(driver.query(ctypes.c_void_p, "cuEventCreate", 0)) for _ in range(2)
        )
        self._record = driver.library().cuEventRecord
        self._runtime = ctypes.CDLL(f"libcudart.so.{str(torch.version.cuda).split('.')[0]}")
        self._runtime.cudaGetErrorString.restype = ctypes.c_char_p
        self._set_aside = self._persisting_bytes()

    def flush(self) -> None:
        """By reading, so that the call doesn't pay for writing dirty lines back."""
        driver.library().cuCtxResetPersistingL2Cache()
        _sum(self._filler)
        driver.call("cuCtxSynchronize")

    def run(self, call: Callable[[], Any]) -> tuple[Any, float]:
        record, end = self._record, self._end
        record(self._start, None)
        result = call()
        record(end, None)
        driver.call("cuEventSynchronize", end)
        return result, driver.query(ctypes.c_float, "cuEventElapsedTime", self._start, end)

    def drain(self) -> float:
        """Waits for every stream, and gives the milliseconds that took."""
        started = _clock()
        driver.call("cuCtxSynchronize")
        return (_clock() - started) * 1e3

    def launch_error(self) -> str | None:
        code = self._runtime.cudaGetLastError()
        return self._runtime.cudaGetErrorString(code).decode() if code else None

    def pins_cache(self) -> bool:
        window = _Window()
        driver.library().cuStreamGetAttribute(None, _ACCESS_POLICY_WINDOW, ctypes.byref(window))
        return self._persisting_bytes() > self._set_aside or (
            window.size > 0 and window.on_hit == _PERSISTING
        )

    def _persisting_bytes(self) -> int:
        size = ctypes.c_size_t(0)
        driver.library().cuCtxGetLimit(ctypes.byref(size), _PERSISTING_L2_LIMIT)
        return size.value


Stopwatch = CpuStopwatch | CudaStopwatch
