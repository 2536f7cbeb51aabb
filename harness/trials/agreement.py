"""Puts one trial's values before the rules of `correctness`, and records what they say."""

from dataclasses import replace

import torch

from harness.correctness.agreement import decide
from harness.correctness.answers import GRADIENT, STATE, Mismatch
from harness.correctness.metrics import sample
from harness.correctness.review import Review
from harness.correctness.tolerance import Standard
from harness.results.codes import Code
from harness.trials.oracle import ReferenceOracle
from harness.trials.pair import ModelPair
from harness.trials.trial import Trial


def standard_of(pair: ModelPair, trial: Trial) -> Standard:
    usual = pair.reference.standard(trial.inputs.tensors)
    least = max(usual.least, trial.min_tolerance, pair.tf32.error * (not trial.call.without_tf32))
    return replace(usual, least=least, min_scales=trial.min_scales, steps=max(1, trial.instance.steps))


def compare(pair: ModelPair, trial: Trial) -> Mismatch | None:
    """Return the first tensor that disagrees, if any does. The structure must have been checked."""
    mode, oracle = "train" if trial.call.training else "eval", ReferenceOracle(pair, trial)
    review = Review(_matched_tensors(trial), standard_of(pair, trial), oracle, trial.inputs.tensors, mode)
    verdict, result = decide(review, trial.expected.tensors), pair.result
    for code, message in verdict.notes:
        # Its message has another number in each trial.
        if code != Code.INCONCLUSIVE or all(finding.code != code for finding in result.findings):
            result.report(code, message)
    for path, rule in verdict.admitted_by.items():
        result.admitted_by[rule] = sorted({*result.admitted_by.get(rule, ()), path})
    return verdict.mismatch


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
