"""The shipped solutions' results, as one Markdown table for each device."""

from collections import defaultdict
from collections.abc import Iterable

from harness.report.text import markdown_cell, markdown_table
from harness.results.schema import Result, Rival, Timing
from harness.results.scores import geometric_mean, share_of_limit
from harness.spec.catalog import SHIPPED_AUTHOR

# By problem, then by author. The first of each list is the main forward pass.
Timings = dict[str, dict[str, list[Timing]]]


def tables(results: Iterable[Result]) -> str:
    devices: dict[tuple[bool, str], Timings] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        if result.device and result.problem and result.author and result.timing:
            cores = result.device.get("cores")
            title = result.device["name"] + f", {cores} cores" * bool(cores)
            place = result.device["type"] == "cpu", f"{title}, torch {result.versions['torch']}"
            devices[place][result.problem.name][result.author] = result.timings or [result.timing]
    return (
        "".join(
            f"\n### {markdown_cell(title)}\n\n{(_on_cpu if is_cpu else _on_gpu)(timings)}"
            for (is_cpu, title), timings in sorted(devices.items())
        )
        + "\n"
    )


def _microseconds(ms: float | None) -> str:
    return "" if not ms else f"{ms * 1e3:,.0f}" if ms >= 0.1 else f"{ms * 1e3:#.3g}"


def _at_ceiling(amount: int | None, per_ms: float | None, unit: float) -> float | None:
    return amount / per_ms / unit if amount and per_ms else None


def _by_clock(timing: Timing) -> list[str]:
    """Return eager's, torch.compile's and the solution's times, and the speedup, by each clock in turn."""
    compiled = timing.against.get("compile")
    cells = []
    for eager, other in ((timing, compiled), (timing.device, compiled and compiled.device)):
        cells += [_microseconds(each.reference.median_ms) if each else "" for each in (eager, other)]
        cells.append(_microseconds(eager.solution.median_ms) if eager else "")
        cells.append(f"{min(each.speedup for each in (eager, other) if each):.2f}x" if eager else "")
    return cells


def _on_gpu(timings: Timings) -> str:
    rows, floors, by_call, by_device = [], [], [], []
    for problem, by_author in sorted(timings.items()):
        if SHIPPED_AUTHOR not in by_author:
            continue
        ours, triton = by_author[SHIPPED_AUTHOR][0], by_author.get("triton")
        rivals: list[Timing | Rival] = [ours, *ours.against.values()]
        by_call.append(min(each.speedup for each in rivals))
        if on_device := [each.device.speedup for each in rivals if each.device]:
            by_device.append(min(on_device))
        rows += [
            [problem + ", backward" * (each.phase == "backward"), *_by_clock(each)]
            for each in by_author[SHIPPED_AUTHOR]
        ]
        times = [
            triton[0].solution.median_ms if triton else None,
            ours.solution.median_ms,
            _at_ceiling(ours.bytes_moved, ours.ceiling_bandwidth_gb_s, 1e6),
            _at_ceiling(ours.flops, ours.ceiling_tflop_s, 1e9),
        ]
        share = share_of_limit(ours.ceiling_shares[0])
        floors.append(
            [problem, *map(_microseconds, times), f"{share:.0%}" if share else "", f"{ours.speedup:.2f}x"]
        )
    sides = ["Eager", "torch.compile", "CUDA", "Over the better"]
    means = [
        f"{mean:.2f}x {clock}"
        for clock, speedups in (("on the GPU", by_device), ("for the whole call", by_call))
        if (mean := geometric_mean(speedups))
    ]
    ending = (
        "\nThe forward calls' geometric mean over the better of eager and `torch.compile` is"
        f" {', and '.join(means)}.\n"
        if means
        else ""
    )
    return (
        markdown_table(["Problem", *sides, *(f"{each}, GPU" for each in sides)], rows)
        + f"{ending}\n"
        + markdown_table(
            ["Problem", "Triton", "CUDA", "Bytes floor", "Products floor", "Bandwidth", "Over eager"], floors
        )
    )


def _on_cpu(timings: Timings) -> str:
    rows = [
        [
            problem,
            *(_microseconds(side.median_ms) for side in (ours.reference, ours.solution)),
            f"{ours.speedup:.2f}x",
        ]
        for problem, by_author in sorted(timings.items())
        for ours, *_ in by_author.values()
    ]
    return markdown_table(["Problem", "Eager", "C++", "Over eager"], rows)
