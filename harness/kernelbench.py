"""A result in KernelBench's terms. Times are in milliseconds, and -1 where there is none."""

import math
import statistics
from typing import Any

from harness.result import JUDGED, Result, SideTiming

_ERROR_KEYS = {
    "compile_error": "compilation_error",
    "incorrect": "correctness_issue",
    "invalid": "correctness_issue",
}


def exec_fields(result: Result) -> dict[str, Any]:
    hardware = {"hardware": result.device["name"]} if result.device else {}
    errors = [finding for finding in result.findings if finding.severity == "error"]
    # There, all that goes wrong at import is a failure to compile.
    status = "compile_error" if errors and errors[0].code == "import_failed" else result.status
    metadata = {
        **hardware,
        "status": result.status,
        "findings": [finding.code for finding in result.findings],
    }
    if errors:
        key = _ERROR_KEYS.get(status, "runtime_error")
        metadata |= {key: errors[0].message, f"{key}_name": errors[0].code}
    fields = {
        "compiled": status in JUDGED and status != "compile_error",
        "correctness": status == "pass",
        "metadata": metadata,
    }
    timing = result.timing
    for name, side in (("runtime", timing and timing.solution), ("ref_runtime", timing and timing.reference)):
        stats = {**_stats(side), **hardware} if side else {}
        fields |= {name: stats.get("mean", -1.0), f"{name}_stats": stats}
    return fields


def _stats(side: SideTiming) -> dict[str, Any]:
    samples = side.samples_ms
    mean = statistics.fmean(samples)
    return {
        "mean": mean,
        "std": math.sqrt(statistics.fmean((sample - mean) ** 2 for sample in samples)),
        "min": min(samples),
        "max": max(samples),
        "median": side.median_ms,
        "num_trials": len(samples),
    }
