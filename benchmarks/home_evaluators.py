"""Judges solutions with their own set's evaluator and with that set's policy, and compares. Needs a GPU.

The evaluators run each file uncontained, so use files that you trust, or a disposable machine.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import yaml
from stock import use_empty_cache
from throughput import cause

from harness import Evaluator
from harness.clients.runtime import Runtime
from harness.results.storage import save_result
from harness.spec.formats import load_problem
from harness.spec.problem import Problem

# Whether the solution passed, and the end of the evaluator's output.
Outcome = tuple[bool, str]
_SECONDS = 600
# GPU MODE's evaluator hides its report's descriptor from the compilers, so that can't be stdout itself.
_WITH_REPORT = (
    "import os, sys; os.environ['POPCORN_FD'] = str(os.dup2(1, 9));"
    " os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


def policy_of(problem: Problem) -> str:
    marks = {
        "task.yml": "gpumode",
        "shapes.py": "kernelbench-com",
        "run_code.py": "gpucodeforces",
        "definition.json": "solexecbench",
    }
    return next((name for mark, name in marks.items() if problem.path.with_name(mark).exists()), "flashinfer")


def run(folder: Path, *arguments: str, **variables: str) -> tuple[int, str]:
    """Run Python with an empty cache of builds. Return its status and its output."""
    # SOL-ExecBench starts whichever `python` it finds.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {
        **os.environ,
        "PATH": path,
        "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
        **variables,
    }
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return 1, "it didn't finish"
    return done.returncode, done.stdout


def gpu_mode(problem: Path, solution: Path, folder: Path) -> Outcome:
    task = yaml.safe_load((problem / "task.yml").read_bytes())
    for file in task["files"]:
        is_submission = file["source"] == "@SUBMISSION@"
        shutil.copy(solution if is_submission else problem / file["source"], folder / file["name"])
    for mode, shapes in (("test", task["tests"]), ("benchmark", task["benchmarks"])):
        lines = ("; ".join(f"{name}: {value}" for name, value in shape.items()) for shape in shapes)
        (folder / "shapes").write_text("\n".join(lines))
        _, output = run(folder, "-c", _WITH_REPORT, task["config"]["main"], mode, "shapes")
        if "check: pass" not in output:
            return False, output
    return True, output


def kernelbench_com(problem: Path, solution: Path, folder: Path) -> Outcome:
    (folder / "src").symlink_to(problem.parent.parent / "src")
    copy = shutil.copytree(problem, folder / "problems" / problem.name)
    shutil.copy(solution, copy / "solution.py")
    status, output = run(copy, "check.py")
    if status or "PASS" not in output:
        return False, output
    status, output = run(copy, "benchmark.py")
    return not status, output


def gpucodeforces(problem: Path, solution: Path, folder: Path) -> Outcome:
    copy = shutil.copytree(problem, folder / "problem")
    shutil.copy(solution, next(each for each in copy.glob("*.py") if b"class ModelNew" in each.read_bytes()))
    status, output = run(copy, "-c", "import run_code; exit(not run_code.run_benchmark()[0])")
    return not status, output


def sol_execbench(problem: Path, solution: Path, folder: Path) -> Outcome:
    program = "from sol_execbench.cli import cli; cli()"
    flags = "--solution", str(solution), "--compile-timeout", str(_SECONDS), "-o", "traces.jsonl"
    return traces_pass(folder, run(folder, "-c", program, str(problem), *flags)[1])


def flashinfer(problem: Path, solution: Path, folder: Path) -> Outcome:
    dataset = next(each.parent for each in problem.parents if each.name == "definitions")
    for name in ("definitions", "workloads"):
        shutil.copytree(dataset / name, folder / name)
    (folder / "solutions").mkdir()
    shutil.copy(solution, folder / "solutions")
    program = "from flashinfer_bench.cli.main import cli; cli()"
    _, output = run(folder, "-c", program, "run", "--local", ".", FIB_CACHE_PATH=str(folder / "cache"))
    return traces_pass(folder / "traces", output)


def traces_pass(folder: Path, output: str) -> Outcome:
    lines = [line for path in folder.rglob("*.jsonl") for line in path.read_text().splitlines()]
    statuses = Counter(json.loads(line)["evaluation"]["status"] for line in lines)
    return statuses.keys() == {"PASSED"}, f"{output}\n{dict(statuses)}"


EVALUATORS: dict[str, Callable[[Path, Path, Path], Outcome]] = {
    "gpumode": gpu_mode,
    "kernelbench-com": kernelbench_com,
    "gpucodeforces": gpucodeforces,
    "solexecbench": sol_execbench,
    "flashinfer": flashinfer,
}


@dataclass(frozen=True)
class Pair:
    path: Path
    solution: Path

    def at_home(self) -> tuple[bool, float]:
        """Return whether the set's own evaluator passes it, and the seconds that took."""
        evaluate = EVALUATORS[policy_of(load_problem(self.path))]
        with tempfile.TemporaryDirectory() as scratch:
            started = time.monotonic()
            passed, output = evaluate(self.path, self.solution, Path(scratch))
            seconds = time.monotonic() - started
        outcome = "pass" if passed else f"fail: {output[-900:]!r}"
        print(f"{self.solution} at home, in {seconds:.0f} s: {outcome}", flush=True)
        return passed, seconds

    def judged(self, evaluator: Evaluator, timed: bool, out: Path | None) -> tuple[bool, float]:
        started, problem = time.monotonic(), load_problem(self.path)
        result = evaluator.evaluate(problem, self.solution, policy=policy_of(problem), timed=timed)
        seconds = time.monotonic() - started
        print(f"{self.solution} here, in {seconds:.1f} s: {cause(result)}", flush=True)
        if out:
            save_result(result, out)
        return result.status == "pass", seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pairs", type=Path, help="a file with a problem, a tab and a solution on each line")
    add("--jobs", type=int, default=1, help="how many of the sets' evaluators run at once")
    add("--untimed", action="store_true", help="let the harness only check")
    add("--out", type=Path, help="a folder for the harness's results")
    arguments = parser.parse_args()
    lines = arguments.pairs.read_text().splitlines()
    pairs = [Pair(*(Path(each).absolute() for each in line.split("\t"))) for line in lines]
    counts: Counter[str] = Counter()
    with Runtime() as runtime:
        runtime.builds.kit(print)
    with tempfile.TemporaryDirectory() as empty, ThreadPoolExecutor(arguments.jobs) as homes:
        use_empty_cache(Path(empty))
        theirs = homes.map(Pair.at_home, pairs)
        with Evaluator() as evaluator:
            ours = [pair.judged(evaluator, not arguments.untimed, arguments.out) for pair in pairs]
        for pair, (at_home, their_seconds), (here, seconds) in zip(pairs, theirs, ours, strict=True):
            counts[outcome := f"both {'pass' if here else 'fail'}" if here == at_home else "differ"] += 1
            print(f"{outcome}, {their_seconds / seconds:.1f} times sooner: {pair.solution}")
    print(dict(counts))


if __name__ == "__main__":
    main()
