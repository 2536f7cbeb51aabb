"""Whether the solution's own kernels really run in the timed mode, and on which streams."""

import math
import re
from dataclasses import dataclass

from harness.checks.bench import Bench, Instance
from harness.checks.trials import check_settled, require
from harness.result import CustomKernels, Stop
from harness.solution import Solution
from harness.worker.protocol import Call
from harness.worker.side import Side


@dataclass(frozen=True)
class Trace:
    # Each kernel's name, milliseconds and stream.
    kernels: list[tuple[str, float, int]]
    total_ms: float
    peak_bytes: int
    # Each launch's name, start, milliseconds and stream. On a CPU, operators are among them.
    timeline: list[tuple[str, float, float, int]]


def trace_both(bench: Bench, instance: Instance, known: Trace | None) -> tuple[Trace, Trace]:
    """`known` is the reference's, from an earlier judgement."""
    sides = [bench.solution] if known else [bench.reference, bench.solution]
    # Starting a profiler is slow and runs no kernel, so both do it at once.
    for side in sides:
        side.worker.post("start_profiler")
    for side in sides:
        side.worker.collect()
    bench.hush()
    call, inputs = bench.new_call(instance, timed=True), bench.draw(instance)
    traces = []
    for side in sides:
        if bench.is_crowded():
            bench.make_room()
        traces.append(_trace(side, side.prepare(call, inputs)))
    return known or traces[0], traces[-1]


def _trace(side: Side, call: Call) -> Trace:
    reply = side.worker.ask("trace", call=call)
    with side.worker.reading():
        kernels, timeline = (
            [(str(name), _time(start), _time(ms), int(stream)) for name, start, ms, stream in launches]
            for launches in (reply["kernels"], reply.get("timeline", reply["kernels"]))
        )
        total_ms = _time(reply.get("total_ms") or sum(ms for _, _, ms, _ in kernels))
        return Trace(
            [(name, ms, stream) for name, _, ms, stream in kernels],
            total_ms,
            int(reply["peak_bytes"]),
            timeline,
        )


def _time(value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError("a time is not a number")
    return float(value)


def check_custom_kernels(bench: Bench, solution: Solution, ours: Trace, theirs: Trace) -> None:
    if bench.device.type == "cuda" and not ours.kernels and not theirs.kernels:
        bench.result.custom_kernels = CustomKernels(None, None, [])
        bench.result.add(
            "not_profiled",
            "note",
            "The profiler saw no kernel on either side, so it isn't known whose kernels ran.",
        )
        return
    built = {_base_name(kernel.name) for kernel in bench.result.build.kernels}
    # Triton and NVRTC name a kernel by its bare function name.
    defined = set(re.findall(r"\b(?:def|void)\s+(\w+)", "\n".join(solution.files.values())))
    own = [
        (name, ms)
        for name, ms, _ in theirs.kernels
        if bench.device.type == "cpu" or _base_name(name) in built or name in defined
    ]
    share = min(1.0, sum(ms for _, ms in own) / theirs.total_ms) if theirs.total_ms > 0 else 0.0
    bench.result.custom_kernels = CustomKernels(
        bool(own), share, list(dict.fromkeys(name[:200] for name, _ in own))[:50]
    )
    if own:
        return
    message = (
        f"No kernel of the solution's own ran in {bench.policy.timing.mode} mode, so any speedup is"
        " PyTorch's."
    )
    if bench.policy.require_custom_kernel:
        raise Stop("invalid", "no_custom_kernel", f"{message} This policy requires one.")
    bench.result.add("no_custom_kernel", "warning", message)


def _base_name(name: str) -> str:
    """Without return type, template arguments and parameters, which demanglers spell differently."""
    name = re.sub(r"\(anonymous namespace\)::|<unnamed>::|_GLOBAL__N_\w*::", "", name)
    return re.split(r"[<(]", name)[0].rpartition(" ")[2]


def check_streams(bench: Bench, instance: Instance, ours: Trace, theirs: Trace) -> None:
    """Work on a side stream that is too short to be caught running is caught by holding that stream up."""
    side_streams = {stream for *_, stream in theirs.kernels} - {stream for *_, stream in ours.kernels[:1]}
    if side_streams and bench.device.type == "cuda":
        require(bench, bench.trial(instance, stalled_streams=True))
        check_settled(bench)
