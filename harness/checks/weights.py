"""Gives both sides the same weights, and makes the first trial with them."""

import dataclasses

import torch

from harness.checks.agreement import Mismatch
from harness.checks.bench import STATE, Bench, Instance, Trial
from harness.checks.pairing import Group
from harness.checks.pattern import listed
from harness.checks.trials import examine
from harness.worker.construction import Changes
from harness.worker.side import Inputs


def first_trial(bench: Bench, instance: Instance) -> tuple[Trial, Mismatch | None]:
    """Tries the weights as seeded first: a pair may differ because something was folded into it."""
    trial = bench.trial(instance)
    mismatch = examine(bench, trial)
    if mismatch and not bench.uses_allclose and (unequal := instance.pairing.unequal):
        loads = {group.solution[0]: position for position, group in enumerate(unequal)}
        seeding = f"Seeding left {listed(map(instance.pairing.name, unequal))} unequal"
        for early in (False, True):
            instance.changes = (Changes(), Changes(loads=loads, load_early=early))
            construct(bench, instance)
            trial = bench.trial(instance, trial.inputs)
            if (loaded := examine(bench, trial)) is None:
                message = f"{seeding}, so the solution was given the reference's values."
                bench.result.add("weights_loaded", "note", message)
                return trial, None
            mismatch = min(mismatch, loaded, key=lambda each: each.relative)
        advice = (
            f"{seeding}, and the reference's values didn't help. To keep a weight in another layout, derive"
            " it from a layer constructed as the reference's is."
        )
        mismatch = dataclasses.replace(mismatch, message=f"{mismatch.message} {advice}")
    return trial, mismatch


def construct(bench: Bench, instance: Instance) -> None:
    """Afresh, with the reference's weights where the solution has needed them."""
    loaded = instance.pairing.unequal if instance.changes[1].loads else []
    if not loaded:
        return bench.construct(instance)
    # Reading them leaves a fresh reference behind, and a large one takes long to construct again.
    sent = _reference_values(bench, instance, loaded)
    return bench.construct(instance, sent, reference_is_fresh=instance.changes[0] == Changes())


def _reference_values(bench: Bench, instance: Instance, groups: list[Group]) -> list[torch.Tensor]:
    side, names = bench.reference, [instance.pairing.name(group) for group in groups]
    side.construct(instance.name, instance.constants, bench.seed("weights"), Changes())
    call = dataclasses.replace(
        bench.new_call(instance), state={STATE + name: name for name in names}, skips_forward=True
    )
    tensors = side.call(side.prepare(call, Inputs((), []))).tensors
    return [tensors[STATE + name].clone() for name in names]


def note_unpaired(bench: Bench, instance: Instance) -> None:
    if unpaired := instance.pairing.unpaired:
        message = (
            f"Nothing in the solution pairs up with {listed(unpaired)}, so only outputs at the starting"
            " values were checked. Keep the reference's names to have them checked."
        )
        bench.result.add("unchecked_state", "warning", message)
