"""Describes a tensor that a module was given, so that others like it can be drawn."""

from dataclasses import dataclass, replace
from typing import Literal

import torch

from harness.capture.source import NotCapturableError
from harness.functions.calls import dtype_name

Content = Literal[
    "normal",
    "positive",
    "complex",
    "index",
    "sorted",
    "positions",
    "causal",
    "mask",
    "additive",
    "additive_causal",
]
# An additive mask holds zeros, and numbers that are at least this negative.
_MASKING = -1e4
_SAMPLED = 1 << 16


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: tuple[int, ...]
    content: Content
    # The spread of floats and their mean, or the least and the greatest value of anything else.
    numbers: tuple[float, float]
    # The axes with a stride of 0, and the others from the outermost in, with the elements skipped by each.
    expanded: tuple[int, ...]
    order: tuple[int, ...]
    gaps: tuple[int, ...]
    # Its values, if the user asked for them.
    data: torch.Tensor | None = None

    @property
    def role(self) -> str | None:
        return (
            None
            if self.content in ("normal", "positive", "complex")
            else "index"
            if self.content in ("index", "sorted", "positions")
            else "mask"
        )

    @property
    def kind(self) -> object:
        """What must be equal for two tensors to be drawn by the same code."""
        return self.dtype, self.content.replace("positive", "normal"), self.expanded, self.order

    @property
    def long_axes(self) -> set[int]:
        return {axis for axis, size in enumerate(self.shape) if size > 1}

    def in_form_of(self, other: "TensorSpec") -> "TensorSpec":
        """Take from `other` what axes of one element leave open, as they do when one token is decoded."""
        expanded, stepped = self.long_axes & {*other.expanded}, self.long_axes - {*self.expanded}
        ours, theirs = ([axis for axis in each.order if axis in stepped] for each in (self, other))
        if len(self.shape) != len(other.shape) or (expanded, theirs) != ({*self.expanded}, ours):
            return self
        is_one_position = (self.content, other.content, self.shape[-1:]) == ("index", "positions", (1,))
        content = other.content if is_one_position else self.content
        return replace(self, content=content, expanded=other.expanded, order=other.order)


def describe(tensor: torch.Tensor, keeps_data: bool) -> TensorSpec:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_quantized:
        raise NotCapturableError("it is given a tensor that isn't dense")
    tensor = tensor.detach()
    expanded = tuple(axis for axis, size in enumerate(tensor.shape) if size > 1 and not tensor.stride(axis))
    own = tensor[tuple(slice(1 if axis in expanded else None) for axis in range(tensor.dim()))]
    order, gaps = _layout(own)
    data = own.to("cpu", copy=True) if keeps_data else None
    return TensorSpec(
        dtype_name(tensor.dtype), tuple(tensor.shape), *_content(own), expanded, order, gaps, data
    )


def _layout(tensor: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    axes, gaps = list(range(tensor.dim())), [0] * tensor.dim()
    if tensor.is_contiguous():
        return tuple(axes), tuple(gaps)
    step = covered = 1
    # The stride of an axis of one element means nothing.
    long = sorted((each for each in axes if tensor.shape[each] > 1), key=tensor.stride)
    for axis in long:
        if (stride := tensor.stride(axis)) < covered:
            raise NotCapturableError("it is given a tensor whose elements overlap")
        gaps[axis], step = stride - step, stride * tensor.shape[axis]
        covered += stride * (tensor.shape[axis] - 1)
    return (*(each for each in axes if each not in long), *reversed(long)), tuple(gaps)


def _content(tensor: torch.Tensor) -> tuple[Content, tuple[float, float]]:
    if tensor.is_complex():
        return "complex", (_rounded(float(tensor.abs().mean().nan_to_num(0, 0))) or 1, 0)
    if not tensor.numel():
        return "normal" if tensor.is_floating_point() else "index", (1, 0)
    if tensor.is_floating_point():
        return _float_content(tensor.float())
    tensor = tensor.long()
    low, high = (int(each) for each in tensor.aminmax())
    steps = tensor.diff() if tensor.dim() and tensor.shape[-1] > 2 else None
    if steps is not None and bool((steps == 1).all()):
        return "positions", (low, high)
    if high == 1 and low >= 0:
        return "causal" if _is_causal(tensor == 1) else "mask", (low, high)
    if steps is not None and tensor.dim() == 1 and low < high and bool((steps >= 0).all()):
        return "sorted", (low, high)
    # A negative label, such as -100, stands for none. The numbers between it and zero are invalid.
    return "index", (int(tensor[tensor >= 0].min()) if low < 0 <= high else low, high)


def _float_content(tensor: torch.Tensor) -> tuple[Content, tuple[float, float]]:
    is_open = tensor == 0
    if bool((is_open | (tensor <= _MASKING)).all()) and not bool(is_open.all()):
        return "additive_causal" if _is_causal(is_open) else "additive", (float(tensor.min()), 0)
    sample = tensor.flatten()[:: tensor.numel() // _SAMPLED | 1].nan_to_num(0, 0, 0)
    if float(sample.min()) >= 0 and len(sample) > 1:
        return "positive", (_rounded(float(sample.max())) or 1, 0)
    spread = _rounded(float(sample.std(correction=0))) or 1
    return "normal", (spread, _rounded(mean) if abs(mean := float(sample.mean())) > spread / 2 else 0)


def _is_causal(is_open: torch.Tensor) -> bool:
    if is_open.dim() < 2 or min(is_open.shape[-2:]) < 2:
        return False
    return bool((is_open == torch.ones_like(is_open).tril(is_open.shape[-1] - is_open.shape[-2])).all())


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")
