"""Starts the emulator in one of the program's processes, once that has imported torch."""

import ctypes
import functools
from pathlib import Path
from typing import Any

import torch

from harness.emulate.device import ProgramDevice
from harness.emulate.monitor import monitor
from harness.emulate.settings import settings
from harness.emulate.tensors import ProgramTensors
from harness.emulator import native
from harness.emulator.install import install
from harness.emulator.memory import DeviceMemory
from harness.emulator.runtime import CudaRuntime
from harness.emulator.triton_driver import TritonDriver

_runtime: CudaRuntime | None = None


def start() -> None:
    global _runtime
    if (folder := Path(torch.__file__).resolve().parent) != Path(settings().torch_folder):
        raise ImportError(
            f"This program's torch is in {folder}, and that of `emulate` in {settings().torch_folder}."
            " Install kernel-harness in the program's own environment, and run it from there."
        )
    device = ProgramDevice()
    ctypes.CDLL(str(Path(settings().library).with_name(native.GUARD_LIBRARY)))
    _runtime = install(device, ProgramTensors(device))
    device.is_watched = True
    # Unlike a real context, the emulator survives a fork.
    vars(torch.cuda)["_is_in_bad_fork"] = lambda: False
    # Tests of streams make a GPU wait with this.
    vars(torch._C)["_cuda_sleep"] = lambda cycles: None
    _count_memory(device.memory)
    _refuse_inductor()


def start_triton() -> None:
    assert _runtime
    TritonDriver(_runtime.device).install()


def clear_error() -> None:
    """Keep one test's unchecked error code from failing the next."""
    if _runtime:
        _runtime.take_error()


def _count_memory(memory: DeviceMemory) -> None:
    """torch's own allocator is never used, so its statistics stay at zero."""
    usual = torch._C._cuda_memoryStats

    def statistics(device: int) -> Any:
        found, now = usual(device), memory.tensor_bytes()
        for name in ("allocated_bytes", "active_bytes", "requested_bytes", "reserved_bytes"):
            found[name]["all"] |= {"current": now, "peak": max(now, memory.peak_bytes)}
        return found

    def reset_peak(device: int) -> None:
        memory.peak_bytes = memory.tensor_bytes()

    vars(torch._C).update(
        _cuda_memoryStats=statistics,
        _cuda_resetPeakMemoryStats=reset_peak,
        _accelerator_getDeviceStats=statistics,
        _accelerator_resetPeakStats=reset_peak,
    )


def _refuse_inductor() -> None:
    wrapper: Any = torch._TorchCompileInductorWrapper
    usual = wrapper.__call__

    @functools.wraps(usual)
    def compile_graph(backend: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        if any(getattr(each, "is_cuda", False) for each in inputs):
            monitor.lack("torch.compile")
            monitor.raise_pending()
        return usual(backend, graph, inputs, **options)

    wrapper.__call__ = compile_graph
