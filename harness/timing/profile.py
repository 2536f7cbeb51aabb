"""Sums up where each side's time goes, and says what bounds the solution."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from harness.results.codes import Code
from harness.results.schema import KernelAnalysis, KernelTime, Launch, LaunchSize, Profile, Timing
from harness.targets.base import Trace
from harness.timing.advice import advise
from harness.timing.counters import NoCountersError, read_counters
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance
from harness.worker.call import Timed
from harness.worker.protocol import MeasureLaunches

# Kernels that reach this share of a ceiling are bound by it. A call this idle is bound by the host.
_NEAR_CEILING, _MOSTLY_HOST = 0.6, 0.5
_MAX_LAUNCHES = 5000
# A kernel is analysed if it is among this many, and takes this share of the time of the first.
_MAX_ANALYSED, _ANALYSED_SHARE = 5, 0.1


def profile_of(reference: Trace, solution: Trace, timing: Timing | None) -> Profile:
    bound, advice = _bound(timing, len(solution.timeline))
    launches = {
        name: trace.timeline[:_MAX_LAUNCHES]
        for name, trace in (("reference", reference), ("solution", solution))
    }
    return Profile(_totals(reference.timeline), _totals(solution.timeline), bound, advice, launches)


def analyse(pair: ModelPair, instance: Instance) -> list[KernelAnalysis]:
    """Return the occupancy and the counters of the kernels that take most of the solution's time."""
    call, instance.is_out_of_step = pair.new_call(instance, timed=Timed()), True
    launches = pair.solution.worker.ask(MeasureLaunches(pair.solution.prepare(call, pair.draw(instance))))
    totals, longest = _totals(launches), {each.name: each for each in sorted(launches, key=attrgetter("ms"))}
    chosen = [
        longest[kernel.name]
        for kernel in totals[:_MAX_ANALYSED]
        if kernel.ms >= _ANALYSED_SHARE * totals[0].ms
    ]
    analyses = [KernelAnalysis(launch, *pair.target.occupancy(launch)) for launch in chosen]
    try:
        measured = read_counters(pair, launches, chosen) if chosen else []
        for analysis, counters in zip(analyses, measured, strict=True):
            analysis.counters = counters
    except NoCountersError as error:
        pair.result.report(Code.NO_COUNTERS, f"Occupancy comes from each launch's sizes alone. {error}")
    own = pair.target.own_kernels(*pair.traces, pair.job.solution, pair.result) or []
    for analysis in analyses:
        analysis.advice = advise(analysis, is_own=any(each.name == analysis.launch.name for each in own))
    return analyses


def _totals(launches: Sequence[Launch | LaunchSize]) -> list[KernelTime]:
    times = defaultdict(list)
    for launch in launches:
        times[launch.name].append(launch.ms)
    return sorted(
        (KernelTime(name, sum(each), len(each)) for name, each in times.items()),
        key=lambda kernel: -kernel.ms,
    )


def _bound(timing: Timing | None, launches: int) -> tuple[str | None, str]:
    if timing is None:
        return None, "Nothing was timed, so what bounds the solution isn't known."
    side = timing.solution
    if side.device_ms is not None and (idle := 1 - side.device_ms / side.median_ms) > _MOSTLY_HOST:
        return (
            "launch",
            (
                f"The GPU is idle for {idle:.0%} of a call, around {launches} launches. Launch fewer kernels,"
                " and do less on the host."
            ),
        )
    memory, compute = timing.ceiling_shares
    shares = f"{memory:.0%} of the copy bandwidth" + (
        f" and {compute:.0%} of the matrix product's rate" if compute else ""
    )
    if max(memory, compute) < _NEAR_CEILING:
        return (
            "neither",
            (
                f"The kernels reach {shares}. Look for data that is moved more than once, uncoalesced access,"
                " low occupancy or costly arithmetic."
            ),
        )
    if memory >= compute:
        return "memory", f"The kernels reach {shares}, moving each byte once. Little is left to gain."
    return "compute", f"The kernels reach {shares}. Only fewer or cheaper operations would help."
