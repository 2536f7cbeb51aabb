"""The emulated GPU. It runs each launch at once, whatever its stream, and collects what it observes."""

import contextlib
import ctypes
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from harness.emulator import faults, native
from harness.emulator.compiler import KernelCompiler
from harness.emulator.kernels import Kernel
from harness.emulator.memory import DeviceMemory, on_host
from harness.emulator.native import FaultKind
from harness.emulator.protocol import EmulatorTools, Observation
from harness.emulator.ptx import UnsupportedError
from harness.emulator.translate import Translation
from harness.results.codes import Code

SUCCESS, INVALID_VALUE, INVALID_CONFIGURATION, ILLEGAL_ADDRESS = 0, 1, 9, 700
# As floats these are NaN, huge and hugely negative. A maximum ignores the first and the last.
_POISON_BYTES = (0xFF, 0x7E, 0xFE)
# Nothing is observed after a fault, so the hazards come first, and a cause before its effects.
_REPORTING_ORDER = ("hazard", "fault", "symptom", "lack", "too_long")
# A workspace may be sized for the true shape, and only its start used here.
_MAX_POISONED = 256 << 20
_SAMPLED_STEPS = 10_000_000
_MAX_PARAMETER_BYTES = 32 << 10


class Device:
    # The steps that checking an access counts as. The judge's limits go by instructions alone.
    ACCESS_STEPS = 0

    def __init__(self, tools: EmulatorTools) -> None:
        self.compiler, self.library = (
            KernelCompiler(tools),
            ctypes.PyDLL(str(tools.library), ctypes.RTLD_GLOBAL),
        )
        self.library.kh_set_capability(int(tools.capability.replace(".", "")))
        self.memory = DeviceMemory()
        # Whether tensors hold no real values, and only a few blocks of each launch run.
        self.is_sampling = False
        # The names of the kernels of the current call, in order.
        self.launches: list[str] = []
        self.kernel_seconds = 0.0
        self._parameters = self.memory.allocate(_MAX_PARAMETER_BYTES)
        self._calls, self._steps_left = 0, 1 << 32
        self.on_stop: Callable[[], None] = lambda: None
        self.forget()

    def forget(self) -> None:
        self._observed: set[object] = set()
        self._new: list[Observation] = []
        self.has_stopped = False

    def begin_call(self, max_steps: int) -> None:
        """Every other call runs its threads in reverse, so that either side of a race gets to be first."""
        self._calls += 1
        self._steps_left, self.launches = max_steps or self._steps_left, []
        # A probe that goes on after a hazard must be told of it again.
        self._observed -= {("hazard", Code.LAUNCH_FAILED), ("hazard", Code.UNJOINED_WORK)}

    def allocate_unset(self, size: int) -> int:
        """Allocate as cudaMalloc does. On a GPU, that memory holds whatever was there before."""
        address = self.memory.allocate(size)
        ctypes.memset(on_host(address), _POISON_BYTES[0], 0 if self.is_sampling else min(size, _MAX_POISONED))
        return address

    def observe(self, observation: Observation) -> None:
        key = observation.kind, observation.code or observation.message
        if key not in self._observed and not self.has_stopped:
            self._observed.add(key)
            self._new.append(observation)
        self.has_stopped |= observation.kind not in ("hazard", "launched", "imported", "spoilt")
        if self.has_stopped:
            self.on_stop()

    def take_observations(self) -> list[Observation]:
        taken, self._new = self._new, []
        return taken

    @contextlib.contextmanager
    def reporting_lacks(self) -> Iterator[None]:
        """An exception can't cross the C code that called, and must never count against the solution."""
        try:
            yield
        except UnsupportedError as error:
            self.observe(Observation("lack", str(error)))
        except Exception as error:
            self.observe(Observation("lack", f"something that made it raise {error!r:.300}"))

    def launch(
        self,
        kernel: Kernel,
        grid: Sequence[int],
        block: Sequence[int],
        dynamic_bytes: int,
        arguments: Sequence[int],
    ) -> int:
        """`arguments` are the addresses of the parameters' values. Return the runtime's error code."""
        translation = kernel.translation
        if refusal := kernel.refusal(grid, block, dynamic_bytes):
            message = f"A GPU refuses to launch the kernel at {{0}}: {refusal}."
            self.observe(
                Observation(
                    "fault" if self.is_sampling else "hazard", message, Code.LAUNCH_FAILED, (kernel.place,)
                )
            )
            return INVALID_CONFIGURATION
        if self.has_stopped:
            return ILLEGAL_ADDRESS
        self.launches.append(kernel.name)
        self.observe(Observation("launched", kernel.name))
        if self.is_sampling and translation.has_atomics:
            self.observe(Observation("spoilt", ""))
        for (offset, size), value in zip(translation.parameters, arguments, strict=False):
            ctypes.memmove(on_host(self._parameters) + offset, value, size)
        # This allocates its variables.
        entry = kernel.entry(
            self.compiler.load(translation, 0 if self.is_sampling else math.prod((*grid, *block)))
        )
        ranges = self.memory.ranges()
        table = (ctypes.c_uint64 * (2 * len(ranges)))(*itertools.chain.from_iterable(ranges))
        launch = native.Launch(
            kernel=entry,
            parameters=on_host(self._parameters),
            ranges=ctypes.addressof(table),
            steps_left=_SAMPLED_STEPS if self.is_sampling else self._steps_left,
            range_count=len(ranges),
            grid=tuple(grid),
            block=tuple(block),
            shared_bytes=translation.dynamic_start + dynamic_bytes
            if dynamic_bytes
            else translation.static_bytes,
            dynamic_bytes=dynamic_bytes,
            local_bytes=translation.local_bytes,
            waits=translation.waits,
            listens=translation.listens,
            polls=translation.polls,
            cores=self._cores_for(translation, math.prod(grid), math.prod(block)),
            smallest_write=translation.smallest_write,
            access_steps=self.ACCESS_STEPS,
            is_reversed=self._calls % 2 == 0,
            is_sampled=self.is_sampling,
            poison=0 if self.is_sampling else _POISON_BYTES[self._calls % len(_POISON_BYTES) - 1],
        )
        started = time.perf_counter()
        self.library.kh_launch(ctypes.byref(launch))
        self.kernel_seconds += time.perf_counter() - started
        self._steps_left = self._steps_left if self.is_sampling else launch.steps_left
        found = {
            kind: faults.describe(kind, launch, translation, ranges)
            for kind in FaultKind
            if launch.faults[kind].found
        }
        # An overrun races with its neighbours before it leaves its tensor, so it is reported alone.
        overruns = {kind: each for kind, each in found.items() if kind.is_bad_access and each.kind == "fault"}
        self._report(kernel, overruns if overruns or self.is_sampling else found)
        return ILLEGAL_ADDRESS if self.has_stopped else SUCCESS

    def _cores_for(self, translation: Translation, blocks: int, threads: int) -> int:
        """On one core, even a kernel that races gives the same answer each time."""
        return 1

    def _report(self, kernel: Kernel, found: Mapping[FaultKind, Observation]) -> None:
        for each in sorted(found.values(), key=lambda each: _REPORTING_ORDER.index(each.kind)):
            self.observe(each)
