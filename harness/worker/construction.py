"""Constructs a model, lists its parameters and buffers, and changes them as they are made.

A change made while the constructor runs reaches every copy that it derives, such as a folded weight.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as hooks
from torch.overrides import TorchFunctionMode

_INITIALISER = re.compile(r"(fill|zero|zeros|ones|constant|orthogonal|eye|\w*uniform|\w*normal)_$")
# Enough to tell seeded weights apart without reading gigabytes.
_SAMPLED_ELEMENTS = 4096


@dataclass(frozen=True)
class Slot:
    """A parameter or buffer. Its number is its place in the list, the same at every construction."""

    # None where its layer was made and then dropped.
    name: str | None
    layer: str
    attribute: str
    is_parameter: bool
    shape: tuple[int, ...]
    is_float: bool
    itemsize: int
    constant: float | None
    digest: str


@dataclass(frozen=True)
class Changes:
    # By slot: the constant that it starts at, and the seed of the noise to put on it.
    noise: Mapping[int, tuple[float, int]] = field(default_factory=dict)
    # By slot: which of the tensors sent along it is to hold.
    loads: Mapping[int, int] = field(default_factory=dict)
    load_early: bool = False


def add_noise(tensor: torch.Tensor, constant: float, seed: int) -> None:
    """Within half of the constant either way, so that a variance stays positive."""
    noise = (
        torch.rand(
            tensor.shape, generator=torch.Generator().manual_seed(seed), device="cpu", dtype=torch.float32
        )
        - 0.5
    )
    # Never close to zero, or ignoring a lone scalar could go unseen.
    tensor.detach().copy_(constant + (noise * 0.6 + 0.2 * noise.sign()) * (abs(constant) or 1))


class _Recorder(TorchFunctionMode):
    def __init__(self, changes: Changes, sent: list[torch.Tensor]) -> None:
        super().__init__()
        self.changes, self.sent = changes, sent
        self.places: dict[tuple[nn.Module, str], torch.Tensor] = {}

    def registered(self, layer: nn.Module, attribute: str, tensor: torch.Tensor | None) -> None:
        if tensor is None or nn.parameter.is_lazy(tensor):
            return
        if (layer, attribute) in self.places or not any(tensor is known for known in self.places.values()):
            self.places[layer, attribute] = tensor
            self._change(tensor)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and _INITIALISER.match(getattr(function, "__name__", "")):
            self._change(result)
        return result

    def _change(self, written: torch.Tensor) -> None:
        if self.changes.noise or self.changes.loads:
            for number, tensor in enumerate(self.places.values()):
                if tensor.shape == written.shape and tensor.data_ptr() == written.data_ptr():
                    self.apply(number, tensor, self.changes.load_early)

    def apply(self, number: int, tensor: torch.Tensor, load: bool) -> None:
        with contextlib.suppress(RuntimeError):
            if number in self.changes.noise and bool((tensor == self.changes.noise[number][0]).all()):
                add_noise(tensor, *self.changes.noise[number])
            elif (
                number in self.changes.loads
                and load
                and tensor.shape == self.sent[self.changes.loads[number]].shape
            ):
                tensor.detach().copy_(self.sent[self.changes.loads[number]])


def construct(
    make: Callable[[], Any], changes: Changes, sent: list[torch.Tensor]
) -> tuple[nn.Module, list[Slot]]:
    recorder = _Recorder(changes, sent)
    with (
        hooks.register_module_parameter_registration_hook(recorder.registered),
        hooks.register_module_buffer_registration_hook(recorder.registered),
        recorder if changes.noise or changes.load_early else contextlib.nullcontext(),
    ):
        model = make()
    if not isinstance(model, nn.Module):
        raise TypeError(f"{type(model).__name__} must derive from torch.nn.Module")
    names: dict[int, str] = {}
    for name, layer, attribute, tensor in _tensors(model):
        names.setdefault(id(tensor), name)
        # A layer that was copied, not constructed, registers nothing.
        if (layer, attribute) in recorder.places or not any(
            tensor is known for known in recorder.places.values()
        ):
            recorder.places[layer, attribute] = tensor
    slots = []
    for number, ((layer, attribute), tensor) in enumerate(recorder.places.items()):
        recorder.apply(number, tensor, not changes.load_early)
        slots.append(_describe(names.get(id(tensor)), layer, attribute, tensor))
    return model, slots


def _tensors(model: nn.Module) -> Iterator[tuple[str, nn.Module, str, torch.Tensor]]:
    for prefix, layer in model.named_modules():
        for attribute, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            if tensor is not None and not nn.parameter.is_lazy(tensor):
                yield f"{prefix}.{attribute}".lstrip("."), layer, attribute, tensor


def named_tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor for name, _, _, tensor in _tensors(model)}


def _describe(name: str | None, layer: nn.Module, attribute: str, tensor: torch.Tensor) -> Slot:
    flat = tensor.detach().to_dense().reshape(-1)
    sample = flat[:: len(flat) // _SAMPLED_ELEMENTS | 1].cpu()
    is_constant = (
        len(flat) > 0
        and not flat.is_complex()
        and bool((sample == sample[0]).all() and (flat == flat[0]).all())
    )
    return Slot(
        name=name,
        layer=type(layer).__name__,
        attribute=attribute,
        is_parameter=isinstance(tensor, nn.Parameter),
        shape=tuple(tensor.shape),
        is_float=tensor.is_floating_point(),
        itemsize=tensor.element_size(),
        constant=float(sample[0]) if is_constant else None,
        digest=hashlib.sha256(
            sample.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
        ).hexdigest()[:16],
    )
