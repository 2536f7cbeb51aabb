"""Takes a call's outputs apart and copies them for the judge, running none of the solution's code."""

import dataclasses
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy
import torch

from harness.correctness.metrics import same_bytes
from harness.worker.call import Output, Outputs, Placement
from harness.worker.tensors import Buffer, place, span

_Base = torch._C.TensorBase
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_MAX_DEPTH = 16


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the innermost values of a structure, with their paths.

    Only the built-in types' own methods are used, because a subclass's could work after the clock stops.
    """
    kind = type(value)
    items: list[tuple[Any, Any]] = []
    if issubclass(kind, dict):
        items = list(dict.items(value))
    elif issubclass(kind, list | tuple):
        items = list(enumerate(list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value)))
    elif (dataclasses.is_dataclass(kind) or kind is SimpleNamespace) and hasattr(value, "__dict__"):
        items = list(vars(value).items())
    if not items or depth > _MAX_DEPTH:
        yield path, value
        return
    for key, item in items:
        yield from leaves(item, f"{path}[{key!r}]", depth + 1)


def shapes_of(output: Any) -> dict[str, tuple[int, ...]]:
    return {
        path: tuple(each.shape) for path, each in leaves(output, "output") if isinstance(each, torch.Tensor)
    }


class Snapshot:
    """A call's outputs, laid out for the judge's buffer."""

    def __init__(self, values: dict[str, Any], trusted: bool, after: int) -> None:
        """A `trusted` model's tensor subclasses are read like any tensor. They go `after` that byte."""
        self.end = after
        # Each tensor as it was returned, its dense form, and its place in the buffer.
        self._tensors: list[tuple[torch.Tensor, torch.Tensor, Placement]] = []
        with torch._C.DisableTorchFunction():
            self._outputs = [self._describe(path, value, trusted) for path, value in values.items()]

    def _describe(self, path: str, value: Any, trusted: bool) -> Output:
        value = _comparable(value)
        kind = type(value)
        if not issubclass(kind, torch.Tensor):
            is_plain = type(value) in (bool, int, float, str, type(None))
            return Output(path, value=value) if is_plain else Output(path, other_type=kind.__name__)
        if kind not in _PLAIN_TYPES and not trusted:
            return Output(path, tensor_subclass=kind.__name__)
        live = _Base.detach(value)
        if live.is_meta or live.is_nested:
            return Output(path, other_type="a tensor without plain data")
        dense = _dense(live)
        placement = place(dense, self.end)
        self.end = placement.end
        self._tensors.append((live, dense, placement))
        return Output(path, placement, live.device.type)

    def copy_to(self, buffer: Buffer | None) -> Outputs:
        if buffer is None or self.end > buffer.size:
            return Outputs(self._outputs, self.end, copied=False)
        for _, dense, placement in self._tensors:
            if dense.device == buffer.device:
                buffer.copy_in(placement, _Base.data_ptr(dense))
            else:
                buffer.tensor(placement).copy_(dense)
        return Outputs(self._outputs, self.end, copied=True)

    def drop_tensors(self) -> None:
        self._tensors.clear()

    def differs_from(self, buffer: Buffer) -> bool:
        return any(
            not same_bytes(_dense(live).to(buffer.device), buffer.tensor(placement))
            for live, _, placement in self._tensors
        )

    def storages(self) -> list[torch.UntypedStorage]:
        return [live.untyped_storage() for live, _, _ in self._tensors if live.layout == torch.strided]


def _comparable(value: Any) -> Any:
    """Turn NumPy's values, and other kinds that have a plain equivalent, into a tensor, number or string."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    kind = type(value)
    if kind is complex or (kind is numpy.ndarray and value.dtype.kind in "biufc"):
        return torch.from_numpy(numpy.array(value))
    return repr(value) if kind in (bytes, torch.dtype) else value


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor itself if its elements fill one block of memory in any order, or else a copy."""
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    if tensor.is_conj() or tensor.is_neg():
        return tensor.resolve_conj().resolve_neg()
    fills = tensor.is_contiguous() or (
        0 not in tensor.stride() and span(tensor.shape, tensor.stride()) == tensor.numel()
    )
    if fills and place(tensor, 0).end > tensor.untyped_storage().nbytes():
        raise RuntimeError("an output's storage is smaller than its shape")
    return tensor if fills else tensor.contiguous()
