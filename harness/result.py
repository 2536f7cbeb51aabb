"""A result: the record of one solution on one problem. docs/results.md describes every field."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

SCHEMA = 1

Status = Literal[
    "pass",
    "compiled",
    "compile_error",
    "runtime_error",
    "crash",
    "timeout",
    "incorrect",
    "invalid",
    "not_run",
    "problem_error",
    "harness_error",
]
Severity = Literal["error", "warning", "note"]
Verdict = Literal["faster", "tie", "slower"]
SOLUTION_FAILURES = ("compile_error", "runtime_error", "crash", "timeout", "incorrect", "invalid")
# The statuses that say something of the solution.
JUDGED = ("pass", *SOLUTION_FAILURES)


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    # The place in the user's own source, where there is one.
    file: str | None = None
    line: int | None = None


class Stop(Exception):
    """Ends a judgement early, with its status and the finding that explains it."""

    def __init__(self, status: Status, code: str, message: str) -> None:
        super().__init__(message)
        self.status: Status = status
        self.finding = Finding(code, "note" if status == "not_run" else "error", message)

    def __reduce__(self) -> tuple[type["Stop"], tuple[Status, str, str]]:
        return Stop, (self.status, self.finding.code, str(self))

    def at(self, file: str | None, line: int | None) -> Self:
        self.finding = dataclasses.replace(self.finding, file=file, line=line)
        return self

    def within(self, context: str) -> "Stop":
        """With words in front that say where it happened."""
        self.args = (f"{context}: {self}",)
        self.finding = dataclasses.replace(self.finding, message=str(self))
        return self


@dataclass(frozen=True)
class Diagnostic:
    file: str | None
    line: int | None
    message: str
    source: str | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return (
            (f"{place}: " if place else "") + self.message + (f"\n    {self.source}" if self.source else "")
        )


@dataclass(frozen=True)
class KernelResources:
    name: str
    arch: str
    registers: int
    shared_bytes: int
    spill_bytes: int


@dataclass
class Build:
    path: Literal["cache", "slim", "stock"] | None = None
    reason: str | None = None
    seconds: float | None = None
    count: int = 0
    # Each build's name in the cache.
    keys: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    kernels: list[KernelResources] = field(default_factory=list)


@dataclass
class SideTiming:
    median_ms: float
    samples_ms: list[float]
    peak_memory_bytes: int | None
    device_ms: float | None = None
    bandwidth_gb_s: float | None = None
    tflop_s: float | None = None


@dataclass
class Rival:
    """A further reference, and the solution's speedup over it."""

    speedup: float
    interval: tuple[float, float]
    verdict: Verdict
    reference: SideTiming


@dataclass
class Timing:
    speedup: float
    interval: tuple[float, float]
    verdict: Verdict
    reference: SideTiming
    solution: SideTiming
    mode: str
    against: dict[str, Rival] = field(default_factory=dict)
    bytes_moved: int | None = None
    flops: int | None = None
    ceiling_bandwidth_gb_s: float | None = None
    ceiling_tflop_s: float | None = None

    @property
    def ceiling_shares(self) -> tuple[float, float]:
        """The solution's share of the device's bandwidth and of its FLOP/s; 0 where that isn't known."""
        bandwidth, flops = self.ceiling_bandwidth_gb_s, self.ceiling_tflop_s
        return (
            (self.solution.bandwidth_gb_s or 0) / bandwidth if bandwidth else 0,
            (self.solution.tflop_s or 0) / flops if flops else 0,
        )


@dataclass(frozen=True)
class KernelTime:
    name: str
    ms: float
    launches: int


@dataclass(frozen=True)
class Launch:
    name: str
    start_ms: float
    ms: float
    stream: int


@dataclass
class Profile:
    reference: list[KernelTime]
    solution: list[KernelTime]
    bound: str | None
    advice: str
    timelines: dict[str, list[Launch]]


@dataclass
class CustomKernels:
    ran: bool | None
    share: float | None
    names: list[str]


@dataclass(frozen=True)
class Identity:
    name: str
    hash: str
    path: str | None = None


@dataclass
class Result:
    schema: int = SCHEMA
    status: Status = "harness_error"
    findings: list[Finding] = field(default_factory=list)
    problem: Identity | None = None
    solution: Identity | None = None
    policy: Identity | None = None
    author: str | None = None
    time: str | None = None
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    build: Build = field(default_factory=Build)
    timing: Timing | None = None
    custom_kernels: CustomKernels | None = None
    profile: Profile | None = None
    stages: dict[str, float] = field(default_factory=dict)
    containment: dict[str, bool] | None = None
    device: dict[str, Any] | None = None
    versions: dict[str, str | None] = field(default_factory=dict)

    def add(self, code: str, severity: Severity, message: str) -> None:
        finding = Finding(code, severity, message)
        if finding not in self.findings:
            self.findings.append(finding)

    def to_json(self) -> str:
        return json.dumps(strict(dataclasses.asdict(self)), allow_nan=False)


def strict(value: Any) -> Any:
    """`value` as strict JSON can hold it: NaN and infinity become null."""
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else repr(value)
