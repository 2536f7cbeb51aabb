"""Do solutions get the same verdict with the harness's builds as with the libraries of stock `load_inline`?

Takes folders of files named as KernelBench names them, and a checkout's folder of level1, level2 and level3.
The baseline runs each file uncontained, so use folders that you trust, or a disposable machine.
"""

import argparse
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from corpus import draw, problem_name
from stock import OUTCOMES, kept_stock, with_builder

from harness.build.protocol import BuildOutcome, BuildRequest
from harness.build.service import FinishedBuild
from harness.clients.runtime import Runtime
from harness.pipeline.judge import Judge
from harness.results.schema import JUDGED, Result
from harness.spec.catalog import find_policy, find_problem
from harness.spec.formats import load_solution
from harness.spec.job import Job, Options


def with_stock_libraries(runtime: Runtime, libraries: list[bytes]) -> Runtime:
    """Return a runtime that answers each build with the stock library of that name."""

    def build(request: BuildRequest, usual: Callable[[], FinishedBuild]) -> FinishedBuild:
        entry_point = f"PyInit_{request.name}\0".encode()
        library = next((library for library in libraries if entry_point in library), b"")
        exception = None if library else ("RuntimeError", "stock built no such library")
        return FinishedBuild(
            BuildOutcome("stock", exception=exception), library, False, 0, "", Path("/no-glue")
        )

    return with_builder(runtime, build)


def evaluate(runtime: Runtime, job: Job) -> Result:
    with contextlib.closing(Judge(runtime)) as judge:
        return judge.evaluate(job)


def verdict(result: Result) -> str:
    return " ".join(
        [result.status, *(finding.code for finding in result.findings if finding.severity == "error")]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--problems", type=Path, required=True)
    parser.add_argument("--count", type=int, default=20, help="how many files to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", default="strict")
    parser.add_argument("--jobs", type=int, default=4, help="stock builds at once")
    parser.add_argument("--outcomes", type=Path, default=OUTCOMES, help="where stock's builds are kept")
    arguments = parser.parse_args()
    problems = {
        path: name for path in draw(arguments.folders, 10**9, arguments.seed) if (name := problem_name(path))
    }
    paths, policy = list(problems)[: arguments.count], find_policy(arguments.policy)
    agreements = []
    with Runtime() as runtime, ThreadPoolExecutor(arguments.jobs) as pool:
        stock = list(pool.map(lambda path: kept_stock(path, runtime.toolchain, arguments.outcomes), paths))
        for path, (builds, libraries) in zip(paths, stock, strict=True):
            # builds.py compares the files that don't build.
            if not (builds and builds[-1]["built"]):
                continue
            problem, solution = find_problem(problems[path], arguments.problems), load_solution(path)
            ours, theirs = (
                evaluate(each, Job(problem, solution, policy, Options(seed=arguments.seed)))
                for each in (runtime, with_stock_libraries(runtime, libraries))
            )
            if {ours.status, theirs.status} & set(JUDGED):
                agreements.append(verdict(ours) == verdict(theirs))
            print(
                f"{path}: {verdict(ours)} by {ours.build.path} / {verdict(theirs)} by {theirs.build.path}",
                *(
                    finding.message[:300]
                    for finding in ours.findings
                    if finding.severity == "error" or ours.status == "not_run"
                ),
                flush=True,
            )
    print(f"{len(agreements)} of {len(paths)} files build and run, {sum(agreements)} with the same verdict")
    raise SystemExit(not (agreements and all(agreements)))


if __name__ == "__main__":
    main()
