"""Turns one workload of a definition into models, inputs and a check. This imports torch."""

import collections
import functools
import math
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from harness.spec.formats import adapters
from harness.spec.formats.definition_checks import CHECKS, Pairs, largest_errors
from harness.spec.problem import execute, new_module
from harness.spec.sources import digest

Shape = list[int]


def _causal_mask(shape: Shape) -> torch.Tensor:
    return torch.full(shape, -math.inf).triu(1)


# SOL-ExecBench draws a float input by the first of these that matches its name, a colon and its description.
_DRAWS: tuple[tuple[str, Callable[[Shape], torch.Tensor | None]], ...] = (
    (r"\w*norm\d*_weight:", torch.ones),
    (r"\w*norm\d*_bias:", torch.zeros),
    (
        r"(attention|causal)_mask:|(?=.*attention mask).*causal",
        lambda shape: _causal_mask(shape) if shape[1:] and shape[-1] == shape[-2] else None,
    ),
    (
        r"(x|text|aspect_ratio|drop|attention)_mask:"
        r"|\w*_mask:.*(binary|\{0, 1\}|0 or 1|1.0 for valid|0.0 for masked)",
        lambda shape: torch.randint(0, 2, shape),
    ),
    (r"(cos|cos_cached|rope_cos):", lambda shape: torch.randn(shape).clamp(-math.pi, math.pi).cos()),
    (r"(sin|sin_cached|rope_sin):", lambda shape: torch.randn(shape).clamp(-math.pi, math.pi).sin()),
    (r"(\w*_)?(r?std|var|variance)\d*:", lambda shape: torch.randn(shape).abs() + 0.1),
    (r"A_cumsum:", lambda shape: (torch.rand(shape) * -0.1).cumsum(-1)),
    (r"A_log:", lambda shape: torch.empty(shape).uniform_(-5, -1)),
    (r"A:", lambda shape: torch.empty(shape).uniform_(-1, -0.001)),
    (r"g:", lambda shape: torch.empty(shape).uniform_(-5, 0)),
    (
        r"(attn|attention|routing)_weights:|\w*:(?=.*softmax).*output",
        lambda shape: torch.randn(shape).softmax(-1),
    ),
    (
        r"(weight|\w*_(weights?|projs?|weight_matrix))\d*:",
        lambda shape: torch.randn(shape) / math.sqrt(shape[-1] or 1) if shape[1:] else None,
    ),
)


def _dtype(tensor: Mapping[str, Any]) -> torch.dtype:
    dtype: torch.dtype = getattr(
        torch, "float4_e2m1fn_x2" if "float4" in tensor["dtype"] else tensor["dtype"]
    )
    return dtype


def _random(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    if "float4" in str(dtype):
        return torch.randint(0, 256, [*shape[:-1], shape[-1] // 2], dtype=torch.uint8).view(dtype)
    if dtype.is_floating_point:
        return (
            torch.randn(shape, dtype=dtype)
            if dtype.itemsize > 1
            else torch.randn(shape).clamp(-2, 2).to(dtype)
        )
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return torch.randint(
        max(-1024, torch.iinfo(dtype).min), min(1024, torch.iinfo(dtype).max + 1), shape, dtype=dtype
    )


def _without_leaked_threads(function: Callable[..., Any]) -> Callable[..., Any]:
    """Raise once two calls in a row have each left a thread. A compiler may start some in any one call."""
    counts: collections.deque[int] = collections.deque(maxlen=3)

    def call(*inputs: Any) -> Any:
        outputs = function(*inputs)
        counts.append(threading.active_count())
        if len(counts) == counts.maxlen and counts[0] < counts[1] < counts[2]:
            raise RuntimeError("Each call leaves a thread running, which SOL-ExecBench forbids. Join it.")
        return outputs

    return call


class Workload:
    def __init__(
        self,
        definition: Mapping[str, Any],
        workload: Mapping[str, Any],
        constants: Mapping[str, Any],
        path: str,
    ) -> None:
        self._definition, self._workload = definition, workload
        self._check = CHECKS[workload["check"]](**workload["tolerance"])
        axes = definition["axes"]
        self._sizes = {name: constants[name] for name, axis in axes.items() if axis["type"] != "expr"}
        for name in (name for name in axes if name not in self._sizes):
            self._sizes[name] = int(eval(axes[name]["expression"], {}, self._sizes))
        module = new_module(f"reference_{digest(definition['reference'])[:16]}", Path(path))
        execute(module, definition["reference"], Path(path))
        self._reference = vars(module)
        self._outputs = [(self._shape(each), _dtype(each)) for each in definition["outputs"].values()]

    def _shape(self, tensor: Mapping[str, Any]) -> Shape:
        return [self._sizes[side] if side in self._sizes else int(side) for side in tensor["shape"] or ()]

    def draw(self) -> list[Any]:
        given = self._workload["inputs"]
        custom = {}
        if function := self._definition["custom_inputs_entrypoint"]:
            scalars = {name: each["value"] for name, each in given.items() if each["type"] == "scalar"}
            custom = self._reference[function]({**self._sizes, **scalars}, torch.empty(0).device)
        return [
            self._input(name, given.get(name, {"type": "random"}), custom)
            for name in self._definition["inputs"]
        ]

    def _input(self, name: str, source: Mapping[str, Any], custom: Mapping[str, Any]) -> Any:
        if source["type"] == "safetensors":
            return _stored(source["path"], source["tensor_key"])
        if source["type"] != "random":
            return source["value"] if source["type"] == "scalar" else custom[name]
        tensor = self._definition["inputs"][name]
        shape, dtype = self._shape(tensor), _dtype(tensor)
        if tensor["shape"] is None:
            return _random([], dtype).item()
        if (formed := self._check.draw(name, shape)) is not None:
            return formed.view(dtype)
        if self._workload["draws_by_name"] and dtype.is_floating_point and dtype.itemsize > 1:
            words = f"{name}:{(tensor['description'] or '').lower()}"
            for values in (draw(shape) for pattern, draw in _DRAWS if re.match(pattern, words, re.DOTALL)):
                if values is not None:
                    return values.to(dtype).clamp(min=torch.finfo(dtype).min)
        return _random(shape, dtype)

    def _in_order(self, returned: Any) -> Any:
        """Return the outputs as one tensor or a tuple, however the function returned them."""
        if isinstance(returned, dict):
            returned = [returned[name] for name in self._definition["outputs"]]
        values = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        return values[0] if len(values) == 1 else values

    def reference_model(self) -> type[torch.nn.Module]:
        run = adapters.defined(self._reference, "run")
        return adapters.model_of(lambda *inputs: self._in_order(run(*inputs)))

    def solution_model(self, names: Mapping[str, Any]) -> type[torch.nn.Module]:
        run, allocate = (
            adapters.defined(names, "run"),
            torch.zeros if names.get("expects_zeros") else torch.empty,
        )

        def with_outputs(*inputs: Any) -> Any:
            device = next((each.device for each in inputs if isinstance(each, torch.Tensor)), None)
            outputs = [allocate(shape, dtype=dtype, device=device) for shape, dtype in self._outputs]
            run(*inputs, *outputs)
            return outputs

        call = with_outputs if names.get("takes_outputs") else run
        if self._workload["forbids_threads"]:
            call = _without_leaked_threads(call)
        return adapters.model_of(lambda *inputs: self._in_order(call(*inputs)))

    def _compared(self, inputs: Any, expected: Any, actual: Any) -> Pairs:
        return self._check.compared(
            dict(zip(self._definition["inputs"], inputs, strict=True)), expected, actual
        )

    def check(self, inputs: Any, expected: Any, actual: Any) -> bool:
        pairs = self._compared(inputs, expected, actual)
        for (wanted, given), (_, dtype) in zip(pairs, self._outputs, strict=False):
            if given.dtype not in (dtype, wanted.dtype):
                raise adapters.DtypeError(f"the dtype is {given.dtype}, not {dtype}")
            self._check.require_close(wanted, given)
        return True

    def errors(self, inputs: Any, expected: Any, actual: Any) -> tuple[float, float]:
        return largest_errors(self._compared(inputs, expected, actual))


@functools.cache
def _stored(path: str, key: str) -> torch.Tensor:
    from safetensors.torch import load_file

    return load_file(path)[key]
