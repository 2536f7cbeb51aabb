"""The rate of `batch` on solutions never built before, against stock builds and KernelBench's verdicts.

The baselines run each file uncontained, so use folders that you trust, or a disposable machine.
"""

import argparse
import functools
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from corpus import content_hash, draw, never_built, problem_name
from stock import OUTCOMES, kept_report, kept_stock, run_baseline, use_empty_cache
from themselves import meta_inputs

from harness import Evaluator
from harness.build.toolchain import Toolchain
from harness.clients.runtime import Runtime
from harness.results.schema import JUDGED, Result
from harness.results.storage import read_result, write_result
from harness.scheduling.local_pool import divide_cores
from harness.spec import catalog
from harness.spec.solution import solution_from_text

_MOST_INPUT_BYTES = 256_000_000
_KERNELBENCH_JOBS = 6
_LISTED = 8


@dataclass(frozen=True)
class Pair:
    problem: Path
    solution: Path


@functools.cache
def has_small_inputs(problem: Path) -> bool:
    try:
        return sum(getattr(each, "nbytes", 0) for each in meta_inputs(problem)) < _MOST_INPUT_BYTES
    except Exception as error:
        print(f"{problem} is left out: {error!r:.200}")
        return False


def draw_pairs(sources: list[list[Path]], count: int, seed: int) -> list[Pair]:
    """Draw from each source in turn."""
    orders = []
    for folder, checkout in sources:
        known = catalog.problem_paths(checkout)
        named = ((known.get(problem_name(path) or ""), path) for path in draw([folder], sys.maxsize, seed))
        pairs = (Pair(problem, path) for problem, path in named if problem and has_small_inputs(problem))
        orders.append(list(itertools.islice(pairs, count)))
    return [pair for row in itertools.zip_longest(*orders) for pair in row if pair][:count]


def draw_groups(sources: list[list[Path]], count: int, size: int, seed: int, copies: Path) -> list[Pair]:
    """Draw whole problems, with `size` candidates each, until there are `count` candidates.

    Public sets have few solutions of any one problem. So a problem that has at least half as many is filled
    up with copies, which are written to `copies` and must be built anew.
    """
    groups: dict[Path, list[Pair]] = defaultdict(list)
    for pair in draw_pairs(sources, sys.maxsize, seed):
        groups[pair.problem].append(pair)
    pairs: list[Pair] = []
    copies.mkdir(parents=True)
    for group in (each for each in groups.values() if 2 * len(each) >= size and len(pairs) < count):
        pairs += group
        for original in group[: max(0, size - len(group))]:
            copy = copies / f"{len(pairs)}_{original.solution.name}"
            copy.write_text(never_built(original.solution.read_text()))
            pairs.append(Pair(original.problem, copy))
    return pairs


def run_batch(pairs: list[Pair], policy: str, out: Path) -> list[tuple[Result, float]]:
    """Return each pair's result, and when it came. No build or audit is cached at the start."""
    (out / "problems").mkdir(parents=True)
    with (out / "entries.jsonl").open("w") as lines:
        for pair in pairs:
            name = f"problem_{content_hash(pair.problem)[:8]}"
            shutil.copy(pair.problem, out / f"problems/{name}.py")
            print(json.dumps({"problem": name, "code": pair.solution.read_text()}), file=lines)
    flags = f"batch entries.jsonl --problems problems --out results --policy {policy}".split()
    (out / "cache").mkdir()
    use_empty_cache((out / "cache").absolute())
    started = time.time()
    subprocess.run([sys.executable, "-m", "harness", *flags], cwd=out, stdout=subprocess.DEVNULL)
    paths = [next(out.glob(f"results/line{number + 1}-*.json")) for number in range(len(pairs))]
    return [(read_result(path), path.stat().st_mtime - started) for path in paths]


def report_rate(label: str, timed: list[tuple[Result, float]]) -> float:
    statuses, seconds = Counter(result.status for result, _ in timed), max(when for _, when in timed)
    rate = sum(result.status in JUDGED for result, _ in timed) / seconds * 3600
    print(
        f"{label}: {len(timed)} in {seconds:.0f} s, {rate:.0f} verdicts an hour; {dict(statuses)}", flush=True
    )
    return rate


def report_costs(pairs: list[Pair], results: list[Result]) -> None:
    """Print where the time went. An evaluation's own seconds leave out its waits for others' timings."""
    own = [result.stages.get("total", 0) - result.stages.get("waiting", 0) for result in results]
    alone = sum(result.stages.get("alone", 0) for result in results)
    print(f"the GPU was one judge's alone for {alone:.0f} s; the median took {statistics.median(own):.1f} s")
    for number in sorted(range(len(own)), key=own.__getitem__, reverse=True)[:_LISTED]:
        result = results[number]
        call = f", {result.timing.solution.median_ms:.3g} ms a call" if result.timing else ""
        print(f"  {own[number]:.0f} s: {pairs[number].solution}, {result.status}{call}", flush=True)


def compare_with_alone(pairs: list[Pair], in_batch: list[Result], out: Path) -> None:
    """Judge each solution with nothing else running, and list those that get another status or speedup.

    This is always under `train`, which differs from `strict` only in giving up on a hang sooner.
    """
    differing = 0
    out.mkdir()
    with Evaluator("train") as evaluator:
        for number, (pair, batched) in enumerate(zip(pairs, in_batch, strict=True), 1):
            alone = evaluator.evaluate(pair.problem, solution_from_text(pair.solution.read_text()))
            write_result(alone, out / f"line{number}.json")
            intervals = [each.timing.interval for each in (batched, alone) if each.timing]
            overlap = all(low <= high for low, _ in intervals for _, high in intervals)
            if alone.status != batched.status or not overlap:
                differing += 1
                print(f"  {pair.solution}: {cause(batched)} in the batch, {cause(alone)} alone; {intervals}")
    print(f"{differing} of {len(pairs)} differ from the same solution judged alone", flush=True)


def stock_rate(pairs: list[Pair], toolchain: Toolchain) -> float:
    """Return the builds an hour on the cores that a batch builds on, if none were ever idle.

    Judging the solutions would take longer still.
    """

    def seconds_for(pair: Pair) -> float:
        started = time.monotonic()
        kept_stock(pair.solution, toolchain, OUTCOMES, afresh=True)
        return time.monotonic() - started

    allowed = os.sched_getaffinity(0)
    cores = divide_cores(allowed, gpus=1)[1] or allowed
    with ThreadPoolExecutor(len(cores), initializer=os.sched_setaffinity, initargs=(0, cores)) as pool:
        return len(cores) * 3600 / statistics.mean(pool.map(seconds_for, pairs))


def kernelbench_verdict(pair: Pair, checkout: Path, toolchain: Toolchain) -> tuple[bool, str]:
    arguments = [checkout, pair.problem, pair.solution, kept_report(pair.solution, toolchain, OUTCOMES)]
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_baseline("kernelbench_process.py", arguments, toolchain, folder)
    return (outcome["correct"], outcome["why"]) if outcome else (False, "a crash or a hang")


def cause(result: Result) -> str:
    errors = (f"{each.code}: {each.message[:400]}" for each in result.findings if each.severity == "error")
    return " ".join([result.status, *errors])


def compare_verdicts(
    pairs: list[Pair], strict: list[Result], compared: int, checkout: Path, toolchain: Toolchain, out: Path
) -> None:
    """Compare the first `compared` with KernelBench, and list those of the rest that only `strict` fails."""
    chosen = [
        (pair, result)
        for number, (pair, result) in enumerate(zip(pairs, strict, strict=True))
        if number < compared or result.status in ("incorrect", "invalid")
    ]
    with ThreadPoolExecutor(_KERNELBENCH_JOBS) as pool:
        theirs = pool.map(lambda pair: kernelbench_verdict(pair, checkout, toolchain), pairs[:compared])
        ours = [result for result, _ in run_batch([pair for pair, _ in chosen], "kernelbench", out)]
    counts: Counter[str] = Counter()
    for pair, (correct, why), lenient in zip(pairs, theirs, ours, strict=False):
        if correct != (lenient.status == "pass"):
            counts["differ"] += 1
            print(f"{pair.solution} differs: {correct} {why[:400]} / {cause(lenient)}")
        else:
            counts["both pass" if correct else "both fail"] += 1
    print(f"KernelBench's verdicts and those of its policy: {dict(counts)}")
    for (pair, exact), lenient in zip(chosen, ours, strict=True):
        if lenient.status == "pass" and exact.status != "pass":
            print(f"{pair.solution} fails strict alone: {cause(exact)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--source",
        nargs=2,
        type=Path,
        action="append",
        required=True,
        metavar=("SOLUTIONS", "PROBLEMS"),
        help="files named as KernelBench names them, and the checkout that they were written for",
    )
    add("--out", type=Path, required=True, help="a new folder for the results")
    add("--count", type=int, default=100)
    add("--policy", default="strict", choices=["strict", "train"])
    add("--group", type=int, metavar="N", help="draw whole problems, with at least N candidates each")
    add("--alone", action="store_true", help="also judge each solution alone, and compare")
    add("--compared", type=int, default=30, help="how many of them stock builds too")
    add("--kernelbench", type=Path, help="a checkout, with its needs installed, that judges those too")
    add("--seed", type=int, default=0)
    arguments = parser.parse_args()
    policy = arguments.policy
    pairs = (
        draw_groups(
            arguments.source, arguments.count, arguments.group, arguments.seed, arguments.out / "copies"
        )
        if arguments.group
        else draw_pairs(arguments.source, arguments.count, arguments.seed)
    )
    if not pairs:
        raise SystemExit("No solution was drawn. Check the folders, or lower --group.")
    compared = pairs[: arguments.compared]
    with Runtime() as runtime:
        runtime.builds.kit(print)
    timed = run_batch(pairs, policy, arguments.out / policy)
    ours, strict = report_rate(policy, timed), [result for result, _ in timed]
    report_costs(pairs, strict)
    if arguments.alone:
        compare_with_alone(pairs, strict, arguments.out / "alone")
    if not compared:
        return
    stock = stock_rate(compared, runtime.toolchain)
    print(f"stock builds {stock:.0f} an hour, so the batch has {ours / stock:.1f} times its rate", flush=True)
    if arguments.kernelbench:
        out = arguments.out / "kernelbench"
        compare_verdicts(pairs, strict, len(compared), arguments.kernelbench, runtime.toolchain, out)


if __name__ == "__main__":
    main()
