"""Runs the stock baseline in a fresh process, with the compilers that the harness found."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from corpus import content_hash

from harness.build.toolchain import Toolchain
from harness.storage import cache_root

OUTCOMES = cache_root() / "stock-outcomes"


def build_with_stock(solution: Path, toolchain: Toolchain) -> tuple[dict[str, Any], list[bytes]]:
    """What stock_process.py reports, and the libraries that it built."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        variables = {
            **toolchain.environment(),
            **toolchain.search_paths(toolchain.builds_cuda),
            "TORCH_EXTENSIONS_DIR": folder,
        }
        command = [
            sys.executable,
            str(Path(__file__).with_name("stock_process.py")),
            str(solution.absolute()),
            str(report),
        ]
        subprocess.run(command, cwd=folder, env={**os.environ, **variables}, capture_output=True)
        outcome = (
            json.loads(report.read_text()) if report.exists() else {"builds": [], "stopped_by": "a crash"}
        )
        return outcome, [path.read_bytes() for path in sorted(Path(folder).rglob("*.so"))]


def kept_stock(
    solution: Path, toolchain: Toolchain, outcomes: Path, afresh: bool = False
) -> tuple[list[dict[str, Any]], list[bytes]]:
    """Its builds and libraries, kept by content hash since each takes minutes."""
    report = outcomes / f"torch-{toolchain.torch_version}" / f"{content_hash(solution)}.json"
    if afresh or not report.exists():
        outcome, libraries = build_with_stock(solution, toolchain)
        report.parent.mkdir(parents=True, exist_ok=True)
        for number, library in enumerate(libraries):
            report.with_suffix(f".{number}.so").write_bytes(library)
        report.write_text(json.dumps(outcome))
    paths = sorted(report.parent.glob(f"{report.stem}.*.so"))
    return json.loads(report.read_text())["builds"], [path.read_bytes() for path in paths]
