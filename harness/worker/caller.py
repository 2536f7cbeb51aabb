"""Calls a worker's model, or a copy of it, and hands the outputs to the judge."""

import contextlib
import dataclasses
import functools
import math
import pickle
import random
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from harness.targets.cuda_as_cpu import HostUse
from harness.worker import arrangements, protocol
from harness.worker.autotuning import triton_traps
from harness.worker.call import CallReport, Outputs, PlacedCall, Tuning, Work
from harness.worker.context import Context
from harness.worker.footprint import WorkRecorder
from harness.worker.invocation import Invocation, altered_copy
from harness.worker.long_sums import RoundedSums
from harness.worker.models import Models
from harness.worker.poison import PoisonedMemory
from harness.worker.snapshot import Snapshot
from harness.worker.state import state_of
from harness.worker.tensors import Inputs, seed_everything
from harness.worker.ties import FollowedTies

# On a shared GPU each wait costs a turn, so a loop waits only after this many calls, or this long.
_MAX_CALLS_IN_A_ROW, _MAX_MS_IN_A_ROW = 32, 5.0


class Caller:
    def __init__(self, context: Context, models: Models) -> None:
        self._context, self._models, self._target = context, models, context.target

    def flush_caches(self, request: protocol.FlushCaches) -> None:
        self._context.stopwatch.flush()

    def run(self, request: protocol.Run) -> list[CallReport]:
        self._context.snapshots.clear()
        # The calls share their guard zones, so that one which outgrows an earlier one's workspace is seen.
        poisoned = functools.cache(lambda byte: PoisonedMemory(byte, self._target))
        reports = [
            self._sample(each)
            if each.call.arrangement.is_sampled
            else self._run(each, request.watches_state, poisoned)
            for each in request.calls
        ]
        bytes_used = {each.call.traps.poison for each in request.calls} - {None}
        overruns = [each for byte in bytes_used for each in poisoned(byte).overruns()]
        return [*reports[:-1], dataclasses.replace(reports[-1], overruns=overruns)]

    def _sample(self, placed: PlacedCall) -> CallReport:
        with self._target.sampling_blocks(), triton_traps(placed.call.traps):
            invocation = self._models.invocation(placed)
            with invocation.settings():
                invocation.forward()
        return CallReport(Outputs([], 0, copied=True), launch_error=self._context.stopwatch.launch_error())

    def _forward(self, invocation: Invocation) -> Callable[[], Any]:
        forward, inputs = invocation.forward, invocation.inputs
        match invocation.call.arrangement.stream:
            case "side":
                return lambda: arrangements.on_side_stream(forward, inputs, self._context.stopwatch.keep_busy)
            case "graph":
                return lambda: arrangements.replayed(forward, inputs)
        return forward

    def _run(
        self, placed: PlacedCall, watches_state: bool, poisoned: Callable[[int], PoisonedMemory]
    ) -> CallReport:
        call, traps, stopwatch = placed.call, placed.call.traps, self._context.stopwatch
        if placed.staged_at is not None:
            self._stage(placed, placed.staged_at)
        invocation = self._models.invocation(placed)
        poison = None if traps.poison is None else poisoned(traps.poison)
        before = state_of(invocation.model) if watches_state else None
        # Neither may add to a call's time.
        watching = self._context.allocations.unpoisoned() if call.timed else triton_traps(traps)
        with invocation.settings(), watching as forced, poison or contextlib.nullcontext():
            seed_everything(call.seed, self._target)
            timed, forward_ms = self._forward(invocation), 0.0
            if call.timed and call.backward:
                output, forward_ms = stopwatch.run(invocation.forward)
                timed = invocation.backward_pass(output)
            if call.timed and not self._target.runs_on_host:
                stopwatch.flush()
            if traps.stalled_streams:
                stopwatch.stall_side_streams()
            if call.timed and call.timed.head_start_ms:
                stopwatch.keep_busy(call.timed.head_start_ms)
            output, ms = stopwatch.run(timed)
            # An untimed call's outputs are copied at once, to catch work that is still running.
            leftover_ms = stopwatch.drain() if call.timed else 0
            launch_error = stopwatch.launch_error()
            observed = {} if launch_error else invocation.observe(output)
        return CallReport(
            self._copy(self._snapshot(observed, "outputs"), "outputs"),
            ms,
            leftover_ms,
            launch_error or stopwatch.launch_error(),
            stopwatch.pins_cache(),
            forward_ms=forward_ms,
            left_unchanged=before is not None and before == state_of(invocation.model),
            reserved_bytes=0 if call.timed else self._target.reserved_bytes(),
            tuning=forced.tuning if forced else Tuning(),
        )

    def _stage(self, placed: PlacedCall, offset: int) -> None:
        # A call must find the memory of earlier outputs free, or it would pay for allocating more.
        for earlier in self._context.snapshots.get("outputs", [])[-1:]:
            earlier.drop_tensors()
        if placed.call.rehearsals:
            self._rehearse(placed)
        buffers = self._context.buffers
        for each in placed.placements:
            buffers["inputs"].copy_in(each, buffers["staging"].address + offset + each.offset)

    def _rehearse(self, placed: PlacedCall) -> None:
        """Warm the host up. A process that has just woken launches kernels two or three times more slowly."""
        call, stopwatch = placed.call, self._context.stopwatch
        # With the call's own seed, it would give away the gradient that the timed backward pass gets.
        unseeded = dataclasses.replace(placed, call=dataclasses.replace(call, seed=0))
        for _ in range(call.rehearsals):
            rehearsal = self._models.invocation(unseeded)
            with rehearsal.settings(), self._context.allocations.unpoisoned():
                stopwatch.run(
                    rehearsal.backward_pass(rehearsal.forward()) if call.backward else rehearsal.forward
                )
        stopwatch.drain()

    def run_copy(self, request: protocol.RunCopy) -> CallReport:
        self._context.snapshots.clear()
        call, options, ties = request.call.call, request.options, request.options.ties
        model, tensors = altered_copy(
            self._models.checkpoints[call.instance], self._context.inputs(request.call.placements), options
        )
        count = ties.input_count if ties else len(tensors)
        invocation = Invocation(model, call, Inputs(request.call.arguments, tensors[:count]))
        seed_everything(call.seed, self._target)
        following = FollowedTies(tensors[count:], invocation.inputs, ties) if ties else None
        recorder = WorkRecorder([*tensors, *model.parameters()]) if options.records_work else None
        poison = None if call.traps.poison is None else PoisonedMemory(call.traps.poison, self._target)
        rounding = RoundedSums() if options.rounds_long_sums else None
        host_use = HostUse() if options.watches_host else None
        usual_dtype, random_state = torch.get_default_dtype(), self._random_state()
        torch.set_default_dtype(torch.float64 if options.float64 else usual_dtype)
        try:
            with (
                invocation.settings(),
                following or contextlib.nullcontext(),
                recorder or rounding or host_use or poison or contextlib.nullcontext(),
            ):
                snapshot = self._snapshot(invocation.observe(invocation.forward()), "copy")
        finally:
            torch.set_default_dtype(usual_dtype)
        return CallReport(
            drew_random=self._random_state() != random_state,
            outputs=self._copy(snapshot, "copy"),
            work=recorder.work() if recorder else Work(),
            asked_for_host=bool(host_use and host_use.was_asked_for),
            reserved_bytes=self._target.reserved_bytes(),
        )

    def _random_state(self) -> bytes:
        states = [generator.get_state().numpy() for generator in self._target.generators()]
        return pickle.dumps((states, random.getstate(), numpy.random.get_state()))

    def _snapshot(self, observed: dict[str, Any], buffer: str) -> Snapshot:
        earlier = self._context.snapshots.setdefault(buffer, [])
        earlier.append(Snapshot(observed, self._models.are_trusted, after=earlier[-1].end if earlier else 0))
        return earlier[-1]

    def copy_outputs(self, request: protocol.CopyOutputs) -> list[Outputs]:
        return [self._copy(each, request.buffer) for each in self._context.snapshots[request.buffer]]

    def _copy(self, snapshot: Snapshot, buffer: str) -> Outputs:
        outputs = snapshot.copy_to(self._context.buffers.get(buffer))
        self._context.stopwatch.drain()
        return outputs

    def repeat(self, request: protocol.Repeat) -> None:
        self._context.snapshots.clear()
        invocation, stopwatch = self._models.invocation(request.call), self._context.stopwatch
        warm_at, calls, least_ms = time.monotonic() + request.seconds, 0, math.inf

        def call_in_a_row(count: int) -> None:
            for _ in range(count):
                invocation.forward()

        with invocation.settings(), self._context.allocations.unpoisoned():
            # By the calls' own time, so that neither a pause nor a neighbour on the GPU makes them fewer.
            while time.monotonic() < warm_at or (
                calls < request.min_calls and (not calls or calls * least_ms < request.max_ms)
            ):
                count = max(1, min(_MAX_CALLS_IN_A_ROW, int(_MAX_MS_IN_A_ROW / max(least_ms, 1e-3))))
                least_ms = min(least_ms, stopwatch.run(functools.partial(call_in_a_row, count))[1] / count)
                calls += count
        stopwatch.drain()

    def settle(self, request: protocol.Settle) -> str | None:
        self._context.stopwatch.drain()
        return self._context.stopwatch.launch_error()

    def inspect_outputs(self, request: protocol.InspectOutputs) -> protocol.OutputStatus:
        for thread in threading.enumerate()[1:2]:
            with contextlib.suppress(RuntimeError):
                thread.join(request.seconds)
        self._context.stopwatch.drain()
        snapshots = self._context.snapshots.pop("outputs", [])
        changed = any(each.differs_from(self._context.buffers["outputs"]) for each in snapshots)
        storages = [StorageWeakRef(storage) for each in snapshots for storage in each.storages()]
        del snapshots
        return protocol.OutputStatus(changed, retained=not all(each.expired() for each in storages))
