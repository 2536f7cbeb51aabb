"""A worker's own process. The same code serves the reference and a solution."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from harness import targets
from harness.emulator.protocol import Observation
from harness.emulator.target import ActiveTarget, Emulator
from harness.process import sandbox
from harness.process.channel import Channel
from harness.targets.base import Target
from harness.worker import footprint, protocol, sanitizer, triton_errors
from harness.worker.caller import Caller
from harness.worker.context import Context
from harness.worker.dry_run import DryRun
from harness.worker.extensions import Extensions, JudgeBuilder
from harness.worker.integrity import IntegrityMonitor
from harness.worker.jit_archive import JitArchive
from harness.worker.models import Models
from harness.worker.protocol import RaisedException
from harness.worker.reads import ReadRecorder
from harness.worker.tensors import Buffer
from harness.worker.tf32 import Tf32Switch
from harness.worker.tool_process import run_under
from harness.worker.tracer import Tracer

# Looked up once, in the fork server. A worker that only builds keeps this as its target.
_HOST = targets.cpu()


def main(judge: Channel, builds: Channel, folder: Path) -> None:
    worker = Worker(judge, builds, folder)
    while True:
        request = judge.receive_pickled()
        answer: protocol.Response[Any] | RaisedException
        try:
            answer = protocol.Response(
                worker.handle(request),
                worker.integrity.replaced(),
                worker.reads.take(),
                worker.observations(),
            )
        except BaseException as error:
            answer = worker.describe(error)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        judge.send_json(answer)


def handlers_of(part: object) -> dict[type, Callable[[Any], Any]]:
    """Return the public methods that take a `request`, by its type."""
    return {
        kind: getattr(part, name)
        for name, method in vars(type(part)).items()
        if not name.startswith("_") and (kind := getattr(method, "__annotations__", {}).get("request"))
    }


class Worker:
    """Contains itself, and then passes each request in `protocol` to the part that handles it."""

    def __init__(self, judge: Channel, builds: Channel, folder: Path) -> None:
        self.integrity, self.reads = IntegrityMonitor(), ReadRecorder()
        self._judge, self._builds, self._folder = judge, builds, folder
        self._extensions = Extensions(JudgeBuilder(builds, lambda: self._models.preload()), folder)
        self._emulator: Emulator | None = None
        self._wanted_gpu = False
        self._tf32_switch = Tf32Switch()
        self._handlers = handlers_of(self)

    def handle(self, message: protocol.Request[Any]) -> Any:
        return self._handlers[type(message)](message)

    def observations(self) -> list[Observation]:
        return self._emulator.device.take_observations() if self._emulator else []

    def describe(self, error: BaseException) -> RaisedException:
        if self._emulator:
            self._emulator.note_exception(error)
        chain: list[BaseException] = [error]
        while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
            chain.append(cause)
        frames = [
            (frame.f_code.co_filename, line or 0) for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        if compiler_message := triton_errors.compiler_message(error):
            frames += triton_errors.kernel_frames(error)
        return RaisedException(
            type=type(error).__name__,
            message="".join(traceback.format_exception_only(error)).partition(": ")[2][:4000],
            frames=frames[-200:],
            from_build=any(link in self._extensions.failures for link in chain),
            # This is what Triton says where there is no GPU.
            wanted_gpu=self._wanted_gpu or "0 active drivers" in str(error),
            missing_module=error.name if isinstance(error, ModuleNotFoundError) else None,
            reads=self.reads.take(),
            observations=self.observations(),
            compiler_message=compiler_message and compiler_message[:4000],
        )

    def start(self, request: protocol.Start) -> dict[str, bool]:
        os.environ.update(request.variables)
        # Triton has read some variables already, if the fork server has imported it.
        getattr(sys.modules.get("triton.knobs"), "refresh_knobs", lambda: None)()
        containment = sandbox.contain(self._folder, request.own_folder, request.view)
        self.reads.install()
        self._extensions.install()
        self._tf32_switch.install()
        self._watch_for_missing_gpu()
        context = Context(self._target_for(request), request.precision, self._extensions)
        if request.poisons_allocations:
            self._extensions.on_load = context.allocations.watch
        if request.target:
            context.stopwatch = context.target.stopwatch()
        if request.precision == "tf32":
            torch.backends.cuda.matmul.allow_tf32 = True
        self._models: Models = Models(context)
        for part in (
            self._models,
            Caller(context, self._models),
            Tracer(context, self._models),
            Memory(context, self._judge),
            Tools(self._builds, self._folder),
        ):
            self._handlers |= handlers_of(part)
        if not request.target:
            # It has no device to wait for.
            self._handlers[protocol.Settle] = lambda request: None
        return containment

    def start_dry_run(self, request: protocol.StartDryRun) -> None:
        self._dry_run = DryRun(request.capability, on_guess=lambda: setattr(self, "_wanted_gpu", True))
        self._dry_run.install()
        # It has replaced some of what is watched.
        self.integrity = IntegrityMonitor()

    def count_kernels(self, request: protocol.CountKernels) -> int:
        return len(self._dry_run.kernels)

    def reads_tf32_switch(self, request: protocol.ReadsTf32Switch) -> bool:
        return self._tf32_switch.is_read(self._extensions.libraries())

    def _target_for(self, request: protocol.Start) -> Target:
        if not request.target:
            return _HOST
        target, variables = request.target.for_worker()
        os.environ.update(variables)
        if not request.emulator:
            return target
        self._emulator = self._extensions.emulator = Emulator(request.emulator)
        self._emulator.device.on_stop = self._answer_and_exit
        return ActiveTarget.around(self._emulator)

    def _answer_and_exit(self) -> None:
        """Report what stopped the emulator at once. Given an error code, a solution might exit instead."""
        self._judge.send_json(
            RaisedException("", "", [], False, False, None, self.reads.take(), self.observations())
        )
        os._exit(0)

    def _watch_for_missing_gpu(self) -> None:
        initialise: Callable[[], None] = torch.cuda._lazy_init

        def initialise_and_watch() -> None:
            try:
                initialise()
            except Exception:
                self._wanted_gpu = True
                raise

        torch.cuda._lazy_init = initialise_and_watch


class Memory:
    def __init__(self, context: Context, judge: Channel) -> None:
        self._context, self._judge = context, judge

    def attach_buffer(self, request: protocol.AttachBuffer) -> None:
        (descriptor,) = self._judge.descriptors
        self._context.buffers[request.name] = Buffer(descriptor, request.size, self._context.target)
        os.close(descriptor)

    def get_reserved_bytes(self, request: protocol.GetReservedBytes) -> int:
        return self._context.target.reserved_bytes()

    def release_memory(self, request: protocol.ReleaseMemory) -> None:
        for name in request.buffers:
            self._context.buffers.pop(name, None)
        self._context.release_memory()


class Tools:
    """Handles the requests that need none of the worker's models."""

    def __init__(self, builds: Channel, folder: Path) -> None:
        self._builds, self._folder, self._jit_archive = builds, folder, JitArchive(folder)

    def prepare_footprints(self, request: protocol.PrepareFootprints) -> None:
        footprint.warm_up()

    def measure_footprint(self, request: protocol.MeasureFootprint) -> protocol.Footprint:
        return footprint.measure(request.problem, request.constants)

    def measure_cost(self, request: protocol.MeasureCost) -> protocol.Cost:
        return footprint.measure_cost(request.problem, request.constants)

    def pack_jit_cache(self, request: protocol.PackJitCache) -> str | None:
        return self._jit_archive.pack()

    def unpack_jit_cache(self, request: protocol.UnpackJitCache) -> None:
        # The solution made the archive, and without it only compiles again.
        with contextlib.suppress(Exception):
            self._jit_archive.unpack(request.archive)

    def clear_jit_cache(self, request: protocol.ClearJitCache) -> None:
        self._jit_archive.clear()

    def sanitize(self, request: protocol.Sanitize) -> protocol.ToolReport:
        return sanitizer.run_tool(request, self._builds, self._folder)

    def read_counters(self, request: protocol.ReadCounters) -> protocol.ToolReport:
        # It would print numbers in the user's locale.
        return run_under(request, request.flags, self._builds, self._folder, {"LC_ALL": "C.UTF-8"})
