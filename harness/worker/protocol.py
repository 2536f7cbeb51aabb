"""The requests that a judge sends to a worker, and their replies.

A request is a `Request[Reply]`. The worker has one handler for each kind, and the judge validates each answer
against `Reply`, because a solution can write anything to its worker's channel. Nothing here imports torch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, get_args

from harness.emulator.protocol import EmulatorTools, Observation
from harness.process.view import View
from harness.results.schema import LaunchSize
from harness.spec.job import Workload
from harness.spec.policy import Precision
from harness.spec.problem import Problem
from harness.spec.solution import Solution
from harness.targets.base import Target, Trace
from harness.worker.call import CallReport, CopyOptions, Outputs, PlacedCall, Placement

Reply = TypeVar("Reply")

# The host takes about 20 ms to draw this many.
LARGE_WEIGHT_ELEMENTS = 1 << 22


class Request(Generic[Reply]):
    reply_type: ClassVar[Any]
    # What a message says that the model was doing, if this request fails.
    activity: ClassVar[str] = "running"
    # Whether the worker may be paused in the middle of it, because it leaves no long work on the device.
    pausable: ClassVar[bool] = False
    # Whether it runs for a given time, which a pause would use up.
    goes_by_clock: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        (cls.reply_type,) = get_args(cls.__orig_bases__[0])  # type: ignore[attr-defined]


@dataclass(frozen=True)
class RaisedException:
    type: str
    message: str
    # The file and line of each frame, with the innermost last.
    frames: list[tuple[str, int]]
    from_build: bool
    # Whether the model tried to use a GPU, and found none.
    wanted_gpu: bool
    missing_module: str | None
    reads: list[str] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    # What Triton's compiler found wrong. The last frames are then the kernel's.
    compiler_message: str | None = None


@dataclass(frozen=True)
class Response(Generic[Reply]):
    """The worker's answer to a request that succeeded."""

    reply: Reply
    # The clocks, comparisons and parts of the harness that have been replaced in the worker's process.
    replaced: list[str]
    # The user's files that the worker has read since its last answer.
    reads: list[str] = field(default_factory=list)
    # What the emulator has seen since then.
    observations: list[Observation] = field(default_factory=list)


# Starting, loading and constructing.


@dataclass(frozen=True)
class Start(Request[dict[str, bool]]):
    """Contain the worker, and reply with the protections that are in force."""

    activity, pausable = "starting", True
    # None for a worker that only builds. It sees whatever GPU there is.
    target: Target | None
    precision: Precision
    own_folder: Path | None
    # What it may read beside the system and the Python environment. None allows everything.
    view: View | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    emulator: EmulatorTools | None = None
    # Whether memory from cudaMalloc starts as NaN, outside timed calls.
    poisons_allocations: bool = False
    # Modules that the worker inherits, if they can be imported before it is forked.
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Load(Request[None]):
    """Import the problem, and the solution if this worker runs one."""

    activity, pausable = "being imported", True
    problem: Problem | None
    solution: Solution | None
    constants: Mapping[str, Any]
    seed: int


@dataclass(frozen=True)
class LoadLibraries(Request[None]):
    pausable = True


@dataclass(frozen=True)
class Weight:
    """A parameter or buffer. Its number is its place in the model's list, which is the same every time."""

    # None if its layer was made and then dropped.
    name: str | None
    layer: str
    attribute: str
    is_parameter: bool
    shape: tuple[int, ...]
    is_float: bool
    itemsize: int
    # The value of its elements, if they are all equal.
    constant: float | None
    digest: str


@dataclass(frozen=True)
class WeightChanges:
    """Changes to make to weights while a model is being constructed. The keys are weights' numbers."""

    # The constant that the weight starts at, and the seed of the noise to add to it.
    noise: Mapping[int, tuple[float, int]] = field(default_factory=dict)
    # Which of the tensors that come with the request it must hold.
    loads: Mapping[int, int] = field(default_factory=dict)
    # Whether to load each one as soon as it is made, rather than after the constructor.
    load_early: bool = False
    # The names under which to pass those tensors to the model's own `load_state_dict` instead.
    state_dict: tuple[str, ...] = ()


@dataclass(frozen=True)
class Construct(Request[list[Weight]]):
    """Construct a model under the name `instance`, replacing any of that name."""

    activity, pausable = "being constructed", True
    instance: str
    constants: Mapping[str, Any]
    seed: int
    changes: WeightChanges = field(default_factory=WeightChanges)
    tensors: tuple[Placement, ...] = ()
    compiled: bool = False
    # A reference's worker may keep fresh models of up to this many bytes in all, for later requests.
    kept_bytes: int = 0
    # Whether to draw large weights on the device. They get other values there than on the host.
    large_on_device: bool = False
    # As in a `Workload`.
    sizes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Discard(Request[None]):
    instance: str


@dataclass(frozen=True)
class HasOwnLoader(Request[bool]):
    """Reply whether the model has a say in how `load_state_dict` loads it."""

    instance: str


@dataclass(frozen=True)
class GetDeviceDraws(Request[list[int]]):
    """Reply with the size of each random draw that `large_on_device` moved to the device, in their order."""

    instance: str


@dataclass(frozen=True)
class TriggerBuild(Request[None]):
    """Call the model on meta tensors, to reach a build in `forward`."""

    instance: str
    constants: Mapping[str, Any]
    training: bool


@dataclass(frozen=True)
class StartDryRun(Request[None]):
    """From now on, pretend to have such a GPU, and compile each Triton kernel in place of launching it."""

    capability: str


@dataclass(frozen=True)
class CountKernels(Request[int]):
    """Reply with the number of kernels that the dry run has compiled."""


@dataclass(frozen=True)
class ReadsTf32Switch(Request[bool]):
    """Reply whether the code that has run may choose what to do by cuDNN's TF32 switch."""


# Calling.


@dataclass(frozen=True)
class FlushCaches(Request[None]):
    """Evict the host's caches, ahead of a timed call that runs on the host."""


class ModelCall(Request[Reply]):
    """A request that calls the model, and so has the time limit of a call."""


@dataclass(frozen=True)
class Run(ModelCall[list[CallReport]]):
    """Make the calls in order. Their outputs follow one another in the `outputs` buffer."""

    calls: tuple[PlacedCall, ...]
    watches_state: bool = False


@dataclass(frozen=True)
class RunCopy(ModelCall[CallReport]):
    """Call a copy of the model's last checkpoint, and copy its outputs to the `copy` buffer."""

    call: PlacedCall
    options: CopyOptions


@dataclass(frozen=True)
class CopyOutputs(Request[list[Outputs]]):
    """Copy the last request's outputs again, now that their buffer is large enough."""

    buffer: str


@dataclass(frozen=True)
class Repeat(ModelCall[None]):
    """Call the model for `seconds`, and then until it has had `min_calls`, or those add up to `max_ms`."""

    call: PlacedCall
    seconds: float
    min_calls: int
    max_ms: float


@dataclass(frozen=True)
class OutputStatus:
    # Whether the outputs have changed since their call returned.
    changed: bool
    # Whether the model still holds their memory.
    retained: bool


@dataclass(frozen=True)
class InspectOutputs(Request[OutputStatus]):
    """Give any thread up to `seconds` to finish, then look at the last request's outputs and drop them."""

    goes_by_clock = True
    seconds: float


@dataclass(frozen=True)
class Settle(Request[str | None]):
    """Wait for the device, and reply with the error of a launch that nothing has checked."""


@dataclass(frozen=True)
class Checkpoint(Request[None]):
    instance: str


@dataclass(frozen=True)
class RollBack(Request[None]):
    instance: str


# Memory.


@dataclass(frozen=True)
class AttachBuffer(Request[None]):
    """Map the buffer whose descriptor comes with the request."""

    name: str
    size: int


@dataclass(frozen=True)
class GetReservedBytes(Request[int]):
    pass


@dataclass(frozen=True)
class ReleaseMemory(Request[None]):
    """Drop the last outputs and the named buffers, and give cached memory back to the device."""

    buffers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reset(Request[None]):
    """Drop every model and module, before another evaluation."""

    # Whether the next may have the same seeds, and so use the fresh models that were kept.
    keeps_fresh_models: bool = False


@dataclass(frozen=True)
class Footprint:
    """The bytes of a reference's inputs, of its weights, and of the largest tensor that a call makes."""

    inputs: int
    weights: int
    largest: int


@dataclass(frozen=True)
class PrepareFootprints(Request[None]):
    pass


@dataclass(frozen=True)
class MeasureFootprint(Request[Footprint]):
    problem: Problem
    constants: Mapping[str, Any]


@dataclass(frozen=True)
class Cost:
    """About how many operations a call of the reference takes, and the shapes of its outputs by path."""

    operations: int
    shapes: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class MeasureCost(Request[Cost]):
    problem: Problem
    constants: Mapping[str, Any]


@dataclass(frozen=True)
class SampleBlocks(Request[dict[str, tuple[int, ...]]]):
    """Emulate a few blocks of each launch, on tensors without values. Reply with the outputs' shapes."""

    constants: Mapping[str, Any]
    training: bool
    config: int | None = None


# Observing.


@dataclass(frozen=True)
class MeasureClockOverhead(Request[float]):
    pass


@dataclass(frozen=True)
class StartProfiler(Request[None]):
    pass


@dataclass(frozen=True)
class PackJitCache(Request[str | None]):
    """Return an archive of what compilers have cached in the worker's folder, if any of that is new."""

    pausable = True


@dataclass(frozen=True)
class ClearJitCache(Request[None]):
    """Delete what compilers have cached, before the worker runs another solution."""


@dataclass(frozen=True)
class UnpackJitCache(Request[None]):
    activity, pausable = "starting", True
    archive: str = field(repr=False)


@dataclass(frozen=True)
class TraceCall(ModelCall[Trace]):
    """Profile a call. A profiler slows every later launch in its process, so this comes after timing."""

    call: PlacedCall


@dataclass(frozen=True)
class MeasureLaunches(ModelCall[list[LaunchSize]]):
    """Profile a call, for the sizes of its kernels' launches."""

    call: PlacedCall


@dataclass(frozen=True)
class Dependence:
    # Whether the answer comes from memory that something other than torch's operators wrote.
    on_own_code: bool
    # If it doesn't: whether any such memory was written, and a hash of the numbers given to the operators.
    wrote_memory: bool = False
    arguments: int = 0


@dataclass(frozen=True)
class TrackDependence(ModelCall[Dependence]):
    call: PlacedCall
    # Whether to add 1 to new tensors of constant floats, so that writing zeros over zeros shows.
    shifts_constants: bool = False


@dataclass(frozen=True)
class CheckOperators(ModelCall[dict[str, str | None]]):
    """Reply with what `opcheck` finds wrong with each registered operator that the call uses, by name."""

    call: PlacedCall


@dataclass(frozen=True)
class ToolReport:
    log: str
    finished: bool
    output: str


@dataclass(frozen=True)
class RunUnderTool(Request[ToolReport]):
    """Run each workload once in each mode, in a process that `program` starts."""

    program: str
    problem: Problem
    solution: Solution
    target: Target
    precision: Precision
    workloads: Sequence[Workload]
    # For each call, whether it is in train mode.
    modes: Sequence[bool] = (True, False)


@dataclass(frozen=True)
class Sanitize(RunUnderTool):
    tool: str = "memcheck"
    watches_libraries: bool = False
    # The solution's own kernels, which are watched even if they are named like a library's.
    own_kernels: Sequence[str] = ()


@dataclass(frozen=True)
class ReadCounters(RunUnderTool):
    flags: Sequence[str] = ()
