"""Measures the seconds and memory that it takes to resume and sum up a finished batch, at two sizes."""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from corpus import draw

from harness.batch.plan import Plan, Settings
from harness.batch.store import ResultStore
from harness.results.schema import SideTiming, Timing, new_result
from harness.spec import catalog
from harness.spec.job import Options

_PROBLEMS = 100
_ROUNDS = 200


def finished_batch(folder: Path, sources: list[str], size: int) -> None:
    """Write a finished batch. Its results are made up, since only reading them back is measured."""
    for name in ("level1", "run", "out"):
        (folder / name).mkdir()
    for number in range(_PROBLEMS):
        (folder / f"level1/{number}_Problem.py").write_text(f"size = {number}")
    for number, source in zip(range(size), itertools.cycle(sources)):
        name = f"level_1_problem_{number % _PROBLEMS}_sample_{number // _PROBLEMS}_kernel.py"
        (folder / "run" / name).write_text(f"{source}\n# {number}")
    plan = Plan(Settings(folder / "run", folder, catalog.find_policy("strict"), Options("cpu")))
    side = SideTiming(1.0, [round(random.uniform(0.9, 1.1), 6) for _ in range(_ROUNDS)], 0)
    for task in plan.tasks(ResultStore(folder / "out"), lambda *_: None):
        result = new_result(task.job.problem, task.job.solution, task.job.policy)
        result.status, result.timing = "pass", Timing(1.0, (0.9, 1.1), "tie", side, side, "train")
        plan.finish(task, result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()
    sources = [path.read_text() for path in draw([arguments.folder], 500, 0)]
    if not sources:
        parser.error(f"{arguments.folder} holds no solution. Name a folder of them.")
    times = []
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            finished_batch(Path(folder).resolve(), sources, size)
            flags = [
                "batch",
                f"{folder}/run",
                "--problems",
                folder,
                "--out",
                f"{folder}/out",
                "--device",
                "cpu",
            ]
            started = time.perf_counter()
            batch = subprocess.Popen(
                [sys.executable, "-m", "harness", *flags],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            _, status, usage = os.wait4(batch.pid, 0)
            times.append(time.perf_counter() - started)
        print(
            f"{size} results: {times[-1]:.1f} s, {times[-1] / times[0]:.1f} times the first;"
            f" {usage.ru_maxrss >> 10} MB; status {status}"
        )


if __name__ == "__main__":
    main()
