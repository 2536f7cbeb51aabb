"""KernelBench's comparison: `torch.allclose` with one fixed tolerance."""

import torch

from harness.checks import pattern
from harness.checks.agreement import Mismatch
from harness.checks.bench import Trial
from harness.checks.error import flatten

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 1e-2}
_CHUNK = 1 << 24


def compare(trial: Trial, precision: str) -> Mismatch | None:
    tolerance, given = TOLERANCES[precision], trial.actual.tensors
    for path, expected in trial.expected.tensors.items():
        if path not in given or given[path].shape != expected.shape:
            return Mismatch(
                "value_mismatch", path, f"The solution's {path} is missing, or has another shape."
            )
        if not expected.numel():
            continue
        pairs = zip(flatten(expected).split(_CHUNK), flatten(given[path]).split(_CHUNK), strict=True)
        # In this order, as there: the relative part scales with the solution's value.
        wrong = torch.cat(
            [~torch.isclose(ours, theirs.to(ours.dtype), tolerance, tolerance) for ours, theirs in pairs]
        )
        if wrong.any():
            place = pattern.where(wrong if expected.is_complex() else wrong.view(expected.shape))
            return Mismatch("value_mismatch", path, f"{path} fails allclose at {tolerance:g}. {place}.")
    return None
