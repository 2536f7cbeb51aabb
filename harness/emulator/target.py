"""The emulated GPU, as a solution's worker sees it."""

import builtins
import contextlib
import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from harness.emulator.device import Device
from harness.emulator.install import install, lacks_behind, missing_drivers
from harness.emulator.protocol import EmulatorTools, Observation
from harness.emulator.sampling import HostWithoutValues
from harness.emulator.tensors import EmulatedTensors
from harness.emulator.triton_driver import TritonDriver
from harness.process.symbols import symbols
from harness.results.codes import Code
from harness.results.schema import Launch
from harness.targets.base import Stopwatch, Trace
from harness.targets.cpu import CpuStopwatch
from harness.targets.emulated import EmulatedTarget


class Emulator:
    def __init__(self, tools: EmulatorTools) -> None:
        self.device = Device(tools)
        self.tensors = EmulatedTensors(self.device)
        self.runtime = install(self.device, self.tensors)
        self._watch_imports()
        if importlib.util.find_spec("triton"):
            TritonDriver(self.device).install()

    def _watch_imports(self) -> None:
        """Note each import that runs. torch imports some of these itself, so `sys.modules` doesn't tell."""
        usual = builtins.__import__

        def import_and_note(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            module = usual(name, globals, locals, fromlist, level)
            if not level and not str((globals or {}).get("__name__")).startswith(("torch", "cuda")):
                for each in missing_drivers([name, *(f"{name}.{each}" for each in fromlist or ())]):
                    self.device.observe(Observation("imported", each))
            return module

        builtins.__import__ = import_and_note

    def before_loading(self, library: str) -> None:
        if needed := [name for name in symbols(library, defined=False) if re.match("cu[A-Z]", name)]:
            self.device.observe(Observation("lack", f"the driver's function {needed[0]}"))

    def note_exception(self, error: BaseException) -> None:
        for each in lacks_behind(error):
            self.device.observe(Observation("lack", each))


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

    @contextlib.contextmanager
    def sampling_blocks(self) -> Iterator[None]:
        with mock.patch.object(self.emulator.device, "is_sampling", True), HostWithoutValues():
            yield

    def adopt(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.emulator.tensors.adopt(tensor)

    def stopwatch(self) -> Stopwatch:
        return _EmulatedStopwatch(self.emulator)

    def trace(self, call: Callable[[], Any], stopwatch: Stopwatch, extensions: Iterable[Any]) -> Trace:
        call()
        return Trace([Launch(name, 0, 0, 0) for name in self.emulator.device.launches], 0, None, 0)
