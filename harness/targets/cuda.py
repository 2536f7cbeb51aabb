"""An NVIDIA GPU as a target."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import os
import re
import statistics
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import pynvml

from harness.results.codes import Code
from harness.results.schema import EvaluationError, Launch, LaunchSize, OccupancyLimit, Result
from harness.spec.languages import own_kernel_names
from harness.spec.solution import Solution
from harness.targets import cuda_driver as driver
from harness.targets.base import Ceilings, Stopwatch, Target, Trace
from harness.targets.cuda_stopwatch import CudaStopwatch
from harness.targets.occupancy import Multiprocessors, occupancy
from harness.targets.profiler import events_of, launch_of, launch_sizes_in

if TYPE_CHECKING:
    import torch

_L2_CACHE_SIZE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 38, 75, 76
_COMPUTE_MODE, _VIRTUAL_MEMORY, _SHAREABLE_DESCRIPTORS, _MPS_ENABLED = 20, 102, 103, 133
# In the order of the fields of `Multiprocessors`.
_MULTIPROCESSOR_ATTRIBUTES = 16, 39, 106, 82, 81, 111
_PROHIBITED, _EXCLUSIVE_PROCESS = 2, 3
_COPY_QUEUES = "CUDA_DEVICE_MAX_COPY_CONNECTIONS"
_THROTTLE_CAUSES = {
    0x4: "its power cap",
    0x8: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "a power brake",
}
# A kernel's time hardly varies, so a few traced calls are enough, and one if they are long.
_TRACED_CALLS, _LONG_CALL_MS = 3, 100
# The clock's overhead is measured on this many short kernels, each queued behind a longer one.
_PROBES, _PROBE_MS, _PROBE_HEAD_START_MS = 31, 0.002, 0.2
# A launch and its wait take up to 0.3 ms on an idle GPU, and 2 ms beside another context's work. The gaps let
# that context have its turn.
_IDLE_LAUNCHES, _IDLE_LAUNCH_SECONDS, _IDLE_GAP_SECONDS = 4, 0.0007, 0.0002
# The driver and a display take less than the rest.
_IDLE_FREE_SHARE = 0.9


class CudaTarget(Target):
    type = "cuda"
    is_numbered = runs_cuda = has_tf32 = has_own_clock = True
    runs_on_host = False
    # Reading alone is somewhat faster than the copy that the bandwidth is measured with.
    ceilings = Ceilings(1 << 30, matrix_size=4096, batch=8, multiplies_halves=True, bandwidth_headroom=1.3)

    @classmethod
    @functools.cache
    def discover(cls) -> tuple[Self, ...]:
        try:
            driver.call("cuInit", 0)
            return tuple(cls._at(index) for index in range(driver.query(ctypes.c_int, "cuDeviceGetCount")))
        # Under `emulate`, the driver's name is taken by a library that has none of its functions.
        except (OSError, AttributeError, driver.DriverError):
            return ()

    @classmethod
    def _at(cls, index: int) -> Self:
        name = ctypes.create_string_buffer(256)
        driver.call("cuDeviceGetName", name, len(name), index)
        # For a MIG slice, the second function gives the slice's own id, and the first its whole GPU's.
        whole, own = (ctypes.create_string_buffer(16) for _ in range(2))
        driver.call("cuDeviceGetUuid", whole, index)
        driver.call("cuDeviceGetUuid_v2", own, index)
        kind = "MIG" if whole.raw != own.raw or b" MIG " in name.value else "GPU"
        cache, major, minor = (
            driver.attribute(each, index) for each in (_L2_CACHE_SIZE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        return cls(
            name.value.decode(), cache, index, f"{kind}-{uuid.UUID(bytes=own.raw)}", f"{major}.{minor}"
        )

    def obstacle(self) -> str | None:
        mode = driver.attribute(_COMPUTE_MODE, self.index)
        if mode == _PROHIBITED:
            return (
                f"The {self.name}'s compute mode prohibits running kernels. Have it set to the default mode."
            )
        if mode == _EXCLUSIVE_PROCESS and not self._is_under_mps():
            return (
                f"The {self.name} is in exclusive-process mode, and a verdict takes three processes. Have it"
                " set to the default compute mode, or run under NVIDIA's MPS."
            )
        if not all(driver.attribute(each, self.index) for each in (_VIRTUAL_MEMORY, _SHAREABLE_DESCRIPTORS)):
            return self._cannot_share
        return None

    def _is_under_mps(self) -> bool:
        # Drivers before CUDA 12.3 don't know this attribute.
        with contextlib.suppress(driver.DriverError):
            return bool(driver.attribute(_MPS_ENABLED, self.index))
        return False

    @property
    def _cannot_share(self) -> str:
        return (
            f"The {self.name} can't share memory between processes, as the harness needs it to. On a vGPU,"
            " have unified memory enabled for the virtual machine, or pass the whole GPU through."
        )

    def may_not_run(self, solution: Solution) -> bool:
        return False

    def memory_bytes(self) -> int:
        return int(driver.query(ctypes.c_size_t, "cuDeviceTotalMem_v2", self.index))

    def _nvml_handle(self) -> object:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByUUID(self.uuid)

    def is_in_use(self) -> bool:
        """In a container, NVML may list no process and still show that memory is taken."""
        is_active = ctypes.c_int()
        driver.call(
            "cuDevicePrimaryCtxGetState", self.index, ctypes.byref(ctypes.c_uint()), ctypes.byref(is_active)
        )
        with contextlib.suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetComputeRunningProcesses(self._nvml_handle()):
                return True
        return bool(is_active) or self.free_memory_share() < _IDLE_FREE_SHARE

    def free_memory_share(self) -> float:
        with contextlib.suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(self._nvml_handle())
            return float(memory.free / memory.total)
        return 1.0

    def report_conditions(self, result: Result, own_processes: int) -> None:
        with contextlib.suppress(pynvml.NVMLError):
            handle = self._nvml_handle()
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
            if causes := sorted({cause for bit, cause in _THROTTLE_CAUSES.items() if reasons & bit}):
                clock = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
                message = (
                    f"The GPU was held to {clock} MHz by {' and '.join(causes)}. This affected both sides."
                )
                result.report(Code.THROTTLED, message)
            # Processes are counted rather than identified, because in a container the ids are the host's.
            if (others := len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) - own_processes) > 0:
                message = (
                    f"{others} other processes had the GPU open. If they ran kernels, both sides' times are"
                    " too long."
                )
                result.report(Code.GPU_SHARED, message)

    @property
    def torch_device(self) -> torch.device:
        import torch

        return torch.device(str(self))

    def check_usable(self, result: Result) -> None:
        import torch

        result.versions["driver"] = None
        if obstacle := self.obstacle():
            raise EvaluationError("not_run", Code.NO_GPU, obstacle)
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            result.versions["driver"] = str(pynvml.nvmlSystemGetDriverVersion())
        if not torch.cuda.is_available():
            message = (
                f"torch {torch.__version__} can't use the {self.name}. Run `doctor`, or pass --device cpu."
            )
            raise EvaluationError("not_run", Code.NO_GPU, message)

    def activate(self) -> None:
        import torch

        torch.cuda.init()
        torch.cuda.set_device(self.torch_device)

    def for_worker(self) -> tuple[Self, dict[str, str]]:
        # One queue for each copy engine makes a context a quarter cheaper. With fewer queues for kernels too,
        # streams would wait for each other, and a race between two could go unseen.
        variables = {_COPY_QUEUES: os.environ.get(_COPY_QUEUES, "1"), "CUDA_VISIBLE_DEVICES": self.uuid or ""}
        return dataclasses.replace(self, index=0), variables

    def generators(self) -> list[torch.Generator]:
        import torch

        return [torch.default_generator, torch.cuda.default_generators[self.index or 0]]

    def synchronize(self) -> None:
        import torch

        if torch.cuda.is_initialized():
            torch.cuda.synchronize(self.index)

    def is_seen_idle(self) -> bool:
        """Contexts take turns, so a kernel waits for a whole time slice if another has any work."""
        import torch

        if not torch.cuda.is_initialized() or self._is_under_mps():
            return False
        for _ in range(_IDLE_LAUNCHES):
            time.sleep(_IDLE_GAP_SECONDS)
            started = time.perf_counter()
            torch.cuda._sleep(1)
            self.synchronize()
            if time.perf_counter() - started > _IDLE_LAUNCH_SECONDS:
                return False
        return True

    def load_libraries(self, problem_source: str) -> None:
        """Load cuBLAS and cuDNN, which takes half a second, and the harness's own kernel."""
        import torch

        self.poison_on_chip_memory(0)
        with contextlib.suppress(RuntimeError), torch.no_grad():
            square = torch.zeros(2, 8, 8, 8, device=self.torch_device)
            if re.search(r"Linear|matmul|mm\(|@", problem_source):
                torch.matmul(square, square)
            if re.search(r"[cC]onv", problem_source):
                torch.conv2d(square, square[:, :, :3, :3].contiguous())

    def allocate_shared(self, size: int) -> tuple[int, int]:
        import torch

        try:
            return driver.allocate(size, self.index or 0)
        except driver.DriverError as error:
            if error.code == driver.NOT_SUPPORTED:
                raise EvaluationError("not_run", Code.NO_GPU, self._cannot_share) from None
            if error.code != driver.OUT_OF_MEMORY:
                raise
            raise torch.OutOfMemoryError(f"another {size / 1e9:.1f} GB doesn't fit on the GPU") from None

    def map_shared(self, descriptor: int, size: int) -> torch.Tensor:
        import torch

        address = driver.map_descriptor(descriptor, size, self.index or 0)
        layout = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        mapping = _Mapping(__cuda_array_interface__=layout)
        weakref.finalize(mapping, self._unmap, address, size).atexit = False
        return torch.as_tensor(mapping, device=self.torch_device)

    def _unmap(self, address: int, size: int) -> None:
        self.synchronize()
        driver.unmap(address, size)

    def copy(self, destination: int, source: int, size: int) -> None:
        addresses = ctypes.c_void_p(destination), ctypes.c_void_p(source)
        driver.call("cuMemcpyAsync", *addresses, ctypes.c_size_t(size), None)

    def poison_on_chip_memory(self, byte: int) -> None:
        # Some containers leave out the driver's PTX compiler.
        with contextlib.suppress(driver.DriverError):
            driver.fill_shared_memory(byte, self.index or 0)

    def memory_in_use(self) -> float:
        import torch

        free, total = torch.cuda.mem_get_info()
        return 1 - free / total

    def reserved_bytes(self) -> int:
        import torch

        # `memory_reserved` flattens every statistic first, which takes longer than a small call.
        return int(
            torch.cuda.memory_stats_as_nested_dict()
            .get("reserved_bytes", {})
            .get("all", {})
            .get("current", 0)
        )

    def release_cached_memory(self) -> None:
        import torch

        torch.cuda.empty_cache()

    def stopwatch(self) -> Stopwatch:
        return CudaStopwatch(self.cache_bytes)

    def measure_clock_overhead_ms(self, stopwatch: Stopwatch) -> float:
        kernel = functools.partial(stopwatch.keep_busy, _PROBE_MS)

        def median_ms(work: Callable[[], None]) -> float:
            times = []
            for _ in range(_PROBES):
                stopwatch.flush()
                stopwatch.keep_busy(_PROBE_HEAD_START_MS)
                times.append(stopwatch.run(work)[1])
            return statistics.median(times)

        # The profiler comes last, because it changes how kernels are launched.
        idle_ms, busy_ms = median_ms(lambda: None), median_ms(kernel)
        traced_ms = self.trace(kernel, stopwatch, ()).device_ms
        return idle_ms if traced_ms is None else max(idle_ms, busy_ms - traced_ms)

    def start_profiler(self) -> None:
        _launches_of(lambda: None)

    def trace(self, call: Callable[[], Any], stopwatch: Stopwatch, extensions: Iterable[Any]) -> Trace:
        import torch

        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        calls = []
        for _ in range(_TRACED_CALLS):
            stopwatch.flush()
            calls.append(_launches_of(call))
            if _total_ms(calls[-1]) > _LONG_CALL_MS:
                break
        kernels = sorted(calls, key=_total_ms)[len(calls) // 2]
        total_ms, peak_bytes = _total_ms(kernels), torch.cuda.max_memory_allocated() - held
        return Trace(kernels, total_ms, total_ms if kernels else None, peak_bytes)

    def launch_sizes(self, call: Callable[[], Any]) -> list[LaunchSize]:
        return launch_sizes_in(_profiled(call))

    def occupancy(self, launch: LaunchSize) -> tuple[float, OccupancyLimit | None]:
        limits = (driver.attribute(each, self.index) for each in _MULTIPROCESSOR_ATTRIBUTES)
        return occupancy(launch, Multiprocessors(*limits))

    @contextlib.contextmanager
    def measured_by_tools(self) -> Iterator[None]:
        driver.call("cuProfilerStart")
        yield
        self.synchronize()
        driver.call("cuProfilerStop")

    def own_kernels(
        self, reference: Trace, trace: Trace, solution: Solution, result: Result
    ) -> list[Launch] | None:
        if not reference.kernels and not trace.kernels:
            return None
        built = {base_name(kernel.name) for kernel in result.build.kernels}
        defined = own_kernel_names(solution.files.values())
        return [
            each for each in trace.kernels if base_name(each.name) in built or defined.fullmatch(each.name)
        ]


class _Mapping(SimpleNamespace):
    """Owns mapped memory. Unlike its base class, it can be weakly referenced."""


def _profiled(call: Callable[[], Any]) -> Any:
    from torch.autograd import profiler

    with profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True) as recorded:
        call()
    return recorded


def _launches_of(call: Callable[[], Any]) -> list[Launch]:
    """Return each kernel, copy and fill that the call launches."""
    from torch._C._autograd import DeviceType

    events = [event for event in events_of(_profiled(call)) if event.device_type() == DeviceType.CUDA]
    first = min((event.start_ns() for event in events), default=0)
    return [launch_of(event, first, event.device_resource_id()) for event in events]


def _total_ms(launches: list[Launch]) -> float:
    return sum(launch.ms for launch in launches)


def base_name(name: str) -> str:
    """Strip a kernel's return type, template arguments and parameters, which demanglers spell differently."""
    name = re.sub(r"\(anonymous namespace\)::|<unnamed>::|_GLOBAL__N_\w*::", "", name)
    return re.split(r"[<(]", name)[0].rpartition(" ")[2]
