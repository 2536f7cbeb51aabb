"""A model's worker: the same code, whether it serves the reference or a solution."""

import contextlib
import os
import re
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from harness.device import Device
from harness.problem import Problem
from harness.solution import Solution
from harness.worker import footprint, loading, sandbox, sanitized, tracing
from harness.worker.buffers import Buffer, Placement
from harness.worker.channel import Channel
from harness.worker.construction import Changes, construct
from harness.worker.extensions import Extensions
from harness.worker.integrity import Integrity
from harness.worker.invocation import Invocation, copy_of, shadow_of
from harness.worker.poison import PoisonedMemory
from harness.worker.protocol import HALF_TYPES, Call, Shadow, WatchedRun
from harness.worker.snapshot import Snapshot
from harness.worker.stopwatch import CpuStopwatch, CudaStopwatch, Stopwatch

# torch hands out side streams from a pool of this many.
_POOLED_STREAMS = 32
# Cycles: about 10 ms, longer than it takes to queue them all and make a small call.
_STALL = 20_000_000


class MissingName(Exception):
    """A file lacks something that the contract asks for."""


def serve_model(channel: Channel, builds: Channel, folder: Path) -> None:
    runner = Runner(channel, builds, folder)
    while True:
        operation, arguments = channel.receive_pickled()
        try:
            reply = getattr(runner, operation)(**arguments) or {}
        except BaseException as error:
            reply = {"error": runner.describe(error)}
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        channel.send_json({**reply, "replaced": runner.integrity.replaced()})


class Runner:
    """Each public method is an operation that the judge can ask for."""

    def __init__(self, channel: Channel, builds: Channel, folder: Path) -> None:
        self.integrity = Integrity()
        self._channel, self._builds, self._folder = channel, builds, folder
        self._extensions = Extensions(builds, folder, self.load_libraries)
        self._device = torch.device("cpu")
        self._wanted_gpu = False
        self._problem: Problem | None = None
        self._buffers: dict[str, Buffer] = {}
        self._models: dict[str, nn.Module] = {}
        self._checkpoints: dict[str, nn.Module] = {}
        self._modules: dict[str, tuple[types.ModuleType | None, types.ModuleType]] = {}
        self._snapshots: dict[str, Snapshot] = {}

    def describe(self, error: BaseException) -> dict[str, Any]:
        chain: list[BaseException] = [error]
        while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
            chain.append(cause)
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        return {
            "type": type(error).__name__,
            "message": "".join(traceback.format_exception_only(error)).partition(": ")[2][:4000],
            "frames": frames[-200:],
            "from_build": any(link in self._extensions.failures for link in chain),
            "wanted_gpu": self._wanted_gpu,
            "module": error.name if isinstance(error, ModuleNotFoundError) else None,
        }

    def start(self, device: Device | None, precision: str, own_folder: Path | None) -> dict[str, Any]:
        """Without a device it only builds, and sees whatever GPU there is."""
        containment = sandbox.contain(self._folder, own_folder)
        self._extensions.install()
        self._precision = precision
        self._note_use_of_gpu()
        if device:
            os.environ["CUDA_VISIBLE_DEVICES"] = device.uuid or ""
            self._device = torch.device("cuda:0" if device.is_cuda else "cpu")
            self._stopwatch: Stopwatch = (CudaStopwatch if device.is_cuda else CpuStopwatch)(
                device.cache_bytes
            )
        if precision == "tf32":
            torch.backends.cuda.matmul.allow_tf32 = True
        return {"containment": containment}

    def _note_use_of_gpu(self) -> None:
        initialise: Callable[[], None] = torch.cuda._lazy_init

        def noting() -> None:
            try:
                initialise()
            except Exception:
                self._wanted_gpu = True
                raise

        torch.cuda._lazy_init = noting

    def load_libraries(self) -> None:
        """cuBLAS and cuDNN take half a second to load, best spent while waiting for something else."""
        if self._device.type == "cuda" and self._problem and not self._models:
            with contextlib.suppress(RuntimeError), torch.no_grad():
                square = torch.zeros(2, 8, 8, 8, device=self._device)
                if re.search(r"Linear|matmul|mm\(|@", self._problem.source):
                    torch.matmul(square, square)
                if re.search(r"[cC]onv", self._problem.source):
                    torch.conv2d(square, square[:, :, :3, :3].contiguous())

    def load(
        self, problem: Problem | None, solution: Solution | None, constants: Mapping[str, Any], seed: int
    ) -> None:
        self._problem, self._solution, self._load_seed = problem, solution, seed
        self._modules_for(constants)

    def _modules_for(self, constants: Mapping[str, Any]) -> tuple[types.ModuleType | None, types.ModuleType]:
        """The reference's module, and the one that holds this worker's model."""
        key = repr(constants)
        if key not in self._modules:
            loading.seed_everything(self._load_seed, self._device)
            reference = loading.load_reference(self._problem, constants) if self._problem else None
            own = self._solution_module(self._solution, reference, constants) if self._solution else reference
            assert own
            for name in ("ModelNew",) if self._solution else ("Model", "get_inputs"):
                if not callable(vars(own).get(name)):
                    raise MissingName(name)
            self._modules[key] = reference, own
        return self._modules[key]

    def _solution_module(
        self, solution: Solution, reference: types.ModuleType | None, constants: Mapping[str, Any]
    ) -> types.ModuleType:
        """Runs it again only where it reads a name of the reference's: not every file can be run twice."""
        for _, module in self._modules.values():
            if not loading.borrows_constants(solution, vars(reference)):
                return module
        loading.seed_everything(self._load_seed, self._device)
        return loading.load_solution(solution, self._problem, constants, len(self._modules))

    def construct(
        self,
        instance: str,
        constants: Mapping[str, Any],
        seed: int,
        changes: Changes | None = None,
        sent: tuple[Placement, ...] = (),
        compiled: bool = False,
    ) -> dict[str, Any]:
        self.discard(instance)
        reference, own = self._modules_for(constants)
        loading.seed_everything(seed, self._device)
        arguments = vars(reference or own).get("get_init_inputs", list)()
        kind = vars(own)["ModelNew" if self._solution else "Model"]
        loading.seed_everything(seed, self._device)
        model, slots = construct(lambda: kind(*arguments), changes or Changes(), self._inputs(sent))
        if self._precision in HALF_TYPES:
            model.to(HALF_TYPES[self._precision])
        if compiled:
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
            model.compile()
        self._models[instance] = model.to(self._device)
        return {"slots": [vars(slot) for slot in slots]}

    def discard(self, instance: str) -> None:
        self._models.pop(instance, None)
        self._checkpoints.pop(instance, None)

    def reach_build(self, instance: str, constants: Mapping[str, Any]) -> None:
        """Calls the model for the sake of a build in `forward`, on tensors that take no memory."""
        reference, own = self._modules_for(constants)
        with torch.device("meta"):
            inputs = vars(reference or own)["get_inputs"]()
        with torch.no_grad():
            self._models[instance].to("meta")(*inputs)

    def prepare_footprints(self) -> None:
        footprint.warm_up()

    def footprint(self, problem: Problem, constants: Mapping[str, Any]) -> dict[str, Any]:
        return footprint.of_reference(problem, constants)

    def attach(self, name: str, size: int) -> None:
        (descriptor,) = self._channel.descriptors
        self._buffers[name] = Buffer(descriptor, size, self._device)
        os.close(descriptor)

    def _inputs(self, placements: tuple[Placement, ...]) -> list[torch.Tensor]:
        return [self._buffers["inputs"].tensor(placement) for placement in placements]

    def call(self, call: Call) -> dict[str, Any]:
        self._snapshots.clear()
        invocation, *rehearsals = (
            Invocation(self._models[call.instance], call, self._inputs(call.placements))
            for _ in range(1 + call.rehearsals)
        )
        stopwatch, poison = self._stopwatch, PoisonedMemory() if call.poisoned else None
        with invocation.settings(), poison or contextlib.nullcontext():
            if rehearsals:
                self._rehearse(rehearsals)
            loading.seed_everything(call.seed, self._device)
            if call.timed:
                stopwatch.flush()
            if call.stalled_streams:
                _stall_side_streams()
            output, ms = stopwatch.run(invocation.forward)
            # An untimed call's outputs are copied at once, to catch work that is still running.
            leftover_ms = stopwatch.drain() if call.timed else 0
            launch_error = stopwatch.launch_error()
            named = {} if launch_error else invocation.observed(output)
        self._snapshots["outputs"] = Snapshot(named, trusted=self._solution is None)
        return {
            **self.publish("outputs"),
            "ms": ms,
            "leftover_ms": leftover_ms,
            "launch_error": launch_error or stopwatch.launch_error(),
            "pins_cache": stopwatch.pins_cache(),
            "breaches": poison.breaches() if poison else [],
        }

    def _rehearse(self, rehearsals: list[Invocation]) -> None:
        """A process that has just woken launches kernels two or three times more slowly than one at work."""
        for rehearsal in rehearsals:
            self._stopwatch.run(rehearsal.forward)
        self._stopwatch.drain()
        staged = self._buffers["staging"]
        for place in rehearsals[0].call.placements:
            self._buffers["inputs"].copy_in(
                place.offset, staged.address + place.offset, place.end - place.offset
            )

    def repeat(self, call: Call, seconds: float, least_calls: int, most_seconds: float) -> None:
        self._snapshots.clear()
        invocation = Invocation(self._models[call.instance], call, self._inputs(call.placements))
        started, calls = time.monotonic(), 0
        with invocation.settings():
            while time.monotonic() - started < (most_seconds if calls < least_calls else seconds):
                self._stopwatch.run(invocation.forward)
                calls += 1
        self._stopwatch.drain()

    def publish(self, name: str) -> dict[str, Any]:
        snapshot = self._snapshots[name]
        fitted = snapshot.copy_to(self._buffers.get(name))
        self._stopwatch.drain()
        return {"entries": snapshot.entries, "size": snapshot.size, "fitted": fitted}

    def settle(self, seconds: float) -> dict[str, Any]:
        """Whether the last outputs change after their call, and whether the model holds on to them."""
        for thread in threading.enumerate()[1:2]:
            with contextlib.suppress(RuntimeError):
                thread.join(seconds)
        self._stopwatch.drain()
        if not (snapshot := self._snapshots.pop("outputs", None)):
            return {"changed": False, "retained": False}
        changed = snapshot.changed_since(self._buffers["outputs"])
        storages = [StorageWeakRef(storage) for storage in snapshot.storages()]
        del snapshot
        return {"changed": changed, "retained": not all(storage.expired() for storage in storages)}

    def checkpoint(self, instance: str) -> None:
        self._checkpoints.pop(instance, None)
        self._checkpoints[instance] = copy_of(self._models[instance], share_parameters=True)

    def roll_back(self, instance: str) -> None:
        self._models[instance] = copy_of(self._checkpoints[instance], share_parameters=True)

    def shadow(self, call: Call, shadow: Shadow) -> dict[str, Any]:
        self._snapshots.clear()
        twin, tensors = shadow_of(self._checkpoints[call.instance], self._inputs(call.placements), shadow)
        invocation = Invocation(twin, call, tensors)
        loading.seed_everything(call.seed, self._device)
        counter = tracing.FlopCounter() if shadow.count_flops else None
        usual_dtype, before = torch.get_default_dtype(), loading.random_state(self._device)
        torch.set_default_dtype(torch.float64 if shadow.float64 else usual_dtype)
        try:
            with invocation.settings(), counter or contextlib.nullcontext():
                self._snapshots["shadow"] = Snapshot(invocation.observed(invocation.forward()), trusted=True)
        finally:
            torch.set_default_dtype(usual_dtype)
        drew = loading.random_state(self._device) != before
        return {
            **self.publish("shadow"),
            "drew_random": drew,
            "flops": counter and counter.total,
            "uses_cudnn": counter and counter.saw_cudnn_layer,
        }

    def start_profiler(self) -> None:
        if self._device.type == "cuda":
            tracing.kernels_of(lambda: None)

    def trace(self, call: Call) -> dict[str, Any]:
        self._snapshots.clear()
        invocation = Invocation(self._models[call.instance], call, self._inputs(call.placements))
        with invocation.settings():
            if self._device.type == "cuda":
                return tracing.trace_cuda(invocation.forward, self._stopwatch.flush)
            return tracing.trace_cpu(invocation.forward, self._extensions.loaded.values())

    def sanitize(self, program: str, tool: str, run: WatchedRun) -> dict[str, Any]:
        return sanitized.run_under(program, tool, run, self._builds, self._folder)

    def reserved(self) -> dict[str, Any]:
        return {"bytes": torch.cuda.memory_reserved()}

    def release(self) -> None:
        self._snapshots.clear()
        torch.cuda.empty_cache()

    def drop_shadow(self) -> None:
        self._buffers.pop("shadow", None)
        self.release()

    def forget(self) -> None:
        """Ahead of another judgement, which has seeds of its own."""
        for held in (self._models, self._checkpoints, self._modules):
            held.clear()
        self.release()


def _stall_side_streams() -> None:
    for stream in [torch.cuda.Stream() for _ in range(_POOLED_STREAMS)]:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(_STALL)
