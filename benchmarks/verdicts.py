"""Do solutions get the same verdict over the slim headers as over the real ones?

Takes folders of files named as KernelBench names them, and a checkout's folder of level1, level2 and level3.
"""

import argparse
import dataclasses
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from corpus import draw

from harness.catalog import find_policy
from harness.compiling import compile_solution
from harness.judge import judge
from harness.options import Options
from harness.problem import load_problem
from harness.result import Result
from harness.solution import load_solution
from harness.workshop import Workshop

NAMING = re.compile(r"level_(\d)[_/]problem_(\d+)")


def verdict(result: Result) -> str:
    return " ".join(
        [result.status, *(finding.code for finding in result.findings if finding.severity == "error")]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--problems", type=Path, required=True)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", default="strict")
    parser.add_argument("--jobs", type=int, default=4, help="builds at once")
    arguments = parser.parse_args()
    named = [
        (path, found)
        for path in draw(arguments.folders, 10**9, arguments.seed)
        if (found := NAMING.search(str(path)))
    ]
    tasks = [
        (load_problem(next(arguments.problems.glob(f"level{found[1]}/{found[2]}_*.py"))), load_solution(path))
        for path, found in named[: arguments.count]
    ]
    slim = find_policy(arguments.policy)
    stock = dataclasses.replace(slim, build=dataclasses.replace(slim.build, path="stock"))
    same = ran = 0
    with Workshop() as workshop:
        with ThreadPoolExecutor(arguments.jobs) as pool:
            for policy in (stock, slim):
                for problem, solution in tasks:
                    pool.submit(compile_solution, workshop, solution, problem, policy)
        for problem, solution in tasks:
            ours, theirs = (
                judge(workshop, problem, solution, policy, Options(seed=arguments.seed))
                for policy in (slim, stock)
            )
            same += verdict(ours) == verdict(theirs)
            ran += bool(ours.build.count) and ours.status != "compile_error"
            causes = [finding.message[:300] for finding in ours.findings if finding.severity == "error"]
            print(
                f"{solution.path}: {verdict(ours)} / {verdict(theirs)}, {ours.stages['total']:.1f} s",
                *causes,
                flush=True,
            )
    print(f"{same} of {len(tasks)} get the same verdict; {ran} of them build and run")
    raise SystemExit(same != len(tasks))


if __name__ == "__main__":
    main()
