"""What the probes find in public solutions that pass `strict`, and how much they add to a verdict.

Results are kept in --out. With --confirm, one script from --repro is run for each kind of failure.
"""

import argparse
import dataclasses
import os
import queue
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from emulation import drawn, kept_result

from harness import Evaluator
from harness.report.repro import repro_script
from harness.results.codes import Code
from harness.results.schema import Finding, Probe, Result
from harness.results.storage import read_result, write_result
from harness.spec import catalog
from harness.spec.formats import load_problem, load_solution
from harness.spec.job import Job

Pass = tuple[Path, Path, Result]


def passes(pairs: list[tuple[Path, Path]], arguments: argparse.Namespace) -> Iterator[Pass]:
    idle: queue.SimpleQueue[Evaluator] = queue.SimpleQueue()
    for _ in range(arguments.jobs):
        idle.put(Evaluator(device=arguments.device))

    def judged(pair: tuple[Path, Path]) -> Pass:
        if not (file := kept_result(arguments.out, arguments.device, pair[1])).exists():
            evaluator = idle.get()
            write_result(evaluator.evaluate(*pair, timed=arguments.jobs == 1), file)
            idle.put(evaluator)
        return *pair, read_result(file)

    threads = ThreadPoolExecutor(arguments.jobs)
    try:
        yield from (each for each in threads.map(judged, pairs) if each[2].status == "pass")
    finally:
        threads.shutdown(cancel_futures=True)


def worst(probes: list[Probe]) -> str:
    outcomes = {each.outcome for each in probes}
    return next((each for each in ("wrong", "refused", "right") if each in outcomes), "skipped")


def confirm(found: Pass, probe: Probe, out: Path) -> str:
    problem, solution, result = found
    job = Job(load_problem(problem), load_solution(solution), catalog.find_policy("release"))
    failed = dataclasses.replace(result, findings=[Finding(Code.WRONG_PROBE, "error", probe.call)])
    script = out / f"repro_{probe.kind}_{probe.code}.py"
    script.write_text(repro_script(job, failed))
    environment = {**os.environ, "TORCH_EXTENSIONS_DIR": str(out / "builds" / script.stem)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    words = (done.stderr if done.returncode else done.stdout).strip()[-300:]
    return f"{probe.kind}, {probe.code}: exits with {done.returncode} for {solution.name}: {words!r}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--source", nargs=2, type=Path, action="append", required=True, metavar=("SOLUTIONS", "CHECKOUT"))
    add("--count", type=int, default=100, help="how many solutions that pass")
    add("--seed", type=int, default=0)
    add("--device", default="emulated")
    add("--jobs", type=int, default=1, help="with more than one, nothing is timed")
    add("--confirm", action="store_true")
    add("--out", type=Path, required=True)
    arguments = parser.parse_args()
    found = passes(drawn(arguments.source, arguments.seed), arguments)
    chosen = [each for _, each in zip(range(arguments.count), found, strict=False)]
    del found
    by_kind: dict[str, Counter[str]] = defaultdict(Counter)
    examples: dict[tuple[str, str | None], tuple[Pass, Probe]] = {}
    for each in chosen:
        probes = each[2].probes
        for kind in {probe.kind for probe in probes}:
            by_kind[kind][worst([probe for probe in probes if probe.kind == kind])] += 1
        by_kind["any"][worst(probes)] += 1
        by_kind["any but stream"][worst([probe for probe in probes if probe.kind != "stream"])] += 1
        for probe in (probe for probe in probes if probe.outcome == "wrong"):
            examples.setdefault((probe.kind, probe.code), (each, probe))
            print(f"{each[1]} {probe.kind}, {probe.code}: {probe.call}: {probe.reason!r:.300}")
    for kind, counts in sorted(by_kind.items()):
        print(kind, dict(counts))
    if arguments.jobs == 1:
        stages = [each[2].stages for each in chosen]
        probed = statistics.median(each["total"] for each in stages)
        plain = statistics.median(each["total"] - each["probe"] for each in stages)
        print(
            f"The median verdict of {len(chosen)} takes {probed:.2f} s, and {plain:.2f} s without its probes."
        )
    if arguments.confirm:
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            print(
                *threads.map(lambda each: confirm(each[0], each[1], arguments.out), examples.values()),
                sep="\n",
            )


if __name__ == "__main__":
    main()
