"""Fills in a result's `timings`, and traces both sides."""

import dataclasses
from collections.abc import Sequence

from harness.build.diagnostics import demangled
from harness.clients.model import ModelClient
from harness.results.codes import Code
from harness.results.schema import DeviceTiming, Rival, SideTiming, Timing
from harness.targets.base import Trace
from harness.timing import noise, statistics
from harness.timing.sampling import REFERENCE, SOLUTION, Sampler
from harness.timing.statistics import Sample
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.call import Timed
from harness.worker.protocol import StartProfiler, TraceCall

# A call is the host's if the GPU works for less than this share of it.
_MOSTLY_HOST = 0.5
# The GPU's clock has missed work if it shows less than this share of the busiest stream's kernels.
_SEEN_SHARE = 0.9
_CLOCKS_DIFFER_MS = 0.002
# No kernel is this short. It keeps the ratio finite for a call that launches none.
_MIN_DEVICE_MS = 5e-4


def measure(pair: ModelPair, sampler: Sampler) -> None:
    """Time the sampler's workload, and add that to the result."""
    load = noise.HostLoad([client.worker.child.pid for client in sampler.clients])
    calls, on_device = sampler.sample()
    solution, workload, policy = (
        _side_timing(calls.pop(SOLUTION)),
        sampler.instance.workload,
        pair.policy.timing,
    )
    against = {name: _compare(_side_timing(samples), solution) for name, samples in calls.items()}
    for name in against.keys() & on_device.keys():
        against[name].device = _by_device(_side_timing(on_device[name]), _side_timing(on_device[SOLUTION]))
    main = against.pop(REFERENCE)
    timing = Timing(
        main.speedup,
        main.interval,
        main.verdict,
        main.reference,
        solution,
        pair.problem.mode_under(pair.policy),
        against,
    )
    timing.case, timing.phase, timing.input_bytes = workload.case, workload.phase, sampler.input_bytes
    timing.device, timing.clock = main.device, policy.clock
    timing.noise = noise.cause(timing, load.other_cores())
    pair.result.timings.append(timing)
    if workload == pair.job.workloads[0]:
        pair.result.timing = timing


def _side_timing(samples: Sequence[Sample]) -> SideTiming:
    times, forward = [round(sample.ms, 6) for sample in samples], [sample.forward_ms for sample in samples]
    return SideTiming(
        statistics.median(times), times, None, forward_ms=statistics.median(forward) if any(forward) else None
    )


def _compare(baseline: SideTiming, solution: SideTiming) -> Rival:
    host_share = statistics.largest_host_share(
        (side.median_ms, side.device_ms or 0) for side in (baseline, solution)
    )
    speedup = statistics.speedup(baseline.samples_ms, solution.samples_ms, host_share)
    return Rival(speedup.ratio, speedup.interval, speedup.verdict, baseline)


def _by_device(baseline: SideTiming, solution: SideTiming) -> DeviceTiming:
    speedup = statistics.device_speedup(baseline.samples_ms, solution.samples_ms)
    return DeviceTiming(speedup.ratio, speedup.interval, speedup.verdict, baseline, solution)


def subtract_clock_overhead(pair: ModelPair) -> None:
    """Correct the times by the device's clock. It can slow the reference, so it must follow all timings."""

    def corrected(side: SideTiming) -> SideTiming:
        times = [round(max(ms - overhead_ms, _MIN_DEVICE_MS), 6) for ms in side.samples_ms]
        return dataclasses.replace(side, median_ms=statistics.median(times), samples_ms=times)

    overhead_ms = pair.reference.session.clock_overhead_ms() if pair.target.has_own_clock else 0
    for timing in pair.result.timings:
        comparisons: list[Timing | Rival] = [timing, *timing.against.values()]
        for each in comparisons:
            if each.device:
                each.device = _by_device(corrected(each.device.reference), corrected(each.device.solution))


def _start_profilers(pair: ModelPair) -> None:
    """Start both sides' profilers at the same time, because that is slow."""
    if not pair.reference.session.trace:
        pair.reference.session.start_profiler()
    pair.solution.worker.post(StartProfiler())
    pair.reference.client.worker.wait()
    pair.solution.worker.wait()


def trace(pair: ModelPair, instance: Instance) -> None:
    """Set `pair.traces`. The reference is traced only once in its session."""
    _start_profilers(pair)
    call, inputs, session = (
        pair.new_call(instance, timed=Timed()),
        pair.draw(instance),
        pair.reference.session,
    )

    def trace_of(client: ModelClient) -> Trace:
        if pair.memory.is_tight():
            pair.memory.release()
        return client.worker.ask(TraceCall(client.prepare(call, inputs)))

    session.trace = session.trace or trace_of(session.client)
    solution = trace_of(pair.solution)
    pair.traces = session.trace, _with_demangled_names(solution)
    instance.is_out_of_step = True


def _with_demangled_names(trace: Trace) -> Trace:
    """Some tracers know a kernel only by its symbol."""
    if not any(each.name.startswith("_Z") for each in trace.kernels):
        return trace
    names = demangled([each.name for each in trace.kernels])
    kernels = [dataclasses.replace(each, name=name) for each, name in zip(trace.kernels, names, strict=True)]
    return dataclasses.replace(trace, kernels=kernels)


def add_traces(pair: ModelPair, timing: Timing) -> None:
    """Add what the traces show to the main timing, and hold its device time against them."""
    for side, traced in zip((timing.reference, timing.solution), pair.traces, strict=True):
        side.peak_memory_bytes, side.device_ms = traced.peak_bytes, traced.device_ms
    # The interval can be narrower now that the kernels' share of a call is known.
    narrowed = _compare(timing.reference, timing.solution)
    timing.interval, timing.verdict = narrowed.interval, narrowed.verdict
    timing.noise = timing.noise if noise.is_doubtful(timing) else None
    if timing.device and _escapes_head_start(timing.device, *pair.traces):
        for each in pair.result.timings:
            each.device = None
            for rival in each.against.values():
                rival.device = None
        message = "The solution uses a stream that doesn't wait for the default one, so it has no GPU time."
        pair.result.report(Code.NO_DEVICE_TIME, message)
    if timing.device and (ms := timing.device.solution.median_ms) < _MOSTLY_HOST * timing.solution.median_ms:
        message = (
            f"The GPU works for {ms * 1e3:.1f} us of the solution's {timing.solution.median_ms * 1e3:.1f} us."
            " The rest is the host's time, in Python and in launching kernels."
        )
        pair.result.report(Code.HOST_BOUND, message)


def _escapes_head_start(device: DeviceTiming, reference: Trace, solution: Trace) -> bool:
    """Return whether work on a side stream ran before the clock started."""
    default = {launch.stream for launch in reference.kernels[:1]}
    streams = {launch.stream for launch in solution.kernels}
    busiest = max(
        (sum(each.ms for each in solution.kernels if each.stream == one) for one in streams), default=0
    )
    return bool(streams - default) and device.solution.median_ms < _SEEN_SHARE * busiest - _CLOCKS_DIFFER_MS
