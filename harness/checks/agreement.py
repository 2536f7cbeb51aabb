"""Whether the values of one trial agree. Each step is tried only for what the one before left in doubt.

1. Against the reference, within the floor.
2. Against the reference in float64, within the larger of the floor and thrice the reference's own error.
3. Excusing the elements that a change in the inputs' last bits moves as far.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from harness.checks import pattern, randomness
from harness.checks.bench import GRADIENT, STATE, Bench, Tf32InDoubt, Trial
from harness.checks.error import Difference, Error, flatten, is_all_finite, rms, sample
from harness.checks.tolerance import Tolerance, floor_for, precision_that_admits
from harness.worker.protocol import Shadow

# With fewer elements than this, one trial says little of the output's scale or the reference's error.
_FEW_ELEMENTS = 256
_CALIBRATION_DRAWS = 6
# Sixteen units in fp32's last place: more than another order of summation moves a value.
_LEAST_JITTER = 2**-19
# An element is ill-conditioned where it moves this many times further than the inputs did.
_ILL_CONDITIONED = 10
# Where the reference errs by this share of its own size, its output is rounding noise.
_NOISE = 0.3
# One noise may well be this many times another.
_NOISE_RATIO = 1000


@dataclass(frozen=True)
class Mismatch:
    code: str
    path: str
    message: str
    relative: float = math.inf


def compare(bench: Bench, trial: Trial) -> Mismatch | None:
    """The structure has been checked."""
    actual, doubtful = _aligned(trial), {}
    for path, expected in trial.expected.tensors.items():
        if path not in actual or actual[path].shape != expected.shape:
            return Mismatch(
                "value_mismatch", path, f"The solution's {path} is missing, or has changed its shape."
            )
        case = _Comparison(bench, trial, path, actual[path], expected)
        if not case.is_close():
            doubtful[path] = case
    if not doubtful:
        return None
    if randomness.is_random(bench, trial):
        found = randomness.compare(
            bench, trial, {path: (case.actual, case.floor) for path, case in doubtful.items()}
        )
        return Mismatch("random_mismatch", *found) if found else None
    if bench.doubts_tf32:
        raise Tf32InDoubt(max(case.error.relative for case in doubtful.values()))
    with contextlib.suppress(torch.OutOfMemoryError):
        return _compare_exactly(bench, trial, list(doubtful.values()))
    _note_no_float64(bench)
    case = next(iter(doubtful.values()))
    case.target, case.slack, case.tolerance = case.expected, None, case.floor
    bench.drop_shadow()
    case.error = case.difference.measure()
    return case.mismatch()


def _note_no_float64(bench: Bench) -> None:
    message = (
        "The reference can't run, or doesn't fit, in float64, so its own error isn't known and the tolerance"
        " is the floor."
    )
    bench.result.add("no_float64", "note", message)


def _compare_exactly(bench: Bench, trial: Trial, cases: list["_Comparison"]) -> Mismatch | None:
    exact = _exact_outputs(bench, trial)
    cases = _still_doubtful(cases, exact)
    if few := [
        case
        for case in cases
        if case.expected.numel() < _FEW_ELEMENTS and len(case.own_errors) < _CALIBRATION_DRAWS
    ]:
        _calibrate(bench, trial, few)
        cases = _still_doubtful(cases, exact := _exact_outputs(bench, trial))
    if cases and exact and not any(case.error.nonfinite for case in cases):
        _excuse_ill_conditioned(bench, trial, cases)
    return next((case.mismatch() for case in cases if not case.tolerance.admits(case.error)), None)


def _still_doubtful(cases: list["_Comparison"], exact: dict[str, torch.Tensor]) -> list["_Comparison"]:
    for case in cases:
        case.aim_at(exact.get(case.path))
    return [case for case in cases if not case.tolerance.admits(case.error)]


def _exact_outputs(bench: Bench, trial: Trial) -> dict[str, torch.Tensor]:
    reply = bench.shadow(trial.call, trial.inputs, Shadow(float64=True))
    if reply is None:
        _note_no_float64(bench)
        # cuDNN's TF32 would still put the reference further than the floor from a right solution.
        reply = bench.shadow(replace(trial.call, without_tf32=True), trial.inputs, Shadow())
    return reply.tensors if reply else {}


def _calibrate(bench: Bench, trial: Trial, cases: list["_Comparison"]) -> None:
    for _ in range(_CALIBRATION_DRAWS):
        inputs = trial.redraw()
        native = bench.shadow(trial.call, inputs, Shadow())
        outputs = {
            case.path: native.tensors[case.path].clone()
            for case in cases
            if native and case.path in native.tensors
        }
        if not (exact := bench.shadow(trial.call, inputs, Shadow(float64=True))):
            return
        for case in cases:
            if case.path in outputs and outputs[case.path].shape == exact.tensors[case.path].shape:
                case.own_errors.append(Difference(outputs[case.path], exact.tensors[case.path]).measure())


def _excuse_ill_conditioned(bench: Bench, trial: Trial, cases: list["_Comparison"]) -> None:
    """At a threshold, a tie or a cancellation, two right answers can be far apart."""
    size = max(
        _LEAST_JITTER, *(4 * case.own_relative for case in cases if case.own_relative < _NOISE / 30), 0
    )
    spreads = {}
    for case in cases:
        case.target = case.target.clone()
        spreads[case.path] = torch.zeros_like(flatten(case.target), dtype=torch.float64)
    for outputs in _jittered_outputs(bench, trial, size):
        for case in cases:
            if case.path in outputs and outputs[case.path].shape == case.target.shape:
                moved = (
                    (flatten(outputs[case.path]).double() - flatten(case.target).double())
                    .abs_()
                    .nan_to_num_(0, 0, 0)
                )
                torch.maximum(spreads[case.path], moved, out=spreads[case.path])
    for case in cases:
        spread = spreads[case.path]
        if case.is_exact:
            case.slack = spread.masked_fill_(spread > 0, math.inf)
        else:
            case.slack = 2 * spread.masked_fill_(
                spread < _ILL_CONDITIONED * size * case.difference.local_scales(), 0
            )
        case.error = case.difference.measure()


def _jittered_outputs(bench: Bench, trial: Trial, size: float) -> Iterator[dict[str, torch.Tensor]]:
    # In opposite pairs: one of the two crosses a threshold that is near.
    for jitter in ((size, 1), (-size, 1), (size, 7919), (-size, 7919)):
        if reply := bench.shadow(trial.call, trial.inputs, Shadow(float64=True, jitter=jitter)):
            yield reply.tensors


def _aligned(trial: Trial) -> dict[str, torch.Tensor]:
    """Where it isn't known which of several tensors is which, each is taken for its nearest."""
    expected, actual = trial.expected.tensors, trial.actual.tensors
    for prefix in (STATE, GRADIENT):
        for paths in trial.instance.pairing.interchangeable(prefix):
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
    """One tensor of one trial."""

    def __init__(
        self, bench: Bench, trial: Trial, path: str, actual: torch.Tensor, expected: torch.Tensor
    ) -> None:
        self.bench, self.trial, self.path, self.actual, self.expected = bench, trial, path, actual, expected
        self.is_exact = not (expected.is_floating_point() or expected.is_complex())
        dtypes = [expected.dtype, *(tensor.dtype for tensor in trial.inputs.tensors)]
        least = max(trial.least_tolerance, (bench.tf32_error or 0) * (not trial.call.without_tf32))
        self.floor = self.tolerance = (
            Tolerance(0, 0)
            if self.is_exact
            else Tolerance.of(max(least, floor_for(bench.policy.precision, dtypes).rms))
        )
        self.own_errors = trial.instance.own_errors.setdefault(
            (trial.kind, trial.call.training, trial.call.without_tf32, path), []
        )
        self.own_relative = 0.0
        self.target = expected
        self.least_scale = trial.least_scales.get(path, 0.0)
        self.slack: torch.Tensor | None = None
        self.error = Error(0, 1, 0, 0)

    @property
    def difference(self) -> Difference:
        return Difference(self.actual, self.target, self.least_scale, self.slack)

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
            # Integers too large for a double to tell apart.
            self.error = Error(1, self.error.scale, 1, 0)
        return self.floor.admits(self.error)

    def aim_at(self, exact: torch.Tensor | None) -> None:
        if exact is None or exact.shape != self.expected.shape or self.is_exact:
            return
        self.target = exact
        if not (is_all_finite(exact) and is_all_finite(self.expected)):
            # Where the reference overflows, the solution may overflow alike or be exact.
            expected, actual = self.expected.to(exact.dtype), self.actual.to(exact.dtype)
            follows = ~exact.isfinite() | (~expected.isfinite() & ~actual.isfinite())
            self.target = torch.where(follows, expected, exact)
        if self.expected.numel() < _FEW_ELEMENTS and self.own_errors:
            self.least_scale = max(
                self.least_scale, sorted(error.scale for error in self.own_errors)[len(self.own_errors) // 2]
            )
        own = Difference(self.expected, self.target, self.least_scale).measure()
        self.own_relative = own.relative
        if own.relative > _NOISE and own.absolute < self.floor.rms * max(
            1, *map(rms, self.trial.inputs.tensors), 0
        ):
            self._accept_noise(own)
        elif own.relative > _NOISE:
            # float64 takes another course altogether, so it is no guide.
            self.target = self.expected
            self.bench.result.add(
                "no_float64",
                "note",
                f"In float64 the reference's {self.path} is another value altogether, so the tolerance is the"
                " floor.",
            )
        else:
            self.own_errors.append(own)
            self.tolerance = self.floor.widened(
                self.own_errors, max(1, self.trial.instance.steps) if self.path.startswith(STATE) else 1
            )
        self.error = self.difference.measure()

    def _accept_noise(self, own: Error) -> None:
        self.least_scale = _NOISE_RATIO * own.absolute / self.floor.rms
        if self.path.startswith("output"):
            message = (
                f"The reference's {self.path} is all rounding noise (about {own.absolute:.0e}), so agreeing"
                " with it shows little."
            )
            if not any(finding.code == "inconclusive" for finding in self.bench.result.findings):
                self.bench.result.add("inconclusive", "warning", message)

    def mismatch(self) -> Mismatch:
        error, tolerance = self.error, self.tolerance
        if error.nonfinite:
            place = pattern.describe(self.difference, torch.finfo(torch.float64).max)
            return Mismatch(
                "nonfinite_mismatch",
                self.path,
                f"{self.path} has NaN or infinity in other places than the reference's. {place}",
            )
        place = pattern.describe(
            self.difference, tolerance.worst if error.worst > tolerance.worst else tolerance.rms
        )
        if self.is_exact:
            return Mismatch(
                "value_mismatch",
                self.path,
                f"{self.path} differs from the reference's. {place}",
                error.relative,
            )
        size = (
            f"{self.path} is off by {error.relative:.1e} of its RMS ({tolerance.rms:.1e} is allowed), and its"
            f" worst element by {error.worst:.1e} of its scale ({tolerance.worst:.1e} is allowed)."
        )
        if error.relative > tolerance.rms and (precision := precision_that_admits(error)):
            remedy = (
                f"Rounding to {precision} errs this much, and so can a small missing term. If you meant that"
                f" rounding, pass --precision {precision}."
            )
            return Mismatch("imprecise", self.path, f"{size} {place} {remedy}", error.relative)
        return Mismatch("value_mismatch", self.path, f"{size} {place}", error.relative)
