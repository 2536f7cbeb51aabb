"""The helpers that a captured problem may draw its inputs with. Their source is copied into it."""

from pathlib import Path

import torch


def strided(values: torch.Tensor, order: tuple[int, ...], gaps: tuple[int, ...]) -> torch.Tensor:
    """Lay the axes out in this order, from the outermost in. Each axis skips its gap at every step."""
    strides, step = [0] * values.dim(), 1
    for axis in reversed(order):
        strides[axis] = step + gaps[axis]
        step = strides[axis] * values.shape[axis]
    return values.new_empty_strided(values.shape, strides).copy_(values)


def positions(shape: tuple[int, ...], low: int, high: int) -> torch.Tensor:
    """Each row counts up from a start of its own and wraps around, as in a batch of packed sequences."""
    count = high - low + 1
    return low + (torch.randint(count, (*shape[:-1], 1)) + torch.arange(shape[-1])) % count


def offsets(shape: tuple[int, ...], low: int, high: int) -> torch.Tensor:
    """Sorted numbers that start and end as the program's did."""
    values = torch.randint(low, high + 1, shape).sort().values
    values[:1], values[-1:] = low, high
    return values


def causal(shape: tuple[int, ...]) -> torch.Tensor:
    """A few keys are hidden too, as padding is. Every query sees the first."""
    keys = torch.rand((*shape[:-2], 1, shape[-1])) < 0.9
    keys[..., :1] = True
    return keys.expand(shape).tril(shape[-1] - shape[-2])


def mask(shape: tuple[int, ...]) -> torch.Tensor:
    """Every row keeps its first element, so that a softmax over it is defined."""
    values = torch.rand(shape) < 0.8
    if values.dim():
        values[..., :1] = True
    return values


def recorded(file: str, shape: tuple[int, ...]) -> torch.Tensor:
    """The program's own values. Floats are drawn from among them, so that each trial gets other ones."""
    values: torch.Tensor = torch.load(Path(__file__).with_name(file), weights_only=True)
    if values.is_floating_point() and float(values.min()) > -1e4:
        return values.flatten()[torch.randint(values.numel(), shape).cpu()]
    return values.reshape(shape)
