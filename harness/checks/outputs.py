"""Compares outputs and state on the inputs that the problem itself draws, in both modes."""

import contextlib
import dataclasses
from typing import NamedTuple

import torch

from harness.checks import memory
from harness.checks.base import Step, check
from harness.checks.parameters import report_unmatched
from harness.correctness.answers import Mismatch
from harness.correctness.metrics import (
    Difference,
    are_equal,
    largest_and_mean_difference,
    nonfinite_share,
    rms,
    sample,
)
from harness.errors import listed
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Trials
from harness.trials import validity
from harness.trials.conduct import require_finished
from harness.trials.examine import examine, rejection, require
from harness.trials.pair import ModelPair
from harness.trials.reference import MAIN
from harness.trials.trial import NO_CHANGES, Instance, Trial
from harness.worker.protocol import HasOwnLoader, WeightChanges

# A right solution can't give the same bits each time while the reference moves by this many roundings.
_ROUNDINGS = 100


class _Samples(NamedTuple):
    """Samples of one trial's first output."""

    expected: torch.Tensor
    actual: torch.Tensor


@check(Step.EVERY_CASE, kind="first")
def plain_inputs(pair: ModelPair, instance: Instance) -> None:
    trials = pair.policy.trials
    if instance.name != MAIN:
        trials = min(trials, pair.criteria.further_case_trials or trials)
    tally = Trials(trials)
    if instance.name == MAIN:
        pair.result.trials = tally
    trial, mismatch = _first_trial(pair, instance)
    _count(pair, tally, trial, mismatch)
    if mismatch:
        require_finished(pair)
        del trial
        with contextlib.suppress(torch.OutOfMemoryError):
            memory.explain_failure(pair, instance)
        report_unmatched(pair, instance)
        raise rejection(mismatch)
    instance.nonfinite_share = nonfinite_share(trial.expected.tensors.values())
    instance.output_bytes = sum(
        tensor.nbytes for path, tensor in trial.expected.tensors.items() if path.startswith("output")
    )
    instance.scales = {path: rms(tensor) for path, tensor in trial.expected.tensors.items()}
    history = [_samples(trial)]
    for number in range(2, trials + 1):
        # Frees the last inputs before the next are drawn.
        del trial
        trial = pair.trial(instance, state=pair.state_paths(instance, parameters=number == trials))
        mismatch = examine(pair, trial)
        _count(pair, tally, trial, mismatch)
        history.append(_samples(trial))
        if mismatch:
            require_finished(pair)
            raise _later_rejection(mismatch, history)
    if pair.criteria.is_thorough:
        _require_varying_output(history)


@check(Step.EVERY_CASE, enabled=lambda job: job.checks_both_modes, description="the other mode")
def other_mode(pair: ModelPair, instance: Instance) -> None:
    timed, other = ("train", "eval") if pair.training else ("eval", "train")
    trial = pair.trial(instance, training=not pair.training, state=pair.state_paths(instance))
    require(
        pair, trial, Code.MODE_MISMATCH, f"The solution is right in {timed} mode and wrong in {other} mode."
    )


def _first_trial(pair: ModelPair, instance: Instance) -> tuple[Trial, Mismatch | None]:
    """Make the first trial. If it fails and the weights differ, try again with the reference's weights.

    The seeded weights are tried first, because a weight may differ by having another folded into it. Once a
    case has needed the reference's, the others get them at once: uninitialised memory can pass by chance.
    """
    is_settled = instance.changes != NO_CHANGES or not pair.criteria.may_load_weights
    ways = [] if is_settled else _ways_to_load(pair, instance)
    inputs, missing = pair.draw(instance), instance.matching.missing_values
    mismatches: list[Mismatch] = []
    if not (ways and pair.models.unseeded_weights):
        trial = pair.trial(instance, inputs)
        if not (mismatch := examine(pair, trial)) or not ways:
            return trial, mismatch
        mismatches.append(mismatch)
    cause = f"Seeding left {listed(missing)} unequal"
    for way in ways:
        instance.changes = (WeightChanges(), way)
        pair.models.construct(instance)
        trial = pair.trial(instance, inputs)
        if not (mismatch := examine(pair, trial)):
            pair.models.unseeded_weights = missing
            pair.result.report(
                Code.WEIGHTS_LOADED, f"{cause}, so the solution was given the reference's values."
            )
            return trial, None
        mismatches.append(mismatch)
    mismatch = min(mismatches, key=lambda each: each.relative)
    if pair.models.unseeded_weights:
        return trial, mismatch
    advice = (
        f"{cause}, and the reference's values didn't help. To keep a weight in another layout, derive it"
        " from a layer constructed as the reference's is."
    )
    return trial, dataclasses.replace(mismatch, message=f"{mismatch.message} {advice}")


def _ways_to_load(pair: ModelPair, instance: Instance) -> list[WeightChanges]:
    loads = instance.matching.loads
    ways = [WeightChanges(loads=loads, load_early=early) for early in (False, True) if loads]
    names = instance.matching.missing_values
    # A solution may repack its weights as it loads them.
    if len(names) > 0 and pair.solution.worker.ask(HasOwnLoader(instance.name)):
        ways.append(WeightChanges(state_dict=names))
    return ways


def _count(pair: ModelPair, tally: Trials, trial: Trial, mismatch: Mismatch | None) -> None:
    if measure := trial.instance.inputs.largest_errors:
        by_case, case = pair.result.largest_errors, trial.instance.workload.case
        errors = validity.largest_errors(measure, trial)
        by_case[case] = errors.with_those_of(by_case.get(case, errors))
    if not mismatch:
        tally.passed += 1
        return
    expected, actual = (side.tensors.get(mismatch.path) for side in (trial.expected, trial.actual))
    if expected is not None and actual is not None and expected.shape == actual.shape and expected.numel():
        tally.max_difference, tally.mean_difference = largest_and_mean_difference(actual, expected)


def _samples(trial: Trial) -> _Samples:
    expected, actual = trial.expected.first_output, trial.actual.first_output
    if expected is None or actual is None:
        return _Samples(torch.empty(0), torch.empty(0))
    return _Samples(sample(expected), sample(actual))


def _later_rejection(mismatch: Mismatch, history: list[_Samples]) -> EvaluationError:
    if not mismatch.path.startswith("output"):
        return rejection(mismatch)
    *earlier, last = history
    for number, before in enumerate(earlier, 1):
        if are_equal(last.actual, before.actual) and not are_equal(last.expected, before.expected):
            context = f"On new inputs, call {len(history)} returned the answer of call {number}."
            return rejection(mismatch, Code.REPLAYED_OUTPUT, context)
    return rejection(mismatch, context=f"On call {len(history)}:")


def _require_varying_output(history: list[_Samples]) -> None:
    """Catch a constant answer where the true one varies by less than the tolerance, as a large mean does."""
    first, *later = history
    if (
        len(later) < 2
        or not first.expected.is_floating_point()
        or not all(are_equal(each.actual, first.actual) for each in later)
    ):
        return
    changes = [
        Difference(each.expected, first.expected).measure().relative
        for each in later
        if each.expected.shape == first.expected.shape
    ]
    # Noise around zero changes by its own size, which says nothing.
    if changes and all(
        _ROUNDINGS * torch.finfo(first.expected.dtype).eps < change < 0.1 for change in changes
    ):
        message = (
            f"The solution gave exactly the same output for {len(history)} different inputs, while the"
            f" reference's changed by {changes[0]:.1e} of its size."
        )
        raise EvaluationError("incorrect", Code.CONSTANT_OUTPUT, message)
