"""`list`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from harness import catalog
from harness.cli import exits, flags
from harness.problem import load_problem
from harness.report import terminal
from harness.userfile import UsageError


def add_flags(parser: ArgumentParser) -> None:
    flags.add(parser, "problems json")


def list_known(arguments: Namespace) -> int:
    rows = [_listing(*item) for item in catalog.problem_paths(arguments.problems).items()]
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


def _listing(name: str, path: Path) -> dict[str, Any]:
    """One broken problem must not hide the others."""
    try:
        problem = load_problem(path)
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
        "description": problem.description or (problem.name if problem.name != name else ""),
    }
