"""Decides whether the values of one trial agree. Each step is tried only on what the one before rejected.

1. Compare with the reference, within the floor.
2. Allow for what the reference leaves open: the order of ties, and memory that it never writes.
3. Compare with the reference in float64, within the floor or three times the reference's own error.
4. Excuse the elements that move as far when the inputs' last bits change.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from harness.compare import location
from harness.compare.metrics import (
    Difference,
    ErrorStats,
    Tolerance,
    arithmetic_floor,
    flatten,
    floor_for,
    for_gradient,
    is_all_finite,
    is_fp8,
    precision_that_admits,
    rms,
    sample,
)
from harness.errors import HarnessError
from harness.results.codes import Code
from harness.trials import randomness, unspecified
from harness.trials.pair import GRADIENT, STATE, ModelPair, Trial
from harness.worker.protocol import CopyOptions

# With fewer elements than this, one trial says little of the output's scale or the reference's error.
_FEW_ELEMENTS = 256
_CALIBRATION_DRAWS = 6
# Sixteen units in fp32's last place: more than another order of summation moves a value.
_MIN_JITTER = 2**-19
# An element is ill-conditioned where it moves this many times further than the inputs did.
_ILL_CONDITIONED = 10
# Where the reference errs by this share of its own size, its output is rounding noise.
_NOISE = 0.3
# One noise may well be this many times another.
_NOISE_RATIO = 1000
# Values beside sentinels are judged on their own scale only if the reference gets them this right.
_SENTINEL_NOISE = 0.03


@dataclass(frozen=True)
class Mismatch:
    code: Code
    path: str
    message: str
    relative: float = math.inf


class Tf32SuspectedError(HarnessError):
    """Values differ, and cuDNN's TF32 may be the cause. The checks must start again with it turned off."""

    def __init__(self, relative: float) -> None:
        self.relative = relative


def compare(pair: ModelPair, trial: Trial) -> Mismatch | None:
    """Return the first tensor that disagrees, if any does. The structure must have been checked."""
    actual, doubtful = _matched_tensors(trial), {}
    for path, expected in trial.expected.tensors.items():
        if path not in actual or actual[path].shape != expected.shape:
            return Mismatch(
                Code.VALUE_MISMATCH, path, f"The solution's {path} is missing, or has changed its shape."
            )
        item = _Comparison(pair, trial, path, actual[path], expected)
        if item.is_close():
            continue
        if path.startswith(STATE) and path.endswith("num_batches_tracked"):
            # Wherever the count is read, the running statistics or the outputs differ too.
            message = "The solution doesn't count batches in num_batches_tracked, as the reference does."
            pair.result.report(Code.BATCHES_UNCOUNTED, message)
        else:
            doubtful[path] = item
    if not doubtful:
        return None
    closeness = floor_for(pair.policy.precision, [each.dtype for each in trial.operands if each.itemsize > 1])
    if followed := unspecified.with_solution_ties(pair, trial, doubtful, closeness.rms):
        return compare(pair, followed)
    if randomness.is_random(pair, trial):
        found = randomness.compare(
            pair, trial, {path: (item.actual, item.floor) for path, item in doubtful.items()}
        )
        return Mismatch(Code.RANDOM_MISMATCH, *found) if found else None
    for path, unwritten in unspecified.unwritten_elements(pair, trial, doubtful).items():
        message = f"The reference leaves part of {path} unwritten, so that part wasn't compared."
        pair.result.report(Code.PROBLEM_UNWRITTEN, message)
        doubtful[path].ignore(unwritten)
        if doubtful[path].is_close():
            del doubtful[path]
    if not doubtful:
        return None
    if pair.suspects_tf32:
        raise Tf32SuspectedError(max(item.error.relative for item in doubtful.values()))
    with contextlib.suppress(torch.OutOfMemoryError):
        return _compare_exactly(pair, trial, list(doubtful.values()))
    _note_no_float64(pair)
    item = next(iter(doubtful.values()))
    item.target, item.slack, item.tolerance = item.expected, None, item.floor
    pair.reference.drop_copy()
    item.error = item.difference.measure()
    return item.mismatch()


def _note_no_float64(pair: ModelPair) -> None:
    message = (
        "The reference can't run, or doesn't fit, in float64, so its own error isn't known and the tolerance"
        " is the floor."
    )
    pair.result.report(Code.NO_FLOAT64, message)


def _compare_exactly(pair: ModelPair, trial: Trial, items: list["_Comparison"]) -> Mismatch | None:
    exact = _exact_outputs(pair, trial)
    items = _still_doubtful(items, exact)
    if few := [
        item
        for item in items
        if item.expected.numel() < _FEW_ELEMENTS
        and len(item.own_errors) < _CALIBRATION_DRAWS
        and item.ignored is None
    ]:
        _calibrate(pair, trial, few)
        items = _still_doubtful(items, exact := _exact_outputs(pair, trial))
    if items and exact and not any(item.error.nonfinite or item.lacks_exact for item in items):
        _excuse_ill_conditioned(pair, trial, items)
    return next((item.mismatch() for item in items if not item.tolerance.admits(item.error)), None)


def _still_doubtful(items: list["_Comparison"], exact: Mapping[str, torch.Tensor]) -> list["_Comparison"]:
    for item in items:
        item.compare_with_exact(exact.get(item.path))
    return [item for item in items if not item.tolerance.admits(item.error)]


def _exact_outputs(pair: ModelPair, trial: Trial) -> Mapping[str, torch.Tensor]:
    reply = pair.reference.run_copy(trial.call, trial.inputs, CopyOptions(float64=True))
    if reply is None:
        _note_no_float64(pair)
        # cuDNN's TF32 would still put the reference further than the floor from a right solution.
        reply = pair.reference.run_copy(replace(trial.call, without_tf32=True), trial.inputs, CopyOptions())
    return reply.tensors if reply else {}


def _calibrate(pair: ModelPair, trial: Trial, items: list["_Comparison"]) -> None:
    for _ in range(_CALIBRATION_DRAWS):
        inputs = trial.redraw()
        native = pair.reference.run_copy(trial.call, inputs, CopyOptions())
        outputs = {
            item.path: native.tensors[item.path].clone()
            for item in items
            if native and item.path in native.tensors
        }
        if not (exact := pair.reference.run_copy(trial.call, inputs, CopyOptions(float64=True))):
            return
        for item in items:
            if item.path in outputs and outputs[item.path].shape == exact.tensors[item.path].shape:
                item.own_errors.append(Difference(outputs[item.path], exact.tensors[item.path]).measure())


def _excuse_ill_conditioned(pair: ModelPair, trial: Trial, items: list["_Comparison"]) -> None:
    """Allow for thresholds, ties and cancellations, where two right answers can be far apart."""
    size = max(_MIN_JITTER, *(4 * item.own_relative for item in items if item.own_relative < _NOISE / 30), 0)
    spreads = {}
    for item in items:
        item.target = item.target.clone()
        spreads[item.path] = torch.zeros_like(flatten(item.target), dtype=torch.float64)
    for outputs in _jittered_outputs(pair, trial, size):
        for item in items:
            if item.path in outputs and outputs[item.path].shape == item.target.shape:
                moved = (
                    (flatten(item.comparable(outputs[item.path])).double() - flatten(item.target).double())
                    .abs_()
                    .nan_to_num_(0, 0, 0)
                )
                torch.maximum(spreads[item.path], moved, out=spreads[item.path])
    for item in items:
        spread = spreads[item.path]
        if item.is_exact:
            item.slack = spread.masked_fill_(spread > 0, math.inf)
        else:
            item.slack = 2 * spread.masked_fill_(
                spread < _ILL_CONDITIONED * size * item.difference.local_scales(), 0
            )
        item.error = item.difference.measure()


def _jittered_outputs(pair: ModelPair, trial: Trial, size: float) -> Iterator[Mapping[str, torch.Tensor]]:
    # The changes come in opposite pairs, so that one of the two crosses any threshold that is near.
    for jitter in ((size, 1), (-size, 1), (size, 7919), (-size, 7919)):
        if reply := pair.reference.run_copy(
            trial.call, trial.inputs, CopyOptions(float64=True, jitter=jitter)
        ):
            yield reply.tensors


def _matched_tensors(trial: Trial) -> dict[str, torch.Tensor]:
    """Return the solution's tensors. Where it isn't known which is which, each is paired with its nearest."""
    expected, actual = trial.expected.tensors, dict(trial.actual.tensors)
    for prefix in (STATE, GRADIENT):
        for paths in trial.instance.matching.interchangeable(prefix):
            if all(
                path in expected and path in actual and actual[path].shape == expected[path].shape
                for path in paths
            ):
                left = [actual[path] for path in paths]
                for path in paths:
                    distances = (
                        torch.stack([sample(one).double() for one in left])
                        .sub_(sample(expected[path]))
                        .abs_()
                        .sum(1)
                    )
                    actual[path] = left.pop(int(distances.argmin()))
    return actual


class _Comparison:
    """The comparison of one tensor of one trial."""

    def __init__(
        self, pair: ModelPair, trial: Trial, path: str, actual: torch.Tensor, expected: torch.Tensor
    ) -> None:
        self.pair, self.trial, self.path, self.actual, self.expected = pair, trial, path, actual, expected
        self.is_exact = not (expected.is_floating_point() or expected.is_complex())
        operands = [tensor.dtype for tensor in trial.operands]
        floor = arithmetic_floor(pair.policy.precision, expected.dtype, operands, pair.reference.work.dtypes)
        if path.startswith(GRADIENT):
            floor = for_gradient(floor, expected.shape)
        least = Tolerance.of(max(trial.min_tolerance, (pair.tf32_error or 0) * (not trial.call.without_tf32)))
        if (own := pair.problem.tolerance(path)) is not None:
            floor = Tolerance.of(own)
        self.floor = self.tolerance = (
            Tolerance(0, 0)
            if self.is_exact and not own
            else Tolerance(max(least.rms, floor.rms), max(least.worst, floor.worst))
        )
        self.own_errors = trial.instance.own_errors.setdefault(
            (trial.kind, trial.call.training, trial.call.without_tf32, path), []
        )
        self.own_relative = 0.0
        self.target = expected
        self.min_scale = trial.min_scales.get(path, 0.0)
        self.slack: torch.Tensor | None = None
        self.ignored: torch.Tensor | None = None
        self.splits_sentinels, self.lacks_exact = True, False
        self.error = ErrorStats(0, 1, 0, 0)

    @property
    def difference(self) -> Difference:
        return Difference(self.actual, self.target, self.min_scale, self.slack, self.splits_sentinels)

    def ignore(self, elements: torch.Tensor) -> None:
        self.ignored = elements
        self.actual, self.expected = self._without_ignored(self.actual), self._without_ignored(self.expected)
        self.target = self.expected

    def comparable(self, exact: torch.Tensor) -> torch.Tensor:
        """Return a float64 copy's result, without the differences that only its type makes."""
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
        return self._without_ignored(exact)

    def _without_ignored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.ignored is None else torch.where(self.ignored, tensor.new_zeros(()), tensor)

    def is_close(self) -> bool:
        if (
            self.actual.dtype == self.expected.dtype
            and self.actual.dtype.itemsize > 1
            and torch.equal(self.actual, self.expected)
        ):
            return True
        self.error = self.difference.measure()
        if (
            self.is_exact
            and self.error.absolute == 0
            and not torch.equal(self.actual.long(), self.expected.long())
        ):
            # These are integers too large for a double to tell apart.
            self.error = ErrorStats(1, self.error.scale, 1, 0)
        return self.floor.admits(self.error)

    def compare_with_exact(self, exact: torch.Tensor | None) -> None:
        if exact is None or exact.shape != self.expected.shape or self.is_exact:
            return
        self.target = exact = self.comparable(exact)
        if not (is_all_finite(exact) and is_all_finite(self.expected)):
            # Where the reference overflows, the solution may overflow alike or be exact.
            expected, actual = self.expected.to(exact.dtype), self.actual.to(exact.dtype)
            follows = ~exact.isfinite() | (~expected.isfinite() & ~actual.isfinite())
            self.target = torch.where(follows, expected, exact)
        if self.expected.numel() < _FEW_ELEMENTS and self.own_errors:
            self.min_scale = max(
                self.min_scale, sorted(error.scale for error in self.own_errors)[len(self.own_errors) // 2]
            )
        own = Difference(self.expected, self.target, self.min_scale).measure()
        if own.relative > _SENTINEL_NOISE:
            whole = Difference(self.expected, self.target, self.min_scale, splits_sentinels=False).measure()
            if own.relative > whole.relative:
                # What lies beside the huge values is their rounding noise, so they are no sentinels.
                own, self.splits_sentinels = whole, False
        self.own_relative = own.relative
        if own.relative > _NOISE and own.absolute < self.floor.rms * max(
            1, *map(rms, self.trial.operands), 0
        ):
            self._accept_noise(own)
        elif own.relative > _NOISE:
            # The float64 result is unrelated to the reference's, so it can't serve as the exact answer.
            self.target, self.lacks_exact = self.expected, True
            self.pair.result.report(
                Code.NO_FLOAT64,
                f"In float64 the reference's {self.path} is an unrelated value, so the tolerance is only the"
                " floor.",
            )
        else:
            self.own_errors.append(own)
            self.tolerance = self.floor.widened(
                self.own_errors, max(1, self.trial.instance.steps) if self.path.startswith(STATE) else 1
            )
        self.error = self.difference.measure()

    def _accept_noise(self, own: ErrorStats) -> None:
        self.min_scale = _NOISE_RATIO * own.absolute / self.floor.rms
        if self.path.startswith("output"):
            message = (
                f"The reference's {self.path} is all rounding noise (about {own.absolute:.0e}), so agreeing"
                " with it shows little."
            )
            if not any(finding.code == Code.INCONCLUSIVE for finding in self.pair.result.findings):
                self.pair.result.report(Code.INCONCLUSIVE, message)

    def mismatch(self) -> Mismatch:
        error, tolerance = self.error, self.tolerance
        if error.nonfinite:
            place = location.describe(self.difference, torch.finfo(torch.float64).max)
            return Mismatch(
                Code.NONFINITE_MISMATCH,
                self.path,
                f"{self.path} has NaN or infinity in other places than the reference's. {place}",
            )
        place = location.describe(
            self.difference, tolerance.worst if error.worst > tolerance.worst else tolerance.rms
        )
        if self.is_exact:
            return Mismatch(
                Code.VALUE_MISMATCH,
                self.path,
                f"{self.path} differs from the reference's. {place}",
                error.relative,
            )
        size = (
            f"{self.path} is off by {error.relative:.1e} of its RMS ({tolerance.rms:.1e} is allowed), and its"
            f" worst element by {error.worst:.1e} of its scale ({tolerance.worst:.1e} is allowed)."
        )
        if error.relative > tolerance.rms and (
            precision := precision_that_admits(error, bool(self.pair.reference.work.flops))
        ):
            remedy = (
                f"Rounding to {precision} errs this much, and so can a small missing term. If you meant that"
                f" rounding, pass --precision {precision}."
            )
            return Mismatch(Code.IMPRECISE, self.path, f"{size} {place} {remedy}", error.relative)
        return Mismatch(Code.VALUE_MISMATCH, self.path, f"{size} {place}", error.relative)
