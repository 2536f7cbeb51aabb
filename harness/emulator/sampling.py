"""Runs torch's operators at a shape that is only sampled, where large tensors take no time and no memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.emulator.memory import untouched_memory, with_memory
from harness.emulator.ptx import UnsupportedError
from harness.targets.operators import OperatorMode

# Larger tensors get no values.
_MAX_COMPUTED_ELEMENTS = 1 << 16


class HostWithoutValues(OperatorMode):
    """Inputs and weights are drawn on the CPU, and only then moved to the GPU."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = with_memory((*args, *kwargs.values()))
        devices = {each.device for each in given} | {kwargs.get("device") or torch.device("cpu")}
        is_view = function.is_view or torch.Tag.inplace_view in function.tags
        if is_view or function.namespace != "aten" or devices != {torch.device("cpu")}:
            return function(*args, **kwargs)
        try:
            return without_values(function, args, kwargs)
        except UnsupportedError:
            if not _is_small(given):
                raise
            return function(*args, **kwargs)


def _is_small(values: Any) -> bool:
    return all(
        (each.numel() if isinstance(each, torch.Tensor) else each.nbytes()) <= _MAX_COMPUTED_ELEMENTS
        for each in with_memory(values)
    )


def without_values(run: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an operator if it is small. Otherwise give its results their shapes, and zeros."""
    originals: dict[int, torch.Tensor] = {}

    def to_meta(tensor: torch.Tensor) -> torch.Tensor:
        meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        originals[id(meta)] = tensor
        return meta

    def to_zeros(meta: torch.Tensor) -> torch.Tensor:
        if id(meta) in originals:
            return originals[id(meta)]
        size = meta.untyped_storage().nbytes()
        flat = torch.frombuffer(untouched_memory(size), dtype=torch.uint8, count=size or 1)
        return torch.empty(0, dtype=meta.dtype).set_(flat.untyped_storage(), 0, meta.shape, meta.stride())

    if not with_memory((args, *kwargs.values())) and "device" not in kwargs:
        return run(*args, **kwargs)
    on_meta, options = pytree.tree_map_only(torch.Tensor, to_meta, (args, kwargs))
    try:
        shapes = run(*on_meta, **options | ({"device": torch.device("meta")} if "device" in options else {}))
    except Exception as error:
        raise UnsupportedError(f"it needs real values: {error}") from None
    return (
        run(*args, **kwargs)
        if _is_small((args, *kwargs.values(), shapes))
        else pytree.tree_map_only(torch.Tensor, to_zeros, shapes)
    )
