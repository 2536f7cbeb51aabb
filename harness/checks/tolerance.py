"""How much error a right solution may have. docs/checks.md gives the measurements behind each number."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from harness.checks.error import Error

# RMS error over the output's RMS.
# fp32's admits products from three bf16 or TF32 parts (2e-5), not plain TF32 (3e-4).
FLOORS = {"fp32": 5e-5, "tf32": 1e-3, "fp16": 1.5e-3, "bf16": 1e-2}
_DTYPE_FLOORS = {
    torch.float16: FLOORS["fp16"],
    torch.bfloat16: FLOORS["bf16"],
    torch.float8_e4m3fn: 0.06,
    torch.float8_e5m2: 0.12,
}
# The largest of a billion normal errors is six times their RMS.
_WORST_OVER_RMS = 10
# Another order of summation errs about as much as the reference does.
_REFERENCE_FACTOR = 3
# A maximum varies more from run to run than an RMS.
_REFERENCE_WORST_FACTOR = 5


@dataclass(frozen=True)
class Tolerance:
    rms: float
    worst: float

    @classmethod
    def of(cls, rms: float) -> "Tolerance":
        return cls(rms, rms * _WORST_OVER_RMS)

    def admits(self, error: Error) -> bool:
        return error.nonfinite == 0 and error.relative <= self.rms and error.worst <= self.worst

    def widened(self, own_errors: Sequence[Error], steps: int = 1) -> "Tolerance":
        """By the reference's errors, the last being this trial's. State gathers them over `steps` calls."""
        pooled = math.hypot(*(error.absolute for error in own_errors)) / math.hypot(
            *(error.scale for error in own_errors)
        )
        rms = max(self.rms, _REFERENCE_FACTOR * steps * max(pooled, own_errors[-1].relative))
        worst = _REFERENCE_WORST_FACTOR * steps * max(error.worst for error in own_errors)
        return Tolerance(rms, max(self.worst, _WORST_OVER_RMS * rms, min(worst, _LARGEST_WORST * rms)))


# A reference that flips at a threshold has a worst error near 1, which must not excuse every element.
_LARGEST_WORST = 100


def floor_for(precision: str, dtypes: Iterable[torch.dtype]) -> Tolerance:
    """The policy's, unless the problem itself works in a narrower type."""
    return Tolerance.of(max(FLOORS[precision], *(_DTYPE_FLOORS.get(dtype, 0) for dtype in dtypes), 0))


def precision_that_admits(error: Error) -> str | None:
    return next((name for name, floor in FLOORS.items() if Tolerance.of(floor).admits(error)), None)
