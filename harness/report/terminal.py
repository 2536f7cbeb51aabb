"""Shows results, tables and progress on a terminal. Text from users is never read as markup."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from harness.report import timings
from harness.report.cells import duration as duration
from harness.report.cells import plain as plain
from harness.report.cells import table as table
from harness.results.schema import SOLUTION_FAILURES, Build, Finding, Result

_SEVERITY_STYLES = {"error": "red", "warning": "yellow", "note": "dim"}
# Prints a result, with the file that it was saved to.
ResultPrinter = Callable[[Result, Path | None], None]


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not made.is_terminal and "COLUMNS" not in os.environ:
        # In a log or a pipe, a wrapped path or message can't be searched for.
        made.width = 4096
    return made


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner on a terminal. Elsewhere, print a line for each step that can take long."""
    errors = console(stderr=True)
    if errors.is_terminal:
        with errors.status(plain(label), refresh_per_second=4) as status:
            yield lambda activity: status.update(plain(f"{label}: {activity}"))
    else:
        slow = ("building", "preparing the slim", "waiting", "compiling", "tuning", "trying the problem")
        yield (
            lambda activity: (
                errors.print(plain(f"{label}: {activity}")) if activity.startswith(slow) else None
            )
        )


@contextlib.contextmanager
def result_printer(as_json: bool) -> Iterator[ResultPrinter]:
    if not as_json:
        out = console()
        yield lambda result, saved: show_result(out, result, saved)
        return
    # Whatever a problem's code or a library prints must not get among the records.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as records:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        yield lambda result, _: print(result.to_json(), file=records, flush=True)


def warn_of_corrupt_file(path: Path, cause: str) -> None:
    console(stderr=True).print(plain(f"warning: skipped {path}: {cause}", "yellow"))


def show_result(out: Console, result: Result, saved: Path | None = None) -> None:
    style = (
        "green"
        if result.status in ("pass", "compiled")
        else "red"
        if result.status in SOLUTION_FAILURES
        else "yellow"
    )
    facts = [
        result.problem and result.problem.name,
        result.solution and result.solution.path,
        result.device
        and f"on {result.place}" + f" ({result.device['name']})" * (result.device.get("type") != "emulated"),
    ]
    out.print(
        Text.assemble(
            (f" {result.status} ", f"bold reverse {style}"),
            " ",
            plain(" · ".join(map(str, filter(None, facts)))),
        )
    )
    if result.timing:
        _indented(out, timings.headline(result.timing, is_alone=len(result.timings) < 2))
        _indented(out, timings.sides_table(result.timing))
    for part in timings.of_workloads(result.timings) if result.timings[1:] else ():
        _indented(out, part)
    if result.score is not None:
        _indented(out, plain(f"score: {result.score:.4g}", "bold"))
    if result.build.path:
        _indented(out, plain(_build_line(result.build)))
    if (own := result.custom_kernels) and own.ran and own.share is not None:
        _indented(out, plain(f"own kernels: {len(own.names)}, taking {own.share:.0%} of the time"))
    if result.probes:
        repeats = {True: "; deterministic", False: "; not deterministic", None: ""}[result.deterministic]
        _indented(out, plain(f"probes: {result.probe_counts}{repeats}"))
    if result.status == "compiled" and result.build.kernels:
        rows = [
            (
                kernel.name.partition("(")[0][:70],
                kernel.arch,
                kernel.registers,
                kernel.shared_bytes,
                kernel.spill_bytes,
            )
            for kernel in result.build.kernels
        ]
        _indented(out, table(("kernel", "arch", "registers", "shared bytes", "spilled bytes"), rows, 2))
    show_findings(out, result.findings)
    for diagnostic in result.build.diagnostics[1:] if result.status == "compile_error" else ():
        _indented(out, plain(diagnostic))
    footer = [
        f"{result.stages.get('total', 0):.1f} s",
        result.seed is not None and f"seed {result.seed}",
        saved,
    ]
    _indented(out, plain(" · ".join(map(str, filter(None, footer))), "dim"))
    out.print()


def show_findings(out: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        _indented(
            out,
            Text.assemble(
                (f"{finding.severity} {finding.code}: ", _SEVERITY_STYLES[finding.severity]),
                plain(finding.message),
            ),
        )


def _indented(out: Console, content: Text | Table) -> None:
    if isinstance(content, Text) and not out.is_terminal:
        out.print(Text("  ") + content)
    else:
        out.print(Padding(content, (0, 0, 0, 2), expand=False))


def _build_line(build: Build) -> str:
    reason = f", since {build.reason}" if build.reason and build.path == "stock" else ""
    return f"build: {build.path}, {build.seconds or 0:.1f} s{reason}"
