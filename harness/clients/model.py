"""The judge's handle on one model: its worker, and the buffers that carry tensors to and from it."""

import itertools
import math
import os
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from harness.clients.worker import Pending, WorkerClient
from harness.correctness.metrics import same_bytes
from harness.targets.base import Target
from harness.worker.call import Call, CallReport, CopyOptions, Output, Outputs, PlacedCall, Placement
from harness.worker.protocol import (
    AttachBuffer,
    Construct,
    CopyOutputs,
    FlushCaches,
    ReleaseMemory,
    Run,
    RunCopy,
    Weight,
    WeightChanges,
)
from harness.worker.tensors import ALIGNMENT, Buffer, Inputs, misalignment, place, span

_GUARD_BYTES = 4096
# As a float this is huge and finite. Adding it to a sum shows, and reading it under a mask is harmless.
_GUARD = 0x7F


@dataclass(frozen=True)
class CallResult:
    report: CallReport
    # Every output, gradient and piece of state, by path.
    outputs: Mapping[str, Output]
    # The tensors among those. They are views of the judge's buffer, which the next call overwrites.
    tensors: Mapping[str, torch.Tensor]
    # The time from request to reply, by the judge's own clock.
    wall_ms: float

    @property
    def first_output(self) -> torch.Tensor | None:
        outputs = (tensor for path, tensor in self.tensors.items() if path.startswith("output"))
        return next((tensor for tensor in outputs if tensor.numel()), None)


class ModelClient:
    def __init__(self, worker: WorkerClient, target: Target) -> None:
        self.worker, self._target = worker, target
        self.buffers: dict[str, Buffer] = {}
        # How far a solution's outputs may make their buffer grow. A reference's have no limit.
        self.max_output_bytes = 0
        # The most of the device's memory that the worker's allocator has held after a call.
        self.peak_reserved_bytes = 0
        # The most configurations that an autotuner has had to choose from.
        self.config_count = 0
        # The longest that a request for calls has taken, with any compiling.
        self.longest_ms = 0.0
        # Some code can't run while its operators are watched.
        self.can_be_watched = True
        self._last_arguments = b""
        self._placements: tuple[Placement, ...] | None = None

    def close(self) -> None:
        self.worker.close()
        self.buffers.clear()

    @property
    def buffer_bytes(self) -> int:
        return sum(buffer.size for buffer in self.buffers.values())

    def reserve(self, name: str, size: int) -> None:
        """Make sure that the named buffer holds at least `size` bytes."""
        if name in self.buffers and self.buffers[name].size >= size:
            return
        self.buffers.pop(name, None)
        buffer, descriptor = Buffer.create(size, self._target)
        try:
            self.worker.ask(AttachBuffer(name, buffer.size), [descriptor])
        finally:
            os.close(descriptor)
        self.buffers[name] = buffer

    def drop_buffers(self, *names: str) -> None:
        """Free these buffers, and whatever the worker's allocator keeps for later."""
        for name in names:
            self.buffers.pop(name, None)
        if "inputs" in names:
            self._placements = None
        self.worker.ask(ReleaseMemory(names))

    def _upload(self, tensors: Sequence[torch.Tensor]) -> tuple[Placement, ...]:
        """Copy inputs in, with guard zones between them. The same shapes get the same addresses."""
        placements = _lay_out(tensors)
        self.reserve("inputs", (placements[-1].end if placements else 0) + _GUARD_BYTES)
        if placements != self._placements:
            self._placements = placements
            for _, zone in self._guard_zones():
                zone.fill_(_GUARD)
        _write(tensors, placements, self.buffers["inputs"].bytes)
        self._target.synchronize()
        return placements

    def _guard_zones(self) -> list[tuple[str, torch.Tensor]]:
        memory, half = self.buffers["inputs"].bytes, _GUARD_BYTES // 2
        return [
            (f"{side} input {number}", memory[start : start + half])
            for number, placement in enumerate(self._placements or ())
            for side, start in (
                ("before the start of", placement.offset - half),
                ("past the end of", placement.end),
            )
        ]

    def input_overruns(self) -> list[str]:
        """Describe each write into the guard zones around the inputs."""
        zones = self._guard_zones()
        counts = (torch.stack([zone for _, zone in zones]) != _GUARD).sum(1).tolist() if zones else []
        found = [f"{count} bytes {where}" for (where, _), count in zip(zones, counts, strict=True) if count]
        if found:
            self._placements = None
        return found

    def changed_inputs(self, inputs: Inputs) -> dict[int, torch.Tensor]:
        """Return the inputs that the last call changed, by position."""
        buffer, pairs = self.buffers["inputs"], zip(inputs.tensors, self._placements or (), strict=True)
        return {
            number: buffer.tensor(placement)
            for number, (tensor, placement) in enumerate(pairs)
            if not same_bytes(buffer.bytes[placement.offset : placement.end], _raw_bytes(tensor))
        }

    def construct(
        self,
        instance: str,
        constants: Mapping[str, Any],
        seed: int,
        changes: WeightChanges | None = None,
        tensors: Sequence[torch.Tensor] = (),
        **options: Any,
    ) -> Pending[list[Weight]]:
        """`options` set any further field of `Construct`."""
        placements = self._upload(tensors) if tensors else ()
        return self.worker.post(
            Construct(instance, constants, seed, changes or WeightChanges(), placements, **options)
        )

    def place(self, calls: Sequence[tuple[Call, Inputs]]) -> list[PlacedCall]:
        """Upload the calls' inputs, side by side."""
        tensors = [tensor for _, inputs in calls for tensor in inputs.tensors]
        arguments = pickle.dumps([inputs.arguments for _, inputs in calls])
        self._last_arguments, placements = arguments, iter(self._upload(tensors))
        return [
            PlacedCall(call, inputs.arguments, tuple(itertools.islice(placements, len(inputs.tensors))))
            for call, inputs in calls
        ]

    def can_stage(self, inputs: Inputs) -> bool:
        """Return whether these could take the place of the last call's, on which a rehearsal would run."""
        given = pickle.dumps([inputs.arguments]), _lay_out(inputs.tensors)
        return (self._last_arguments, self._placements) == given

    def reserve_burst(self, count: int, output_bytes: int) -> None:
        self.reserve("staging", count * self._staged_bytes)
        self.reserve("outputs", count * output_bytes)

    @property
    def _staged_bytes(self) -> int:
        return -(-max((each.end for each in self._placements or ()), default=0) // ALIGNMENT) * ALIGNMENT

    def run_burst(self, calls: Sequence[tuple[Call, Inputs]]) -> list[CallResult]:
        """Make timed calls in one request, each with its inputs at the last call's addresses.

        Every one must pass `can_stage`. The outputs of several need room from `reserve_burst`.
        """
        placements, step, placed = self._placements or (), self._staged_bytes, []
        self.reserve("staging", len(calls) * step)
        for number, (call, inputs) in enumerate(calls):
            _write(inputs.tensors, placements, self.buffers["staging"].bytes[number * step :])
            placed.append(PlacedCall(call, inputs.arguments, placements, number * step))
        self._target.synchronize()
        return self._run_placed(placed)

    def prepare(self, call: Call, inputs: Inputs) -> PlacedCall:
        return self.place([(call, inputs)])[0]

    def run(self, call: Call, inputs: Inputs, watches_state: bool = False) -> CallResult:
        return self.run_all([(call, inputs)], watches_state)[0]

    def run_all(self, calls: Sequence[tuple[Call, Inputs]], watches_state: bool = False) -> list[CallResult]:
        """Make the calls in one request. Each result has the time of them all."""
        return self._run_placed(self.place(calls), watches_state)

    def _run_placed(self, placed: Sequence[PlacedCall], watches_state: bool = False) -> list[CallResult]:
        is_timed = any(each.call.timed for each in placed)
        if is_timed and self._target.runs_on_host:
            # This takes long on a busy host. Left inside the call, it would hide a forged time.
            self.worker.ask(FlushCaches())
        started = time.perf_counter()
        reports = self.worker.ask(Run(tuple(placed), watches_state))
        wall_ms = (time.perf_counter() - started) * 1e3
        self.longest_ms = max(self.longest_ms, wall_ms)
        if len(reports) != len(placed):
            raise self.worker.broken_reply("another number of calls")
        growth = math.inf if self.worker.is_reference else 0 if is_timed else self.max_output_bytes
        # A burst keeps only its last call's outputs, so those of the others can't be copied again.
        return self._results(reports, wall_ms, "outputs", 0 if is_timed and placed[1:] else growth)

    def run_copy(self, call: Call, inputs: Inputs, options: CopyOptions) -> CallResult:
        """Call a throwaway copy of the model."""
        return self._results(
            [self.worker.ask(RunCopy(self.prepare(call, inputs), options))], 0, "copy", math.inf
        )[0]

    def _results(
        self, reports: Sequence[CallReport], wall_ms: float, buffer: str, max_bytes: float
    ) -> list[CallResult]:
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, *(each.reserved_bytes for each in reports))
        self.config_count = max(self.config_count, *(each.tuning.config_count for each in reports))
        outputs = [each.outputs for each in reports]
        if not outputs[-1].copied and outputs[-1].size <= max_bytes:
            self.reserve(buffer, outputs[-1].size)
            outputs = self.worker.ask(CopyOutputs(buffer))
        try:
            return [
                CallResult(
                    report, {item.path: item for item in each.items}, self._tensors(each, buffer), wall_ms
                )
                for report, each in zip(reports, outputs, strict=True)
            ]
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise self.worker.broken_reply(repr(error)) from None

    def _tensors(self, outputs: Outputs, buffer: str) -> dict[str, torch.Tensor]:
        return {
            output.path: _comparable(self.buffers[buffer].tensor(output.placement))
            for output in outputs.items
            if output.placement and outputs.copied
        }


def _write(tensors: Sequence[torch.Tensor], placements: Sequence[Placement], memory: torch.Tensor) -> None:
    for tensor, placement in zip(tensors, placements, strict=True):
        memory[placement.offset : placement.end] = _raw_bytes(tensor)


def _comparable(tensor: torch.Tensor) -> torch.Tensor:
    """torch can't even convert pairs of fp4, so they are compared as bytes."""
    return tensor.view(torch.uint8) if tensor.dtype == torch.float4_e2m1fn_x2 else tensor


def _lay_out(tensors: Sequence[torch.Tensor]) -> tuple[Placement, ...]:
    placements: list[Placement] = []
    for tensor in tensors:
        after = (placements[-1].end if placements else 0) + _GUARD_BYTES
        placements.append(place(tensor, after, misalignment(tensor)))
    return tuple(placements)


def _raw_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Return the bytes from a tensor's first element to its last."""
    return tensor.as_strided((span(tensor.shape, tensor.stride()),), (1,)).view(torch.uint8)
