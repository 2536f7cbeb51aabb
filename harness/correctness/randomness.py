"""Compares a solution with a random reference by statistics, when the two draw different numbers."""

import statistics
from collections.abc import Callable

import torch

from harness.correctness import location
from harness.correctness.answers import Answer, Mismatch
from harness.correctness.metrics import Difference, sample
from harness.correctness.review import Review
from harness.correctness.tolerance import FLOORS, Tolerance
from harness.results.codes import Code
from harness.results.schema import sensitive

_DRAWS = 12
_SAMPLED_ELEMENTS = 1 << 20
# With 12 draws, a right solution lies this many deviations out about once in a million.
_DEVIATIONS = 10
# Below this many elements the statistics are far from normal.
_MIN_ELEMENTS = 256

_Statistic = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
# Each takes one draw, and another of the reference's to measure it against.
_STATISTICS: dict[str, _Statistic] = {
    "mean": lambda draw, _: draw.mean(),
    "RMS": lambda draw, _: draw.square().mean().sqrt(),
    "share of zeros": lambda draw, _: (draw == 0).double().mean(),
    "distance from another draw of the reference": lambda draw, other: (draw - other).abs().mean(),
}


def compare_statistics(review: Review) -> Review:
    """This settles the review either way. No later rule could say anything of other random numbers."""
    if not review.oracle.is_random():
        return review
    message = (
        f"In {review.mode} mode the reference is random, and the solution draws other numbers. Only its"
        " outputs' mean, size, zeros and spread were compared there, and the elements that no draw changes."
    )
    review = review.noting(Code.RANDOM_REFERENCE, message)
    draws: dict[str, list[torch.Tensor]] = {path: [] for path in review.paths}
    for answer in review.oracle.with_other_seeds(_DRAWS + 1):
        for doubt in review.doubts:
            if doubt.path in answer and answer[doubt.path].shape == doubt.actual.shape:
                draws[doubt.path].append(sample(answer[doubt.path], _SAMPLED_ELEMENTS).double())
    for doubt in (each for each in review.doubts if len(draws[each.path]) > _DRAWS):
        actual, drawn = sample(doubt.actual, _SAMPLED_ELEMENTS).double(), draws[doubt.path]
        if found := _describe_difference(actual, drawn, doubt.floor):
            message = f"{doubt.path} is unlike any of {len(drawn)} draws of the random reference: {found}"
            return review.failing(Mismatch(Code.RANDOM_MISMATCH, doubt.path, message))
    return review.with_doubts(())


def _describe_difference(actual: torch.Tensor, draws: list[torch.Tensor], floor: Tolerance) -> str | None:
    stacked = torch.stack(draws)
    if bool(stacked.isfinite().all()) and not bool(actual.isfinite().all()):
        return "it has NaN or infinity."
    # Both sides may convolve in TF32, and there is no float64 run to tell how much that matters.
    allowed = max(floor.rms, FLOORS["tf32"])
    # An element can be the same in a dozen draws by chance: dropout zeroes it, or keeps it, in each.
    fixed = (stacked == stacked[0]).all(0) & (stacked[0] != 0) & (actual != 0)
    if fixed.any() and not (stacked == 0).any():
        difference, tolerance = Difference(actual[fixed], stacked[0][fixed]), Tolerance.of(allowed)
        wrong = torch.cat(list(difference.excess())) > tolerance.worst
        if (bool(fixed.all()) and bool(wrong.any())) or (
            float(wrong.double().mean()) > 0.5 and len(wrong) >= _MIN_ELEMENTS
        ):
            return (
                f"among the elements that no draw changes, {location.describe(difference, tolerance.worst)}"
            )
    if len(actual) < _MIN_ELEMENTS:
        return None
    actual, other, *others = (draw.nan_to_num(0, 0, 0) for draw in (actual, *draws))
    scale = float(other.square().mean().sqrt())
    for name, statistic in _STATISTICS.items():
        values = [float(statistic(draw, other)) for draw in others]
        given, centre, spread = (
            float(statistic(actual, other)),
            statistics.fmean(values),
            statistics.stdev(values),
        )
        if abs(given - centre) > _DEVIATIONS * spread + (
            max(allowed, 2 / len(actual)) if "zeros" in name else allowed * scale
        ):
            return (
                f"its {name} is {given:.4g}"
                + sensitive(f", and the reference's is {centre:.4g} give or take {spread:.2g}")
                + "."
            )
    return None


def is_repeated(again: Answer, first: Answer) -> bool:
    """Return whether the reference gave the same answer twice, but for the order of its sums."""
    floor = Tolerance.of(FLOORS["fp32"])
    return all(
        tensor.shape == first[path].shape and floor.admits(Difference(tensor, first[path]).measure())
        for path, tensor in again.items()
    )
