"""Setting a solution's constants, and choosing among the configurations."""

import json
from pathlib import Path

import pytest
from conftest import BRIEF_FLAGS, BRIEF_YAML, DOUBLING, run, solution_source, stored_result
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import UsageError
from harness.spec.job import Job, no_progress
from harness.spec.policy import Policy
from harness.spec.problem import problem_from_text
from harness.spec.solution import solution_from_text
from harness.spec.tuning import parse_choices, tuned
from harness.tune.search import MAX_FULLY_JUDGED, configurations_of, tune

SOURCE = """
constexpr = lambda value: [value]
word = "é"; BLOCK: int = (
    1
)  # A comment.
WARPS, other = 2, 3
WRAPPED = constexpr(4)
derived = BLOCK, WARPS
"""
VALUES = st.integers() | st.text() | st.booleans() | st.tuples(st.integers(), st.integers())


@given(VALUES, VALUES)
def test_any_values_are_set_and_no_line_moves(first, second):
    solution = solution_from_text(SOURCE)
    changed = tuned(solution, {"BLOCK": first, "WARPS": second, "WRAPPED": first})
    exec(changed.source, names := {})
    assert (names["derived"], names["WRAPPED"], names["other"]) == ((first, second), [first], 3)
    assert changed.source.count("\n") == solution.source.count("\n")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("A=1,2", [1, 2]),
        (" A = 1, 2,2, ", [1, 2]),
        ("A=(1,2),(3,4)", [(1, 2), (3, 4)]),
        ("A=rows,true,1e3", ["rows", True, 1e3]),
    ],
)
def test_choices_as_users_type_them(text, values):
    assert parse_choices(text) == ("A", values)


def test_bad_choices_are_named():
    for text in ("A", "A=", "=1", "A B=1"):
        with pytest.raises(UsageError, match="NAME=A,B,C"):
            parse_choices(text)
    with pytest.raises(UsageError, match="BLOCK"):
        tuned(solution_from_text(SOURCE), {"BLOCKS": 1})


class Judging:
    """A larger value is faster. `passes` is 0 if any check fails it, or else the full verdict that does."""

    def __init__(self, passes):
        self.passes, self.judged = passes, []

    def evaluate_batch(self, tasks):
        for job, keep in tasks:
            exec(job.solution.source, names := {})
            self.judged.append((value := names["A"], job.policy.probes))
            in_full = self.judged.count((value, Policy().probes))
            is_right = in_full < self.passes[value]
            result = stored_result(speedup=1 + value, status="pass" if is_right else "incorrect")
            result.timings = [result.timing] * is_right
            keep(result)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40))
def test_the_winner_is_the_fastest_that_never_fails(passes):
    job = Job(problem_from_text("", Path("p.py")), solution_from_text("A = 0"), Policy())
    judging, in_full = Judging(passes), 1 + (len(passes) <= MAX_FULLY_JUDGED)
    tuning = tune(configurations_of(job, {"A": range(len(passes))}), judging, no_progress)
    winner = max((value for value, count in enumerate(passes) if count > in_full), default=None)
    assert (tuning.confirmation and tuning.confirmation.values["A"]) == winner
    assert {value for value, _ in judging.judged} == set(range(len(passes)))
    assert judging.judged.count((winner, Policy().probes)) == in_full * (winner is not None)


@pytest.mark.slow
def test_many_configurations_get_their_own_verdicts_and_the_winner_a_full_one(write, tmp_path):
    write("brief.yaml", BRIEF_YAML)
    write("problem.py", DOUBLING)
    top = "import time\nMS = FACTOR = 0"
    write("mine.py", solution_source("time.sleep(MS / 1e3)\nreturn x * FACTOR", top))
    choices = "--tune", "MS=20,21,22,23,0,24,25,26,27", "--tune", "FACTOR=2,3"
    done = run(tmp_path, "--problem", "problem.py", "--solution", "mine.py", *BRIEF_FLAGS, *choices, "--json")
    *results, winner = map(json.loads, done.stdout.splitlines())
    assert [each["status"] for each in results] == ["pass", "incorrect"] * 9
    assert (winner["settings"]["tuned"], winner["policy"]["name"]) == ({"MS": 0, "FACTOR": 2}, "brief")
    assert winner["custom_kernels"]
