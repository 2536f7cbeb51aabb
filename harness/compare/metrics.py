"""Measures how far one tensor is from another, and says how far a right solution may be.

Errors are relative to the tensor's own scale. docs/checks.md explains the tolerance.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

# An element is judged against its own size plus the RMS of this many around it. An element that is
# small by cancellation carries its neighbours' error; one in a small region must not hide behind a large one.
_WINDOW = 64
_CHUNK = {"cpu": 1 << 17, "cuda": 1 << 24}
_SAMPLE = 1 << 16
# A tensor of zeros has no scale. Rounding noise of values near 1 must still pass.
_SCALE_OF_ZEROS = 1e-2
# Saturated activations (1 + erf, log(1 + exp)) are exact only to rounding at the scale of 1.
_SATURATION = 1e-3

# The least tolerance for each precision, as RMS error over the output's RMS.
# That of fp32 admits products from three bf16 or TF32 parts (2e-5), not plain TF32 (3e-4).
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
# A reference that flips at a threshold has a worst error near 1, which must not excuse every element.
_LARGEST_WORST = 100


@dataclass(frozen=True)
class ErrorStats:
    # The RMS of the difference, and of the target.
    absolute: float
    scale: float
    # The largest difference over its element's local scale.
    worst: float
    # Elements where only one is NaN or infinite, or where the infinities differ.
    nonfinite: int

    @property
    def relative(self) -> float:
        return self.absolute / self.scale


@dataclass(frozen=True)
class Difference:
    """The difference of `actual` from `target`. `slack` is a further error that each element is allowed."""

    actual: torch.Tensor
    target: torch.Tensor
    min_scale: float = 0.0
    slack: torch.Tensor | None = None

    def measure(self) -> ErrorStats:
        if self.target.numel() == 0:
            return ErrorStats(0.0, 1.0, 0.0, 0)
        parts = [
            torch.stack(
                (
                    torch.linalg.vector_norm(error),
                    torch.linalg.vector_norm(size),
                    (error / local).max(),
                    nonfinite.sum(),
                )
            )
            for error, size, local, nonfinite in self._chunks()
        ]
        errors, sizes, worst, nonfinite = zip(*torch.stack(parts).tolist(), strict=True)
        root = math.sqrt(flatten(self.target).numel())
        scale = max(math.hypot(*sizes) / root, self.min_scale) or _SCALE_OF_ZEROS
        return ErrorStats(math.hypot(*errors) / root, scale, max(worst), int(sum(nonfinite)))

    def excess(self) -> Iterator[torch.Tensor]:
        """Yield each element's error over its local scale, in chunks. It is infinite at a stray NaN."""
        for error, _, local, nonfinite in self._chunks():
            yield (error / local).masked_fill_(nonfinite, math.inf)

    def local_scales(self) -> torch.Tensor:
        return torch.cat([local for _, _, local, _ in self._chunks()])

    def _chunks(self) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]]:
        actual, target = flatten(self.actual), flatten(self.target)
        floor = max(_typical(target), self.min_scale) or _SCALE_OF_ZEROS
        step = _CHUNK[target.device.type]
        for start in range(0, len(target), step):
            given, wanted = actual[start : start + step].double(), target[start : start + step].double()
            error = (given - wanted).abs_()
            nonfinite = ~error.isfinite() & (given != wanted) & ~(given.isnan() & wanted.isnan())
            error.nan_to_num_(0, 0, 0)
            if self.slack is not None:
                error.sub_(self.slack[start : start + step]).clamp_(min=0)
            size = wanted.abs().nan_to_num_(0, 0, 0)
            windows = torch.nn.functional.pad(size, (0, -len(size) % _WINDOW)).view(-1, _WINDOW)
            around = torch.linalg.vector_norm(windows, dim=1, keepdim=True) / math.sqrt(
                min(_WINDOW, len(size))
            )
            yield error, size, (windows + around.clamp_(min=floor)).view(-1)[: len(size)], nonfinite


@dataclass(frozen=True)
class Tolerance:
    rms: float
    worst: float

    @classmethod
    def of(cls, rms: float) -> "Tolerance":
        return cls(rms, rms * _WORST_OVER_RMS)

    def admits(self, error: ErrorStats) -> bool:
        return error.nonfinite == 0 and error.relative <= self.rms and error.worst <= self.worst

    def widened(self, own_errors: Sequence[ErrorStats], steps: int = 1) -> "Tolerance":
        """Widen by the reference's own errors, of which the last is this trial's.

        A piece of state accumulates them over `steps` calls.
        """
        pooled = math.hypot(*(error.absolute for error in own_errors)) / math.hypot(
            *(error.scale for error in own_errors)
        )
        rms = max(self.rms, _REFERENCE_FACTOR * steps * max(pooled, own_errors[-1].relative))
        worst = _REFERENCE_WORST_FACTOR * steps * max(error.worst for error in own_errors)
        return Tolerance(rms, max(self.worst, _WORST_OVER_RMS * rms, min(worst, _LARGEST_WORST * rms)))


def floor_for(precision: str, dtypes: Iterable[torch.dtype]) -> Tolerance:
    """Return the precision's tolerance, or a wider one if the problem works in a narrower type."""
    return Tolerance.of(max(FLOORS[precision], *(_DTYPE_FLOORS.get(dtype, 0) for dtype in dtypes), 0))


def precision_that_admits(error: ErrorStats) -> str | None:
    return next((name for name, floor in FLOORS.items() if Tolerance.of(floor).admits(error)), None)


def flatten(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)


def is_all_finite(tensor: torch.Tensor) -> bool:
    """Test by summing, which needs no memory. A sum that overflows also gives False."""
    return tensor.element_size() > 1 and bool(tensor.sum().isfinite())


def sample(tensor: torch.Tensor, count: int = _SAMPLE) -> torch.Tensor:
    """Return a copy of evenly spread elements. The step is nonfinite, so it doesn't stay in one column."""
    flat = flatten(tensor)
    return flat[:: len(flat) // count | 1].clone()


def rms(tensor: torch.Tensor) -> float:
    values = sample(tensor).double().nan_to_num_(0, 0, 0)
    return float(torch.linalg.vector_norm(values)) / math.sqrt(max(1, len(values)))


def _typical(flat: torch.Tensor) -> float:
    """Return the smallest local scale to use: the median size of the elements that aren't zero."""
    sizes = sample(flat).double().abs_().nan_to_num_(0, 0, 0)
    median, overall = torch.stack(
        (sizes.masked_fill(sizes == 0, math.nan).nanmedian(), sizes.square().mean().sqrt())
    ).tolist()
    if math.isnan(median):
        # The sample holds only zeros, though the tensor may have a few other values.
        return (
            min(float(flat.abs().nan_to_num_(0, 0, 0).max()), _SCALE_OF_ZEROS)
            if flat.is_floating_point()
            else 0.0
        )
    return max(float(median), _SATURATION * min(float(overall), 1))


def nonfinite_share(tensors: Iterable[torch.Tensor]) -> float:
    """Return the share of the floats in these tensors that are NaN or infinite."""
    floats = [tensor for tensor in tensors if tensor.is_floating_point() and tensor.element_size() > 1]
    # A sum is finite only if all its terms are, and it needs no memory.
    counts = [
        0 if tensor.sum(dtype=torch.float32).isfinite() else int((~tensor.isfinite()).count_nonzero())
        for tensor in floats
    ]
    return sum(counts) / max(1, sum(tensor.numel() for tensor in floats))
