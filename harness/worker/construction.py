"""Constructs a model, lists its parameters and buffers, and changes them as they are made.

A change made while the constructor runs reaches every copy that it derives, such as a folded weight.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules import module as hooks
from torch.overrides import TorchFunctionMode

from harness.correctness.metrics import as_bytes
from harness.spec.problem import Problem
from harness.worker.protocol import Weight, WeightChanges

_INITIALISER = re.compile(r"(fill|zero|zeros|ones|constant|orthogonal|eye|\w*uniform|\w*normal)_$")
# Enough to tell seeded weights apart without reading gigabytes.
_SAMPLED_ELEMENTS = 4096


class Constructed(NamedTuple):
    model: nn.Module
    weights: list[Weight]
    # As the reply to `GetDeviceDraws`.
    device_draws: tuple[int, ...] = ()


def add_noise(tensor: torch.Tensor, constant: float, seed: int) -> None:
    """Move each element by up to half of the constant, so that a variance stays positive."""
    noise = (
        torch.rand(
            tensor.shape, generator=torch.Generator().manual_seed(seed), device="cpu", dtype=torch.float32
        )
        - 0.5
    )
    # The noise is never near zero, or a solution could ignore a single scalar unseen.
    tensor.detach().copy_(constant + (noise * 0.6 + 0.2 * noise.sign()) * (abs(constant) or 1))


class _WeightRecorder(TorchFunctionMode):
    def __init__(self, changes: WeightChanges, supplied: list[torch.Tensor]) -> None:
        super().__init__()
        self.changes, self.supplied = changes, supplied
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
                and tensor.shape == self.supplied[self.changes.loads[number]].shape
            ):
                tensor.detach().copy_(self.supplied[self.changes.loads[number]])


def construct(
    make: Callable[[], Any],
    mode: contextlib.AbstractContextManager[Any],
    changes: WeightChanges,
    supplied: list[torch.Tensor],
    materialise: Callable[[nn.Module], None],
) -> Constructed:
    """Call `make` under `mode`, while applying `changes`. Return the model and a description of its weights.

    `materialise` is given the model if it has lazy layers.
    """
    recorder = _WeightRecorder(changes, supplied)
    with (
        mode,
        hooks.register_module_parameter_registration_hook(recorder.registered),
        hooks.register_module_buffer_registration_hook(recorder.registered),
        recorder if changes.noise or changes.load_early else contextlib.nullcontext(),
    ):
        model = make()
    if not isinstance(model, nn.Module):
        raise TypeError(f"{type(model).__name__} must derive from torch.nn.Module")
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        materialise(model)
    names: dict[int, str] = {}
    for name, layer, attribute, tensor in _tensors(model):
        names.setdefault(id(tensor), name)
        # A layer that was copied, not constructed, registers nothing.
        if (layer, attribute) in recorder.places or not any(
            tensor is known for known in recorder.places.values()
        ):
            recorder.places[layer, attribute] = tensor
    weights = []
    for number, ((layer, attribute), tensor) in enumerate(recorder.places.items()):
        recorder.apply(number, tensor, not changes.load_early)
        weights.append(_describe(names.get(id(tensor)), layer, attribute, tensor))
    return Constructed(model, weights)


def _tensors(model: nn.Module) -> Iterator[tuple[str, nn.Module, str, torch.Tensor]]:
    for prefix, layer in model.named_modules():
        for attribute, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            if tensor is not None and not nn.parameter.is_lazy(tensor):
                yield f"{prefix}.{attribute}".lstrip("."), layer, attribute, tensor


def named_tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor for name, _, _, tensor in _tensors(model)}


def cast_weights(model: nn.Module, problem: Problem | None) -> None:
    """Give a new model the types that its problem states."""
    if problem and problem.dtype:
        for name, tensor in named_tensors(model).items():
            if tensor.is_floating_point() and name not in problem.float32_weights:
                tensor.data = tensor.data.to(getattr(torch, problem.dtype))


def _describe(name: str | None, layer: nn.Module, attribute: str, tensor: torch.Tensor) -> Weight:
    flat = tensor.detach().to_dense().reshape(-1)
    sample = flat[:: len(flat) // _SAMPLED_ELEMENTS | 1].cpu()
    is_constant = (
        len(flat) > 0
        and not flat.is_complex()
        and bool((sample == sample[0]).all() and (flat == flat[0]).all())
    )
    return Weight(
        name=name,
        layer=type(layer).__name__,
        attribute=attribute,
        is_parameter=isinstance(tensor, nn.Parameter),
        shape=tuple(tensor.shape),
        is_float=tensor.is_floating_point(),
        itemsize=tensor.element_size(),
        constant=float(sample[0]) if is_constant else None,
        digest=hashlib.sha256(as_bytes(sample).numpy().tobytes()).hexdigest()[:16],
    )


def has_own_loader(model: nn.Module) -> bool:
    return any(
        layer._load_state_dict_pre_hooks
        or layer._load_state_dict_post_hooks
        or not all(
            str(getattr(getattr(layer, name), "__module__", "")).startswith("torch.")
            for name in ("load_state_dict", "_load_from_state_dict")
        )
        for layer in model.modules()
    )
