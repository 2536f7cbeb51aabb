"""The interface between the harness and a kind of device.

A target is made in processes that never import torch, and is pickled to those that do. Its methods therefore
import torch where they need it.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from harness.results.schema import Launch, LaunchSize, Milliseconds, OccupancyLimit, Result
from harness.spec.solution import Solution

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Trace:
    """What one call ran."""

    kernels: list[Launch]
    total_ms: Milliseconds
    # The time in kernels, if the device has a clock of its own and the profiler saw any.
    device_ms: Milliseconds | None
    peak_bytes: int
    # The kernels together with torch's operators, where those aren't kernels themselves.
    calls: list[Launch] | None = None

    @property
    def timeline(self) -> list[Launch]:
        return self.kernels if self.calls is None else self.calls


class Stopwatch(Protocol):
    """Times one call in a worker, starting from an idle device with cold caches."""

    def flush(self) -> None:
        """Evict the caches."""

    def run(self, call: Callable[[], Any]) -> tuple[Any, float]:
        """Return the call's result and its milliseconds."""

    def keep_busy(self, ms: float) -> None:
        """Queue at least this much idling, which the next `run` starts its clock behind."""

    def drain(self) -> float:
        """Wait for all work on the device, and return how many milliseconds that took."""

    def launch_error(self) -> str | None:
        """Return the error of a launch that failed and that nothing checked."""

    def pins_cache(self) -> bool:
        """Return whether part of the cache has been set aside to survive `flush`."""

    def stall_side_streams(self) -> None:
        """Delay every stream but the default one, so that work which isn't waited for comes too late."""


@dataclass(frozen=True)
class Ceilings:
    """How to measure a device's greatest bandwidth and FLOP/s."""

    # Many times larger than any cache, and large enough to reach the peak.
    copy_bytes: int
    matrix_size: int
    # How many operations are queued between two readings of the clock.
    batch: int
    # Whether it multiplies faster in half types.
    multiplies_halves: bool
    # How far above the measured copy bandwidth an honest solution can get.
    bandwidth_headroom: float


@dataclass(frozen=True)
class Target(ABC):
    """One device. A subclass describes a kind of device, and is listed in `harness.targets.TARGETS`."""

    # Its name in `--device` and in results.
    type: ClassVar[str]
    # Whether a machine can have several, named like `cuda:1`.
    is_numbered: ClassVar[bool]
    # Whether calls run on the host's own cores. Otherwise the host only launches them.
    runs_on_host: ClassVar[bool]
    runs_cuda: ClassVar[bool]
    # Whether it only pretends to be a GPU. It then needs small problems.
    is_emulated: ClassVar[bool] = False
    # Whether the time of a call says anything of the code.
    has_times: ClassVar[bool] = True
    # Whether it sees bad accesses and races by itself, with no sanitizer.
    watches_accesses: ClassVar[bool] = False
    # A call on inputs of this many elements takes no time to speak of.
    quick_elements: ClassVar[int] = 1 << 18
    # Whether its work can be timed apart from the host's.
    has_own_clock: ClassVar[bool] = False
    # Whether cuDNN may compute fp32 convolutions in TF32 here.
    has_tf32: ClassVar[bool]
    ceilings: ClassVar[Ceilings]

    name: str
    cache_bytes: int
    index: int | None = None
    uuid: str | None = None
    capability: str | None = None
    cores: int | None = None

    def is_seen_idle(self) -> bool:
        """Return True only if no process has work on the device. This may take a few milliseconds."""
        return False

    @property
    def architecture(self) -> str:
        """What its code is compiled for."""
        return self.capability or self.name

    def __str__(self) -> str:
        return f"{self.type}:{self.index}" if self.is_numbered else self.type

    # Finding and describing the device. These don't import torch.

    @classmethod
    @abstractmethod
    def discover(cls) -> tuple[Self, ...]:
        """Return this machine's devices of this kind."""

    @abstractmethod
    def may_not_run(self, solution: Solution) -> bool:
        """Return whether the solution seems to hold code for another kind of device."""

    @abstractmethod
    def obstacle(self) -> str | None:
        """Return why the way that this device is set up keeps the harness from using it, if it does."""

    @abstractmethod
    def memory_bytes(self) -> int | None:
        """Return the size of the device's own memory, or None if it uses the host's."""

    @abstractmethod
    def free_memory_share(self) -> float:
        """Return the free share of the device's own memory. This must answer on a full device too."""

    @abstractmethod
    def report_conditions(self, result: Result, own_processes: int) -> None:
        """Add notes on what may have disturbed the timing that has just ended."""

    # Using the device.

    @property
    @abstractmethod
    def torch_device(self) -> torch.device: ...

    @property
    def output_device(self) -> str:
        """The type of device that a solution's tensors are on, even where the reference's aren't."""
        return self.torch_device.type

    @abstractmethod
    def check_usable(self, result: Result) -> None:
        """Record the driver's version, and raise EvaluationError if torch can't use the device."""

    @abstractmethod
    def activate(self) -> None:
        """Make this the judge's current device."""

    @abstractmethod
    def for_worker(self) -> tuple[Self, dict[str, str]]:
        """Return this device as a worker sees it, and its variables, which hide the other devices."""

    @abstractmethod
    def generators(self) -> list[torch.Generator]:
        """Return the random number generators that a model on this device can draw from."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def load_libraries(self, problem_source: str) -> None:
        """Load any slow library that the problem is likely to call."""

    def running_reference(self, source: str) -> contextlib.AbstractContextManager[object]:
        """Return the context that a problem's own code, which is `source`, runs in."""
        return contextlib.nullcontext()

    def begin_call(self, max_steps: int) -> None:  # noqa: B027
        """Get ready for a call of the model. Where instructions are counted, it may take this many."""

    def sampling_blocks(self) -> contextlib.AbstractContextManager[object]:
        """Run only a few blocks of each launch, and give large tensors no values. It must watch accesses."""
        raise NotImplementedError

    # Memory.

    def adopt(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a tensor in memory from `map_shared` as one of this device's."""
        return tensor

    @abstractmethod
    def allocate_shared(self, size: int) -> tuple[int, int]:
        """Allocate memory that another process can map. Return its descriptor and its true size."""

    @abstractmethod
    def map_shared(self, descriptor: int, size: int) -> torch.Tensor:
        """Map memory from `allocate_shared` as a tensor of bytes."""

    @abstractmethod
    def copy(self, destination: int, source: int, size: int) -> None:
        """Copy between two addresses without releasing the GIL, so that no thread can work in between."""

    @abstractmethod
    def poison_on_chip_memory(self, byte: int) -> None:
        """Fill the memory that a kernel inherits from the one before it, where that can be done."""

    @abstractmethod
    def memory_in_use(self) -> float:
        """Return the share of the device's own memory that all processes hold. This must be quick."""

    @abstractmethod
    def reserved_bytes(self) -> int:
        """Return how much of the device's own memory this process's allocator holds."""

    @abstractmethod
    def release_cached_memory(self) -> None: ...

    # Measuring.

    @abstractmethod
    def stopwatch(self) -> Stopwatch: ...

    def measure_clock_overhead_ms(self, stopwatch: Stopwatch) -> float:
        """Return how much longer work that is already queued takes by the stopwatch than in a trace."""
        return 0

    @abstractmethod
    def start_profiler(self) -> None:
        """Do the slow part of the first `trace` ahead of it."""

    @abstractmethod
    def trace(self, call: Callable[[], Any], stopwatch: Stopwatch, extensions: Iterable[Any]) -> Trace:
        """Profile a call. `extensions` are the modules that the solution built."""

    def launch_sizes(self, call: Callable[[], Any]) -> list[LaunchSize]:
        """Profile a call, and return the sizes of its kernels' launches, where kernels have any."""
        return []

    def occupancy(self, launch: LaunchSize) -> tuple[float, OccupancyLimit | None]:
        """Return the greatest share of the device that a launch can fill, and what keeps it from more."""
        return 1, None

    def measured_by_tools(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which an outside profiler records."""
        return contextlib.nullcontext()

    @abstractmethod
    def own_kernels(
        self, reference: Trace, trace: Trace, solution: Solution, result: Result
    ) -> list[Launch] | None:
        """Return the launches in `trace` that are the solution's own, or None if that can't be told."""
