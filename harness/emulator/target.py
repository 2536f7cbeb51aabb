"""The emulated GPU, as a solution's worker sees it."""

import builtins
import contextlib
import ctypes
import importlib.util
import os
import re
import traceback
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Literal
from unittest import mock

import torch

from harness.emulator import detour
from harness.emulator.cublas import Cublas
from harness.emulator.device import Device
from harness.emulator.protocol import DeviceCode, EmulatorTools, Observation
from harness.emulator.ptx import UnsupportedError
from harness.emulator.runtime import CudaRuntime
from harness.emulator.tensors import EmulatedTensors
from harness.emulator.triton_driver import TritonDriver
from harness.results.codes import Code
from harness.results.schema import Launch
from harness.spec.languages import language_of
from harness.targets.base import Stopwatch, Trace
from harness.targets.cpu import CpuStopwatch
from harness.targets.emulated import EmulatedTarget

# An exception that says one of these comes from a library that wanted the real driver.
_NEEDS_DRIVER = re.compile(
    r"(?i)libcuda\.so|active drivers|NVML|CUDA driver|InsufficientDriver|nvrtc|NO_DEVICE|NoDevice"
)


class Emulator:
    """Makes this process believe that it has a GPU. That can't be undone."""

    def __init__(self, tools: EmulatorTools) -> None:
        self.device = Device(tools)
        self.runtime, self.tensors = CudaRuntime(self.device), EmulatedTensors(self.device)
        self.runtime.install()
        (cublas := Cublas(self.device)).install(self.runtime)
        self._start_torch(cublas)
        self._watch_imports()
        if importlib.util.find_spec("triton"):
            TritonDriver(self.device).install()

    def _start_torch(self, cublas: Cublas) -> None:
        self.device.library.kh_align_tensors()
        # Each allocation then has its own bounds.
        os.environ.update(
            PYTORCH_NO_CUDA_MEMORY_CACHING="1", CUDA_VISIBLE_DEVICES="0", PYTORCH_NVML_BASED_CUDA_CHECK="0"
        )
        vars(torch.cuda)["_device_count_nvml"] = lambda: 1
        # torch's own way to a handle needs a real context.
        aten = ctypes.CDLL(detour.loaded_path("libtorch_cuda"))
        for name in (f"_ZN2at4cuda24getCurrentCUDABlasHandleE{parameters}" for parameters in "vb"):
            if hasattr(aten, name):
                detour.redirect(aten[name], cublas.torch_handle, ctypes.c_void_p)
        # Where a driver is installed, torch has loaded it, and won't take the emulator's library for it.
        if driver := detour.loaded_path("libcuda"):
            name = "cuDevicePrimaryCtxGetState"
            detour.jump(ctypes.CDLL(driver)[name], self.device.library[name])
        torch.cuda.init()
        # It looks for some of the driver's functions, and does without them.
        self.device.forget()
        self.runtime.take_error()
        # Printing turns every mode off.
        spell: Callable[..., str] = torch._tensor_str._str
        vars(torch._tensor_str)["_str"] = lambda tensor, **options: spell(tensor.cpu(), **options)
        # Composite operators would choose these kernels, which have no twin on the CPU.
        torch.backends.cudnn.enabled = False
        for kind in ("flash", "mem_efficient", "cudnn"):
            getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
        # A mode holds for one thread only.
        torch.autograd.set_multithreading_enabled(False)
        self._modes = contextlib.ExitStack()
        self._modes.enter_context(self.tensors)

    def _watch_imports(self) -> None:
        """Note each import that runs. torch imports some of these itself, so `sys.modules` doesn't tell."""
        usual = builtins.__import__

        def import_and_note(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            module = usual(name, globals, locals, fromlist, level)
            if not level and not str((globals or {}).get("__name__")).startswith(("torch", "cuda")):
                self._observe_languages("imported", [name, *(f"{name}.{each}" for each in fromlist or ())])
            return module

        builtins.__import__ = import_and_note

    def _observe_languages(self, kind: Literal["imported", "lack"], modules: Iterable[str]) -> None:
        for module in modules:
            if (language := language_of(module)) and language != "Triton":
                self.device.observe(Observation(kind, f"a driver for {language}"))

    def load(self, library: bytes, path: str, load: Callable[[], Any]) -> Any:
        with self.device.reporting_lacks():
            self.runtime.expect(DeviceCode.of(library))
            if needed := [name for name in detour.symbols(path, defined=False) if re.match("cu[A-Z]", name)]:
                raise UnsupportedError(f"the driver's function {needed[0]}")
        module = load()
        self.runtime.refuse_other_libraries(path)
        return module

    def note_exception(self, error: BaseException) -> None:
        frames = traceback.walk_tb(error.__traceback__)
        self._observe_languages("lack", (str(frame.f_globals.get("__name__")) for frame, _ in frames))
        if _NEEDS_DRIVER.search(text := str(error)):
            self.device.observe(
                Observation("lack", f"the driver that a library wanted ({text.strip()[:200]})")
            )


class _EmulatedStopwatch(CpuStopwatch):
    def __init__(self, emulator: Emulator) -> None:
        super().__init__(0)
        self._runtime, self._device = emulator.runtime, emulator.device

    def run(self, call: Callable[[], Any]) -> tuple[Any, float]:
        self._runtime.streams.finish_all()
        timed = super().run(call)
        if self._runtime.streams.finish_all():
            message = (
                "forward returns without waiting for a kernel on another stream. Make the default stream"
                " wait for it."
            )
            self._device.observe(Observation("fault", message, Code.UNJOINED_WORK))
        return timed

    def keep_busy(self, ms: float) -> None:
        self._runtime.streams.hold(torch.cuda.current_stream().cuda_stream)

    def launch_error(self) -> str | None:
        return f"CUDA error number {code}" if (code := self._runtime.take_error()) else None


class ActiveTarget(EmulatedTarget):
    emulator: Emulator

    @classmethod
    def around(cls, emulator: Emulator) -> "ActiveTarget":
        target = cls(**vars(EmulatedTarget.discover()[0]))
        target.emulator = emulator
        return target

    @property
    def torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def begin_call(self, max_steps: int) -> None:
        self.emulator.device.begin_call(max_steps)

    def sampling_blocks(self) -> contextlib.AbstractContextManager[object]:
        return mock.patch.object(self.emulator.device, "is_sampling", True)

    def adopt(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.emulator.tensors.adopt(tensor)

    def stopwatch(self) -> Stopwatch:
        return _EmulatedStopwatch(self.emulator)

    def trace(self, call: Callable[[], Any], stopwatch: Stopwatch, extensions: Iterable[Any]) -> Trace:
        call()
        return Trace([Launch(name, 0, 0, 0) for name in self.emulator.device.launches], 0, None, 0)
