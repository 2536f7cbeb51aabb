"""The leaderboard's page, in a real browser."""

import json
import re
import shutil

import pytest
from browsing import MARKS, column, rendered
from conftest import BRIEF_YAML, DOUBLING, run, solution_source, stored_result
from leaderboard import write_results
from playwright.sync_api import expect

from harness.results.schema import CustomKernels, DeviceTiming, Finding, Rival, SideTiming
from harness.results.storage import save_result

pytestmark = MARKS
HOSTILE = "</script><img src=x onerror=alert(1)>&a=#%{{7*7}}"
AWKWARD = [HOSTILE, "<a href='https://example.com'>b</a>", "__proto__", "模型 🚀 مرحبا", "w" * 300, "run:0"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    write_results(folder / "results", 4_250, [*AWKWARD, *(f"model {number}" for number in range(10))])
    yield folder, *rendered(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder, side = tmp_path_factory.mktemp("small"), SideTiming(1.0, [1.0], None)
    full = stored_result("ann", speedup=4, source="2", minute=5, sources={"p.py": f"# {HOSTILE}"})
    full.timing.case, full.timing.against = "main", {"compile": Rival(0.5, (0.49, 0.51), "slower", side)}
    full.timing.device = DeviceTiming(8, (7.9, 8.1), "faster", side, side)
    further = [stored_result(speedup=ratio).timing for ratio in (0.25, 3)]
    further[0].case, further[0].phase, further[1].case = "main", "backward", "odd"
    full.timings = [full.timing, *further]
    crash = [Finding("crash", "error", f"</pre>{HOSTILE}\ud800")]
    old = [
        stored_result("ann", speedup=2),
        stored_result("ann", "q"),
        stored_result("tied", speedup=1.01, findings=[Finding("slow_host", "note", "")]),
    ]
    new = [
        full,
        stored_result("ann", "q", status="crash", source="2", minute=5, findings=crash),
        stored_result("plain", speedup=9, custom_kernels=CustomKernels(False, 0, [])),
        stored_result("idle", status="not_run"),
        stored_result("ann", device={"name": "another"}),
    ]
    for name, results in (("old", old), ("new", new)):
        for result in results:
            save_result(result, folder / "results" / name)
    (folder / "results/cut.json").write_text("{")
    return rendered(folder)[0]


def test_the_large_overview_fits_a_screen_and_ranks_as_the_json_does(page, large):
    _, address, data = large
    page.goto(address)
    expect(page.locator(".standings")).to_be_visible()
    standings = data["boards"][0]["standings"]
    assert column(page, "standings", 2) == [each["author"] for each in standings]
    assert column(page, "standings", 1) == [f"{each['rank']}{'=' * each['tied']}" for each in standings]
    assert column(page, "standings", 5) == [f"{int(each['fast_p']['1'] * 100 + 0.5)}%" for each in standings]
    expect(page.locator(".chart .scatterlayer .trace")).to_have_count(8)
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [
        1280,
        800,
    ]
    expect(page.get_by_role("link", name=f"Not counted ({len(data['omissions']):,})")).to_be_visible()


def test_a_noisy_speedup_is_marked_as_the_low_end_of_its_interval(page, tmp_path):
    for problem, width in (("calm", 0.02), ("noisy", 1)):
        save_result(stored_result(problem=problem, speedup=6, width=width), tmp_path / "results")
    page.goto(rendered(tmp_path)[0])
    expect(page.locator(".matrix .lowered")).to_have_text(["3.00\N{MULTIPLICATION SIGN}"])


@pytest.mark.parametrize(("fields", "shown"), [({}, "0%"), ({"timing": None}, "not timed")])
def test_a_pass_that_was_not_timed_is_not_shown_as_slow(page, tmp_path, fields, shown):
    save_result(stored_result(speedup=0.4, **fields), tmp_path / "results")
    page.goto(rendered(tmp_path)[0])
    expect(page.locator(".standings tbody td:nth-child(5)")).to_have_text([shown])


def test_filters_live_in_the_address_and_back_undoes_them(page, large):
    page.goto(large[1])
    shown = page.locator("h3", has_text=re.compile("^Problems"))
    page.select_option("[name=level]", "3")
    expect(shown).to_contain_text("50 shown")
    page.get_by_role("searchbox").press_sequentially("SOFTMAX")
    names = page.locator(".matrix tbody th")
    expect(names).to_have_text([re.compile("softmax")] * 6)
    page.select_option("[name=author]", HOSTILE)
    theirs = {
        table["problem"]: entry["verdict"] if entry["status"] == "pass" else entry["status"]
        for table in large[2]["boards"][0]["tables"]
        for entry in table["entries"]
        if entry["author"] == HOSTILE and table["level"] == "3" and "softmax" in table["problem"]
    }
    status = next(iter(theirs.values()))
    kept = [name for name, each in theirs.items() if each == status]
    page.select_option("[name=status]", status)
    page.reload()
    expect(page.locator(".matrix thead .name")).to_have_text([HOSTILE])
    assert len(kept) < 6
    expect(names).to_have_text(sorted(kept, key=lambda name: int(name.split("_")[0])))
    for _ in range(4):
        page.go_back()
    expect(shown).to_contain_text("250 shown")


@pytest.mark.parametrize("author", AWKWARD[:4])
def test_an_awkward_name_stays_text_in_every_view(page, large, author):
    page.goto(large[1])
    page.select_option("[name=author]", author)
    expect(page.locator(".legendtext")).to_contain_text(author[:15])
    page.locator(".matrix tbody th a").first.click()
    page.locator(".entries a").first.click()
    expect(page.locator("h2")).to_contain_text(f"{author} on 1_")


def test_back_returns_to_the_place_and_a_filter_to_the_first_page(page, large):
    page.goto(f"{large[1]}#matrix-page=1")
    cell, scroller = (
        page.locator(".matrix tbody tr").nth(30).locator("td a").first,
        page.locator(".scroll").first,
    )
    cell.focus()
    place, title = scroller.evaluate("each => each.scrollTop"), page.title()
    page.keyboard.press("Enter")
    expect(page.locator(".evidence")).to_be_visible()
    assert page.title() != title
    page.go_back()
    expect(cell).to_be_focused()
    assert scroller.evaluate("each => each.scrollTop") == place > 0
    for _ in range(20):
        page.keyboard.press("ArrowUp")
    header = page.locator(".matrix thead th").first.bounding_box()
    assert page.locator(":focus").bounding_box()["y"] >= header["y"] + header["height"] - 1
    page.goto(f"{large[1]}#view=omissions&omissions-page=2")
    page.get_by_role("link", name=re.compile(r"\d not run")).click()
    expect(page.locator(".pager")).to_contain_text("rows 1 to 100")


@pytest.mark.parametrize(
    ("choice", "text"),
    [
        ("", "4.00×"),
        ("clock=device", "8.00×"),
        ("phase=backward", "0.25×"),
        ("baseline=compile", "0.50×"),
        ("baseline=best", "0.50×"),
    ],
)
def test_the_clock_the_phase_and_the_baseline_can_be_chosen(page, small, choice, text):
    page.goto(f"{small}#author=ann&{choice}")
    expect(page.locator(".matrix td a")).to_have_text([text, "✗ crash"])


def test_a_tie_or_a_borrowed_kernel_looks_like_no_win(page, small):
    page.goto(small)
    expect(page.locator("#lead")).to_contain_text("plain leads ann, with 2.25 times the mean speedup.")
    cells = page.locator(".matrix tbody tr").first.locator("td a")
    looks = dict(
        cells.evaluate_all("cells => cells.map((each) => [each.textContent, each.style.length > 0])")
    )
    assert looks == {"(9.00×)": False, "4.00×": True, "tie": False, "not run": False}
    page.get_by_role("link", name="p", exact=True).click()
    expect(page.locator("#fastest")).to_contain_text("ann is fastest, at 250.0 µs. In its runs, eager")
    expect(page.locator(".cases tbody tr", has_text="ann")).to_contain_text("3.00× faster")
    assert column(page, "history", 2).count("ann") == 2
    for expected in (["tied", "ann", "plain", "idle"], ["plain", "ann", "tied", "idle"]):
        page.locator(".entries").get_by_role("button", name="speedup").click()
        expect(page.locator(".entries tbody td:nth-child(2)")).to_have_text(expected)
    page.get_by_role("link", name="plain").first.click()
    expect(page.locator("h2")).to_contain_text("pass, with no kernel of its own")
    expect(page.locator("#measure")).not_to_contain_text("faster")


def test_compare_keeps_its_sides_names_them_and_can_be_searched(page, small):
    page.goto(f"{small}#view=compare")
    page.select_option("#side-a", "author:tied")
    page.select_option("#side-b", "author:plain")
    for tab in ("Overview", "Compare"):
        page.get_by_role("link", name=tab).click()
    page.get_by_role("searchbox").fill("plain")
    expect(page.locator(".comparison thead .name")).to_have_text(["tied", "plain"])
    expect(page.locator(".comparison tbody td:nth-child(2)")).to_have_text(["win, with no kernel of its own"])
    expect(page.locator(".comparison .win")).to_have_count(0)


@pytest.mark.parametrize(
    ("words", "cells"), [("CRASH", ["✗ crash"]), ("not_run", ["not run"]), ("slow_host", ["tie"])]
)
def test_search_finds_statuses_and_codes(page, small, words, cells):
    page.goto(f"{small}#q={words}")
    expect(page.locator(".matrix td a")).to_have_text(cells)


def test_a_phone_shows_its_filter_and_a_problems_times(page, small):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{small}#author=ann&view=problem&problem=p")
    for title in ("time", "baseline"):
        expect(page.locator(f".entries td[data-title={title}]")).to_be_in_viewport(ratio=1)
    page.locator("#filters a").click()
    expect(page.locator(".entries tbody tr")).to_have_count(4)
    page.goto(f"{small}#author=tied&view=problem&problem=p&phase=backward")
    expect(page.locator(".history")).to_contain_text("not timed")
    expect(page.locator(".chart")).to_have_count(0)


def test_long_names_show_their_ends(page, tmp_path):
    for end in ("step-1000", "step-2000"):
        save_result(stored_result(f"{'organisation/' * 6}{end}"), tmp_path / "results")
    page.goto(rendered(tmp_path)[0])
    ends = page.locator(".matrix thead .name > :last-child")
    expect(ends).to_have_text(["tep-1000", "tep-2000"])
    assert all(ends.evaluate_all("all => all.map((each) => each.offsetWidth >= each.scrollWidth)"))
    expect(page.locator(".legendtext")).to_contain_text(["1000", "2000"])


def test_a_real_verdict_leads_to_its_probes_and_its_source(page, write, tmp_path):
    write("twice.py", DOUBLING), write("mine.py", source := solution_source("return x[:64] * 2"))
    write("probing.yaml", BRIEF_YAML.replace("probes: none", ""))
    flags = "--problem twice.py --solution mine.py --policy probing.yaml --device cpu --keep-source"
    assert run(tmp_path, *flags.split()).returncode == 0
    page.goto(rendered(tmp_path)[0])
    expect(page.locator(".standings tbody td:nth-child(7)")).to_have_text("0% of 1")
    page.locator(".matrix td a.probed-wrong").click()
    expect(page.locator(".probes tbody tr").first).to_contain_text("wrong")
    assert page.locator("#source pre").text_content() == source


def test_the_keyboard_reaches_an_entrys_evidence(page, small):
    page.goto(f"{small}#author=ann")
    expect(page.locator(".matrix")).to_be_visible()
    page.focus("[name=colour]")
    while not page.evaluate("document.activeElement.closest('.matrix')"):
        page.keyboard.press("Tab")
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("pre").nth(1)).to_have_text(f"# {HOSTILE}")
    expect(page.locator(".scatterlayer .trace")).to_have_count(3)
    expect(page.locator("#command")).to_contain_text("--problem=p --solution=ann/p.py")
    assert json.loads(page.locator("pre").last.text_content())["timing"]["speedup"] == 4
    page.go_back()
    page.get_by_role("link", name="✗ crash").click()
    expect(page.locator("pre").first).to_contain_text(f"</pre>{HOSTILE}")
    expect(page.locator("main")).to_contain_text("The source wasn't kept")


def test_runs_can_be_compared_and_what_is_left_out_is_listed(page, small):
    page.goto(f"{small}#view=compare&a=run:results/old&b=run:results/new")
    expect(page.locator("#tally")).to_have_text(
        "the run results/new against the run results/old: 1 win, 0 losses, 0 ties, 1 newly fails,"
        " 1 only in the run results/old, 1 only in the run results/new."
    )
    page.get_by_role("link", name="Not counted").click()
    expect(page.locator(".omissions tbody td:first-child")).to_have_text(
        ["damaged", "not run", "superseded", "superseded"]
    )
    page.locator("tr", has=page.get_by_title("p", exact=True)).get_by_role("link", name="replaced it").click()
    expect(page.locator("#measure")).to_contain_text("4.00×")


@pytest.mark.parametrize(
    "view",
    [
        "",
        "view=problem&problem=1_cross_entropy_0",
        "view=compare",
        "view=result&result=0",
        "view=omissions",
        "view=x&board=x&matrix-page=-9",
        "view=result&result=x",
        "view=result&result=0.5",
    ],
)
def test_each_view_fits_a_phone_in_dark_mode(page, large, view):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{large[1]}#{view}")
    expect(page.locator("main > *")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"
