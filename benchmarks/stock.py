"""Runs the stock baseline in a fresh process, with the compilers that the harness found."""

import copy
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from corpus import content_hash

from harness.build.protocol import BuildRequest
from harness.build.service import FinishedBuild
from harness.build.toolchain import Toolchain
from harness.clients.runtime import Runtime
from harness.results.storage import cache_root

OUTCOMES = cache_root() / "stock-outcomes"


def use_empty_cache(folder: Path) -> None:
    """Switch to a cache that holds the kits and no builds, as after a toolchain's first build."""
    (cache_root() / "kits").mkdir(parents=True, exist_ok=True)
    (folder / "kits").symlink_to(cache_root() / "kits")
    os.environ["KERNEL_HARNESS_CACHE"] = str(folder)


def with_builder(
    runtime: Runtime, build: Callable[[BuildRequest, Callable[[], FinishedBuild]], FinishedBuild]
) -> Runtime:
    """Return a runtime that shares another's fork server, and answers build requests with `build`.

    That gets the request, and a function that makes the usual build.
    """
    changed = copy.copy(runtime)
    changed.builds = copy.copy(runtime.builds)
    vars(changed.builds)["build"] = lambda request, **options: build(
        request, functools.partial(runtime.builds.build, request, **options)
    )
    return changed


def run_baseline(script: str, arguments: list[Path], toolchain: Toolchain, folder: str) -> Any:
    """Run a script beside this one. It writes JSON to the path in its first argument, unless it crashes."""
    report = Path(folder, "report.json")
    variables = {
        **toolchain.environment(),
        **toolchain.search_paths(toolchain.builds_cuda),
        "TORCH_CUDA_ARCH_LIST": toolchain.archs,
        "TORCH_EXTENSIONS_DIR": folder,
    }
    paths = (Path(__file__).with_name(script), report, *arguments)
    command = [sys.executable, *(str(path.absolute()) for path in paths)]
    subprocess.run(command, cwd=folder, env={**os.environ, **variables}, capture_output=True)
    return json.loads(report.read_text()) if report.exists() else None


def build_with_stock(solution: Path, toolchain: Toolchain) -> tuple[dict[str, Any], list[bytes]]:
    """Return what stock_process.py reports, and the libraries that it built."""
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_baseline("stock_process.py", [solution], toolchain, folder)
        outcome = outcome or {"builds": [], "stopped_by": "a crash"}
        return outcome, [path.read_bytes() for path in sorted(Path(folder).rglob("*.so"))]


def kept_report(solution: Path, toolchain: Toolchain, outcomes: Path) -> Path:
    """Return the path of a stored stock report. Its libraries lie beside it."""
    return outcomes / f"torch-{toolchain.torch_version}" / f"{content_hash(solution)}.json"


def kept_stock(
    solution: Path, toolchain: Toolchain, outcomes: Path, afresh: bool = False
) -> tuple[list[dict[str, Any]], list[bytes]]:
    """Return a solution's stock builds and libraries. They are stored, since each takes minutes."""
    report = kept_report(solution, toolchain, outcomes)
    if afresh or not report.exists():
        outcome, libraries = build_with_stock(solution, toolchain)
        report.parent.mkdir(parents=True, exist_ok=True)
        for number, library in enumerate(libraries):
            report.with_suffix(f".{number}.so").write_bytes(library)
        report.write_text(json.dumps(outcome))
    paths = sorted(report.parent.glob(f"{report.stem}.*.so"))
    return json.loads(report.read_text())["builds"], [path.read_bytes() for path in paths]
