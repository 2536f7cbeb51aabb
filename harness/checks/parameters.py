"""Gives other values to weights that start at a constant, since ignoring a 0 or a 1 would go unseen."""

import dataclasses
from collections.abc import Sequence

from harness.checks.base import check, in_policy
from harness.clients.worker import WorkerError
from harness.correctness.answers import Mismatch
from harness.correctness.metrics import nonfinite_share
from harness.errors import listed
from harness.results.codes import Code
from harness.trials.examine import examine, rejection
from harness.trials.matching import WeightGroup
from harness.trials.pair import ModelPair
from harness.trials.seeds import derive_seed
from harness.trials.trial import SCRATCH, Instance


@check(enabled=in_policy("parameters"), description="other values of the parameters")
def constant_weights(pair: ModelPair, instance: Instance) -> None:
    report_unmatched(pair, instance)
    groups = instance.matching.constant
    if not groups or not (mismatch := _mismatch_with(pair, instance, groups)):
        return
    # Bisect, to name the weight that is ignored.
    while len(groups) > 1:
        halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
        narrowed = next(
            ((half, found) for half in halves if (found := _mismatch_with(pair, instance, half))), None
        )
        if not narrowed:
            break
        groups, mismatch = narrowed
    names = ", ".join(instance.matching.name(group) for group in groups[:4])
    start = instance.matching.first(groups[0])[0].constant
    raise rejection(
        mismatch,
        Code.PARAMETER_IGNORED,
        f"The solution is right while {names} has its starting value, {start:g}, and wrong once it has"
        " others.",
    )


def _mismatch_with(pair: ModelPair, original: Instance, groups: Sequence[WeightGroup]) -> Mismatch | None:
    """Try fresh models with noise on these weights. Weights that can't be told apart get the same noise."""
    noise: tuple[dict[int, tuple[float, int]], ...] = ({}, {})
    for group in groups:
        constant = original.matching.first(group)[0].constant or 0.0
        for side, numbers in enumerate((group.reference, group.solution)):
            noise[side].update(
                dict.fromkeys(numbers, (constant, derive_seed(pair.seeds.fixed("noise"), group.reference)))
            )
    for_reference, for_solution = (
        dataclasses.replace(original.changes[side], noise=noise[side]) for side in (0, 1)
    )
    instance = dataclasses.replace(
        original, name=SCRATCH, changes=(for_reference, for_solution), own_errors={}
    )
    try:
        pair.models.construct(instance)
        for training in (False, True) if pair.job.checks_both_modes else (pair.training,):
            trial = pair.trial(instance, training=training, state=pair.state_paths(instance))
            if (mismatch := examine(pair, trial)) and nonfinite_share(
                trial.expected.tensors.values()
            ) <= 2 * original.nonfinite_share:
                return mismatch
    except WorkerError as error:
        if error.status != "problem_error" or error.is_fatal:
            raise
        pair.result.report(
            Code.UNCHECKED_STATE,
            "The reference can't take other values for its constant parameters, so those went unchecked.",
        )
    return None


def report_unmatched(pair: ModelPair, instance: Instance) -> None:
    if unmatched := instance.matching.unmatched:
        message = (
            f"Nothing in the solution matches {listed(unmatched)}, so the outputs were checked only at"
            " their initial values. Use the reference's names to have them checked."
        )
        pair.result.report(Code.UNCHECKED_STATE, message)
