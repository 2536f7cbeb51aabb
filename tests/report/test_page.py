"""The leaderboard's page, in a real browser."""

import json
import re
import shutil

import pytest
from conftest import run, stored_result
from leaderboard import write_results
from playwright.sync_api import expect, sync_playwright

from harness.results.schema import CustomKernels, DeviceTiming, Finding, Rival, SideTiming
from harness.results.storage import save_result

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
]
HOSTILE = "</script><img src=x onerror=alert(1)>&a=#%{{7*7}}"
AWKWARD = [HOSTILE, "<a href='https://example.com'>b</a>", "__proto__", "模型 🚀 مرحبا", "w" * 300, "run:0"]
# Beside other tests, a chart can take more than the usual five seconds to appear.
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that must raise no error, open no dialog and fetch nothing."""
    made, events = browser.new_page(viewport={"width": 1280, "height": 800}), []
    made.on(
        "request",
        lambda request: events.extend([request.url] * (not request.url.startswith(("file:", "blob:")))),
    )
    made.on("console", lambda message: events.extend([message.text] * (message.type == "error")))
    for kind in ("pageerror", "dialog"):
        made.on(kind, lambda event: events.append(event))
    yield made
    assert (events, made.locator("img, svg a").count()) == ([], 0)
    made.close()


def rendered(folder):
    done = run(folder, "leaderboard", "--html", "board.html", "--json")
    return (folder / "board.html").as_uri(), json.loads(done.stdout)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    write_results(folder / "results", 25_000, [*AWKWARD, *(f"model {number}" for number in range(44))])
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
    old = [stored_result("ann", speedup=2), stored_result("ann", "q"), stored_result("tied", speedup=1.01)]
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


def column(page, table, number):
    return page.locator(f".{table} tbody td:nth-child({number})").all_text_contents()


def test_the_large_overview_fits_a_screen_and_ranks_as_the_json_does(page, large):
    _, address, data = large
    page.goto(address)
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


@pytest.mark.parametrize(("fields", "shown"), [({}, "0%"), ({"timing": None}, "")])
def test_a_pass_that_was_not_timed_is_not_shown_as_slow(page, tmp_path, fields, shown):
    save_result(stored_result(speedup=0.4, **fields), tmp_path / "results")
    page.goto(rendered(tmp_path)[0])
    assert column(page, "standings", 5) == [shown]


def test_filters_live_in_the_address_and_back_undoes_them(page, large):
    page.goto(large[1])
    shown = page.locator("h3", has_text=re.compile("^Problems"))
    page.select_option("[name=level]", "3")
    expect(shown).to_contain_text("50 shown")
    page.get_by_role("searchbox").press_sequentially("SOFTMAX")
    names = page.locator(".matrix tbody th")
    expect(names).to_have_text([re.compile("softmax")] * 6)
    page.select_option("[name=author]", HOSTILE)
    page.select_option("[name=status]", "slower")
    page.reload()
    expect(page.locator(".matrix thead .name")).to_have_text([HOSTILE])
    # How many are slower depends on the published results, which the made-up ones start from.
    cells = page.locator(".matrix td a").all_inner_texts()
    assert 0 < len(cells) < 6
    assert all(re.fullmatch(r"0\.\d+×", each) for each in cells)
    for _ in range(4):
        page.go_back()
    expect(shown).to_contain_text("250 shown")


@pytest.mark.parametrize("author", AWKWARD[:4])
def test_an_awkward_name_stays_text_in_every_view(page, large, author):
    page.goto(large[1])
    page.select_option("[name=author]", author)
    expect(page.locator(".legendtext")).to_contain_text(author[:20])
    page.locator(".matrix tbody th a").first.click()
    page.locator(".entries a").first.click()
    expect(page.locator("h2")).to_contain_text(f"{author} on 1_")


def test_the_pages_comparison_is_the_commands(page, large):
    folder, address, _ = large
    page.goto(address)
    page.get_by_role("link", name="Compare").click()
    page.select_option("#side-a", f"author:{HOSTILE}")
    page.select_option("#side-b", "author:run:0")
    rows = json.loads(run(folder, "compare", "results/0", "results/5", "--json").stdout)["problems"]
    counts = [sum(row["outcome"] == each for row in rows) for each in ("win", "loss", "tie", "newly fails")]
    expect(page.locator("#tally")).to_contain_text(
        re.compile("{} wins, {} losses, {} ties?, {} newly fails".format(*counts))
    )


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
    cells = page.locator(".matrix tbody tr").first.locator("td a")
    looks = dict(
        cells.evaluate_all("cells => cells.map((each) => [each.textContent, each.style.length > 0])")
    )
    assert looks == {"(9.00×)": False, "4.00×": True, "tie": False, "not run": False}
    assert ("idle" in column(page, "standings", 2), "over 1" in column(page, "standings", 4)[0]) == (
        True,
        True,
    )
    page.get_by_role("link", name="p", exact=True).click()
    expect(page.locator("main")).to_contain_text("ann is fastest, at 4.00×. The reference takes 1.00 ms.")
    expect(page.locator(".cases tbody tr", has_text="ann")).to_contain_text("3.00× faster")
    assert column(page, "history", 2).count("ann") == 2
    for expected in (["tied", "ann", "plain"], ["plain", "ann", "tied"]):
        page.locator(".entries").get_by_role("button", name="speedup").click()
        expect(page.locator(".entries tbody td:nth-child(2)")).to_have_text(expected)


def test_the_keyboard_reaches_an_entrys_evidence(page, small):
    page.goto(f"{small}#author=ann")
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
        "B against A: 1 win, 0 losses, 0 ties, 1 newly fails, 1 only in A, 1 only in B."
    )
    page.get_by_role("link", name="Not counted").click()
    expect(page.locator(".omissions tbody td:first-child")).to_have_text(
        ["damaged", "not run", "superseded", "superseded"]
    )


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
    ],
)
def test_each_view_fits_a_phone_in_dark_mode(page, large, view):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{large[1]}#{view}")
    expect(page.locator("main > *")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"
