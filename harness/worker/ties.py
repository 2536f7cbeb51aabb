"""Makes a reference break its ties as the solution did, wherever the solution's choice is a valid one."""

from collections.abc import Sequence
from typing import Any

import torch

from harness.targets.operators import OperatorMode
from harness.worker.call import TieRule, Ties

WITH_VALUES = ("topk", "sort", "max", "min")
INDICES_ONLY = ("argmax", "argmin")
# torch promises that these give the first of equal values.
FIRST_OF_EQUALS = ("max", "min", *INDICES_ONLY)


class FollowedTies(OperatorMode):
    """Swaps in, row by row, those of the solution's outputs that would be as good as an operator's own.

    Computed scores tie if they are within the tolerance of each other. An input's own values must be equal,
    and even then only `topk` and `sort` leave the choice open.
    """

    def __init__(self, choices: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], ties: Ties) -> None:
        super().__init__()
        self._choices, self._tolerance, self._rule = choices, ties.tolerance, ties.rule
        self._inputs = {tensor.untyped_storage().data_ptr() for tensor in inputs}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        if not (name in INDICES_ONLY or (name in WITH_VALUES and isinstance(result, tuple))):
            return result
        declared = function._schema.arguments
        options = {each.name: each.default_value for each in declared}
        options |= dict(zip(options, args, strict=False)) | (kwargs or {})
        indices = result if name in INDICES_ONLY else result[1]
        is_input = args[0].untyped_storage().data_ptr() in self._inputs
        if (
            options.get("stable")
            or (is_input and name in FIRST_OF_EQUALS)
            or not args[0].dim()
            or not indices.numel()
        ):
            return result
        scores, dim = (args[0].reshape(-1), 0) if options["dim"] is None else (args[0], options["dim"])
        shape = list(scores.shape)
        shape[dim] = indices.shape[dim] if name in ("topk", "sort") else 1
        chosen = indices.view(shape)
        tolerance = 0 if is_input or not scores.is_floating_point() else self._tolerance
        descending = options.get("largest", options.get("descending", name.endswith("max")))
        by_rule = [_choose(scores, dim, shape[dim], descending, self._rule)] if self._rule else []
        for choice in (*self._choices, *by_rule):
            _follow(choice, scores, dim, chosen, options.get("sorted", True), tolerance)
        if name in WITH_VALUES:
            result[0].view(shape).copy_(scores.gather(dim, chosen))
        return result


def _choose(scores: torch.Tensor, dim: int, count: int, descending: bool, rule: TieRule) -> torch.Tensor:
    size = scores.shape[dim]
    if rule == "last":
        order = size - 1 - scores.flip(dim).argsort(dim=dim, descending=descending, stable=True)
    else:
        order = scores.argsort(dim=dim, descending=descending, stable=True)
    if rule == "runner_up" and count < size:
        order.narrow(dim, count - 1, 1).copy_(order.narrow(dim, count, 1))
    return order.narrow(dim, 0, count)


def _follow(
    choice: torch.Tensor,
    scores: torch.Tensor,
    dim: int,
    chosen: torch.Tensor,
    ordered: bool,
    tolerance: float,
) -> None:
    """Overwrite the rows of `chosen` in which `choice` picks equally good scores."""
    shape = list(chosen.shape)
    # The reference may keep only the start of a sort.
    shape[dim], remainder = divmod(choice.numel(), chosen.numel() // chosen.shape[dim])
    if remainder or not 0 < shape[dim] <= chosen.shape[dim]:
        return
    choice, chosen = choice.reshape(shape), chosen.narrow(dim, 0, shape[dim])
    best = scores.gather(dim, chosen)
    if choice.is_floating_point():
        if not ordered:
            # These are values, so only their order can be followed.
            ranks = choice.double().argsort(dim).argsort(dim)
            chosen.copy_(chosen.gather(dim, best.argsort(dim).gather(dim, ranks)))
        return
    indices = choice.long().clamp(0, scores.shape[dim] - 1)
    picked = scores.gather(dim, indices)
    if not ordered:
        picked, best = picked.sort(dim).values, best.sort(dim).values
    is_good = picked == best
    if tolerance:
        size = best.abs() + best.nan_to_num(0, 0, 0).abs().median(dim, keepdim=True).values
        is_good |= ((picked - best).abs() <= tolerance * size) & best.isfinite()
    is_valid = (is_good & (indices == choice.long())).all(dim, keepdim=True)
    is_valid &= (indices.sort(dim).values.diff(dim=dim) != 0).all(dim, keepdim=True)
    chosen.copy_(torch.where(is_valid, indices, chosen))
