"""How long a large leaderboard takes to render, to open and to filter.

Its results are made up: stored ones, copied under other authors and problems with new samples.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from harness.results.schema import SOLUTION_FAILURES
from harness.spec.catalog import SHIPPED

_PROBLEMS = 250


def write_results(folder: Path, count: int, authors: Sequence[str], seed: int = 0) -> None:
    """Each author gets a folder, and judges every problem before trying any again."""
    examples = [path.read_text() for path in sorted((SHIPPED / "results/h100").glob("*.json"))]
    draw = random.Random(seed)
    for number in range(count):
        attempt, place = divmod(number, len(authors) * _PROBLEMS)
        author, problem = divmod(place, _PROBLEMS)
        result = json.loads(examples[problem % len(examples)])
        timing, name = result["timing"], f"{problem % 100 + 1}_{result['problem']['name']}_{problem}"
        factor = draw.lognormvariate(0.5 + author / len(authors), 0.7)
        for side, scale in ((timing["reference"], 1), (timing["solution"], factor)):
            side["samples_ms"] = [
                round(each * scale * draw.gauss(1, 0.003), 6) for each in side["samples_ms"]
            ]
            side["median_ms"] *= scale
        for each in (timing, *timing["against"].values()):
            each["speedup"], each["interval"] = (
                each["speedup"] / factor,
                [end / factor for end in each["interval"]],
            )
            each["verdict"] = (
                "faster" if each["interval"][0] > 1 else "slower" if each["interval"][1] < 1 else "tie"
            )
        result["problem"] = {"name": name, "hash": name, "path": f"level{problem // 100 + 1}/{name}.py"}
        result["solution"]["hash"] = f"{draw.getrandbits(256):064x}"
        result["custom_kernels"]["ran"] = draw.random() > 0.05
        result |= {
            "author": authors[author],
            "seed": number,
            "timings": [timing],
            "time": f"2026-{attempt // 28 % 12 + 1:02}-{attempt % 28 + 1:02}T12:00:00+00:00",
        }
        if draw.random() < 0.3:
            status = draw.choice([*SOLUTION_FAILURES, "not_run"])
            findings = [
                {"code": "exception", "severity": "error", "message": f"{authors[author]} went wrong."}
            ]
            result |= {"status": status, "findings": findings, "timing": None, "timings": []}
        path = folder / str(author) / f"{number}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))


def browser_seconds(page_file: Path) -> tuple[float, float]:
    """Return the seconds until the page has loaded with its matrix, and until a filter has been painted."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(page_file.as_uri())
        page.wait_for_selector(".matrix td a")
        opened = time.perf_counter() - started
        page.wait_for_selector(".chart svg")
        started = time.perf_counter()
        page.select_option("[name=level]", "2")
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return opened, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[25_000])
    parser.add_argument("--authors", type=int, default=50)
    arguments = parser.parse_args()
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as scratch:
            folder, page = Path(scratch, "results"), Path(scratch, "board.html")
            write_results(folder, count, [f"author {number}" for number in range(arguments.authors)])
            # Otherwise the system would still be writing those files out during the timing.
            os.sync()
            started = time.perf_counter()
            command = [sys.executable, "-m", "harness", "leaderboard", str(folder), "--html", str(page)]
            subprocess.run(command, check=True, capture_output=True)
            print(
                f"{count:,} results: rendered in {time.perf_counter() - started:.1f} s, to"
                f" {page.stat().st_size / 1e6:.0f} MB"
            )
            print(
                "    opened in {:.2f} s, and filtered in {:.2f} s".format(*browser_seconds(page)), flush=True
            )


if __name__ == "__main__":
    main()
