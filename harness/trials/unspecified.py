"""Finds the parts of an answer that the reference leaves open: the order of ties, and unwritten memory."""

from collections.abc import Collection
from dataclasses import replace

import torch

from harness.trials.pair import ModelPair, Trial
from harness.worker.poison import POISON_BYTES, is_poison
from harness.worker.protocol import Ties


def with_solution_ties(
    pair: ModelPair, trial: Trial, paths: Collection[str], tolerance: float
) -> Trial | None:
    """Return the trial as it would be had the reference broken its ties as the solution did.

    `paths` are the tensors that differ. Return None if ties can't be the cause.
    """
    work, given = pair.reference.work, trial.actual.tensors
    if trial.call.ties or not work.ranks_values:
        return None
    # Values go first, so that indices have the last word on the order.
    outputs = [given[path] for path in paths if path.startswith("output")]
    choices = [each for each in outputs if each.is_floating_point() and work.has_unsorted_topk]
    choices += [each for each in outputs if each.dtype in (torch.int64, torch.int32, torch.int16)]
    if not choices:
        return None
    call = replace(trial.call, ties=Ties(len(trial.inputs.tensors), tolerance))
    inputs = replace(trial.inputs, tensors=[*trial.inputs.tensors, *choices])
    if not (followed := pair.reference.run_copy(call, inputs)):
        return None
    expected = replace(followed, tensors={path: each.clone() for path, each in followed.tensors.items()})
    return replace(trial, call=call, inputs=inputs, expected=expected)


def unwritten_elements(pair: ModelPair, trial: Trial, paths: Collection[str]) -> dict[str, torch.Tensor]:
    """Return, for each tensor that has any, a mask of the elements that the reference never writes."""
    if not pair.reference.work.leaves_memory_unwritten:
        return {}
    masks = {path: trial.expected.tensors[path].new_ones((), dtype=torch.bool) for path in paths}
    for poison in POISON_BYTES:
        if not masks or not (
            copy := pair.reference.run_copy(replace(trial.call, poison=poison), trial.inputs)
        ):
            return {}
        masks = {
            path: kept
            for path, mask in masks.items()
            if copy.tensors[path].shape == trial.expected.tensors[path].shape
            and (kept := mask & is_poison(copy.tensors[path], poison)).any()
        }
    return masks
