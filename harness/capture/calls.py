"""One kind of call of a module or a function, with all that a problem needs to make it again."""

import functools
import inspect
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from harness.capture.source import NotCapturableError, Source, arguments_of
from harness.capture.tensors import TensorSpec, describe
from harness.functions import calls

# A smaller setting is too likely to equal a weight's size by chance.
_LEAST_WEIGHT_SIZE = 32


@dataclass(frozen=True)
class Construction:
    """How a module was made, or which function is called."""

    source: Source
    target: str
    # The plain arguments hold their values, and the others their code.
    plain: dict[str, Any]
    code: dict[str, str]
    names: tuple[str, ...]
    keywords: tuple[str, ...]
    settings: dict[str, Any]

    @functools.cached_property
    def key(self) -> str:
        return repr((self.plain, self.code, self.source.sizes))


@dataclass(frozen=True)
class SeenCall:
    construction: Construction
    # By name, with a TensorSpec in place of each tensor.
    arguments: dict[str, Any]
    keywords: tuple[str, ...]
    training: bool
    autocast: str | None
    dtype: str | None
    float32_weights: tuple[str, ...]

    @functools.cached_property
    def kind(self) -> str:
        """What must be equal for two calls to be cases of one problem."""
        made = self.construction
        kinds = pytree.tree_map_only(TensorSpec, lambda each: repr(each.kind), self.arguments)
        shared = {name: ... if is_constant(self.arguments[name]) else each for name, each in kinds.items()}
        own = self.keywords, self.training, self.autocast, self.dtype, self.float32_weights
        return repr((made.target, made.code, made.source.sizes, made.names, made.keywords, shared, own))

    @property
    def long_axis_count(self) -> int:
        leaves = pytree.tree_leaves(self.arguments)
        return sum(len(each.long_axes) for each in leaves if isinstance(each, TensorSpec))

    def in_form_of(self, other: "SeenCall") -> "SeenCall | None":
        """Return this call as one of the other's kind, if it can be read so."""
        leaves, structure = pytree.tree_flatten(self.arguments)
        forms = (each for each in pytree.tree_leaves(other.arguments) if isinstance(each, TensorSpec))
        leaves = [
            each.in_form_of(next(forms, each)) if isinstance(each, TensorSpec) else each for each in leaves
        ]
        changed = replace(self, arguments=pytree.tree_unflatten(leaves, structure))
        return changed if changed.kind == other.kind else None


def construction_of(called: Any) -> Construction:
    if not isinstance(called, nn.Module):
        source = Source()
        return Construction(source, source.name_of(called), {}, {}, (), (), {})
    weights = (each for each in called.parameters() if not nn.parameter.is_lazy(each))
    source = Source({size for each in weights for size in each.shape if size >= _LEAST_WEIGHT_SIZE})
    given, signature = arguments_of(called), inspect.signature(called.__init__)  # type: ignore[misc]
    try:
        named = calls.named_arguments(signature, given.args, given.kwargs)
    except TypeError:
        raise NotCapturableError("it was loaded or made without its constructor") from None
    # The harness chooses the device.
    named |= dict.fromkeys(named.keys() & {"device"})
    plain = {name: each for name, each in named.items() if is_constant(each)}
    code = {name: source.expression(each) for name, each in named.items() if name not in plain}
    keywords = calls.keyword_names(signature, given.kwargs)
    return Construction(
        source, source.name_of(type(called)), plain, code, tuple(named), keywords, calls.settings_of(called)
    )


def is_constant(value: Any) -> bool:
    """Return whether problem.yaml can hold it."""
    if type(value) in (tuple, list):
        return all(map(is_constant, value))
    return type(value) in (bool, int, str, type(None)) or (type(value) is float and abs(value) < float("inf"))


def seen_call(
    called: Any,
    construction: Construction,
    named: dict[str, Any],
    keywords: tuple[str, ...],
    autocast: str | None,
    keeps_data: bool,
) -> SeenCall:
    for name, value in named.items():
        for each in pytree.tree_leaves(value, lambda each: type(each) not in (tuple, list, dict)):
            if not (isinstance(each, torch.Tensor) or calls.is_plain(each)):
                raise NotCapturableError(f"its argument {name} holds a {type(each).__name__}")
    arguments = _with_offsets(
        pytree.tree_map_only(torch.Tensor, lambda each: describe(each, keeps_data), named)
    )
    if not isinstance(called, nn.Module):
        return SeenCall(construction, arguments, keywords, False, autocast, None, ())
    weights = {
        name: each.dtype
        for name, each in (*called.named_parameters(), *called.named_buffers())
        if each.is_floating_point()
    }
    if len(others := set(weights.values()) - {torch.float32}) > 1:
        raise NotCapturableError("its weights have several types beside float32")
    kept = tuple(name for name, dtype in weights.items() if others and dtype == torch.float32)
    dtype = calls.dtype_name(others.pop()) if others else None
    return SeenCall(construction, arguments, keywords, called.training, autocast, dtype, kept)


def _with_offsets(arguments: dict[str, Any]) -> dict[str, Any]:
    """A vector that counts up holds positions if another tensor is as long, and otherwise offsets."""
    specs = [each for each in pytree.tree_leaves(arguments) if isinstance(each, TensorSpec)]

    def read(spec: TensorSpec) -> TensorSpec:
        others = [each.shape for each in specs if each is not spec]
        is_counting = spec.content == "positions" and len(spec.shape) == 1
        is_table = is_counting and others and not any(spec.shape[0] in each for each in others)
        return replace(spec, content="sorted") if is_table else spec

    return dict(pytree.tree_map_only(TensorSpec, read, arguments))
