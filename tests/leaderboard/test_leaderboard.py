"""Ranking, and each form of the leaderboard."""

import csv
import json
import re
import shlex

import pytest
from conftest import DOUBLING, run, solution_source, stored_result

from harness.leaderboard.boards import boards_from
from harness.report.page.evidence import replay_command
from harness.results.schema import CustomKernels, Finding, Identity
from harness.results.storage import parse_result, save_result

HOSTILE = "=<img src=x onerror=alert(1)>|[red]\x1b[2J"


def ranks(rows):
    return [(row.author, row.rank, row.tied) for row in rows]


def test_close_speedups_tie():
    (board,) = boards_from(
        [stored_result("a", speedup=2), stored_result("b", speedup=2.05), stored_result("c", speedup=1.5)]
    )
    assert (
        ranks(board.standings)
        == ranks(board.tables[0].entries)
        == [("b", 1, True), ("a", 1, True), ("c", 3, False)]
    )


def test_failing_or_skipping_a_problem_counts_against_an_author():
    results = [stored_result("all", name, 1.2) for name in "pq"] + [
        stored_result(author, "p", 9) for author in ("skips", "fails")
    ]
    (board,) = boards_from(
        [
            *results,
            stored_result("fails", "q", status="incorrect"),
            stored_result("all", "q", status="harness_error", minute=9),
        ]
    )
    assert [(row.author, row.failed, row.missing, row.fast_p["1"]) for row in board.standings] == [
        ("all", 0, 0, 1),
        ("fails", 1, 0, 0.5),
        ("skips", 0, 1, 0.5),
    ]


@pytest.mark.parametrize(
    ("runs", "status", "speedup"),
    [
        ([("1", "pass", 1), ("1", "pass", 4)], "pass", 2),
        ([("1", "pass", 9), ("2", "pass", 3)], "pass", 3),
        ([("1", "incorrect", 1), ("1", "pass", 3)], "incorrect", None),
        ([("1", "incorrect", 1), ("2", "pass", 3)], "pass", 3),
        ([("1", "incorrect", 1), ("2", "pass", 3), ("1", "pass", 3)], "incorrect", None),
    ],
)
def test_rerunning_until_lucky_does_not_help(runs, status, speedup):
    results = [
        stored_result(source=source, status=ended, speedup=ratio, minute=minute)
        for minute, (source, ended, ratio) in enumerate(runs)
    ]
    (entry,) = boards_from(results[::-1] + results[-1:])[0].tables[0].entries
    assert (entry.status, entry.speedup) == (status, pytest.approx(speedup))


@pytest.mark.parametrize(
    "other",
    [
        {"device": {"name": "other"}},
        {"policy": Identity("strict", "edited")},
        {"settings": {"precision": "tf32"}},
    ],
)
def test_unlike_conditions_get_a_board_each(other):
    assert [
        len(board.standings) for board in boards_from([stored_result("a"), stored_result("b", **other)])
    ] == [1, 1]


@pytest.mark.parametrize(("gb_s", "share"), [(400, 0.4), (1060, 1), (1820, None)])
def test_no_entry_is_beyond_the_hardwares_limit(gb_s, share):
    result = stored_result()
    result.timing.solution.bandwidth_gb_s, result.timing.ceiling_bandwidth_gb_s = gb_s, 1000
    (board,) = boards_from([result])
    assert board.tables[0].entries[0].share_of_limit == share


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_pass_that_was_not_timed_is_not_shown_as_slow(tmp_path, is_timed):
    save_result(stored_result(speedup=0.4, **({} if is_timed else {"timing": None})), tmp_path)
    assert ("0%" in run(tmp_path, "leaderboard", ".").stdout) == is_timed


def test_the_fastest_is_the_one_that_takes_the_least_time():
    lucky, quick = stored_result("lucky", speedup=5), stored_result("quick", speedup=4)
    lucky.timing.solution.median_ms = 0.3
    (table,) = boards_from([lucky, quick])[0].tables
    assert (table.entries[0].author, table.fastest) == ("lucky", ["quick"])


def test_the_best_try_of_a_search_stands():
    tries = [("pass", 9, "old"), ("pass", 3, "new"), ("pass", 2, "new"), ("crash", 1, "new")]
    results = [
        stored_result(source=str(minute), minute=minute, status=status, speedup=speedup, search=search)
        for minute, (status, speedup, search) in enumerate(tries)
    ]
    assert boards_from(results)[0].tables[0].entries[0].speedup == 3


def test_versions_of_a_problem_stay_apart():
    edited = stored_result("c", speedup=50, minute=9)
    edited.problem = Identity("p", "easier")
    (board,) = boards_from([stored_result("a"), stored_result("b"), edited])
    assert [(table.counts, len(table.entries)) for table in board.tables] == [(True, 2), (False, 1)]
    assert (board.standings[-1].author, board.standings[-1].missing) == ("c", 1)


@pytest.fixture
def results():
    plain = stored_result("plain", speedup=1, custom_kernels=CustomKernels(False, 0, []))
    failed = stored_result(
        HOSTILE, status="crash", findings=[Finding("crash", "error", f"</p>{HOSTILE}\ud800")]
    )
    return [stored_result("ten", speedup=10), stored_result("two", speedup=2), plain, failed]


def test_names_stay_text_and_damage_is_named(results, tmp_path):
    for result in results:
        save_result(result, tmp_path / "results")
    (tmp_path / "results/cut.json").write_text(results[0].to_json()[:99])
    done = run(tmp_path, "leaderboard", "--csv", "board.csv", "--markdown", "board.md")
    assert (done.returncode, done.stderr.count("skipped results/cut.json")) == (0, 1)
    assert "[red]\\x1b[2J" in done.stdout
    assert "no_custom_kernel" in done.stdout
    with (tmp_path / "board.csv").open() as stream:
        assert [row["author"][:3] for row in csv.DictReader(stream)] == ["ten", "two", "pla", "'=<"]
    assert not {"<", "["} & set((tmp_path / "board.md").read_text())
    (board,) = json.loads(run(tmp_path, "leaderboard", "--json").stdout)["boards"]
    assert board["standings"][-1]["author"] == HOSTILE


def test_nothing_vanishes(tmp_path):
    edited = stored_result("c", problem="p")
    edited.problem = Identity("p", "easier")
    first = stored_result("a")
    others = [
        stored_result("a", source="2", minute=1),
        stored_result("b"),
        stored_result("idle", status="not_run"),
    ]
    for result in (first, first, edited, *others):
        save_result(result, tmp_path / "results")
    (tmp_path / "results/cut.json").write_text("{")
    omissions = json.loads(run(tmp_path, "leaderboard", "--json").stdout)["omissions"]
    reasons = [
        ("copy", "a"),
        ("damaged", ""),
        ("not run", "idle"),
        ("other version", "c"),
        ("superseded", "a"),
    ]
    assert sorted((each["reason"], each["author"]) for each in omissions) == reasons
    for flags in ([], ["--markdown"]):
        assert re.search(r"idle\W+not run", run(tmp_path, "leaderboard", *flags).stdout)


def test_two_runs_or_authors_are_compared(tmp_path):
    pairs = {
        "win": (1, 2),
        "loss": (2, 1),
        "tie": (2, 2.05),
        "newly fails": (2, 0),
        "newly passes": (0, 2),
        "both fail": (0, 0),
    }
    for name, speedups in {**pairs, "only in A": (2,)}.items():
        for author, speedup in zip(("ann", HOSTILE), speedups, strict=False):
            result = stored_result(author, name, speedup or 1, "pass" if speedup else "incorrect")
            save_result(result, tmp_path / "results" / ("old" if author == "ann" else "new"))
    for sides in (["results/old", "results/new"], ["ann", HOSTILE]):
        rows = json.loads(run(tmp_path, "compare", *sides, "--json").stdout)["problems"]
        assert [each["outcome"] for each in rows] == [each["problem"] for each in rows]
        assert (len(rows), rows[0]["outcome"]) == (7, "newly fails")
    assert "1 win, 1 loss, 1 tie, 1 newly fails" in run(tmp_path, "compare", "ann", HOSTILE).stdout
    markdown = run(tmp_path, "compare", "ann", HOSTILE, "--markdown").stdout
    assert ("| newly fails |" in markdown, "<" in markdown) == (True, False)
    done = run(tmp_path, "compare", "anne", "ann")
    assert (done.returncode, "'ann'" in done.stderr or "ann?" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_results_command_replays_it(tmp_path, write):
    write("my problem.py", DOUBLING)
    write("mine.py", solution_source("return x"))
    flags = ["--policy", "quick", "--device", "cpu", "--set", "size=9", "--keep-source", "--json"]
    first = parse_result(run(tmp_path, "--problem", "my problem.py", "--solution", "mine.py", *flags).stdout)
    again = parse_result(run(tmp_path, *shlex.split(replay_command(first))[1:], "--json").stdout)
    assert (again.status, again.findings, again.settings) == ("incorrect", first.findings, first.settings)
    assert (list(first.sources.values()), again.sources) == ([solution_source("return x")], None)
