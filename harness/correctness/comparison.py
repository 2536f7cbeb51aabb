"""One tensor of an answer beside the reference's, with what has been allowed for so far."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch

from harness.correctness import location
from harness.correctness.answers import Mismatch
from harness.correctness.metrics import Difference, ErrorStats, are_equal, is_fp8
from harness.correctness.tolerance import Standard, Tolerance
from harness.results.codes import Code


@dataclass(frozen=True)
class Allowance:
    """What a tensor is held to. A rule never changes one, and only makes another."""

    # The values that it should have, and how far from them it may be.
    target: torch.Tensor
    tolerance: Tolerance
    # Errors aren't judged more finely than at this scale.
    min_scale: float = 0
    # A further error that each element may have.
    slack: torch.Tensor | None = None
    # Whether huge values are judged apart from those beside them.
    splits_sentinels: bool = True
    # Whether the target is the oracle's answer itself, which its next answer overwrites.
    is_borrowed: bool = False


@dataclass(frozen=True)
class Comparison:
    path: str
    actual: torch.Tensor
    expected: torch.Tensor
    floor: Tolerance
    allowance: Allowance
    # The elements that aren't compared. They are zero in every tensor here.
    ignored: torch.Tensor | None = None
    # How far the reference is from its own answer in float64, once that is known.
    own_error: float = 0
    # Whether that answer is unrelated to the reference's.
    lacks_exact: bool = False

    @classmethod
    def of(cls, path: str, actual: torch.Tensor, expected: torch.Tensor, standard: Standard) -> "Comparison":
        floor = standard.tolerance_for(path, expected.dtype, expected.shape)
        return cls(
            path, actual, expected, floor, Allowance(expected, floor, standard.min_scales.get(path, 0))
        )

    def allowing(self, **changes: Any) -> "Comparison":
        return replace(self, allowance=replace(self.allowance, **changes))

    def owning_target(self) -> "Comparison":
        allowance = self.allowance
        return (
            self.allowing(target=allowance.target.clone(), is_borrowed=False)
            if allowance.is_borrowed
            else self
        )

    def ignoring(self, elements: torch.Tensor) -> "Comparison":
        actual, expected = (_zeroed(each, elements) for each in (self.actual, self.expected))
        return replace(self, actual=actual, expected=expected, ignored=elements).allowing(target=expected)

    @property
    def is_discrete(self) -> bool:
        return not (self.expected.is_floating_point() or self.expected.is_complex())

    @property
    def difference(self) -> Difference:
        given = self.allowance
        return Difference(self.actual, given.target, given.min_scale, given.slack, given.splits_sentinels)

    @functools.cached_property
    def error(self) -> ErrorStats:
        target, slack = self.allowance.target, self.allowance.slack
        if self.actual.dtype == target.dtype and are_equal(self.actual, target):
            return ErrorStats(0, 1, 0, 0)
        error = self.difference.measure()
        if self.is_discrete and error.absolute == 0 and not self.floor.rms:
            # A double can't tell very large integers apart.
            differs = (self.actual.long() != target.long()).reshape(-1)
            if (differs if slack is None else differs & (slack == 0)).any():
                return ErrorStats(1, error.scale, 1, 0)
        return error

    @property
    def agrees(self) -> bool:
        return self.allowance.tolerance.admits(self.error)

    def comparable(self, exact: torch.Tensor) -> torch.Tensor:
        """Return an answer in float64, without the differences that only its type makes."""
        dtype = self.expected.dtype
        if is_fp8(dtype):
            # Rounding the output isn't an error of the reference's that a solution may have three times.
            exact = exact.to(dtype).double()
        elif (
            dtype.is_floating_point
            and exact.numel()
            and not torch.stack(torch.aminmax(exact)).abs().max() <= torch.finfo(dtype).max
        ):
            # A mask of `finfo(x.dtype).min` is another number in float64.
            exact = torch.where(
                (exact.abs() > torch.finfo(dtype).max) & self.expected.isfinite(), self.expected, exact
            )
        return exact if self.ignored is None else _zeroed(exact, self.ignored)

    def mismatch(self, standard: Standard) -> Mismatch:
        path, error, tolerance = self.path, self.error, self.allowance.tolerance
        if error.nonfinite:
            place = location.describe(self.difference, torch.finfo(torch.float64).max)
            message = f"{path} has NaN or infinity in other places than the reference's. {place}"
            return Mismatch(Code.NONFINITE_MISMATCH, path, message)
        limit = tolerance.worst if error.worst > tolerance.worst else tolerance.rms
        place = location.describe(self.difference, limit)
        if self.is_discrete:
            message = f"{path} differs from the reference's. {place}"
            return Mismatch(Code.VALUE_MISMATCH, path, message, error.relative)
        size = (
            f"{path} is off by {error.relative:.1e} of its RMS ({tolerance.rms:.1e} is allowed), and its"
            f" worst element by {error.worst:.1e} of its scale ({tolerance.worst:.1e} is allowed)."
        )
        if error.relative > tolerance.rms and (precision := standard.precision_that_admits(error)):
            remedy = (
                f"Rounding to {precision} errs this much, and so can a small missing term. If you meant that"
                f" rounding, pass --precision {precision}."
            )
            return Mismatch(Code.IMPRECISE, path, f"{size} {place} {remedy}", error.relative, remedy)
        return Mismatch(Code.VALUE_MISMATCH, path, f"{size} {place}", error.relative)


def _zeroed(tensor: torch.Tensor, elements: torch.Tensor) -> torch.Tensor:
    return torch.where(elements, tensor.new_zeros(()), tensor)
