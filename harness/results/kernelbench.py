"""Converts a result to KernelBench's fields. Times are in milliseconds, and -1 means no time."""

import math
import statistics
from typing import Any

from harness.results.codes import Code
from harness.results.schema import JUDGED, Result, SideTiming

_ERROR_KEYS = {
    "compile_error": "compilation_error",
    "incorrect": "correctness_issue",
    "invalid": "correctness_issue",
}


def exec_fields(result: Result) -> dict[str, Any]:
    hardware = {"hardware": result.device["name"]} if result.device else {}
    errors = [finding for finding in result.findings if finding.severity == "error"]
    # KernelBench counts any failure at import as a failure to compile.
    status = "compile_error" if errors and errors[0].code == Code.IMPORT_FAILED else result.status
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
