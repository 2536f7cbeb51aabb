"""Do solutions get the same verdict with the harness's builds as with the libraries of stock `load_inline`?

Takes folders of files named as KernelBench names them, and a checkout's folder of level1, level2 and level3.
The baseline runs each file uncontained, so use folders that you trust, or a disposable machine.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from corpus import draw, problem_name
from stock import OUTCOMES, kept_stock

from harness.build.request import Outcome, Request
from harness.build.service import Built, Progress
from harness.catalog import find_policy, find_problem
from harness.judge import judge
from harness.options import Options
from harness.policy import Policy
from harness.result import JUDGED, Result
from harness.solution import load_solution
from harness.workshop import Workshop


class Stocked(Workshop):
    """Shares another workshop's warm parent, and answers each build with stock's library of that name."""

    def __init__(self, workshop: Workshop, libraries: list[bytes]) -> None:
        vars(self).update(vars(workshop))
        self._libraries = libraries

    def build(self, request: Request, policy: Policy, progress: Progress) -> Built:
        entry_point = f"PyInit_{request.name}\0".encode()
        library = next((library for library in self._libraries if entry_point in library), b"")
        outcome = Outcome(
            "stock", exception=None if library else ("RuntimeError", "stock built no such library")
        )
        return Built(outcome, library, False, 0, "", Path("/no-glue"))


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
    with Workshop() as workshop, ThreadPoolExecutor(arguments.jobs) as pool:
        stock = list(pool.map(lambda path: kept_stock(path, workshop.toolchain, arguments.outcomes), paths))
        for path, (builds, libraries) in zip(paths, stock, strict=True):
            # builds.py compares the files that don't build.
            if not (builds and builds[-1]["built"]):
                continue
            problem, solution = find_problem(problems[path], arguments.problems), load_solution(path)
            ours, theirs = (
                judge(each, problem, solution, policy, Options(seed=arguments.seed))
                for each in (workshop, Stocked(workshop, libraries))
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
