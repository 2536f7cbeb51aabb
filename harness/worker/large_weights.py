"""Makes a constructor's large tensors on the GPU, where drawing their values is far faster."""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from harness.worker.construction import Constructed, named_tensors
from harness.worker.protocol import LARGE_WEIGHT_ELEMENTS

_FACTORIES = (torch.empty, torch.rand, torch.randn)


def construct_on_device(
    construct: Callable[[TorchFunctionMode], Constructed],
    generator: torch.Generator,
    is_extension: Callable[[object], bool],
) -> Constructed | None:
    """Return None if the constructor needs its tensors on the host, or would keep any there.

    `generator` is the device's default one.
    """
    mode = _LargeOnDevice(generator, is_extension)
    try:
        made = construct(mode)
    except Exception:
        if mode.has_moved:
            return None
        raise
    is_usable = mode.moved_only(named_tensors(made.model).values())
    return made._replace(device_draws=tuple(mode.draws)) if is_usable else None


class _LargeOnDevice(TorchFunctionMode):
    def __init__(self, generator: torch.Generator, is_extension: Callable[[object], bool]) -> None:
        super().__init__()
        self._generator, self._device, self._is_extension = generator, generator.device, is_extension
        self.draws: list[int] = []
        # Every tensor on the device from the first large one on, since it may be there only because of that.
        self._storages: set[StorageWeakRef] = set()
        self.has_moved = self._called_extension = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _FACTORIES and _is_large_and_unplaced(args, kwargs):
            kwargs, self.has_moved = {**kwargs, "device": self._device}, True
            sys.setprofile(self._refuse_extensions)
        if not self.has_moved:
            return function(*args, **kwargs)
        state = self._generator.get_state()
        result = function(*args, **kwargs)
        tensors = [
            each
            for each in pytree.tree_leaves(result)
            if isinstance(each, torch.Tensor) and each.device.type == self._device.type
        ]
        self._storages.update(StorageWeakRef(each.untyped_storage()) for each in tensors)
        if not torch.equal(state, self._generator.get_state()):
            self.draws.append(sum(each.numel() for each in tensors))
        return result

    def __exit__(self, *details: Any) -> None:
        sys.setprofile(None)
        super().__exit__(*details)  # type: ignore[no-untyped-call]

    def _refuse_extensions(self, frame: Any, event: str, function: Any) -> None:
        """C++ that expects a weight on the host would crash, rather than raise."""
        if event == "c_call" and self._is_extension(function):
            self._called_extension = True
            raise RuntimeError("the constructor calls an extension")

    def moved_only(self, weights: Iterable[torch.Tensor]) -> bool:
        """Return whether all that is left on the device is among the weights, which would go there anyway."""
        alive = {each for each in self._storages if not each.expired()}
        dense = (each for each in weights if each.layout == torch.strided)
        return not self._called_extension and alive <= {
            StorageWeakRef(each.untyped_storage()) for each in dense
        }


def _is_large_and_unplaced(args: Any, kwargs: dict[str, Any]) -> bool:
    if any(kwargs.get(name) is not None for name in ("device", "generator", "out")):
        return False
    size = kwargs.get("size", args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
    return all(isinstance(each, int) for each in size) and math.prod(size) >= LARGE_WEIGHT_ELEMENTS
