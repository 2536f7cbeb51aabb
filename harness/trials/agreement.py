"""Decides whether the values of one trial agree. Each step is tried only on what the one before rejected.

1. Compare with the reference, within the floor.
2. Allow for what the reference leaves open: the order of ties, and memory that it never writes.
3. Compare with the reference in float64, within the floor or three times the reference's own error.
4. Allow for the rounding of long sums, were their terms added one by one.
5. Excuse the elements that move as far when the inputs' last bits change.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from harness.compare.metrics import (
    Difference,
    flatten,
    floor_for,
    sample,
)
from harness.errors import HarnessError
from harness.results.codes import Code
from harness.trials import randomness, unspecified
from harness.trials.comparison import FEW_ELEMENTS, NOISE, Comparison, Mismatch
from harness.trials.pair import GRADIENT, STATE, ModelPair, Trial
from harness.worker.protocol import CopyOptions

_CALIBRATION_DRAWS = 6
# Sixteen units in fp32's last place: more than another order of summation moves a value.
_MIN_JITTER = 2**-19
# An element is ill-conditioned where it moves this many times further than the inputs did.
_ILL_CONDITIONED = 10
# The changes to a sum's terms can cancel. So if only a few elements are still wrong, further ones are tried.
_JITTER_SEEDS = ((1, 7919), (0, 104729), (1299709, 15485863), (32452843, 49979687))
_FEW_PLACES_SHARE = 1e-3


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
        item = Comparison(pair, trial, path, actual[path], expected)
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
    for path, nearest in unspecified.nearest_among_ties(pair, trial, doubtful, closeness.rms).items():
        if Comparison(pair, trial, path, actual[path], nearest).is_close():
            del doubtful[path]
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


def _compare_exactly(pair: ModelPair, trial: Trial, items: list[Comparison]) -> Mismatch | None:
    exact = _exact_outputs(pair, trial)
    items = _still_doubtful(items, exact)
    if few := [
        item
        for item in items
        if item.expected.numel() < FEW_ELEMENTS
        and len(item.own_errors) < _CALIBRATION_DRAWS
        and item.ignored is None
    ]:
        _calibrate(pair, trial, few)
        items = _still_doubtful(items, exact := _exact_outputs(pair, trial))
    if items and exact and not any(item.error.nonfinite or item.lacks_exact for item in items):
        for item in items:
            # The next copy of the reference overwrites it.
            item.target = item.target.clone()
        if pair.reference.work.has_long_sum:
            items = _allow_for_long_sums(pair, trial, items)
        _excuse_ill_conditioned(pair, trial, items)
    return next((item.mismatch() for item in items if not item.tolerance.admits(item.error)), None)


def _still_doubtful(items: list[Comparison], exact: Mapping[str, torch.Tensor]) -> list[Comparison]:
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


def _calibrate(pair: ModelPair, trial: Trial, items: list[Comparison]) -> None:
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


def _allow_for_long_sums(pair: ModelPair, trial: Trial, items: list[Comparison]) -> list[Comparison]:
    """Widen each tolerance by what the order of summation can change. Return the items that still fail."""
    options = CopyOptions(float64=True, rounds_long_sums=True)
    rounded = pair.reference.run_copy(trial.call, trial.inputs, options)
    for item in items:
        if rounded and not item.is_exact and rounded.tensors[item.path].shape == item.target.shape:
            error = replace(item.difference, actual=item.comparable(rounded.tensors[item.path])).measure()
            item.tolerance = item.tolerance.widened([error])
    return [item for item in items if not item.tolerance.admits(item.error)]


def _excuse_ill_conditioned(pair: ModelPair, trial: Trial, items: list[Comparison]) -> None:
    """Allow for thresholds, ties and cancellations, where two right answers can be far apart."""
    size = max(_MIN_JITTER, *(4 * item.own_relative for item in items if item.own_relative < NOISE / 30), 0)
    spreads = {item.path: torch.zeros_like(flatten(item.target), dtype=torch.float64) for item in items}
    for seeds in _JITTER_SEEDS if items else ():
        for outputs in _jittered_outputs(pair, trial, size, seeds):
            for item in items:
                _widen_spread(item, spreads[item.path], outputs.get(item.path))
        for item in items:
            _set_slack(item, spreads[item.path], size)
        wrong = [item for item in items if not item.tolerance.admits(item.error)]
        if not wrong or not all(map(_is_wrong_in_few_places, wrong)):
            return


def _widen_spread(item: Comparison, spread: torch.Tensor, jittered: torch.Tensor | None) -> None:
    if jittered is not None and jittered.shape == item.target.shape:
        moved = flatten(item.comparable(jittered)).double() - flatten(item.target).double()
        torch.maximum(spread, moved.abs_().nan_to_num_(0, 0, 0), out=spread)


def _set_slack(item: Comparison, spread: torch.Tensor, size: float) -> None:
    if item.is_exact:
        item.slack = spread.masked_fill(spread > 0, math.inf)
    else:
        item.slack = 2 * spread.masked_fill(
            spread < _ILL_CONDITIONED * size * item.difference.local_scales(), 0
        )
    item.error = item.difference.measure()


def _is_wrong_in_few_places(item: Comparison) -> bool:
    count = sum(int((each > item.tolerance.worst).sum()) for each in item.difference.excess())
    return 0 < count <= max(1, _FEW_PLACES_SHARE * item.target.numel())


def _jittered_outputs(
    pair: ModelPair, trial: Trial, size: float, seeds: Sequence[int]
) -> Iterator[Mapping[str, torch.Tensor]]:
    # The changes come in opposite pairs, so that one of the two crosses any threshold that is near.
    for jitter in itertools.product((size, -size), seeds):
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
