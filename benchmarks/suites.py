"""Compares a library's test suite under `emulate` with a run on a GPU or in Triton's interpreter.

Both are JUnit reports, from pytest's --junitxml.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

_EMULATORS_SKIPS = ("over the budget", "not emulated")


class Test(NamedTuple):
    outcome: str
    seconds: float
    message: str


def read(report: Path) -> dict[str, Test]:
    tests = {}
    for case in ElementTree.parse(report).iter("testcase"):
        marks = [each for each in case if each.tag in ("failure", "error", "skipped")]
        message = marks[0].get("message", "") if marks else ""
        outcome = "passed" if not marks else "skipped" if marks[0].tag == "skipped" else "failed"
        outcome = next(filter(message.startswith, _EMULATORS_SKIPS), outcome)
        tests[f"{case.get('classname')}::{case.get('name')}"] = Test(
            outcome, float(case.get("time", 0)), message
        )
    return tests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("emulated", type=Path)
    parser.add_argument("other", type=Path)
    arguments = parser.parse_args()
    emulated, other = read(arguments.emulated), read(arguments.other)
    print("under emulate:", dict(Counter(each.outcome for each in emulated.values())))
    pairs = {
        name: (each, other[name])
        for name, each in emulated.items()
        if name in other and each.outcome != "over the budget"
    }
    differing = {name: pair for name, pair in pairs.items() if pair[0].outcome != pair[1].outcome}
    print(f"{len(pairs) - len(differing)} of the {len(pairs)} within the budget have the same outcome")
    for name, (ours, theirs) in differing.items():
        print(
            f"  {name}: {ours.outcome} against {theirs.outcome}. {(ours.message or theirs.message)[:200]!r}"
        )
    passed = [pair for pair in pairs.values() if pair[0].outcome == pair[1].outcome == "passed"]
    ours_seconds, their_seconds = (sum(pair[side].seconds for pair in passed) for side in (0, 1))
    print(f"the {len(passed)} that pass in both take {ours_seconds:.0f} s, against {their_seconds:.0f} s")


if __name__ == "__main__":
    main()
