"""Describes a live module and a call of it, so that `capture` and `apply` mean the same by them."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_PLAIN = (bool, int, float, str, type(None), torch.dtype)


def is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) in (tuple, list, torch.Size) and all(map(is_plain, value)))


def body_of(called: Any) -> Callable[..., Any]:
    """Return a module's `forward`, or a function itself."""
    return called.forward if isinstance(called, nn.Module) else called


def named_arguments(signature: inspect.Signature, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments by name, with the defaults of those that were passed over."""
    given, named = signature.bind(*args, **kwargs).arguments, dict[str, Any]()
    skipped: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if name not in given:
            skipped |= {name: parameter.default} if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else {}
        elif parameter.kind is parameter.VAR_POSITIONAL:
            named |= skipped | {f"{name}{number}": each for number, each in enumerate(given[name])}
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= dict(sorted(given[name].items()))
        elif parameter.kind is parameter.KEYWORD_ONLY:
            named[name] = given[name]
        else:
            named |= skipped | {name: given[name]}
            skipped = {}
    return named


def keyword_names(signature: inspect.Signature, kwargs: dict[str, Any]) -> tuple[str, ...]:
    """Return the arguments that can't be given by position."""
    positional = {
        name for name, each in signature.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD
    }
    return tuple(sorted(kwargs.keys() - positional))


def outline(value: Any, of_tensor: Callable[[torch.Tensor], Any]) -> Any:
    """Return a hashable value that is equal for arguments that are alike."""
    if isinstance(value, torch.Tensor):
        return of_tensor(value)
    if type(value) in (tuple, list, torch.Size):
        return tuple([outline(each, of_tensor) for each in value])
    if type(value) is dict:
        return tuple((key, outline(each, of_tensor)) for key, each in value.items())
    # 1, 1.0 and True are equal.
    return (type(value), value) if type(value) in _PLAIN else type(value)


def layout_of(tensor: torch.Tensor) -> Any:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return (tensor.dtype, tensor.shape, tensor.stride()) if is_dense else tensor.layout


def autocast_dtype(device_type: str) -> str | None:
    is_on = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return dtype_name(torch.get_autocast_dtype(device_type)) if is_on else None


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def settings_of(module: nn.Module) -> dict[str, Any]:
    """Return what a constructor decides: the layers' kinds and plain attributes, and the weights' shapes."""
    found: dict[str, Any] = {}
    for path, layer in module.named_modules(remove_duplicate=False):
        tensors = {**layer._parameters, **layer._buffers}
        own = {name: each for name, each in vars(layer).items() if name[0] != "_" and is_plain(each)}
        own |= {name: None if each is None else tuple(each.shape) for name, each in tensors.items()}
        own |= {"weights": sorted(tensors), "layers": list(layer._modules), "training": None}
        own |= {"class": type(layer).__name__} if path else {}
        found |= {f"{path}.{name}".lstrip("."): outline(each, id) for name, each in own.items()}
    return found


def first_difference(constructed: dict[str, Any], live: dict[str, Any]) -> str | None:
    """Name a setting in which a live module differs from a new one. It may have gained further ones."""
    return next((name for name, each in constructed.items() if live.get(name, each) != each), None)
