"""Turns a `Call` into a call of a model, forward and backward."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from harness.worker import arrangements
from harness.worker.call import Arrangement, Call, CopyOptions, TensorAt, input_path
from harness.worker.construction import named_tensors
from harness.worker.snapshot import leaves
from harness.worker.tensors import Inputs, with_layout_of
from harness.worker.tf32 import tf32_off


class Invocation:
    def __init__(self, model: nn.Module, call: Call, inputs: Inputs) -> None:
        self.model, self.call = model, call
        self.originals = tensors = _tiled(inputs.tensors, call.arrangement)
        self._sources: dict[str, torch.Tensor] = {}
        self._found: dict[str, torch.Tensor | None] | None = None
        if call.backward:
            floats = {
                number: tensor.requires_grad_()
                for number, tensor in enumerate(tensors)
                if _holds_floats(tensor)
            }
            self._sources = {f"gradient of input {number}": tensor for number, tensor in floats.items()}
            with torch.enable_grad():
                # A model may work in place, which a leaf doesn't allow.
                tensors = [with_layout_of(tensor, tensor.clone()) for tensor in tensors]
        self.inputs = tensors
        self.arguments = pytree.tree_map_only(TensorAt, lambda at: tensors[at.position], inputs.arguments)
        if model.training != call.training and not call.skips_forward:
            model.train(call.training)

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        with (
            torch.set_grad_enabled(self.call.backward),
            tf32_off() if self.call.without_tf32 else contextlib.nullcontext(),
        ):
            yield

    def forward(self) -> Any:
        return None if self.call.skips_forward else self.model(*self.arguments)

    def observe(self, output: Any) -> dict[str, Any]:
        """Return the outputs, and the gradients, inputs and state that the call asks for, by path."""
        named = self._named(output)
        if self.call.backward:
            named.update(self._gradients(named))
            # The model was given clones, and the judge must see what it wrote into them.
            for original, clone in zip(self.originals, self.inputs, strict=True):
                if 0 not in original.stride():
                    original.detach().copy_(clone.detach())
        for position, tensor in enumerate(self.inputs):
            if position in self.call.reported.written_inputs:
                named[input_path(position)] = tensor
        if self.call.reported.state:
            held = named_tensors(self.model)
            named.update(
                {label: held[name] for label, name in self.call.reported.state.items() if name in held}
            )
        if tiling := self.call.arrangement.tiling:
            tensors = named.keys() & tiling.shapes
            named |= {path: arrangements.last_tile(named[path], tiling.shapes[path]) for path in tensors}
        return named

    def backward_pass(self, output: Any) -> Callable[[], Any]:
        """Return a function that runs only the backward pass, and then returns `output`."""
        weighted = self._weighted(self._named(output))
        wanted = self._wanted() if weighted else {}
        tensors, weights = [pair[0] for pair in weighted], [pair[1] for pair in weighted]

        def run() -> Any:
            sources = list(wanted.values())
            # Waking autograd's thread can take longer than the kernels, and a whole model pays for it once.
            with torch.autograd.set_multithreading_enabled(False):
                found = torch.autograd.grad(tensors, sources, weights, allow_unused=True) if wanted else ()
            self._found = dict(zip(wanted, found, strict=True))
            return output

        return run

    def _named(self, output: Any) -> dict[str, Any]:
        return {
            path: None if path in self.call.reported.ignored_outputs else value
            for path, value in leaves(output, "output")
        }

    def _weighted(self, outputs: dict[str, Any]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return each output that has a gradient, with a random one for it."""
        pairs = []
        for number, (_, output) in enumerate(sorted(outputs.items())):
            if isinstance(output, torch.Tensor) and output.requires_grad:
                generator = torch.Generator(output.device).manual_seed(self.call.seed + number)
                weight = torch.randn(
                    output.shape, generator=generator, device=output.device, dtype=torch.float32
                )
                if layout := self.call.arrangement.gradient_layout:
                    output.register_hook(arrangements.CHANGES[layout])
                # Rounded to what every float type holds, so that each precision gets the same weights.
                pairs.append((output, weight.bfloat16().to(output.dtype)))
        return pairs

    def _all_sources(self) -> dict[str, torch.Tensor]:
        held = named_tensors(self.model)
        return {
            **self._sources,
            **{label: held[name] for label, name in self.call.reported.gradients.items()},
        }

    def _wanted(self) -> dict[str, torch.Tensor]:
        return {label: source for label, source in self._all_sources().items() if source.requires_grad}

    def _gradients(self, outputs: dict[str, Any]) -> dict[str, torch.Tensor]:
        if self._found is None:
            pairs = ((_with_arithmetic(each) for each in pair) for pair in self._weighted(outputs))
            terms = [(output * weight).sum().real for output, weight in pairs]
            wanted = self._wanted() if terms else {}
            # Summed to one number, because passing autograd the weights makes it import sympy, which is slow.
            total = sum((term.float() for term in terms), torch.zeros(()))
            found = torch.autograd.grad(total, list(wanted.values()), allow_unused=True) if wanted else ()
            self._found = dict(zip(wanted, found, strict=True))
        return {
            label: torch.zeros_like(source) if (gradient := self._found.get(label)) is None else gradient
            for label, source in self._all_sources().items()
        }


def _tiled(tensors: list[torch.Tensor], arrangement: Arrangement) -> list[torch.Tensor]:
    if not (tiling := arrangement.tiling):
        return tensors
    tiled = {
        number: tensors[number].new_empty(arrangements.tiled_shape(tensors[number], dim, tiling.repeats))
        if arrangement.is_sampled
        else arrangements.tiled(tensors[number], dim, tiling.repeats)
        for number, dim in tiling.dims.items()
    }
    return [tiled.get(number, each) for number, each in enumerate(tensors)]


def _with_arithmetic(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.itemsize == 1 else tensor


def copy_model(model: nn.Module, share_parameters: bool) -> nn.Module:
    memo: dict[int, Any] = {id(parameter): parameter for parameter in model.parameters() if share_parameters}
    # deepcopy refuses a tensor that autograd made, such as a weight-normalised weight.
    for tensor in (value for layer in model.modules() for value in vars(layer).values()):
        if isinstance(tensor, torch.Tensor) and not tensor.is_leaf:
            memo[id(tensor)] = tensor.detach().clone()
    return copy.deepcopy(model, memo)


def altered_copy(
    model: nn.Module, tensors: list[torch.Tensor], options: CopyOptions
) -> tuple[nn.Module, list[torch.Tensor]]:
    """Return a copy of the model, and its inputs, changed as `options` says."""
    altered = copy_model(model, share_parameters=not (options.float64 or options.noise))
    held = named_tensors(altered)
    for name, seed in options.noise.items():
        tensor = held[name].detach()
        noise = torch.rand(
            tensor.shape, generator=torch.Generator(tensor.device).manual_seed(seed), device=tensor.device
        )
        tensor.add_((0.25 + noise / 2) * (tensor.abs().mean().item() or 1))
    if options.float64:
        for layer in altered._apply(_to_float64).modules():
            vars(layer).update(
                {
                    name: _to_float64(value)
                    for name, value in vars(layer).items()
                    if isinstance(value, torch.Tensor)
                }
            )
        tensors = [_to_float64(tensor) for tensor in tensors]
    if options.jitter:
        size, seed = options.jitter
        # The change depends on the value alone, so that equal values stay equal and ties stay ties.
        tensors = [
            tensor * (1 + size * (torch.sin(tensor.abs().nan_to_num(posinf=0) * (1e9 + seed)) if seed else 1))
            if _holds_floats(tensor)
            else tensor
            for tensor in tensors
        ]
    return altered, tensors


def _to_float64(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if _holds_floats(tensor) else tensor


def _holds_floats(tensor: torch.Tensor) -> bool:
    """Pairs of fp4 don't count. Converting them fails an assertion on the GPU."""
    return tensor.is_floating_point() and tensor.dtype != torch.float4_e2m1fn_x2
