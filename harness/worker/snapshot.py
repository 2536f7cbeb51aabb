"""Takes a call's outputs apart and copies them for the judge, running none of the solution's code."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from harness.worker.buffers import Buffer, Placement, place

_Base = torch._C.TensorBase
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_MAX_DEPTH = 16


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Through the built-in types' own methods: a subclass's could do the work after the clock has stopped."""
    kind = type(value)
    items: list[tuple[Any, Any]] = []
    if issubclass(kind, dict):
        items = list(dict.items(value))
    elif issubclass(kind, list | tuple):
        items = list(enumerate(list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value)))
    elif dataclasses.is_dataclass(kind) and hasattr(value, "__dict__"):
        items = list(vars(value).items())
    if not items or depth > _MAX_DEPTH:
        yield path, value
        return
    for key, item in items:
        yield from leaves(item, f"{path}[{key!r}]", depth + 1)


class Snapshot:
    def __init__(self, named: dict[str, Any], trusted: bool) -> None:
        """A `trusted` model's tensor subclasses are read like any tensor."""
        self.entries: list[dict[str, Any]] = []
        self.size = 0
        self._tensors: list[tuple[torch.Tensor, torch.Tensor, Placement]] = []
        with torch._C.DisableTorchFunction():
            for path, value in named.items():
                self.entries.append({"path": path, **self._describe(value, trusted)})

    def _describe(self, value: Any, trusted: bool) -> dict[str, Any]:
        kind = type(value)
        if not issubclass(kind, torch.Tensor):
            if kind.__module__ == "numpy" and value.ndim == 0:
                value = value.item()
            return (
                {"value": value}
                if type(value) in (bool, int, float, str, type(None))
                else {"object": kind.__name__}
            )
        if kind not in _PLAIN_TYPES and not trusted:
            return {"subclass": kind.__name__}
        live = _Base.detach(value)
        if live.is_meta or live.is_nested:
            return {"object": "a tensor without plain data"}
        dense = _dense(live)
        placement = place(dense, self.size)
        self.size = placement.end
        self._tensors.append((live, dense, placement))
        return {"placement": vars(placement), "device": live.device.type}

    def copy_to(self, buffer: Buffer | None) -> bool:
        """Whether it fitted."""
        if buffer is None or self.size > buffer.size:
            return False
        for _, dense, placement in self._tensors:
            if dense.device == buffer.device:
                buffer.copy_in(placement.offset, _Base.data_ptr(dense), placement.end - placement.offset)
            else:
                buffer.tensor(placement).copy_(dense)
        return True

    def changed_since(self, buffer: Buffer) -> bool:
        return any(
            not torch.equal(_bits(_dense(live).to(buffer.device)), _bits(buffer.tensor(placement)))
            for live, _, placement in self._tensors
        )

    def storages(self) -> list[torch.UntypedStorage]:
        return [live.untyped_storage() for live, _, _ in self._tensors if live.layout == torch.strided]


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself where its elements fill one block of memory, in whatever order."""
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    if tensor.is_conj() or tensor.is_neg():
        return tensor.resolve_conj().resolve_neg()
    fills = tensor.is_contiguous() or (0 not in tensor.stride() and place(tensor, 0).span == tensor.numel())
    if fills and place(tensor, 0).end > tensor.untyped_storage().nbytes():
        raise RuntimeError("an output's storage is smaller than its shape")
    return tensor if fills else tensor.contiguous()


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
