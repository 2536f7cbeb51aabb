"""A result is the record of one solution on one problem. docs/results.md describes every field."""

import dataclasses
import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, StrictBool, StrictInt

from harness.errors import HarnessError
from harness.results.codes import Code
from harness.results.codes import Severity as Severity
from harness.spec.job import Phase
from harness.spec.policy import Clock, Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution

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
Verdict = Literal["faster", "tie", "slower"]
ProbeOutcome = Literal["right", "refused", "wrong", "skipped"]
SOLUTION_FAILURES = ("compile_error", "runtime_error", "crash", "timeout", "incorrect", "invalid")
# The statuses that say something about the solution.
JUDGED = ("pass", *SOLUTION_FAILURES)
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Milliseconds = Annotated[Number, Field(ge=0)]
_PLACES = {"cuda": "the GPU", "cpu": "the CPU", "emulated": "the emulator"}
_SENSITIVE_START, _SENSITIVE_END = "\x02", "\x03"


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    # The place in the user's own source, where there is one.
    file: str | None = None
    line: StrictInt | None = None


class EvaluationError(HarnessError):
    """Ends an evaluation early, with its status and the finding that explains it."""

    def __init__(self, status: Status, code: str, message: str) -> None:
        super().__init__(message)
        self.status: Status = status
        self.finding = Finding(str(code), "note" if status == "not_run" else "error", message)
        # Set if a call failed because a kernel didn't compile. A check may still excuse that call.
        self.diagnostic: Diagnostic | None = None
        self.context = ""

    def __reduce__(self) -> tuple[type["EvaluationError"], tuple[Status, str, str]]:
        return EvaluationError, (self.status, self.finding.code, str(self))

    @classmethod
    def of(cls, status: Status, finding: Finding) -> Self:
        """Make a failure of a finding, at its place."""
        return cls(status, finding.code, finding.message).at(finding.file, finding.line)

    def at(self, file: str | None, line: int | None) -> Self:
        """Record the place in the user's source."""
        self.finding = dataclasses.replace(self.finding, file=file, line=line)
        return self

    def within(self, context: str) -> Self:
        """Put words in front of the message that say where it happened."""
        self.args, self.context = (f"{context}: {self}",), f"{context}: {self.context}"
        self.finding = dataclasses.replace(self.finding, message=str(self))
        return self


def sensitive(text: str) -> str:
    """Mark a part of a message that holds the reference's values, so that it can be redacted."""
    return f"{_SENSITIVE_START}{text}{_SENSITIVE_END}"


def resolve_sensitive(message: str, redact: bool) -> str:
    """Remove the marks of `sensitive`. With `redact`, remove the marked text too."""
    if redact:
        message = re.sub(f"{_SENSITIVE_START}[^{_SENSITIVE_END}]*{_SENSITIVE_END}?", "", message)
    return message.replace(_SENSITIVE_START, "").replace(_SENSITIVE_END, "")


@dataclass(frozen=True)
class Diagnostic:
    file: str | None
    line: StrictInt | None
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
    registers: StrictInt
    shared_bytes: StrictInt
    spill_bytes: StrictInt


@dataclass
class Build:
    path: Literal["cache", "slim", "stock", "triton"] | None = None
    reason: str | None = None
    seconds: Number | None = None
    count: StrictInt = 0
    # Each build's name in the cache.
    keys: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    kernels: list[KernelResources] = field(default_factory=list)


@dataclass
class SideTiming:
    median_ms: Number
    samples_ms: list[Number]
    peak_memory_bytes: StrictInt | None
    device_ms: Number | None = None
    bandwidth_gb_s: Number | None = None
    tflop_s: Number | None = None
    # For a backward pass, the median of the forward calls before it.
    forward_ms: Number | None = None


@dataclass
class DeviceTiming:
    """A speedup by the GPU's own clock, with the host's time hidden."""

    speedup: Number
    interval: tuple[Number, Number]
    verdict: Verdict
    reference: SideTiming
    solution: SideTiming


@dataclass
class Rival:
    """A further baseline, such as `torch.compile`, and the solution's speedup over it."""

    speedup: Number
    interval: tuple[Number, Number]
    verdict: Verdict
    reference: SideTiming
    device: DeviceTiming | None = None


@dataclass
class Timing:
    speedup: Number
    interval: tuple[Number, Number]
    verdict: Verdict
    reference: SideTiming
    solution: SideTiming
    mode: str
    against: dict[str, Rival] = field(default_factory=dict)
    bytes_moved: StrictInt | None = None
    flops: StrictInt | None = None
    ceiling_bandwidth_gb_s: Number | None = None
    ceiling_tflop_s: Number | None = None
    case: str | None = None
    phase: Phase = "forward"
    input_bytes: StrictInt | None = None
    device: DeviceTiming | None = None
    clock: Clock = "call"
    # Why the interval is too wide to show the speedup, if it is.
    noise: str | None = None

    @property
    def headline(self) -> "Timing | DeviceTiming":
        """The speedup by the clock that the policy chose."""
        return self.device if self.device and self.clock == "device" else self

    @property
    def ceiling_shares(self) -> tuple[float, float]:
        """The solution's share of the device's bandwidth and of its FLOP/s, or 0 if that isn't known."""
        bandwidth, flops = self.ceiling_bandwidth_gb_s, self.ceiling_tflop_s
        return (
            (self.solution.bandwidth_gb_s or 0) / bandwidth if bandwidth else 0,
            (self.solution.tflop_s or 0) / flops if flops else 0,
        )


@dataclass(frozen=True)
class KernelTime:
    name: str
    ms: Number
    launches: StrictInt


@dataclass(frozen=True)
class Launch:
    name: str
    start_ms: Milliseconds
    ms: Milliseconds
    stream: StrictInt


@dataclass(frozen=True)
class LaunchSize:
    name: str
    ms: Milliseconds
    blocks: Annotated[StrictInt, Field(gt=0)]
    # Threads and shared bytes are per block, and registers are per thread.
    threads: Annotated[StrictInt, Field(gt=0)]
    registers: StrictInt
    shared_bytes: StrictInt


@dataclass(frozen=True)
class Counters:
    """What Nsight Compute measured of one launch. Every number is a share, from 0 to 1."""

    occupancy: Number
    dram_throughput: Number
    # Of the busiest unit of each kind. The caches and shared memory count as memory.
    memory_throughput: Number
    compute_throughput: Number
    bank_conflicts: Number
    stall: str | None
    stall_share: Number


OccupancyLimit = Literal["block_size", "registers", "shared_memory", "grid_size"]


@dataclass
class KernelAnalysis:
    # The kernel's longest launch, and the greatest occupancy that its sizes allow.
    launch: LaunchSize
    occupancy: Number
    occupancy_limit: OccupancyLimit | None
    counters: Counters | None = None
    advice: list[str] = field(default_factory=list)


@dataclass
class Profile:
    reference: list[KernelTime]
    solution: list[KernelTime]
    bound: str | None
    advice: str
    timelines: dict[str, list[Launch]]
    analyses: list[KernelAnalysis] = field(default_factory=list)


@dataclass
class CustomKernels:
    ran: StrictBool | None
    share: Number | None
    names: list[str]


@dataclass
class Trials:
    """The first comparisons, on the problem's own inputs. They stop at one that fails."""

    total: StrictInt
    passed: StrictInt = 0
    # The absolute differences in the tensor that failed.
    max_difference: Number | None = None
    mean_difference: Number | None = None


@dataclass(frozen=True)
class LargestErrors:
    """None stands for an error that isn't finite."""

    absolute: Number | None
    relative: Number | None

    def with_those_of(self, other: "LargestErrors") -> "LargestErrors":
        pairs = (self.absolute, other.absolute), (self.relative, other.relative)
        return LargestErrors(*(None if one is None or two is None else max(one, two) for one, two in pairs))


@dataclass(frozen=True)
class Identity:
    name: str
    hash: str
    path: str | None = None
    # Of a policy's text. It links this result to older ones, as harness.results.migrations describes.
    file_hash: str | None = None


@dataclass(frozen=True)
class Probe:
    """A call that the problem didn't declare, and what the solution did with it."""

    kind: str
    call: str
    outcome: ProbeOutcome
    reason: str | None = None
    # Only a wrong probe has these: the code of its fault, and its calls as --repro needs them.
    code: str | None = None
    steps: list[dict[str, Any]] | None = None


# The dimensions that have one size, each as the number of an input tensor and that of its dimension.
Axes = list[tuple[int, int]]


@dataclass
class Result:
    schema: StrictInt = SCHEMA
    status: Status = "harness_error"
    findings: list[Finding] = field(default_factory=list)
    problem: Identity | None = None
    solution: Identity | None = None
    policy: Identity | None = None
    author: str | None = None
    time: str | None = None
    seed: StrictInt | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    build: Build = field(default_factory=Build)
    timing: Timing | None = None
    custom_kernels: CustomKernels | None = None
    profile: Profile | None = None
    stages: dict[str, Number] = field(default_factory=dict)
    containment: dict[str, StrictBool] | None = None
    device: dict[str, Any] | None = None
    versions: dict[str, str | None] = field(default_factory=dict)
    dependencies: dict[str, str] | None = None
    trials: Trials | None = None
    timings: list[Timing] = field(default_factory=list)
    score: Number | None = None
    sources: dict[str, str] | None = None
    # By rule, the tensors that didn't agree at once and that it admitted.
    admitted_by: dict[str, list[str]] = field(default_factory=dict)
    probes: list[Probe] = field(default_factory=list)
    # For each size at whose other values the solution was seen to be right or to refuse.
    probed_axes: list[Axes] = field(default_factory=list)
    # Whether equal calls gave the same bits.
    deterministic: StrictBool | None = None
    # By case, where the problem's set stores them.
    largest_errors: dict[str, LargestErrors] = field(default_factory=dict)
    # Results that share this are one author's tries at one answer, of which the best counts.
    search: str | None = None
    # Only a batch sets these.
    id: Any = None
    reward: Number | None = None
    data_hash: str | None = None

    @property
    def place(self) -> str:
        """The kind of device that it was judged on, in words."""
        kind = str((self.device or {}).get("type", ""))
        return _PLACES.get(kind, kind)

    @property
    def probe_counts(self) -> str:
        """The probes' outcomes in words, such as `18 right, 2 refused`."""
        outcomes = [each.outcome for each in self.probes]
        return ", ".join(
            f"{outcomes.count(each)} {each}" for each in get_args(ProbeOutcome) if each in outcomes
        )

    def add(self, code: str, severity: Severity, message: str) -> None:
        """Add a finding, unless the result has it already."""
        finding = Finding(str(code), severity, message)
        if finding not in self.findings:
            self.findings.append(finding)

    def report(self, code: Code, message: str) -> None:
        """Add a finding with the severity that its code is declared with."""
        self.add(code, code.severity, message)

    def to_json(self) -> str:
        return json.dumps(to_json_value(dataclasses.asdict(self)))


def to_json_value(value: Any) -> Any:
    """Convert a value to what strict JSON can hold. NaN and infinity become null."""
    # Not pydantic, which fails on a key that is no valid Unicode, as a file's name may be.
    return json.loads(json.dumps(value, default=repr, skipkeys=True), parse_constant=lambda _: None)


def new_result(problem: Problem | None, solution: Solution, policy: Policy) -> Result:
    return Result(
        problem=Identity(problem.name, problem.hash, str(problem.location)) if problem else None,
        solution=Identity(solution.name, solution.hash, str(solution.path)),
        policy=Identity(policy.name, policy.hash, file_hash=policy.file_hash),
        author=solution.author,
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
    )
