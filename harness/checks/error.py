"""How far one tensor is from another, measured against the tensor's own scale, a chunk at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

# An element is judged against its own size plus the RMS of this many around it. An element that is
# small by cancellation carries its neighbours' error; one in a small region must not hide behind a large one.
_WINDOW = 64
_CHUNK = {"cpu": 1 << 17, "cuda": 1 << 24}
_SAMPLE = 1 << 16
# Where all is zero there is no scale. Rounding noise of values near 1 must still pass.
_SCALE_OF_ZEROS = 1e-2
# Saturated activations (1 + erf, log(1 + exp)) are exact only to rounding at the scale of 1.
_SATURATION = 1e-3


@dataclass(frozen=True)
class Error:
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
    """`actual` against `target`. `slack` is a further error that each element is allowed."""

    actual: torch.Tensor
    target: torch.Tensor
    least_scale: float = 0.0
    slack: torch.Tensor | None = None

    def measure(self) -> Error:
        if self.target.numel() == 0:
            return Error(0.0, 1.0, 0.0, 0)
        parts = [
            torch.stack(
                (
                    torch.linalg.vector_norm(error),
                    torch.linalg.vector_norm(size),
                    (error / local).max(),
                    odd.sum(),
                )
            )
            for error, size, local, odd in self._chunks()
        ]
        errors, sizes, worst, odd = zip(*torch.stack(parts).tolist(), strict=True)
        root = math.sqrt(flatten(self.target).numel())
        scale = max(math.hypot(*sizes) / root, self.least_scale) or _SCALE_OF_ZEROS
        return Error(math.hypot(*errors) / root, scale, max(worst), int(sum(odd)))

    def excess(self) -> Iterator[torch.Tensor]:
        """Each element's error over its local scale, by chunks; infinite where finiteness differs."""
        for error, _, local, odd in self._chunks():
            yield (error / local).masked_fill_(odd, math.inf)

    def local_scales(self) -> torch.Tensor:
        return torch.cat([local for _, _, local, _ in self._chunks()])

    def _chunks(self) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]]:
        actual, target = flatten(self.actual), flatten(self.target)
        floor = max(_typical(target), self.least_scale) or _SCALE_OF_ZEROS
        step = _CHUNK[target.device.type]
        for start in range(0, len(target), step):
            given, wanted = actual[start : start + step].double(), target[start : start + step].double()
            error = (given - wanted).abs_()
            odd = ~error.isfinite() & (given != wanted) & ~(given.isnan() & wanted.isnan())
            error.nan_to_num_(0, 0, 0)
            if self.slack is not None:
                error.sub_(self.slack[start : start + step]).clamp_(min=0)
            size = wanted.abs().nan_to_num_(0, 0, 0)
            windows = torch.nn.functional.pad(size, (0, -len(size) % _WINDOW)).view(-1, _WINDOW)
            around = torch.linalg.vector_norm(windows, dim=1, keepdim=True) / math.sqrt(
                min(_WINDOW, len(size))
            )
            yield error, size, (windows + around.clamp_(min=floor)).view(-1)[: len(size)], odd


def flatten(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)


def is_all_finite(tensor: torch.Tensor) -> bool:
    """By its sum, which needs no memory. False, too, where the sum alone overflows."""
    return tensor.element_size() > 1 and bool(tensor.sum().isfinite())


def sample(tensor: torch.Tensor, count: int = _SAMPLE) -> torch.Tensor:
    """A copy of evenly spread elements. The step is odd, so it doesn't stay in one column."""
    flat = flatten(tensor)
    return flat[:: len(flat) // count | 1].clone()


def rms(tensor: torch.Tensor) -> float:
    values = sample(tensor).double().nan_to_num_(0, 0, 0)
    return float(torch.linalg.vector_norm(values)) / math.sqrt(max(1, len(values)))


def _typical(flat: torch.Tensor) -> float:
    """The least local scale: the median size of the elements that aren't zero."""
    sizes = sample(flat).double().abs_().nan_to_num_(0, 0, 0)
    median, overall = torch.stack(
        (sizes.masked_fill(sizes == 0, math.nan).nanmedian(), sizes.square().mean().sqrt())
    ).tolist()
    if math.isnan(median):
        # The sample missed the few that there may be.
        return (
            min(float(flat.abs().nan_to_num_(0, 0, 0).max()), _SCALE_OF_ZEROS)
            if flat.is_floating_point()
            else 0.0
        )
    return max(float(median), _SATURATION * min(float(overall), 1))
