"""Taking turns on a GPU, and noting what else bears on a time: throttling and other users."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pynvml

from harness.device import Device
from harness.result import Result
from harness.storage import locked, machine_lock

_THROTTLES = {
    0x4: "its power cap",
    0x8: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "a power brake",
}


def turn_on(device: Device, on_wait: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    """One judgement at a time on each GPU, among all users of this machine."""
    return _lock("turn", device, on_wait)


def quiet_on(device: Device) -> contextlib.AbstractContextManager[None]:
    """Take it within a turn. It waits until the judges of a batch stand still."""
    return _lock("quiet", device, lambda: None)


@contextlib.contextmanager
def _lock(kind: str, device: Device, on_wait: Callable[[], None]) -> Iterator[None]:
    if not device.is_cuda:
        yield
        return
    with locked(lock_folder(kind, device), on_wait):
        yield


def lock_folder(kind: str, device: Device) -> Path:
    return machine_lock(f"{kind}-{device.uuid or device.type}")


def driver_version() -> str | None:
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    return None


def _nvml_handle(device: Device) -> object:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(device.uuid)


def free_share(device: Device) -> float:
    """Of its memory. It needs no CUDA context, so it answers on a full GPU too."""
    if device.is_cuda:
        with contextlib.suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(_nvml_handle(device))
            return float(memory.free / memory.total)
    return 1.0


def note_conditions(result: Result, device: Device, own_processes: int) -> None:
    """Call right after timing, while the load that it made still shows."""
    if not device.is_cuda:
        return
    with contextlib.suppress(pynvml.NVMLError):
        handle = _nvml_handle(device)
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        if causes := sorted({cause for bit, cause in _THROTTLES.items() if reasons & bit}):
            clock = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
            result.add(
                "throttled",
                "note",
                f"The GPU was held to {clock} MHz by {' and '.join(causes)}. Both sides ran under it.",
            )
        # By count, since in a container the driver gives the host's process ids.
        if (others := len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) - own_processes) > 0:
            result.add(
                "gpu_shared",
                "note",
                f"{others} other processes had the GPU open. If they ran kernels, both sides' times are too"
                " long.",
            )
