"""Judging, compiling, auditing and listing."""

import contextlib
import dataclasses
import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import catalog, device
from harness.cli import exits
from harness.compiling import compile_solution
from harness.options import Options
from harness.policy import Policy
from harness.problem import Problem
from harness.report import terminal
from harness.result import Result
from harness.solution import load_solution
from harness.storage import save_result
from harness.userfile import UsageError
from harness.workshop import Workshop


@contextlib.contextmanager
def _reporter(as_json: bool) -> Iterator[Callable[[Result, Path | None], None]]:
    if not as_json:
        out = terminal.console()
        yield lambda result, saved: terminal.show_result(out, result, saved)
        return
    # A problem's code runs in this process, and whatever it prints must not get among the records.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as records:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        yield lambda result, _: print(result.to_json(), file=records, flush=True)


def _task(arguments: Namespace) -> tuple[Problem, Policy, Options]:
    problem = catalog.find_problem(arguments.problem)
    chosen = {name: value for name in ("precision", "timeout") if (value := getattr(arguments, name))}
    policy = dataclasses.replace(catalog.find_policy(arguments.policy), **chosen)
    options = Options(device.check_name(arguments.device), arguments.case, dict(arguments.set))
    options.timed_constants(problem)
    return problem, policy, options


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(
            f"Can't write results to {folder}: {error.strerror}. Choose another folder with --out."
        ) from None


def judge(arguments: Namespace) -> int:
    problem, policy, options = _task(arguments)
    options = dataclasses.replace(
        options, seed=arguments.seed, backward=arguments.backward, against_compile=bool(arguments.against)
    )
    solutions = [load_solution(arguments.solution)] if arguments.solution else catalog.find_solutions(problem)
    _check_writable(arguments.out)
    statuses = []
    with _reporter(arguments.json) as report, Workshop() as workshop:
        for solution in solutions:
            with terminal.progress(f"{problem.name}, {solution.author}") as progress:
                progress("starting")
                from harness.judge import judge

                named = dataclasses.replace(solution, author=arguments.author or solution.author)
                result = judge(workshop, problem, named, policy, options, progress)
            statuses.append(result.status)
            try:
                saved = save_result(result, arguments.out)
            except OSError as error:
                saved = None
                statuses.append("harness_error")
                result.add(
                    "not_saved",
                    "warning",
                    f"This result couldn't be written to {arguments.out}: {error.strerror}.",
                )
            report(result, saved)
    return exits.for_statuses(statuses)


def compile_file(arguments: Namespace) -> int:
    solution, policy = load_solution(arguments.file), catalog.find_policy(arguments.policy)
    problem = catalog.find_problem(arguments.problem) if arguments.problem else None
    with _reporter(arguments.json) as report, Workshop() as workshop:
        with terminal.progress(solution.path.name) as progress:
            result = compile_solution(workshop, solution, problem, policy, progress)
        report(result, None)
    return exits.for_statuses([result.status])


def audit(arguments: Namespace) -> int:
    problem, policy, options = _task(arguments)
    with Workshop() as workshop, terminal.progress(problem.name) as progress:
        from harness.judge import audit_problem

        findings = audit_problem(workshop, problem, policy, options, progress)
    if arguments.json:
        print(
            json.dumps(
                {"problem": problem.name, "findings": [dataclasses.asdict(finding) for finding in findings]}
            )
        )
    else:
        out = terminal.console()
        out.print(
            terminal.plain(
                f"{problem.name}: {'passing it shows less than it should' if findings else 'no flaw found'}"
            )
        )
        terminal.show_findings(out, findings)
    return exits.BAD_USAGE if findings else exits.OK


def list_known(arguments: Namespace) -> int:
    rows = [_listing(name) for name in sorted(catalog.problem_paths())]
    if arguments.json:
        print("\n".join(map(json.dumps, rows)))
        return exits.OK
    out = terminal.console()
    cells = [
        (row["name"], ", ".join(row["cases"]), ", ".join(row["authors"]), row["description"]) for row in rows
    ]
    out.print(terminal.table(("problem", "cases", "solutions by", "what it is"), cells))
    out.print(terminal.plain(f"\npolicies: {', '.join(sorted(catalog.policy_paths()))}"))
    return exits.OK


def _listing(name: str) -> dict[str, Any]:
    """One broken problem must not hide the others."""
    try:
        problem = catalog.find_problem(name)
        authors = (
            [solution.author for solution in catalog.find_solutions(problem)]
            if catalog.solution_paths(problem)
            else []
        )
    except UsageError as error:
        return {"name": name, "cases": [], "authors": [], "description": f"broken: {error}"}
    return {
        "name": name,
        "cases": list(problem.cases),
        "authors": authors,
        "description": problem.description,
    }
