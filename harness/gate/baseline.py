"""Decides whether a solution has become slower than its stored result."""

from collections.abc import Iterable
from typing import Any

from harness.results import migrations
from harness.results.codes import Code
from harness.results.schema import Result
from harness.results.storage import parse_result


def _conditions(result: Result) -> dict[str, Any]:
    return {
        "device": {name: value for name, value in (result.device or {}).items() if name != "index"},
        "version of the problem": result.problem and result.problem.hash,
        "policy": result.policy and result.policy.hash,
        **{name: value for name, value in result.settings.items() if name != "timeout"},
        **{f"version of {name}": value for name, value in result.versions.items()},
    }


def _subject(result: Result) -> tuple[object, ...]:
    return result.problem and result.problem.name, result.author, result.solution and result.solution.name


class Baseline:
    def __init__(self, results: Iterable[Result]) -> None:
        # A slowdown that was saved among them must not become the new baseline.
        usable = [
            each
            for each in results
            if each.timing and all(found.code != Code.SLOWDOWN for found in each.findings)
        ]
        self._newest_first = sorted(usable, key=lambda result: result.time or "", reverse=True)

    def slowdown(self, result: Result) -> str | None:
        if isinstance(earlier := self.find(result), str):
            result.report(Code.NO_BASELINE, earlier)
            return None
        return slowdown(result, earlier)

    def find(self, result: Result) -> Result | str:
        """Return the latest pass under the same conditions, or the reason why there is none."""
        migrations.update_policy_hashes([*self._newest_first, result])
        # Read back from JSON, so that its tuples are lists, as in the baseline.
        current = _conditions(parse_result(result.to_json()))
        differences = []
        for earlier in (each for each in self._newest_first if _subject(each) == _subject(result)):
            stored = _conditions(earlier)
            if stored == current:
                return earlier
            differences.append(
                [name for name in {**current, **stored} if current.get(name) != stored.get(name)]
            )
        if not differences:
            return "The baseline has no pass of this solution, so its speed wasn't compared."
        fewest = min(differences, key=len)
        return f"The baseline's pass has another {', '.join(fewest)}, so its speed wasn't compared."


def slowdown(result: Result, earlier: Result) -> str | None:
    """Describe the slowdown, if there is one.

    Speedups are compared, because the machine's own drift cancels in them. The time must have grown too.
    """
    now, then = result.timing, earlier.timing
    if not (
        now
        and then
        and now.interval[1] < then.interval[0]
        and now.solution.median_ms > then.solution.median_ms
    ):
        return None
    return (
        f"The speedup fell from {then.speedup:.2f}x to {now.speedup:.2f}x, beyond the noise of both runs. "
        f"A call takes {now.solution.median_ms:.3g} ms, and took {then.solution.median_ms:.3g} ms."
    )
