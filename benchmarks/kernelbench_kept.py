"""KernelBench's own verdicts and timings on Triton solutions, one after another in this process.

Usage: kernelbench_kept.py CHECKOUT FOLDER. It takes the folder's *.job files until none is left, or until a
solution hangs or breaks its CUDA context. It imports nothing of the harness.
"""

import contextlib
import importlib
import json
import signal
import sys
from pathlib import Path

import torch

# As under the policy `train`.
_SECONDS = 20


def main(checkout: Path, folder: Path) -> None:
    sys.path.insert(0, str(checkout / "src"))
    evaluate = importlib.import_module("kernelbench.eval").eval_kernel_against_ref
    for job in sorted(folder.glob("*.job")):
        try:
            taken = job.rename(job.with_suffix(".taken"))
        except FileNotFoundError:
            continue
        problem, solution = (Path(each).read_text() for each in json.loads(taken.read_text()))
        signal.alarm(_SECONDS)
        with contextlib.suppress(Exception):
            options = {"num_correct_trials": 5, "num_perf_trials": 100, "measure_performance": True}
            if evaluate(problem, solution, backend="triton", **options).correctness:
                taken.rename(job.with_suffix(".correct"))
        torch.cuda.synchronize()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
