"""The rules that allow for the reference's own rounding, by asking for its answer in float64."""

from dataclasses import replace

import torch

from harness.correctness.answers import OUTPUT, STATE
from harness.correctness.comparison import Comparison
from harness.correctness.metrics import Difference, ErrorStats, is_all_finite, rms
from harness.correctness.review import Review
from harness.errors import HarnessError
from harness.results.codes import Code

# With fewer elements than this, one call says little of the output's scale or the reference's error.
_FEW_ELEMENTS = 256
_CALIBRATION_DRAWS = 6
# Where the reference errs by this share of its own size, its output is rounding noise.
NOISE = 0.3
# One noise may well be this many times another.
_NOISE_RATIO = 1000
# Values beside sentinels are judged on their own scale only if the reference gets them this right.
_SENTINEL_NOISE = 0.03


class Tf32SuspectedError(HarnessError):
    """Values differ, and cuDNN's TF32 may be the cause. The checks must start again with it turned off."""

    def __init__(self, relative: float) -> None:
        self.relative = relative


def suspect_tf32(review: Review) -> Review:
    if review.oracle.suspects_tf32():
        raise Tf32SuspectedError(max(each.error.relative for each in review.doubts))
    return review


def without_float64(review: Review) -> Review:
    message = (
        "The reference can't run, or doesn't fit, in float64, so its own error isn't known and the tolerance"
        " is the floor."
    )
    return review.noting(Code.NO_FLOAT64, message)


def compare_with_float64(review: Review) -> Review:
    if (exact := review.oracle.in_float64()) is None:
        # cuDNN's TF32 would still put the reference further than the floor from a right solution.
        review, exact = without_float64(review), review.oracle.without_tf32() or {}
    doubts = []
    for doubt in review.doubts:
        if doubt.path in exact and exact[doubt.path].shape == doubt.expected.shape and not doubt.is_discrete:
            review, doubt = _against_exact(review, doubt, exact[doubt.path])
        doubts.append(doubt)
    return replace(review, has_exact=bool(exact)).with_doubts(doubts)


def _against_exact(review: Review, doubt: Comparison, exact: torch.Tensor) -> tuple[Review, Comparison]:
    path, own_errors = doubt.path, review.oracle.own_errors(doubt.path)
    doubt = doubt.allowing(target=_target(doubt, doubt.comparable(exact)), is_borrowed=True)
    if doubt.expected.numel() < _FEW_ELEMENTS and own_errors:
        usual_scale = sorted(error.scale for error in own_errors)[len(own_errors) // 2]
        doubt = doubt.allowing(min_scale=max(doubt.allowance.min_scale, usual_scale))
    doubt, own = _with_own_error(doubt)
    if own.relative <= NOISE:
        own_errors.append(own)
        steps = review.standard.steps if path.startswith(STATE) else 1
        return review, doubt.allowing(tolerance=doubt.floor.widened(own_errors, steps))
    if own.absolute >= doubt.floor.rms * max(1, *map(rms, review.inputs), 0):
        message = (
            f"In float64 the reference's {path} is an unrelated value, so the tolerance is only the floor."
        )
        return review.noting(Code.NO_FLOAT64, message), replace(doubt, lacks_exact=True).allowing(
            target=doubt.expected
        )
    if path.startswith(OUTPUT):
        message = (
            f"The reference's {path} is all rounding noise (about {own.absolute:.0e}), so agreeing with it"
            " shows little."
        )
        review = review.noting(Code.INCONCLUSIVE, message)
    return review, doubt.allowing(min_scale=_NOISE_RATIO * own.absolute / doubt.floor.rms)


def _target(doubt: Comparison, exact: torch.Tensor) -> torch.Tensor:
    """Where the reference overflows, the solution may overflow alike or be exact."""
    if is_all_finite(exact) and is_all_finite(doubt.expected):
        return exact
    expected, actual = doubt.expected.to(exact.dtype), doubt.actual.to(exact.dtype)
    return torch.where(~exact.isfinite() | (~expected.isfinite() & ~actual.isfinite()), expected, exact)


def _with_own_error(doubt: Comparison) -> tuple[Comparison, ErrorStats]:
    difference = Difference(doubt.expected, doubt.allowance.target, doubt.allowance.min_scale)
    own = difference.measure()
    if own.relative > _SENTINEL_NOISE:
        whole = replace(difference, splits_sentinels=False).measure()
        if own.relative > whole.relative:
            # What lies beside the huge values is their rounding noise, so they are no sentinels.
            own, doubt = whole, doubt.allowing(splits_sentinels=False)
    return replace(doubt, own_error=own.relative), own


def calibrate_small_outputs(review: Review) -> Review:
    oracle = review.oracle
    paths = [
        each.path
        for each in review.doubts
        if each.expected.numel() < _FEW_ELEMENTS
        and len(oracle.own_errors(each.path)) < _CALIBRATION_DRAWS
        and each.ignored is None
    ]
    if not paths:
        return review
    for _ in range(_CALIBRATION_DRAWS):
        if not (answers := oracle.on_other_inputs(paths)):
            break
        usual, exact = answers
        for path in (each for each in usual if usual[each].shape == exact[each].shape):
            oracle.own_errors(path).append(Difference(usual[path], exact[path]).measure())
    return compare_with_float64(review)


def is_rounding(review: Review) -> bool:
    """Return whether the doubts are finite errors from a known exact answer, as rounding's are."""
    return review.has_exact and not any(each.error.nonfinite or each.lacks_exact for each in review.doubts)


def allow_for_long_sums(review: Review) -> Review:
    if not (review.oracle.has_long_sum and is_rounding(review)):
        return review
    doubts = [each.owning_target() for each in review.doubts]
    rounded = review.oracle.with_rounded_sums()

    def widened(doubt: Comparison) -> Comparison:
        if not rounded or doubt.is_discrete or rounded[doubt.path].shape != doubt.expected.shape:
            return doubt
        error = replace(doubt.difference, actual=doubt.comparable(rounded[doubt.path])).measure()
        return doubt.allowing(tolerance=doubt.allowance.tolerance.widened([error]))

    return review.with_doubts(map(widened, doubts))
