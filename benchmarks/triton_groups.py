"""The rate of `batch` on real groups of Triton candidates, against KernelBench in kept processes.

KernelBench runs each file uncontained, so use a checkout that you trust, or a disposable machine.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from throughput import Pair, compare_with_alone, report_costs, report_rate, run_batch

from harness import Evaluator
from harness.clients.runtime import Runtime
from harness.spec import catalog

_PROBLEMS = [*(f"level1/{each}" for each in range(19, 25)), *(f"level2/{each}" for each in range(50, 81))]


def draw_groups(programs: Path, problems: Path, count: int, seed: int, out: Path) -> list[Pair]:
    """Write out every distinct program of `count` problems, right or wrong."""
    known, pairs = catalog.problem_paths(problems), list[Pair]()
    out.mkdir(parents=True)
    for name in random.Random(seed).sample(_PROBLEMS, count):
        stem = name.replace("/", "_")
        records = sorted(programs.glob(f"dlblas/kernels/output/{stem}_*/checkpoints/*/programs/*.json"))
        for number, code in enumerate(
            dict.fromkeys(json.loads(each.read_bytes())["code"] for each in records)
        ):
            (path := out / f"{stem}_{number}.py").write_text(code)
            pairs.append(Pair(known[name], path))
    return pairs


def kernelbench_rate(pairs: list[Pair], checkout: Path, processes: int) -> float:
    """Its processes take the pairs from one folder. One that a candidate breaks is replaced."""
    script = Path(__file__).with_name("kernelbench_kept.py")
    with tempfile.TemporaryDirectory() as folder:
        for number, pair in enumerate(pairs):
            Path(folder, f"{number:05}.job").write_text(json.dumps([str(pair.problem), str(pair.solution)]))
        environment = {**os.environ, "TRITON_CACHE_DIR": f"{folder}/cache"}
        running, started = list[subprocess.Popen[bytes]](), time.monotonic()
        while (has_jobs := any(Path(folder).glob("*.job"))) or running:
            running = [each for each in running if each.poll() is None]
            if has_jobs and len(running) < processes:
                command = [sys.executable, str(script), str(checkout), folder]
                running.append(
                    subprocess.Popen(
                        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                    )
                )
            time.sleep(0.02)
        seconds, correct = time.monotonic() - started, len(list(Path(folder).glob("*.correct")))
    print(f"KernelBench in {processes} processes: {len(pairs)} in {seconds:.0f} s, {correct} correct")
    return len(pairs) / seconds * 3600


def report_latency(pair: Pair) -> None:
    """The first two verdicts start the harness and its spare workers, and compile the kernels."""
    seconds = []
    with Evaluator("train") as evaluator:
        for _ in range(7):
            started = time.monotonic()
            evaluator.evaluate(pair.problem, pair.solution)
            seconds.append(time.monotonic() - started)
    print(
        f"a warm Evaluator judges {pair.solution.name} in {statistics.median(seconds[2:]):.2f} s", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("programs", type=Path, help="a checkout of DeepLink-org/DLBlas at 8cfbfcac")
    add("problems", type=Path, help="a checkout of KernelBench's branch v0")
    add("--out", type=Path, required=True, help="a new folder for the results")
    add("--groups", type=int, default=8, help="how many problems to draw")
    add("--seed", type=int, default=0)
    add("--alone", type=int, default=0, metavar="N", help="also judge N of them alone, and compare")
    add("--kernelbench", type=Path, help="a checkout of its main branch, with its needs installed")
    add("--processes", type=int, default=8, help="how many KernelBench keeps")
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    pairs = draw_groups(
        arguments.programs, arguments.problems.absolute(), arguments.groups, arguments.seed, out / "code"
    )
    with Runtime() as runtime:
        runtime.builds.kit(print)
    timed = run_batch(pairs, "train", out / "train")
    ours, results = report_rate("train", timed), [result for result, _ in timed]
    report_costs(pairs, results)
    if arguments.alone:
        chosen = random.Random(arguments.seed).sample(range(len(pairs)), min(arguments.alone, len(pairs)))
        chosen.sort()
        compare_with_alone(
            [pairs[each] for each in chosen], [results[each] for each in chosen], out / "alone"
        )
    if arguments.kernelbench:
        theirs = kernelbench_rate(pairs, arguments.kernelbench, arguments.processes)
        print(f"KernelBench judges {theirs:.0f} an hour, so the batch has {ours / theirs:.2f} times its rate")
    passed = [pair for pair, result in zip(pairs, results, strict=True) if result.status == "pass"]
    report_latency(min(passed, key=lambda pair: pair.problem.stat().st_size))


if __name__ == "__main__":
    main()
