"""Changes an input's values while keeping its structure, such as its zeros and its symmetry."""

import math
from collections.abc import Callable

import torch

from harness.correctness.metrics import rms, sample
from harness.spec.problem import InputSettings, Problem
from harness.worker.tensors import Inputs, with_layout_of

_FEW_VALUES = 16
# Sums this alike are so by construction: those of a million random values differ by 1e-3.
_SAME_SUM = 2e-5
# Far enough to cross the usual clamps (1, 3, 6), near enough that exp doesn't overflow.
_LARGE_RMS, _MAX_FACTOR, _MIN_FACTOR = 4.0, 7.0, 2.0
_EXTREME_FACTOR = 1000.0
# Sorting is slow, so only the first rows are sorted: this many elements, or one row.
_SORTED_ELEMENTS = 1 << 20
_CHUNK, _CORNER = 1 << 26, 1024


def free_inputs(problem: Problem, inputs: Inputs) -> list[int]:
    """Return the positions of the input tensors whose values may be changed."""
    fixed = (*problem.fixed_inputs, *problem.inputs_with_role("index", "mask"))
    return [number for number, tensor in enumerate(inputs.tensors) if number not in fixed and is_free(tensor)]


def within_range(problem: Problem, number: int, tensor: torch.Tensor) -> torch.Tensor:
    """Clamp an input that has been changed, if the problem gives its range."""
    bounds = problem.inputs.get(number, InputSettings()).range
    return with_layout_of(tensor, tensor.clamp(*bounds)) if bounds else tensor


def is_free(tensor: torch.Tensor) -> bool:
    """Return whether any real values would do. They wouldn't for labels, masks or probabilities."""
    if not tensor.is_floating_point() or tensor.element_size() == 1 or tensor.numel() < 2:
        return False
    values = sample(tensor, 4096).double()
    distinct = values.unique()
    if bool((values == values.round()).all()) or len(distinct) <= min(_FEW_VALUES, len(values) / 2):
        return False
    return not any(_has_equal_sums(tensor, dim) for dim in range(tensor.dim()))


def structured_dims(tensor: torch.Tensor) -> list[int]:
    """Return the dimensions that can't be cut or continued, as those of probabilities or a triangle can't."""
    if not tensor.is_floating_point() or tensor.element_size() == 1 or tensor.numel() < 2:
        return []
    corner = _corner(tensor)
    is_patterned = corner is not None and any(
        torch.equal(corner.abs(), each)
        for each in (corner.abs().mT, corner.abs().triu(), corner.abs().tril())
    )
    normalised = [dim for dim in range(tensor.dim()) if _has_equal_sums(tensor, dim)]
    return normalised + [tensor.dim() - 1] * is_patterned


def _has_equal_sums(tensor: torch.Tensor, dim: int) -> bool:
    rows = tensor.movedim(dim, -1)
    while rows.dim() > 1 and rows.numel() > 16 * rows.shape[-1]:
        rows = rows[0] if rows.dim() > 2 else rows[:16]
    rows = rows.double().reshape(-1, rows.shape[-1])
    closeness = max(_SAME_SUM, 2 * torch.finfo(tensor.dtype).eps)
    sums = torch.stack((rows.sum(1), rows.square().sum(1)))
    is_one = ((sums - 1).abs() < 10 * closeness).all(1)
    is_same = (sums.amax(1) - sums.amin(1) < _SAME_SUM * sums.abs().amax(1)) & (len(rows) > 3)
    return bool((is_one | is_same).any())


def varied(tensor: torch.Tensor, variation: str) -> torch.Tensor:
    """Apply a variation. A new value depends on the old one alone, so zeros and symmetry are kept."""
    if variation == "sorted":
        return with_layout_of(tensor, _with_sorted_rows(tensor))
    if variation == "tail":
        return with_layout_of(tensor, _with_dominant_tail(tensor))
    change = _change(tensor, variation)
    changed = tensor.clone(memory_format=torch.contiguous_format)
    for part in changed.view(-1).split(_CHUNK):
        part.copy_(torch.where(part.isfinite(), change(part), part))
    return with_layout_of(tensor, changed)


def _change(tensor: torch.Tensor, variation: str) -> Callable[[torch.Tensor], torch.Tensor]:
    size = rms(tensor)
    if variation == "sign":
        return _with_mixed_signs
    if variation == "negative":
        return torch.neg if _is_skew(tensor) else lambda part: -part.abs()
    # A power of two, so that sums of these values are exact, and below the RMS, so that it is in range.
    step = 2.0 ** math.floor(math.log2(size or 1))
    if variation == "tied":
        return lambda part: part.sign() * torch.where(part.abs() < step, step / 2, step)
    if variation == "constant":
        is_skew = _is_skew(tensor)
        return lambda part: step * (part.sign() if is_skew else part.sign().abs())
    if variation == "offset":
        return lambda part: torch.where(part == 0, part, part + _EXTREME_FACTOR * size)
    large = min(_MAX_FACTOR, max(_MIN_FACTOR, _LARGE_RMS / (size or 1)))
    factors = {"large": large, "small": 0.1, "extreme": _EXTREME_FACTOR, "tiny": 1 / _EXTREME_FACTOR}
    return lambda part: part * factors[variation]


def _with_mixed_signs(values: torch.Tensor) -> torch.Tensor:
    # A low bit of the value serves as a random sign.
    bits = values.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[values.element_size()])
    negate = (bits >> (1 if values.element_size() == 2 else 9)).bitwise_and_(1).bool()
    return torch.where(negate, -values, values)


def _corner(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return enough of a square matrix to show its symmetry."""
    is_square = tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2]
    return tensor[(0,) * (tensor.dim() - 2)][:_CORNER, :_CORNER] if is_square else None


def _is_skew(tensor: torch.Tensor) -> bool:
    corner = _corner(tensor)
    return corner is not None and torch.equal(corner, -corner.mT)


def _position_matters(tensor: torch.Tensor) -> bool:
    corner = _corner(tensor)
    has_pattern = float((sample(tensor) == 0).double().mean()) > 0.01 or (
        corner is not None and torch.equal(corner.abs(), corner.abs().mT)
    )
    return has_pattern or not tensor.is_contiguous()


def _with_sorted_rows(tensor: torch.Tensor) -> torch.Tensor:
    if _position_matters(tensor) or tensor.shape[-1] > _CHUNK:
        return tensor
    changed = tensor.clone()
    rows = changed.view(-1, tensor.shape[-1])[: max(1, _SORTED_ELEMENTS // tensor.shape[-1])]
    rows.copy_(rows.sort().values)
    return changed


def _with_dominant_tail(tensor: torch.Tensor) -> torch.Tensor:
    if _position_matters(tensor):
        return tensor
    changed = tensor / _EXTREME_FACTOR
    changed.view(-1)[-1] = tensor.max()
    return changed


def shuffled_inside(tensor: torch.Tensor) -> torch.Tensor:
    """Reverse the middle third, which keeps the ends, sum and extremes. Do nothing if position matters."""
    if _position_matters(tensor):
        return tensor
    changed = tensor.clone()
    middle = changed.view(-1)[tensor.numel() // 3 : 2 * tensor.numel() // 3]
    middle.copy_(middle.flip(0))
    return with_layout_of(tensor, changed)


def redrawn(example: torch.Tensor) -> torch.Tensor:
    """Return other values like an example's: shuffled, or scaled a little where their order has a meaning."""
    if not is_free(example):
        return example
    if _position_matters(example) or bool((example.diff() >= 0).all()):
        return with_layout_of(example, example * (1 - float(torch.rand(())) / 4))
    return with_layout_of(example, example.view(-1)[torch.randperm(example.numel())].view_as(example))
