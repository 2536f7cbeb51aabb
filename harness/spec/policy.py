"""A policy says what to check and how to time. A key that a file leaves out has its value in `strict`."""

import dataclasses
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from harness.errors import UsageError
from harness.spec.sources import SECTION, digest, read_yaml, type_adapter, without_defaults

Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Clock = Literal["call", "device"]
Score = Literal["geomean_ms", "geomean_speedup", "mean_speedup", "geomean_peak_fraction"]
Check = Literal[
    "memory", "state", "modes", "replay", "variations", "parameters", "cases", "stability", "audit"
]

SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)


def check_variable(entry: str) -> str:
    """Return NAME or NAME=VALUE, or raise ValueError if it can't be passed to a solution."""
    name, equals, value = entry.partition("=")
    name = name.strip()
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
        raise ValueError(f"{name[:100]!r} is no variable's name. Write NAME or NAME=VALUE")
    if SECRET_VARIABLE.search(name):
        raise ValueError(f"{name} is named like a secret, and a solution could print it. Use another name")
    return name + equals + value


# pydantic would take `true` for 1.
_NO_BOOL = BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False), _NO_BOOL]
# By way of a float, so that `1e3` is a whole number.
Count = Annotated[int, BeforeValidator(lambda value: type_adapter(Amount).validate_python(value))]


@dataclass(frozen=True)
class BuildPolicy:
    path: Literal["auto", "stock"] = "auto"
    timeout: Amount = 900


@dataclass(frozen=True)
class TimingPolicy:
    enabled: StrictBool = True
    mode: Literal["train", "eval"] = "train"
    warmup_seconds: Amount = 0.1
    budget_seconds: Amount = 0.8
    min_rounds: Count = 10
    max_rounds: Count = 1000
    target_width: Amount = 0.01
    cases: Literal["main", "all"] = "main"
    clock: Clock = "call"


@dataclass(frozen=True)
class Limits:
    memory_fraction: Amount = 0.5
    processes: Count = 128


@dataclass(frozen=True)
class CallTimeout:
    factor: Amount = 100
    # A first call may compile Triton kernels.
    floor: Amount = 20

    def seconds(self, reference_seconds: float) -> float:
        return max(self.floor, self.factor * reference_seconds)


@dataclass(frozen=True)
class Policy:
    name: str = "strict"
    hash: str = ""
    precision: Precision = "fp32"
    timeout: Amount = 120
    comparison: Literal["scaled", "allclose"] = "scaled"
    trials: Count = 3
    checks: tuple[Check, ...] = get_args(Check)
    require_custom_kernel: StrictBool = False
    build: Annotated[BuildPolicy, SECTION] = field(default_factory=BuildPolicy)
    timing: Annotated[TimingPolicy, SECTION] = field(default_factory=TimingPolicy)
    limits: Annotated[Limits, SECTION] = field(default_factory=Limits)
    # Each is NAME, to pass on the caller's value, or NAME=VALUE.
    environment: tuple[Annotated[str, AfterValidator(check_variable)], ...] = ()
    readable_paths: tuple[str, ...] = ()
    call_timeout: Annotated[CallTimeout, SECTION] | None = None
    score: Score | None = None
    autotune: Literal["all", "winner"] = "all"
    # What a wrong probe does. With `none`, no probe runs.
    probes: Literal["none", "warn", "fail"] = "warn"
    # Whether a pass on a GPU is followed by a search for the bad reads and races that a GPU hides.
    check_accesses: StrictBool = False
    # Whether a profiler finds which kernels ran. No file can turn this off.
    traces_kernels: bool = True
    # Only harness.results.migrations reads this.
    file_hash: str | None = field(default=None, compare=False, repr=False)


def load_policy(path: Path) -> Policy:
    policy, text = read_yaml(
        path, Policy, "policy key", reserved=("name", "hash", "traces_kernels", "file_hash")
    )
    if policy.timing.min_rounds > policy.timing.max_rounds:
        raise UsageError(f"{path}: timing.min_rounds is above timing.max_rounds. Lower it.")
    readable = tuple(
        os.path.abspath(path.parent / os.path.expanduser(each)) for each in policy.readable_paths
    )
    return dataclasses.replace(
        policy, name=path.stem, hash=_hash(policy), readable_paths=readable, file_hash=digest(text)
    )


def _hash(policy: Policy) -> str:
    """Defaults are left out, so that adding a key to `Policy` changes no hash."""
    checks = tuple(each for each in get_args(Check) if each in policy.checks)
    return digest(json.dumps(without_defaults(dataclasses.replace(policy, checks=checks)), sort_keys=True))
