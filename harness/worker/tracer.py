"""Watches what a call of a worker's model runs."""

from harness.results.schema import LaunchSize
from harness.targets.base import Trace
from harness.worker import protocol
from harness.worker.arrangements import operator_faults
from harness.worker.autotuning import ForcedConfig
from harness.worker.call import Call, PlacedCall
from harness.worker.construction import named_tensors
from harness.worker.context import Context
from harness.worker.dependence import DependenceTracker
from harness.worker.invocation import Invocation
from harness.worker.models import Models
from harness.worker.snapshot import shapes_of


class Tracer:
    def __init__(self, context: Context, models: Models) -> None:
        self._context, self._models, self._target = context, models, context.target

    def _invocation(self, placed: PlacedCall) -> Invocation:
        self._context.snapshots.clear()
        return self._models.invocation(placed)

    def sample_blocks(self, request: protocol.SampleBlocks) -> dict[str, tuple[int, ...]]:
        loaded = self._models.loaded(request.constants)
        with self._target.sampling_blocks():
            invocation = loaded.invocation(Call("", request.training), self._target, self._context.precision)
            with invocation.settings(), ForcedConfig(request.config).active():
                shapes = shapes_of(invocation.forward())
        if error := self._context.stopwatch.launch_error():
            raise RuntimeError(error)
        return shapes

    def measure_clock_overhead(self, request: protocol.MeasureClockOverhead) -> float:
        return self._target.measure_clock_overhead_ms(self._context.stopwatch)

    def start_profiler(self, request: protocol.StartProfiler) -> None:
        self._target.start_profiler()

    def trace_call(self, request: protocol.TraceCall) -> Trace:
        invocation = self._invocation(request.call)
        with invocation.settings(), self._context.allocations.unpoisoned():
            return self._target.trace(
                invocation.forward, self._context.stopwatch, self._context.extensions.modules()
            )

    def measure_launches(self, request: protocol.MeasureLaunches) -> list[LaunchSize]:
        invocation = self._invocation(request.call)
        with invocation.settings():
            return self._target.launch_sizes(invocation.forward)

    def track_dependence(self, request: protocol.TrackDependence) -> protocol.Dependence:
        invocation = self._invocation(request.call)
        weights = named_tensors(invocation.model).values()
        tracker = DependenceTracker([*invocation.originals, *weights], request.shifts_constants)
        with invocation.settings(), tracker:
            output = invocation.forward()
        self._context.stopwatch.drain()
        return tracker.dependence(invocation.observe(output))

    def check_operators(self, request: protocol.CheckOperators) -> dict[str, str | None]:
        invocation = self._invocation(request.call)
        with invocation.settings(), ForcedConfig(request.call.call.traps.config).active():
            return operator_faults(invocation.forward)
