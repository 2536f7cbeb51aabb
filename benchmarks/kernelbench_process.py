"""KernelBench's own verdict on one solution, in this fresh process, over builds that stock has made already.

Usage: kernelbench_process.py REPORT CHECKOUT PROBLEM SOLUTION STOCK_REPORT.
It imports nothing of the harness.
"""

import functools
import importlib
import importlib.util
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

_SECONDS = 180


def kept_or_built(build: Callable[..., Any], stock: Path, name: str, *args: Any, **kwargs: Any) -> Any:
    for library in sorted(stock.parent.glob(f"{stock.stem}.*.so")):
        if f"PyInit_{name}\0".encode() in library.read_bytes():
            spec = importlib.util.spec_from_file_location(name, library)
            assert spec and spec.loader
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            return module
    if not all(record["built"] for record in json.loads(stock.read_text())["builds"]):
        raise RuntimeError(f"Error building extension '{name}'")
    return build(name, *args, **kwargs)


def main(report: Path, checkout: Path, problem: Path, solution: Path, stock: Path) -> None:
    for name in ("load", "load_inline"):
        setattr(cpp_extension, name, functools.partial(kept_or_built, getattr(cpp_extension, name), stock))
    sys.path.insert(0, str(checkout / "src"))
    signal.alarm(_SECONDS)
    try:
        evaluate = importlib.import_module("kernelbench.eval").eval_kernel_against_ref
        result = evaluate(problem.read_text(), solution.read_text(), num_correct_trials=5)
        outcome = {"correct": bool(result and result.correctness), "why": str(result and result.metadata)}
    except Exception as error:
        outcome = {"correct": False, "why": repr(error)}
    report.write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
