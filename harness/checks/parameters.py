"""A parameter that starts at 0 or 1 can be ignored unseen, so a fresh pair of models gets other values."""

import dataclasses
from collections.abc import Sequence

from harness.checks import state, weights
from harness.checks.agreement import Mismatch
from harness.checks.bench import Bench, Instance
from harness.checks.inputs import derive
from harness.checks.pairing import Group
from harness.checks.trials import examine, nonfinite_share, rejection
from harness.worker.handle import Fault


def check_parameters(bench: Bench, instance: Instance) -> None:
    weights.note_unpaired(bench, instance)
    groups = instance.pairing.constant
    if not groups or not (mismatch := _mismatch_with(bench, instance, groups)):
        return
    while len(groups) > 1:
        halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
        narrowed = next(
            ((half, found) for half in halves if (found := _mismatch_with(bench, instance, half))), None
        )
        if not narrowed:
            break
        groups, mismatch = narrowed
    names = ", ".join(instance.pairing.name(group) for group in groups[:4])
    start = instance.pairing.first(groups[0])[0].constant
    raise rejection(
        mismatch,
        "parameter_ignored",
        f"The solution is right while {names} has its starting value, {start:g}, and wrong once it has"
        " others.",
    )


def _mismatch_with(bench: Bench, original: Instance, groups: Sequence[Group]) -> Mismatch | None:
    """Tensors that can't be told apart all get the same values."""
    noise: tuple[dict[int, tuple[float, int]], ...] = ({}, {})
    for group in groups:
        constant = original.pairing.first(group)[0].constant or 0.0
        for side, numbers in enumerate((group.reference, group.solution)):
            noise[side].update(
                dict.fromkeys(numbers, (constant, derive(bench.seed("noise"), group.reference)))
            )
    ours, theirs = (dataclasses.replace(original.changes[side], noise=noise[side]) for side in (0, 1))
    instance = dataclasses.replace(original, name="scratch", changes=(ours, theirs), own_errors={})
    try:
        weights.construct(bench, instance)
        for training in (False, True) if "modes" in bench.policy.checks else (bench.training,):
            trial = bench.trial(instance, training=training, state=state.labels(bench, instance))
            if (mismatch := examine(bench, trial)) and nonfinite_share(
                trial.expected
            ) <= 2 * original.nonfinite_share:
                return mismatch
    except Fault as fault:
        if fault.status != "problem_error" or fault.is_fatal:
            raise
        bench.result.add(
            "unchecked_state",
            "warning",
            "The reference can't take other values for its constant parameters, so those went unchecked.",
        )
    return None
