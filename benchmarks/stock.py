"""Runs the stock baseline in a fresh process, with the compilers that the harness found."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness.build.toolchain import Toolchain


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
