"""How a model is to be called, and what the worker says of that call. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.results.schema import Milliseconds


def input_path(position: int) -> str:
    return f"input {position}"


@dataclass(frozen=True)
class Placement:
    """Where a tensor lies in a buffer. `offset` and `end` are in bytes."""

    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    end: int


@dataclass(frozen=True)
class TensorAt:
    """Stands for one of a call's tensors, inside its arguments."""

    position: int


@dataclass(frozen=True)
class Output:
    """One output, gradient or piece of state, described without its tensor's data."""

    # Such as `output[0]` or `gradient of input 1`.
    path: str
    # For a tensor.
    placement: Placement | None = None
    device: str | None = None
    # For a number, a string or None.
    value: bool | int | float | str | None = None
    # For anything else, the name of its type.
    other_type: str | None = None
    tensor_subclass: str | None = None


@dataclass(frozen=True)
class Outputs:
    items: list[Output]
    # Where the last of them ends in the buffer.
    size: int
    # False if the judge's buffer was too small, so that no data was copied.
    copied: bool


@dataclass(frozen=True)
class Timed:
    # Untimed calls on the last call's values. They are made only before a call whose new values are staged.
    rehearsals: int = 0
    # How long the device is kept busy before the clock starts, so that the host gets ahead of it.
    head_start_ms: float = 0


@dataclass(frozen=True)
class Traps:
    """Conditions that bring a hidden fault out, and change no right answer."""

    # The byte to fill new tensors with. With one, they also get guard zones.
    poison: int | None = None
    stalled_streams: bool = False
    # The number of the configuration that Triton's autotuners must use.
    config: int | None = None
    # Whether Triton must decline a block so large that compiling it would take a minute.
    limits_blocks: bool = False


@dataclass(frozen=True)
class Tiling:
    """Has the worker repeat the inputs, and report only the end of each output."""

    # By an input's number, the dimension to repeat it along.
    dims: Mapping[int, int]
    repeats: int
    # By path, how much of an output to report.
    shapes: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Arrangement:
    """How a probe's call is unusual, beyond its inputs."""

    # One of `arrangements.CHANGES`, for the gradient that the backward pass is given.
    gradient_layout: str | None = None
    stream: Literal["side", "graph"] | None = None
    tiling: Tiling | None = None
    # Whether to run only a few blocks of each launch, and report no output.
    is_sampled: bool = False

    @property
    def is_ordinary(self) -> bool:
        """Whether the call's allocations can be watched, and a backward pass can follow."""
        return not (self.stream or self.tiling or self.is_sampled)


@dataclass(frozen=True)
class Reported:
    """How the answer differs from what the model returns."""

    # The weights to report after the call, and those to report the gradients of, by the path to use.
    state: Mapping[str, str] = field(default_factory=dict)
    gradients: Mapping[str, str] = field(default_factory=dict)
    # The positions of the inputs to report after the call, because the reference writes them.
    written_inputs: tuple[int, ...] = ()
    # The paths of the outputs to report as None.
    ignored_outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    instance: str
    training: bool
    # This seeds the model's own randomness. It has nothing to do with the inputs' seed.
    seed: int = 0
    # If the call is timed too, only its backward pass is.
    backward: bool = False
    without_tf32: bool = False
    # For reading the state alone, or measuring the worker's own overhead.
    skips_forward: bool = False
    # About how many instructions the emulator may run.
    max_steps: int = 0
    timed: Timed | None = None
    traps: Traps = Traps()
    arrangement: Arrangement = Arrangement()
    reported: Reported = field(default_factory=Reported)

    @property
    def rehearsals(self) -> int:
        return self.timed.rehearsals if self.timed else 0

    def reporting(self, **changes: Any) -> "Call":
        """`changes` set any field of `Reported`."""
        return replace(self, reported=replace(self.reported, **changes))

    def for_reference(self) -> "Call":
        """Return the call without what only puts a solution to the test."""
        return replace(self, traps=Traps(), arrangement=Arrangement(self.arrangement.gradient_layout))

    def poisoned(self, byte: int | None) -> "Call":
        return replace(self, traps=replace(self.traps, poison=byte))


@dataclass(frozen=True)
class PlacedCall:
    """A call whose tensors lie in the `inputs` buffer."""

    call: Call
    # With a `TensorAt` in place of each tensor.
    arguments: Any
    placements: tuple[Placement, ...]
    # If set, they are copied there just before the call, from this many bytes further into `staging`.
    staged_at: int | None = None


# Prefer the first of equal scores, the last of them, or the best score that would have been left out.
TieRule = Literal["first", "last", "runner_up"]


@dataclass(frozen=True)
class Ties:
    """Asks the reference to break ties by a rule, or else as the solution's outputs do.

    Those outputs follow the inputs among the call's tensors.
    """

    input_count: int
    # Computed scores this close, relative to their size, count as tied.
    tolerance: float
    rule: TieRule | None = None


@dataclass(frozen=True)
class CopyOptions:
    """How a throwaway copy of the reference differs from the reference."""

    float64: bool = False
    # The relative size and the seed of a small change to every input value. Seed 0 moves all of them alike.
    jitter: tuple[float, int] | None = None
    # The seed of the noise to add to a weight, by the weight's name.
    noise: Mapping[str, int] = field(default_factory=dict)
    records_work: bool = False
    # Whether each long sum gets the error that adding its terms one by one in fp32 would give it.
    rounds_long_sums: bool = False
    ties: Ties | None = None
    # Whether to report if it asks for a tensor on the host.
    watches_host: bool = False


@dataclass(frozen=True)
class Work:
    """What the operators of one call of the reference do."""

    flops: int | None = None
    uses_cudnn: bool = False
    # The types that it rounds results to, such as `torch.bfloat16`.
    dtypes: tuple[str, ...] = ()
    # Whether it sorts, or looks for the position of an extreme.
    ranks_values: bool = False
    has_unsorted_topk: bool = False
    # Whether it looks for the position of an input's own extreme, which is the first of equal ones.
    finds_extreme_of_input: bool = False
    # Whether it makes a tensor without filling it, as `torch.empty` does.
    leaves_memory_unwritten: bool = False
    # Whether it adds up so many terms that their order can matter.
    has_long_sum: bool = False
    # The bytes of its inputs and parameters that it doesn't touch, as a gather leaves most of its table.
    untouched_bytes: int = 0


@dataclass(frozen=True)
class Tuning:
    """What Triton's autotuners did in one call."""

    # The most configurations that any had to choose from, and those that they were made to use, in words.
    config_count: Annotated[int, Field(ge=0, le=1 << 16)] = 0
    used: str = ""


@dataclass(frozen=True)
class CallReport:
    outputs: Outputs
    ms: Milliseconds = 0
    # How long the device went on working after the call.
    leftover_ms: Milliseconds = 0
    launch_error: str | None = None
    pins_cache: bool = False
    # Each write into a guard zone, in words.
    overruns: list[str] = field(default_factory=list)
    # The forward call before a timed backward pass.
    forward_ms: Milliseconds = 0
    # Whether a watched call is known to have left the model as it was.
    left_unchanged: bool = False
    # How much of the device's memory the worker's allocator holds after an untimed call.
    reserved_bytes: int = 0
    tuning: Tuning = Tuning()
    # Only a call of a copy reports these.
    drew_random: bool = False
    asked_for_host: bool = False
    work: Work = Work()
