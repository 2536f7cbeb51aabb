"""What the tests of the leaderboard's page share."""

import json
import shutil

import pytest
from conftest import run
from playwright.sync_api import expect

MARKS = [
    pytest.mark.slow,
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
]
# Beside other tests, a chart can take more than the usual five seconds to appear.
expect.set_options(timeout=60_000)


def rendered(folder):
    done = run(folder, "leaderboard", "--html", "board.html", "--json")
    return (folder / "board.html").as_uri(), json.loads(done.stdout)


def column(page, table, number):
    return page.locator(f".{table} tbody td:nth-child({number})").all_text_contents()
