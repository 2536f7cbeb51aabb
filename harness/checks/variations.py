"""Tries inputs of other signs, scales and orders than those that the problem happens to draw."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import torch

from harness.checks.base import Step, check, in_policy
from harness.clients.worker import WorkerError
from harness.correctness.answers import Mismatch
from harness.correctness.metrics import rms
from harness.results.codes import Code
from harness.results.schema import SOLUTION_FAILURES, EvaluationError
from harness.trials import values
from harness.trials.examine import examine, rejection
from harness.trials.pair import ModelPair
from harness.trials.trial import Instance, Trial
from harness.worker.tensors import Inputs

_MODERATE = {
    "sign": "of mixed signs",
    "negative": "all negative",
    "large": "a few times larger",
    "small": "ten times smaller",
    "tail": "whose last element is far the largest",
}
_EXTREME = {
    "offset": "moved far from zero",
    "extreme": "1000 times larger",
    "tiny": "1000 times smaller",
    "sorted": "sorted along each row",
    "tied": "heavily tied",
    "constant": "all equal",
}
# A reference whose output grows by more than this has left its domain, as a decay does when its sign flips.
_MAX_GROWTH = {"large": 1e9, "offset": math.inf, "extreme": math.inf}
_USUAL_MAX_GROWTH = 1e3
# Variations look for wrong logic. Precision is judged on the inputs that the problem draws.
_MIN_TOLERANCE = 1e-3
# A variation can saturate an output. Errors are then judged no finer than at this share of its usual size.
_MIN_SCALE = 1e-2
# How many inputs are varied one at a time, where the reference can't take all at once.
_SINGLE_INPUTS = 3
# A kernel may loop for as long as its values are large.
_EXTREME_SECONDS = 10


@check(enabled=in_policy("variations"), description="inputs of other signs and scales")
def signs_and_scales(pair: ModelPair, instance: Instance) -> None:
    _require_variations(pair, instance, [name for name in _MODERATE if name != "tail"])


@check(Step.EVERY_CASE, enabled=in_policy("variations"), description="inputs with a large last element")
def last_term(pair: ModelPair, instance: Instance) -> None:
    """Make the last term of a long sum count. Only some sizes leave a loop a tail, so try each case."""
    if pair.reference.work.has_long_sum:
        _require_variations(pair, instance, ["tail"])


@check(enabled=in_policy("variations"), description="tied inputs")
def first_of_ties(pair: ModelPair, instance: Instance) -> None:
    """Random floats almost never tie, and real scores often do."""
    if pair.reference.work.finds_extreme_of_input:
        _require_variations(pair, instance, ["tied"])


def _require_variations(pair: ModelPair, instance: Instance, names: Sequence[str]) -> None:
    free = values.free_inputs(pair.problem, pair.draw(instance))
    for name in names:
        description = (_MODERATE | _EXTREME)[name]
        if free and name not in pair.problem.skipped_variations:
            try:
                mismatch = _try_variation(pair, instance, name, free)
            except WorkerError as error:
                raise error.within(f"With inputs {description}") from None
            if mismatch:
                context = (
                    f"The solution is right on the problem's own inputs and wrong on inputs {description}."
                )
                raise rejection(mismatch, Code.VARIATION_MISMATCH, context)


@check(Step.LAST, enabled=in_policy("stability"))
def stability(pair: ModelPair, instance: Instance) -> None:
    """Warn if extreme inputs break the solution. This comes last, because they may end its worker."""
    free = values.free_inputs(pair.problem, pair.draw(instance))
    slowest = pair.result.timing.solution.median_ms / 1e3 if pair.result.timing else pair.policy.timeout
    pair.solution.worker.timeout = min(pair.policy.timeout, _EXTREME_SECONDS + 10 * slowest)
    for name, description in _EXTREME.items():
        if not free or name in pair.problem.skipped_variations:
            continue
        try:
            mismatch = _try_variation(pair, instance, name, free)
            failure = mismatch and mismatch.message
        except torch.OutOfMemoryError:
            return
        except EvaluationError as error:
            if error.status not in SOLUTION_FAILURES or error.finding.code == Code.OUT_OF_MEMORY:
                return
            failure = str(error)
        if failure:
            pair.result.report(
                Code.UNSTABLE,
                f"With inputs {description}, which the problem never draws, the solution goes wrong."
                f" {failure}",
            )
            return


def _try_variation(pair: ModelPair, instance: Instance, name: str, free: list[int]) -> Mismatch | None:
    """Vary all free inputs at once. If the reference can't take that, vary one at a time."""
    singles = [[number] for number in free[:_SINGLE_INPUTS]] if len(free) > 1 else []
    accepted = False
    for chosen in (free, *singles):
        draw = functools.partial(_draw_varied, pair, instance, chosen, name)
        if trial := pair.try_inputs(instance, draw(), draw, name):
            trial.min_tolerance = _MIN_TOLERANCE
            trial.min_scales = {path: _MIN_SCALE * scale for path, scale in instance.scales.items()}
            mismatch = examine(pair, trial)
            if mismatch and _has_exploded(trial, mismatch.path, name):
                pair.models.construct(instance)
                continue
            accepted = True
            if mismatch and chosen is not free:
                return dataclasses.replace(
                    mismatch, message=f"Only input {chosen[0]} was changed. {mismatch.message}"
                )
            if chosen is free:
                instance.accepted_variations.add(name)
                return mismatch
    if not accepted and name in _MODERATE:
        pair.result.report(
            Code.VARIATION_DROPPED,
            f"The reference can't take inputs {_MODERATE[name]}, so those weren't tried.",
        )
    return None


def tried_inputs(pair: ModelPair, instance: Instance) -> Iterator[Inputs]:
    """Yield inputs of the problem's own, and of each moderate variation that the reference has taken."""
    yield (plain := pair.draw(instance))
    free = values.free_inputs(pair.problem, plain)
    for name in (each for each in _MODERATE if each in instance.accepted_variations):
        yield _draw_varied(pair, instance, free, name)


def _has_exploded(trial: Trial, path: str, name: str) -> bool:
    """Return whether the reference's output has grown far beyond its usual size, and beyond its inputs'."""
    usual = max(trial.instance.scales.get(path, 0), *map(rms, trial.inputs.tensors))
    return rms(trial.expected.tensors[path]) > _MAX_GROWTH.get(name, _USUAL_MAX_GROWTH) * usual


def _draw_varied(pair: ModelPair, instance: Instance, chosen: Sequence[int], name: str) -> Inputs:
    inputs = pair.draw(instance)
    tensors = [
        values.within_range(pair.problem, number, values.varied(tensor, name)) if number in chosen else tensor
        for number, tensor in enumerate(inputs.tensors)
    ]
    return dataclasses.replace(inputs, tensors=tensors)
