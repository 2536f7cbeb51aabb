"""Measures the seconds from a solution's source to its `strict` verdict, with the harness running."""

import argparse
import dataclasses
import statistics
import time

from corpus import never_built

from harness import Evaluator
from harness.spec import catalog
from harness.spec.formats import load_solution
from harness.spec.problem import Problem
from harness.spec.solution import Solution


def never_seen(solution: Solution) -> Solution:
    return dataclasses.replace(solution, source=never_built(solution.source))


def summary(evaluator: Evaluator, problem: Problem, solutions: list[Solution]) -> str:
    results, totals = [], []
    for solution in solutions:
        started = time.perf_counter()
        results.append(evaluator.evaluate(problem, solution))
        totals.append(time.perf_counter() - started)
    stages = {
        name: statistics.median(result.stages.get(name, 0) for result in results)
        for name in results[0].stages
    }
    outcomes = ", ".join(sorted({f"{result.status} by {result.build.path}" for result in results}))
    parts = " ".join(f"{name} {seconds:.2f}" for name, seconds in stages.items() if name != "total")
    each = " ".join(f"{total:.2f}" for total in totals)
    return f"median {statistics.median(totals):.2f} s of {each} ({outcomes}; {parts})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["pearson_correlation", "resnet_block"])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with Evaluator("strict") as evaluator:
        for problem in map(catalog.find_problem, arguments.problems):
            solution = load_solution(catalog.solution_paths(problem)[0])
            entries = [never_seen(solution) for _ in range(arguments.runs)]
            # The very first also starts the harness.
            rounds = {"the first": [never_seen(solution)], "never seen": entries, "cached": entries}
            for label, solutions in rounds.items():
                print(f"{problem.name}, {label}: {summary(evaluator, problem, solutions)}", flush=True)


if __name__ == "__main__":
    main()
