"""How many public CUDA solutions get a verdict from the emulator, how soon, and whether a GPU agrees.

Each device's results are kept in --out. So the emulator can run on one machine, and the GPU on another.
"""

import argparse
import statistics
import sys
from collections import Counter
from pathlib import Path

from corpus import content_hash, draw, problem_name

from harness import Evaluator, targets
from harness.results.schema import JUDGED, Result
from harness.results.storage import read_result, write_result
from harness.spec import catalog

DEVICES = ("emulated", "gpu")


def drawn(sources: list[list[Path]], seed: int) -> list[tuple[Path, Path]]:
    """Return pairs of a problem and a solution that has a kernel, from each source in turn."""
    known = {folder: catalog.problem_paths(checkout) for folder, checkout in sources}
    return [
        (problem, path)
        for path in draw(list(known), sys.maxsize, seed)
        for folder, problems in known.items()
        if path.is_relative_to(folder) and b"__global__" in path.read_bytes()
        if (problem := problems.get(problem_name(path) or ""))
    ]


def first_cause(result: Result) -> str:
    return (
        "" if result.status == "pass" else f"{result.findings[0].code}: {result.findings[0].message[:300]!r}"
    )


def kept_result(out: Path, device: str, solution: Path) -> Path:
    return out / device / f"{content_hash(solution)[:16]}.json"


def judge_on_gpu(pairs: list[tuple[Path, Path]], out: Path) -> None:
    """`train` has the checks of `strict`, and ends a hang sooner."""
    missing = [(problem, path) for problem, path in pairs if not kept_result(out, "gpu", path).exists()]
    with Evaluator("train", "cuda") as gpu:
        for position, result in gpu.evaluate_as_completed(missing, timed=False):
            write_result(result, kept_result(out, "gpu", missing[position][1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--source", nargs=2, type=Path, action="append", required=True, metavar=("SOLUTIONS", "CHECKOUT")
    )
    parser.add_argument("--count", type=int, default=100, help="how many solutions that build")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    chosen: list[tuple[Path, Path]] = []
    with Evaluator(device="emulated") as emulator:
        for problem, path in drawn(arguments.source, arguments.seed):
            if not (file := kept_result(arguments.out, "emulated", path)).exists():
                write_result(emulator.evaluate(problem, path, timed=False), file)
            if read_result(file).status != "compile_error":
                chosen.append((problem, path))
            if len(chosen) == arguments.count:
                break
    if targets.gpus():
        judge_on_gpu(chosen, arguments.out)
    results = [
        {
            name: read_result(file)
            for name in DEVICES
            if (file := kept_result(arguments.out, name, path)).exists()
        }
        for _, path in chosen
    ]
    for (_, path), found in zip(chosen, results, strict=True):
        for name, result in found.items():
            print(f"{path} {name} {result.stages['total']:.1f} s: {result.status} {first_cause(result)}")
    judged = [each for each in results if each["emulated"].status in JUDGED]
    compared = [each for each in judged if "gpu" in each and each["gpu"].status in JUDGED]
    agreeing = sum((each["emulated"].status == "pass") == (each["gpu"].status == "pass") for each in compared)
    median = statistics.median(each["emulated"].stages["total"] for each in judged)
    print(dict(Counter(each["emulated"].status for each in results)))
    print(f"{len(judged)} of {len(results)} got a verdict, in a median of {median:.1f} s.")
    print(f"A GPU agrees with {agreeing} of the {len(compared)} that it has judged too.")


if __name__ == "__main__":
    main()
