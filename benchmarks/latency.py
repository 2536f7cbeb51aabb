"""Seconds from a solution's source to its `strict` verdict, with the harness already running."""

import argparse
import dataclasses
import secrets
import statistics

from harness import catalog
from harness.judge import judge
from harness.result import Result
from harness.solution import Solution, load_solution
from harness.workshop import Workshop


def never_seen(solution: Solution) -> Solution:
    """With a comment added to its sources, so that no cache has them."""
    marker = f"// {secrets.token_hex(8)}"
    wrapper = (
        "from torch.utils import cpp_extension as _extension\n"
        "_load_inline = _extension.load_inline\n"
        "def _marked(name, cpp_sources, *args, **kwargs):\n"
        "    sources = [cpp_sources] if isinstance(cpp_sources, str) else cpp_sources\n"
        f"    return _load_inline(name, [*sources, {marker!r}], *args, **kwargs)\n"
        "_extension.load_inline = _marked\n"
    )
    return dataclasses.replace(solution, source=wrapper + solution.source)


def summary(label: str, results: list[Result]) -> str:
    totals = [result.stages["total"] for result in results]
    stages = {
        name: statistics.median(result.stages.get(name, 0) for result in results)
        for name in results[0].stages
    }
    outcomes = ", ".join(sorted({f"{result.status} by {result.build.path}" for result in results}))
    parts = " ".join(f"{name} {seconds:.2f}" for name, seconds in stages.items() if name != "total")
    return (
        f"{label}: median {statistics.median(totals):.2f} s, worst {max(totals):.2f} s ({outcomes}; {parts})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["pearson_correlation", "resnet_block"])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    policy = catalog.find_policy("strict")
    with Workshop() as workshop:
        for problem in map(catalog.find_problem, arguments.problems):
            solution = load_solution(catalog.solution_paths(problem)[0])
            print(
                summary(
                    f"{problem.name}, the first", [judge(workshop, problem, never_seen(solution), policy)]
                )
            )
            entries = [never_seen(solution) for _ in range(arguments.runs)]
            for label in ("never seen", "cached"):
                print(
                    summary(
                        f"{problem.name}, {label}",
                        [judge(workshop, problem, entry, policy) for entry in entries],
                    ),
                    flush=True,
                )


if __name__ == "__main__":
    main()
