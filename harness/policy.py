"""A policy: what to check and how to time. A key that a file leaves out has the value of `strict`."""

import contextlib
import dataclasses
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from harness.userfile import UsageError, digest, mapping, read_yaml, unknown

Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Check = Literal[
    "memory", "state", "modes", "replay", "variations", "parameters", "cases", "stability", "audit"
]
Section = TypeVar("Section")


@dataclass(frozen=True)
class BuildPolicy:
    path: Literal["auto", "stock"] = "auto"
    timeout: float = 900


@dataclass(frozen=True)
class TimingPolicy:
    enabled: bool = True
    mode: Literal["train", "eval"] = "train"
    warmup_seconds: float = 0.1
    budget_seconds: float = 0.8
    min_rounds: int = 10
    max_rounds: int = 1000
    target_width: float = 0.01


@dataclass(frozen=True)
class Limits:
    memory_fraction: float = 0.5
    processes: int = 128


@dataclass(frozen=True)
class Policy:
    name: str = "strict"
    hash: str = ""
    precision: Precision = "fp32"
    timeout: float = 120
    comparison: Literal["scaled", "allclose"] = "scaled"
    trials: int = 3
    checks: tuple[Check, ...] = get_args(Check)
    require_custom_kernel: bool = False
    build: BuildPolicy = field(default_factory=BuildPolicy)
    timing: TimingPolicy = field(default_factory=TimingPolicy)
    limits: Limits = field(default_factory=Limits)


def load_policy(path: Path) -> Policy:
    data, text = read_yaml(path)
    try:
        policy = _section(Policy, data, "")
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    if policy.timing.min_rounds > policy.timing.max_rounds:
        raise UsageError(f"{path}: timing.min_rounds is above timing.max_rounds. Lower it.")
    return dataclasses.replace(policy, name=path.stem, hash=digest(text))


def _section(kind: type[Section], data: object, prefix: str) -> Section:
    hints = {key: hint for key, hint in get_type_hints(kind).items() if key not in ("name", "hash")}
    values = mapping(data, prefix.rstrip(".") or "the policy")
    for key in values.keys() - hints.keys():
        raise unknown("policy key", prefix + key, _dotted_keys(Policy))
    return kind(**{key: _value(hints[key], value, prefix + key) for key, value in values.items()})


def _dotted_keys(kind: type) -> list[str]:
    hints = {key: hint for key, hint in get_type_hints(kind).items() if key not in ("name", "hash")}
    sections = {key: hint for key, hint in hints.items() if dataclasses.is_dataclass(hint)}
    return [*hints, *(f"{key}.{inner}" for key, hint in sections.items() for inner in get_type_hints(hint))]


def _value(hint: Any, value: Any, key: str) -> Any:
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _section(hint, value, f"{key}.")
    if get_origin(hint) is Literal:
        if value not in get_args(hint):
            raise unknown(f"value of {key}", value, get_args(hint))
        return value
    if get_origin(hint) is tuple:
        if not isinstance(value, list):
            raise UsageError(f"{key} must be a list, not {value!r}.")
        return tuple(_value(get_args(hint)[0], item, key) for item in value)
    if hint is bool:
        if not isinstance(value, bool):
            raise UsageError(f"{key} must be true or false, not {value!r}.")
        return value
    # YAML reads 1e-2 as a string.
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        number = float(value)
        if not isinstance(value, bool) and 0 < number < math.inf and hint(number) == number:
            return hint(number)
    raise UsageError(f"{key} must be a positive {'whole ' * (hint is int)}number, not {value!r}.")
