"""Shows a profile on a terminal, and formats it as a trace that Perfetto opens."""

import json

from rich.console import Console

from harness.report import terminal
from harness.results.schema import Profile

_SHOWN_KERNELS, _NAME_CHARS = 15, 80


def show_profile(out: Console, profile: Profile) -> None:
    for side, kernels in (("reference", profile.reference), ("solution", profile.solution)):
        total = sum(kernel.ms for kernel in kernels) or 1
        rows = [
            (
                kernel.name.removeprefix("void ")[:_NAME_CHARS],
                kernel.launches,
                terminal.duration(kernel.ms),
                f"{kernel.ms / total:.0%}",
            )
            for kernel in kernels[:_SHOWN_KERNELS]
        ]
        if rest := kernels[_SHOWN_KERNELS:]:
            ms = sum(kernel.ms for kernel in rest)
            rows.append(
                (
                    f"{len(rest)} more",
                    sum(kernel.launches for kernel in rest),
                    terminal.duration(ms),
                    f"{ms / total:.0%}",
                )
            )
        out.print(terminal.table((side, "launches", "time", "share"), rows, 1, folds_first=True), "")
    out.print(terminal.plain(f"bound: {profile.bound or 'unknown'}. {profile.advice}"))


def as_trace(profile: Profile) -> str:
    """Return Chrome's trace event format, with a process for each side, and a track for each stream."""
    events: list[dict[str, object]] = []
    for number, (side, launches) in enumerate(profile.timelines.items(), 1):
        events.append({"ph": "M", "name": "process_name", "pid": number, "args": {"name": side}})
        events += [
            {
                "ph": "X",
                "name": each.name,
                "pid": number,
                "tid": each.stream,
                "ts": each.start_ms * 1e3,
                "dur": each.ms * 1e3,
            }
            for each in launches
        ]
    return json.dumps({"traceEvents": events})
