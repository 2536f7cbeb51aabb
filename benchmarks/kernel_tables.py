"""The shipped solutions' results, as one Markdown table for each device."""

from collections import defaultdict
from collections.abc import Iterable

from harness.report.text import markdown_cell, markdown_table
from harness.results.schema import Result, Timing
from harness.results.scores import geometric_mean
from harness.spec.catalog import SHIPPED_AUTHOR

# By problem, then by author.
Timings = dict[str, dict[str, Timing]]


def tables(results: Iterable[Result]) -> str:
    devices: dict[tuple[bool, str], Timings] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        if result.device and result.problem and result.author and result.timing:
            cores = result.device.get("cores")
            title = result.device["name"] + f", {cores} cores" * bool(cores)
            place = result.device["type"] == "cpu", f"{title}, torch {result.versions['torch']}"
            devices[place][result.problem.name][result.author] = result.timing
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


def _on_gpu(timings: Timings) -> str:
    rows, over_better = [], []
    for problem, by_author in sorted(timings.items()):
        if not (ours := by_author.get(SHIPPED_AUTHOR)):
            continue
        compiled, triton = ours.against.get("compile"), by_author.get("triton")
        over_better.append(min(ours.speedup, compiled.speedup) if compiled else ours.speedup)
        times = [
            ours.reference.median_ms,
            compiled.reference.median_ms if compiled else None,
            triton.solution.median_ms if triton else None,
            ours.solution.median_ms,
            _at_ceiling(ours.bytes_moved, ours.ceiling_bandwidth_gb_s, 1e6),
            _at_ceiling(ours.flops, ours.ceiling_tflop_s, 1e9),
        ]
        ratios = f"{ours.ceiling_shares[0]:.0%}", f"{ours.speedup:.2f}x", f"{over_better[-1]:.2f}x"
        rows.append([problem, *map(_microseconds, times), *ratios])
    headers = ["Problem", "Eager", "torch.compile", "Triton", "CUDA", "Bytes floor", "Products floor"]
    headers += ["Bandwidth", "Over eager", "Over the better"]
    mean = geometric_mean(over_better)
    ending = (
        f"\nThe geometric mean over the better of eager and `torch.compile` is {mean:.2f}x.\n" if mean else ""
    )
    return markdown_table(headers, rows) + ending


def _on_cpu(timings: Timings) -> str:
    rows = [
        [
            problem,
            *(_microseconds(side.median_ms) for side in (ours.reference, ours.solution)),
            f"{ours.speedup:.2f}x",
        ]
        for problem, by_author in sorted(timings.items())
        for ours in by_author.values()
    ]
    return markdown_table(["Problem", "Eager", "C++", "Over eager"], rows)
