"""The harness's builds against stock `load_inline` in a fresh process, on files drawn from any folders.

The baseline runs each file uncontained, so use folders that you trust, or a disposable machine.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corpus import draw
from machine_code import kernels_in
from stock import OUTCOMES, kept_stock, use_empty_cache, with_builder

from harness.build.protocol import BuildRequest
from harness.build.service import FinishedBuild
from harness.clients.runtime import Runtime
from harness.pipeline.compile import compile_solution
from harness.spec.formats import load_solution
from harness.spec.job import CompileJob


@dataclass
class Row:
    path: Path
    timed: bool
    ours: list[FinishedBuild] = field(default_factory=list)
    stock: list[dict[str, Any]] = field(default_factory=list)
    stock_libraries: list[bytes] = field(default_factory=list)
    builds: bool | None = None

    @property
    def stock_builds(self) -> bool | None:
        return self.stock[-1]["built"] if self.stock else None

    @property
    def agrees(self) -> bool:
        return self.builds == self.stock_builds and len(self.ours) == len(self.stock)

    @property
    def seconds(self) -> tuple[float, float]:
        return sum(build["seconds"] for build in self.stock), sum(build.seconds for build in self.ours)

    @property
    def same_code(self) -> bool:
        ours, theirs = (
            [code for library in libraries for code in kernels_in(library)]
            for libraries in ([build.library for build in self.ours if build.library], self.stock_libraries)
        )
        return sorted(ours) == sorted(theirs)


def run_stock(row: Row, runtime: Runtime, outcomes: Path) -> None:
    row.stock, row.stock_libraries = kept_stock(row.path, runtime.toolchain, outcomes, afresh=row.timed)


def run_ours(row: Row, runtime: Runtime) -> None:
    def build_and_keep(request: BuildRequest, usual: Callable[[], FinishedBuild]) -> FinishedBuild:
        row.ours.append(usual())
        return row.ours[-1]

    # The status would also count what stops a file after its build, such as a class with another name.
    result = compile_solution(with_builder(runtime, build_and_keep), CompileJob(load_solution(row.path)))
    row.builds = result.status == "compiled" or not result.build.diagnostics if row.ours else None


def report(rows: list[Row], named: list[Row]) -> None:
    reached = [row for row in rows if row.ours or row.stock]
    slim = [row for row in reached if all(build.outcome.path == "slim" for build in row.ours)]
    print(
        f"{len(rows)} files, of which {len(reached)} reach a build and"
        f" {sum(row.stock_builds is False for row in reached)} of those fail it"
    )
    print(f"settled without a stock build: {len(slim)} ({len(slim) / max(1, len(reached)):.0%})")
    for row in reached:
        if row not in slim:
            print(f"  {row.path}: {next(build.outcome.reason for build in row.ours if build.outcome.reason)}")
    print(f"differ from stock in whether they build: {sum(not row.agrees for row in reached)}")
    for row in (*reached, *named):
        if not row.agrees:
            print(f"  {row.path}: stock {row.stock_builds}, ours {row.builds}")
    if timed := [row for row in reached if row.timed and row.ours]:
        stock, ours = (statistics.median(row.seconds[side] for row in timed) for side in (0, 1))
        ratios = sorted(row.seconds[0] / row.seconds[1] for row in timed)
        print(
            f"{len(timed)} timed: stock {stock:.1f} s, ours {ours:.2f} s; median ratio"
            f" {statistics.median(ratios):.1f}, from {ratios[0]:.1f} to {ratios[-1]:.1f}"
        )
    built = [row for row in reached if row.builds]
    unlike = [row.path for row in built if not row.same_code]
    print(f"same machine code: {len(built) - len(unlike)} of {len(built)}", *unlike, sep="\n  ")
    for row in named:
        if not row.ours:
            print(f"{row.path}: reaches no build")
            continue
        stock, ours = row.seconds
        code = (
            f"same machine code: {row.same_code}"
            if row.builds
            else "fails both ways"
            if row.agrees
            else "differs"
        )
        print(f"{row.path}: stock {stock:.1f} s, ours {ours:.2f} s, ratio {stock / ours:.1f}; {code}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--count", type=int, default=100, help="how many files to draw")
    parser.add_argument(
        "--timed", type=int, default=20, help="how many of them to build both ways in this run"
    )
    parser.add_argument(
        "--each", nargs="*", type=Path, default=[], help="further files, timed and reported one by one"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="builds at once, the same both ways")
    parser.add_argument("--outcomes", type=Path, default=OUTCOMES, help="where stock's builds are kept")
    arguments = parser.parse_args()
    rows = [
        Row(path, number < arguments.timed)
        for number, path in enumerate(draw(arguments.folders, arguments.count, arguments.seed))
    ]
    named = [Row(path, True) for path in arguments.each]
    with tempfile.TemporaryDirectory() as empty, ThreadPoolExecutor(arguments.jobs) as pool:
        if any(row.timed for row in rows + named):
            use_empty_cache(Path(empty))
        with Runtime() as runtime:
            runtime.builds.kit(print)
            list(pool.map(lambda row: run_ours(row, runtime), rows + named))
            list(pool.map(lambda row: run_stock(row, runtime, arguments.outcomes), rows + named))
    report(rows, named)
    raise SystemExit(not all(row.agrees for row in rows + named))


if __name__ == "__main__":
    main()
