"""A driver for Triton that runs its PTX on the emulated GPU."""

import ctypes
import importlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from harness.emulator.device import SUCCESS, Device
from harness.emulator.kernels import MAX_SHARED_BYTES, Kernel, LoadedModule
from harness.emulator.native import DEVICE_BIT, MAX_THREADS
from harness.emulator.ptx import Module, UnsupportedError

# For Hopper, Triton would use its asynchronous matrix instructions, which the emulator lacks.
_ARCHITECTURE = 89
_FLOATS = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64}


class TritonDriver:
    """It is its own `utils` too."""

    def __init__(self, device: Device) -> None:
        self._device, self.utils = device, self
        self._target = importlib.import_module("triton.backends.compiler").GPUTarget(
            "cuda", _ARCHITECTURE, 32
        )

    def install(self) -> None:
        importlib.import_module("triton.runtime").driver.set_active(self)

    def __getattr__(self, name: str) -> Any:
        with self._device.reporting_lacks():
            raise UnsupportedError(f"{name} of Triton's driver")
        raise AttributeError(name)

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_empty_cache_for_benchmark(self) -> None:
        """There is no cache to clear."""

    def clear_cache(self, cache: None) -> None:
        """There is no cache to clear."""

    def get_device_properties(self, device: int) -> dict[str, int]:
        count = torch.cuda.get_device_properties(0).multi_processor_count
        return {
            "max_shared_mem": MAX_SHARED_BYTES,
            "multiprocessor_count": count,
            "max_num_regs": 65536,
            "warpSize": 32,
        }

    def get_benchmarker(self) -> Callable[..., list[float]]:
        """Make an autotuner choose its first configuration that runs, and compile no other."""
        has_run = False

        def benchmark(call: Callable[[], object], **_: object) -> list[float]:
            nonlocal has_run
            if not has_run:
                call()
                has_run = True
            return [1.0] * 3

        return benchmark

    def load_binary(self, *_: object) -> tuple[object, ...]:
        return object(), 0, 32, 0, MAX_THREADS

    def unload_module(self, module: object) -> None:
        """A kernel goes with its launcher."""

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        text = (
            importlib.import_module("triton.runtime.cache")
            .get_cache_manager(metadata.hash)
            .get_file(f"{metadata.name[:150]}.ptx")
        )
        with open(text) as stream:
            owner = LoadedModule(Module(stream.read(), _own_file, is_triton=True), self._device.memory)
        kernel = Kernel(owner, owner.module.functions[metadata.name], 0)
        kernel.allowed_dynamic_bytes = metadata.shared

        def launch(*arguments: Any) -> None:
            grid, kinds = arguments[:3], list(source.signature.values())
            # Scratch pointers follow the kernel's own parameters.
            values = [
                ctypes.create_string_buffer(each, 8) for each in (*_packed(kinds, arguments[9:]), b"", b"")
            ]
            code = None
            with self._device.reporting_lacks():
                if getattr(metadata, "global_scratch_size", 0) or "tensordesc" in repr(kinds):
                    raise UnsupportedError("Triton's tensor descriptors")
                block = 32 * metadata.num_warps, 1, 1
                addresses = list(map(ctypes.addressof, values))
                code = (
                    self._device.launch(kernel, grid, block, metadata.shared, addresses)
                    if math.prod(grid)
                    else SUCCESS
                )
            if code != SUCCESS:
                raise RuntimeError("Triton Error [CUDA]: the launch failed")

        return launch


def _own_file(name: str) -> str | None:
    """A library's kernels are its user's own, even where it is installed."""
    return None if re.search(r"-packages/(triton|torch)/", name) else name


def _packed(kinds: Any, values: Any) -> Iterator[bytes]:
    for kind, value in zip(kinds, values, strict=False):
        if isinstance(kind, tuple):
            yield from _packed(kind, value)
        elif kind in _FLOATS:
            yield torch.tensor([value], dtype=_FLOATS[kind]).view(torch.uint8).numpy().tobytes()
        elif kind[0] == "*":
            address = value.data_ptr() if hasattr(value, "data_ptr") else value or 0
            if address and not address & DEVICE_BIT:
                raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
            yield address.to_bytes(8, "little")
        elif kind[0] in "iu":
            yield (int(value) % 2**64).to_bytes(8, "little")
