"""Shows a result's timings on a terminal."""

import math
from collections.abc import Callable, Iterator, Sequence

from rich.table import Table
from rich.text import Text

from harness.report.cells import duration, plain, table
from harness.report.text import counted
from harness.results.schema import DeviceTiming, Rival, SideTiming, Timing
from harness.results.scores import geometric_mean, share_of_limit

_VERDICT_STYLES = {"faster": "bold green", "tie": "bold", "slower": "bold yellow"}
_PLOT_COLUMNS = 48
_ON_DEVICE = " on the GPU"


def _label(baseline: str) -> str:
    return "torch.compile" if baseline == "compile" else baseline


def headline(timing: Timing, is_alone: bool) -> Text:
    lines = []
    baselines: dict[str, Timing | Rival] = {"the reference": timing, **timing.against}
    for name, each in baselines.items():
        both = [_speedup_line(_label(name), each, is_noisy=bool(getattr(each, "noise", None)))]
        both += [_speedup_line(_label(name) + _ON_DEVICE, each.device)] if each.device else []
        lines += both[::-1] if timing.clock == "device" else both
    rounds = counted(len(timing.solution.samples_ms), "round")
    which = "Forward pass only" if is_alone else f"Forward pass of {timing.case}"
    return Text("\n").join(lines) + plain(f" {which}, {rounds} in {timing.mode} mode.")


def _speedup_line(baseline: str, timing: Timing | Rival | DeviceTiming, is_noisy: bool = False) -> Text:
    style, interval = _VERDICT_STYLES[timing.verdict], _interval(timing)
    if timing.verdict == "tie":
        words = plain(f"Too {'noisy' if is_noisy else 'close'} to tell from {baseline}:", style)
        return Text.assemble(words, f" {interval}.")
    words = plain(f"{timing.verdict.capitalize()} than {baseline}: {timing.speedup:.2f}x", style)
    return Text.assemble(words, f" ({interval}).")


def _interval(timing: Timing | Rival | DeviceTiming) -> str:
    return f"{timing.interval[0]:.2f}x to {timing.interval[1]:.2f}x"


def sides_table(timing: Timing) -> Table:
    sides = {
        "reference": timing.reference,
        **{_label(name): rival.reference for name, rival in timing.against.items()},
        "solution": timing.solution,
    }
    columns: dict[str, Callable[[SideTiming], str]] = {
        "median": lambda side: duration(side.median_ms),
        "in kernels": lambda side: duration(side.device_ms),
        "GB/s": lambda side: _rate(side.bandwidth_gb_s, timing.ceiling_bandwidth_gb_s),
        "TFLOP/s": lambda side: _rate(side.tflop_s, timing.ceiling_tflop_s),
        "peak memory": lambda side: (
            "" if side.peak_memory_bytes is None else f"{side.peak_memory_bytes / 1e6:.1f} MB"
        ),
    }
    shown = {header: cell for header, cell in columns.items() if cell(timing.solution)}
    return table(
        ("", *shown), ((name, *(cell(side) for cell in shown.values())) for name, side in sides.items()), 1
    )


def _rate(value: float | None, ceiling: float | None) -> str:
    if value is None:
        return ""
    share = ceiling and share_of_limit(value / ceiling)
    return f"{value:.{0 if value >= 100 else 2}f}" + (f" ({share:.0%})" if share else "")


def of_workloads(timings: Sequence[Timing]) -> Iterator[Table | Text]:
    """Yield a table of every case and phase, and for each phase with several cases a mean and a plot."""
    columns: dict[str, Callable[[Timing], object]] = {
        "case": lambda each: each.case,
        "pass": lambda each: each.phase,
        "reference": lambda each: duration(each.reference.median_ms),
        "solution": lambda each: duration(each.solution.median_ms),
        "speedup": _speedup_cell,
        "interval": _interval,
        _ON_DEVICE.strip(): lambda each: _speedup_cell(each.device),
        "solution's forward call": lambda each: duration(each.solution.forward_ms),
    }
    cells = {header: [cell(each) for each in timings] for header, cell in columns.items()}
    for name in timings[0].against:
        cells[f"over {_label(name)}"] = [_speedup_cell(each.against.get(name)) for each in timings]
    shown = {header: column for header, column in cells.items() if any(column)}
    yield table(list(shown), zip(*shown.values(), strict=True), 2)
    for phase in ("forward", "backward"):
        if len(cases := [each for each in timings if each.phase == phase]) > 1:
            mean = geometric_mean(each.headline.speedup for each in cases)
            yield Text(f"The geometric mean of the {len(cases)} {phase} passes is {mean:.2f}x.", "bold")
            yield _plot(cases)


def _speedup_cell(timing: Timing | Rival | DeviceTiming | None) -> Text:
    if timing is None:
        return Text()
    word = "too noisy" if getattr(timing, "noise", None) else timing.verdict
    return Text(f"{timing.speedup:.2f}x {word}", _VERDICT_STYLES[timing.verdict])


def _plot(timings: Sequence[Timing]) -> Table:
    """Plot both sides' times on a log scale, with a row for each case in order of size."""
    times = [side.median_ms for each in timings for side in (each.headline.reference, each.headline.solution)]
    low, high = min(times), max(times)

    def column(side: SideTiming) -> int:
        return round(math.log(side.median_ms / low) / (math.log(high / low) or 1) * (_PLOT_COLUMNS - 1))

    def row(timing: Timing) -> tuple[object, ...]:
        shown = timing.headline
        reference, solution = column(shown.reference), column(shown.solution)
        marks = [
            "-" if min(reference, solution) < at < max(reference, solution) else " "
            for at in range(_PLOT_COLUMNS)
        ]
        marks[reference], marks[solution] = "R", "S" if solution != reference else "="
        size = f"{(timing.input_bytes or 0) / 1e6:.3g} MB"
        return timing.case, size, Text(f"|{''.join(marks)}|", _VERDICT_STYLES[shown.verdict])

    axis = duration(low) + duration(high).rjust(_PLOT_COLUMNS + 2 - len(duration(low)))
    rows = map(row, sorted(timings, key=lambda each: each.input_bytes or 0))
    return table(("R: reference, S: solution", "inputs", axis), rows)
