"""Decides which solutions a repository's changes may affect. Where that isn't known, they count."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from harness.clients.data_files import DataFiles
from harness.gate.git import explained, git, top_folder
from harness.gate.selection import Item, LeftOut, Pair
from harness.results.dependencies import combined_hash
from harness.results.paths import Roots
from harness.results.schema import Result
from harness.spec.catalog import defined_names
from harness.spec.policy import Policy


def changed_since(reference: str) -> set[Path]:
    """Return the files changed since this branch left `reference`, including uncommitted and new ones."""
    with explained(f"Can't tell what changed since {reference!r}"):
        top = top_folder()
        base = git("merge-base", "--end-of-options", reference, "HEAD").strip()
        names = git("-C", str(top), "diff", "--name-only", "--no-renames", "-z", base)
        names += git("-C", str(top), "ls-files", "--others", "--exclude-standard", "-z")
    return {(top / name).resolve() for name in names.split("\0") if name}


class Changes:
    def __init__(self, changed: Collection[Path], policy: Policy, earlier: Iterable[Result] = ()) -> None:
        """`earlier` are results under the same settings, which say what each solution really imports."""
        self._changed, self._policy = set(changed), policy
        self._passes = [each for each in earlier if each.status == "pass" and each.dependencies is not None]

    def affect(self, item: Item) -> bool:
        if not isinstance(item, Pair):
            is_its_own = any(path.is_relative_to(item.path.resolve()) for path in self._changed)
            return is_its_own or (
                isinstance(item, LeftOut) and item.problem in {each.stem for each in self._changed}
            )
        reads = self._recorded_reads(item)
        if self._changed & {path.resolve() for path in (*item.files, *(reads or ()))}:
            return True
        data = DataFiles(item.problem, item.solution, self._policy)
        # Python's hooks see every import, though not every read.
        unknown = (
            path for path in self._changed if path.suffix != ".py" or reads is None or not path.exists()
        )
        return any(data.include(path) and not _is_other_solution(item, path) for path in unknown)

    def _recorded_reads(self, pair: Pair) -> list[Path] | None:
        roots = Roots.of(pair.problem, pair.solution)
        for result in self._passes:
            reads, problem, solution = result.dependencies or {}, result.problem, result.solution
            if (
                problem
                and solution
                and (problem.hash, roots.resolved(solution.path or ""))
                == (pair.problem.hash, pair.solution.path)
                and solution.hash == combined_hash(pair.solution.hash, reads)
            ):
                return list(map(roots.resolved, reads))
        return None


def _is_other_solution(pair: Pair, path: Path) -> bool:
    """Return whether a file is another problem, or another solution, whose name this pair never uses."""
    return (
        path.suffix == ".py"
        and not any(re.search(rf"\b{re.escape(path.stem)}\b", text) for text in pair.files.values())
        and bool({"get_inputs", "ModelNew"} & defined_names(path))
    )
