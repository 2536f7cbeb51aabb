"""Shows a batch's progress and summary on a terminal."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from harness.report import terminal
from harness.report.text import counted

_LOG_SECONDS = 10
_SHOWN_CANDIDATES = 20


@contextlib.contextmanager
def batch_progress(total: int) -> Iterator[tuple[Callable[[str], None], Callable[[str], None]]]:
    """Yield a function for messages and one for statuses. A terminal gets a bar, and a log gets lines."""
    errors = terminal.console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    statuses: Counter[str] = Counter()
    logged = time.monotonic()
    with Progress(
        *columns, console=errors, transient=True, disable=not errors.is_terminal, refresh_per_second=2
    ) as bar:
        task = bar.add_task("", total=total)

        def advance(status: str) -> None:
            nonlocal logged
            statuses[status] += 1
            bar.update(task, advance=1, description=_counts(statuses))
            if not errors.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                errors.print(f"{statuses.total()}/{total}: {_counts(statuses)}")

        yield lambda message: errors.print(terminal.plain(message)), advance


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _fast(shares: Mapping[str, float], any_timed: bool) -> str:
    if not any_timed and shares.get("0"):
        return f"fast_0 {shares['0']:.1%}; nothing was timed"
    return "  ".join(f"fast_{p} {share:.1%}" for p, share in shares.items())


def show_summary(out: Console, summary: dict[str, Any]) -> None:
    mean, survivors = summary["geometric_mean"], summary["survive_probes"]
    earlier = f", {summary['resumed']} of them from an earlier run" * bool(summary["resumed"])
    verdicts = counted(summary["judged"], "verdict")
    rows = {
        "results": f"{summary['total']}{earlier}; {verdicts} on {counted(summary['problems'], 'problem')}",
        "statuses": _counts(summary["statuses"]),
        "commonest findings": _counts(summary["findings"]),
        "fast_p": _fast(summary["fast_p"], bool(mean)),
        "KernelBench's fast_p": _fast(summary.get("kernelbench_fast_p", {}), bool(mean)),
        "geometric mean": f"{mean:.2f}x over the passes" if mean else "",
        "probes": "" if survivors is None else f"{survivors:.1%} of the passes survive them",
        "pass@k": "  ".join(f"pass@{k} {share:.1%}" for k, share in summary["pass_at_k"].items()),
        "solved by turn": "  ".join(
            f"{each['turn']}: {each['solved']:.1%}" for each in summary.get("turns", ()) if summary["judged"]
        ),
        "tokens": _counts(summary.get("tokens", {})),
    }
    if ranking := summary.get("ranking"):
        _show_ranking(out, ranking)
    out.print(terminal.table(("", ""), [row for row in rows.items() if row[1]]))


def _show_ranking(out: Console, ranking: list[dict[str, Any]]) -> None:
    rows = [
        (
            place,
            each["name"] if each["id"] is None else each["id"],
            each["status"],
            "{:.2f}x ({:.2f}x to {:.2f}x)".format(each["speedup"], *each["interval"])
            if each["speedup"]
            else "",
            "" if each["reward"] is None else f"{each['reward']:.2f}",
        )
        for place, each in enumerate(ranking[:_SHOWN_CANDIDATES], 1)
    ]
    out.print(terminal.table(("", "candidate", "status", "speedup", "reward"), rows, 3))
    if len(ranking) > len(rows):
        out.print(f"summary.json ranks the other {len(ranking) - len(rows)}.")
    out.print()
