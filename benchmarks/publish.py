"""Judges every shipped solution, and regenerates results/, the leaderboard and the docs' tables.

Results that this machine can't renew stay as they are.
"""

import argparse
import dataclasses
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from kernel_tables import tables

from harness import Evaluator, targets
from harness.leaderboard.reading import read_leaderboard
from harness.report.page import as_html
from harness.report.page.evidence import Evidence
from harness.results.schema import Result, Rival, Timing
from harness.results.storage import read_folders, read_result, save_result, write_atomically
from harness.spec import catalog
from harness.spec.problem import Problem
from harness.spec.solution import Solution

_RESULTS, _PAGE = Path("results"), Path("docs/measurements.md")
_BOARD, _PICTURE = _RESULTS / "leaderboard.html", Path("docs/leaderboard.png")
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->\n)", re.DOTALL)


def folder_for(result: Result) -> Path:
    """Return a folder such as results/h100, or results/cpu."""
    assert result.device
    model = re.search(r"\w*\d\w*", result.device["name"]) if result.device["type"] == "cuda" else None
    return _RESULTS / (model[0].lower() if model else result.device["type"])


def replace_result(result: Result) -> None:
    assert result.problem
    saved = save_result(result, folder_for(result))
    for path in saved.parent.glob(f"{result.problem.name}-*.json"):
        if path != saved and read_result(path).author == result.author:
            path.unlink()


def judge_all(problems: list[str], authors: list[str] | None) -> bool:
    """Return False if any solution failed. A failure replaces no result."""

    def judge(problem: Problem, solution: Solution) -> bool:
        is_shipped = solution.author == catalog.SHIPPED_AUTHOR
        result = evaluator.evaluate(
            problem,
            solution,
            against_compile=is_shipped,
            backward=is_shipped and problem.backward,
            keep_source=True,
        )
        print(f"{problem.name}, {solution.author}: {outcome(result)}", flush=True)
        if result.status == "pass" and result.solution and result.problem:
            result.problem = dataclasses.replace(result.problem, path=None)
            replace_result(result)
        return result.status == "pass"

    entries = [
        (problem, solution)
        for problem in map(catalog.find_problem, problems)
        for solution in catalog.find_solutions(problem)
        if (not authors or solution.author in authors) and (solution.cpu_only or targets.gpus())
    ]
    with Evaluator() as evaluator:
        # One at a time, since a timing on a shared GPU gets far fewer rounds.
        passes = [judge(*entry) for entry in entries]
    return all(passes)


def outcome(result: Result) -> str:
    timing = result.timing
    rivals: dict[str, Timing | Rival] = {"eager": timing, **timing.against} if timing else {}
    speedups = [f"{rival.speedup:.2f}x {name}" for name, rival in rivals.items()]
    findings = [each.code if each.severity == "note" else each.message for each in result.findings]
    return "; ".join([f"{result.status} in {result.stages.get('total', 0):.0f} s", *speedups, *findings])


def write_pages() -> None:
    folders = [path for path in sorted(_RESULTS.iterdir()) if path.is_dir() and path.name != "local"]

    def refuse(path: Path, cause: str) -> None:
        sys.exit(f"{path} is damaged: {cause}")

    results, evidence = list(read_folders(folders, refuse)), Evidence()
    write_atomically(_PAGE, _GENERATED.sub(lambda _: tables(results), _PAGE.read_text()).encode())
    write_atomically(_BOARD, as_html(read_leaderboard(folders, refuse, evidence.add), evidence))
    if not (browser := shutil.which("chromium")):
        print(f"{_PICTURE} is unchanged, since Chromium isn't installed.")
        return
    with tempfile.TemporaryDirectory() as profile:
        flags = [
            "--headless",
            "--hide-scrollbars",
            "--window-size=1280,800",
            "--virtual-time-budget=5000",
            f"--user-data-dir={profile}",
        ]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        command = [browser, *flags, f"--screenshot={_PICTURE.absolute()}", _BOARD.absolute().as_uri()]
        subprocess.run(command, check=True, capture_output=True)


def main() -> int:
    os.chdir(catalog.SHIPPED)
    known = sorted(catalog.problem_paths())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", action="append", choices=known, metavar="NAME", help="default: all")
    parser.add_argument("--author", action="append", choices=[catalog.SHIPPED_AUTHOR, "triton", "cpu"])
    parser.add_argument("--pages-only", action="store_true", help="judge nothing, and use the stored results")
    arguments = parser.parse_args()
    all_pass = arguments.pages_only or judge_all(arguments.problem or known, arguments.author)
    write_pages()
    return int(not all_pass)


if __name__ == "__main__":
    sys.exit(main())
