"""For every choice of the controls, the page shows the numbers that the commands print."""

import itertools
import json
import random
import re
from collections import Counter

import pytest
from browsing import MARKS, rendered
from conftest import run, stored_result
from playwright.sync_api import expect

from harness.cli import main
from harness.leaderboard.measures import CHOICES
from harness.results.schema import CustomKernels, DeviceTiming, Identity, Probe, Rival
from harness.results.storage import save_result

pytestmark = MARKS
# Each table's rows, as lists of their cells' texts.
READ = """name => [...document.querySelectorAll(`.${name} tbody tr`)].map((row) => [...row.cells].map(
    (cell) => ((name == "matrix" && cell.querySelector("a")) || cell).textContent.trim()))"""
OPEN = """address => new Promise((done) => {
    new MutationObserver(() => done()).observe(document.querySelector("main"), { childList: true });
    location.hash = address;
})"""


def drawn_timing(draw, phase, has_rival):
    def one():
        return stored_result(speedup=draw.choice([1, 1.01, draw.lognormvariate(0.3, 0.8)])).timing

    def on_device():
        each = one()
        return DeviceTiming(each.speedup, each.interval, each.verdict, each.reference, each.solution)

    timing, rival = one(), one()
    timing.phase, timing.case, timing.device = phase, "main", on_device()
    if phase == "forward":
        timing.solution.bandwidth_gb_s, timing.ceiling_bandwidth_gb_s = draw.uniform(100, 900), 1000
    if has_rival:
        timing.against["compile"] = Rival(
            rival.speedup, rival.interval, rival.verdict, rival.reference, on_device()
        )
    return timing


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Only some were timed in each view. Some runs are pooled, and some versions are left out."""
    made, draw = tmp_path_factory.mktemp("numbers"), random.Random(1)
    for author, number, turn in itertools.product(["ann", "bob", "cat"], range(10), range(3)):
        status = draw.choices(["pass", "incorrect", "not_run"], [10, 1, 1])[0]
        result = stored_result(author, f"p{number}", status=status, source=draw.choice("1112"), minute=turn)
        version = "other" if number < 2 and turn == 0 and author != "cat" else "usual"
        result.problem = Identity(f"p{number}", version, f"level{number % 2 + 1}/p{number}.py")
        if status == "pass":
            phases = ["forward", *["backward"] * (number < 4 and author != "cat")]
            result.timings = [drawn_timing(draw, each, author != "bob" and number < 8) for each in phases]
            result.timing, result.custom_kernels = (
                result.timings[0],
                CustomKernels(draw.random() < 0.9, 1, []),
            )
            result.probes = [Probe("size", "", draw.choice(["right", "right", "wrong"]))] * (number > 2)
        save_result(result, made / "results" / ("old" if turn == 0 else "new"))
    return made, rendered(made)[0]


def numbers(*texts):
    return [float(each) for each in re.findall(r"\d+\.?\d*", " ".join(texts))]


def about(*values, within=0.0051):
    return pytest.approx([each for each in values if each is not None], abs=within)


def percent(share):
    return None if share is None else 100 * share


def rank_of(row):
    return f"{row['rank'] or ''}{'=' * row['tied']}"


def speedup_of(entry):
    return [entry["speedup"], *entry["interval"]] if entry and entry["speedup"] else []


@pytest.mark.parametrize("choice", list(itertools.product(*CHOICES.values())), ids="-".join)
def test_every_view(page, folder, choice, capsys, monkeypatch):
    monkeypatch.chdir(folder[0])
    # The command line's signal handlers mustn't outlast the test.
    monkeypatch.setattr("signal.signal", lambda *_: None)
    page.goto(f"{folder[1]}#view=omissions")
    expect(page.locator(".omissions")).to_be_visible()
    for level in ("", "1", "2"):
        controls = dict(zip(CHOICES, choice, strict=True), level=level)

        def printed(*words, controls=controls):
            assert main([*words, "--json", *(f"--{name}={each}" for name, each in controls.items())]) == 0
            return json.loads(capsys.readouterr().out)

        def shown(address, table, controls=controls):
            page.evaluate(OPEN, "&".join([address, *(f"{name}={each}" for name, each in controls.items())]))
            return page.evaluate(READ, table)

        (board,) = printed("leaderboard")["boards"]
        check_standings(board, shown("view=overview", "standings"))
        check_matrix(board, page.evaluate(READ, "matrix"))
        for sides, (a, b) in {
            ("ann", "bob"): ("author:ann", "author:bob"),
            ("cat", "ann"): ("author:cat", "author:ann"),
            ("results/old", "results/new"): ("run:results/old", "run:results/new"),
        }.items():
            rows = shown(f"view=compare&a={a}&b={b}", "comparison")
            check_comparison(printed("compare", *sides)["problems"], rows, page.text_content("#tally"))
        for table in [each for each in board["tables"] if each["counts"] and not level][::3]:
            rows = shown(f"view=problem&problem={table['problem']}", "entries")
            check_problem(
                table, [each for each in rows if each[2] != "not run"], page.text_content("#fastest")
            )
            page.evaluate(OPEN, page.locator(".entries tbody a").first.get_attribute("href"))
            check_entry(table["entries"][0], page, choice)


def check_standings(board, rows):
    for cells, row in zip(rows, board["standings"], strict=True):
        total = row["passed"] + row["failed"] + row["missing"]
        assert cells[:3] == [rank_of(row), row["author"], f"{row['passed']}/{total}"]
        mean = [row["geometric_mean"], *row["interval"], row["timed"]] if row["timed"] else []
        assert numbers(cells[3]) == about(*mean)
        shares = map(percent, (row["fast_p"]["1"], row["fast_p"]["2"], row["survive_probes"]))
        assert numbers(*cells[4:7]) == about(*shares, row["probed"] or None, within=0.51)
        assert (cells[4] == "not timed") == (not row["timed"])


def check_matrix(board, rows):
    authors = [each["author"] for each in board["standings"]]
    for (name, *cells), table in zip(rows, [each for each in board["tables"] if each["counts"]], strict=True):
        assert name == table["problem"]
        for entry in table["entries"]:
            is_hidden = entry["verdict"] == "tie" and entry["own_kernel"]
            assert numbers(cells[authors.index(entry["author"])]) == about(
                None if is_hidden else entry["speedup"]
            )


def check_comparison(printed, rows, tally):
    def outcome(text):
        return text.partition(",")[0].partition(" in ")[0]

    printed = sorted(printed, key=lambda row: (row["problem"], row["author"], not row["counts"]))
    rows = sorted(rows, key=lambda cells: (cells[0].replace("other", "").split(), cells[1] == "not counted"))
    for cells, row in zip(rows, printed, strict=True):
        assert outcome(cells[1]) == outcome(row["outcome"])
        assert numbers(*cells[2:]) == about(
            row["ratio"], *speedup_of(row["before"]), *speedup_of(row["after"])
        )
    for name, count in Counter(row["outcome"] for row in printed).items():
        assert f"{count} {outcome(name)}" in tally


def check_problem(table, rows, summary):
    assert summary.startswith(f"{table['fastest'][0]} is fastest" if table["fastest"] else "No kernel")
    for cells, entry in zip(rows, table["entries"], strict=True):
        assert (*cells[:2], numbers(cells[3])) == (rank_of(entry), entry["author"], about(*speedup_of(entry)))
        for text, ms in zip(cells[4:6], (entry["median_ms"], entry["baseline_ms"]), strict=True):
            assert numbers(text) == about(ms and ms * (1000 if "µs" in text else 1), within=0.051)
        assert numbers(*cells[6:8]) == about(percent(entry["share_of_limit"]), entry["runs"], within=0.51)


def check_entry(entry, page, choice):
    line = page.text_content("#measure")
    assert numbers(line)[:3] == about(*speedup_of(entry))
    assert ("torch.compile" in line) == (choice[2] != "eager")
    assert len(page.evaluate(READ, "runs")) == (entry["runs"] if entry["runs"] > 1 else 0)
    assert choice[1] == "forward" or entry["share_of_limit"] is None


def test_the_board_has_every_awkward_case(folder):
    compared = json.loads(run(folder[0], "compare", "ann", "bob", "--baseline=compile", "--json").stdout)
    outcomes = {row["outcome"] for row in compared["problems"]}
    assert {"not timed", "not counted"} <= outcomes and not outcomes & {"win", "loss", "tie"}
    (board,) = json.loads(run(folder[0], "leaderboard", "--phase=backward", "--json").stdout)["boards"]
    assert [each["author"] for each in board["standings"] if each["fast_p"]["1"] is None] == ["cat"]
    assert max(entry["runs"] for table in board["tables"] for entry in table["entries"]) > 1
