"""One machine's builders, and the stations on its devices. Safe to call from any thread."""

import dataclasses
import math
import os
import threading
from collections.abc import Callable

from harness import device as devices
from harness.build.service import Progress
from harness.compiling import compile_solution
from harness.policy import Policy
from harness.problem import Problem
from harness.result import Build, Result, Stop
from harness.solution import Solution
from harness.stations.job import Job
from harness.stations.seating import Seating
from harness.stations.sharing import Floor, divide_cores
from harness.stations.sizing import Sizer
from harness.stations.station import Station
from harness.timing.seat import Seat
from harness.worker.memory_file import sealed_file
from harness.worker.sandbox import memory_bytes
from harness.workshop import Workshop

# What a build over the real headers can take.
_BUILD_BYTES = 4 << 30
# Timings come one at a time, so more judges than this on a GPU would only wait for them.
_MOST_SEATS = 6
# What each of a GPU's judges should have: cores, GPU memory and the host's memory.
_SEAT_CORES, _SEAT_GPU_BYTES, _SEAT_HOST_BYTES = 2, 12 << 30, 8 << 30
# Of a GPU's memory. The rest is for idle stations, and for solutions that take more than their reference.
_ADMITTED_SHARE = 0.85


def _gpu_bytes(device: str) -> int:
    return devices.memory_bytes(devices.choose(device))


def _seats(device: str, cores: int, host_bytes: int) -> int:
    limits = (cores // _SEAT_CORES, _gpu_bytes(device) // _SEAT_GPU_BYTES, host_bytes // _SEAT_HOST_BYTES)
    return min(_MOST_SEATS, *limits)


def _whole(device: str) -> float:
    return 1


def _went_without(result: Result, codes: set[str]) -> bool:
    """Whether more room might have allowed a check, or the float64 reference that excuses a solution."""
    return "check_skipped" in codes or (result.status == "incorrect" and "no_float64" in codes)


class Machine:
    def __init__(self, device: str = "auto", pairs: bool = False) -> None:
        """With `pairs`, a large GPU gets several stations, which suits solutions that are built ahead."""
        self._asked = device
        self.devices = devices.every(device)
        station_cores, self._build_cores = divide_cores(
            os.sched_getaffinity(0), sum(name != "cpu" for name in self.devices)
        )
        self._rosters: list[int] = []
        self._stations: list[Station] = []
        for name, own in zip(self.devices, station_cores or [[]], strict=True):
            self._stations += self._stations_on(name, own, pairs)
        self.judges = len(self._stations)
        cores = len(self._build_cores or os.sched_getaffinity(0))
        self.builders = max(1, min(cores, memory_bytes() // 2 // _BUILD_BYTES))
        self._admission = threading.Semaphore(self.builders)
        self._seating = Seating(self._stations)
        self._sizer: Sizer | None = None
        # Problems that don't fit beside a GPU's idle stations.
        self._too_large: set[str] = set()
        self._lock = threading.RLock()
        self._floor = Floor()
        self._workshop: Workshop | None = None
        self._closed = False

    def _stations_on(self, device: str, own: list[int], pairs: bool) -> list[Station]:
        """Several check on the builds' cores, and keep the device's `own` for whichever is timing."""
        gpus = len(self.devices)
        seats = _seats(device, len(self._build_cores) // gpus, memory_bytes() // gpus) if pairs and own else 1
        if seats < 2:
            return [Station(device, own)]
        self._rosters.append(roster := sealed_file(seats))
        return [
            Station(device, self._build_cores, True, Seat(number, seats, roster, own))
            for number in range(seats)
        ]

    @property
    def has_idle_station(self) -> bool:
        return bool(self._seating.idle)

    @property
    def workshop(self) -> Workshop:
        """Its workers see no GPU, so that nothing that a solution does at import can disturb a timing."""
        with self._lock:
            self._check_open()
            self._workshop = self._workshop or Workshop(self._build_cores, hide_gpus=True)
            return self._workshop

    def _check_open(self) -> None:
        if self._closed:
            raise Stop("harness_error", "internal_error", "This evaluator has been closed. Make a new one.")

    def warm_up(self, progress: Progress, judges: bool = True) -> None:
        if judges:
            self._seating.start_idle()
            if self._rosters:
                self._get_sizer().warm_up()
        if self.workshop.toolchain.lack(with_cuda=False) is None:
            self.workshop.builds.kit(progress)

    def compile(
        self, solution: Solution, problem: Problem | None, policy: Policy, ahead: bool = False
    ) -> Result:
        """A build `ahead` of a judgement only fills the cache."""
        with self._admission, self._floor.together():
            return compile_solution(self.workshop, solution, problem, policy, thorough=not ahead)

    def build(self, job: Job) -> Build:
        return self.compile(job.solution, job.problem, job.policy, ahead=True).build

    def judge(self, job: Job, built: Build | None = None) -> Result:
        cleared = job.problem.hash in self._too_large
        share_of = _whole if cleared else self._share_of(job)
        result, station = self._judge_once(job, share_of, cleared)
        share, codes = share_of(station.device), {finding.code for finding in result.findings}
        if "out_of_memory" in codes or (station.paired and not cleared and _went_without(result, codes)):
            if station.paired and 1 <= share < math.inf:
                self._too_large.add(job.problem.hash)
            # It may be the host's memory that ran out, which builds and other devices' judges take too.
            result, _ = self._judge_once(job, _whole, cleared=True, alone="out_of_memory" in codes)
        elif share < 1 and "memory_low" in codes:
            result, _ = self._judge_once(job, _whole)
        if built and built.path and result.build.path == "cache":
            result.build = dataclasses.replace(result.build, path=built.path, seconds=built.seconds)
        return result

    def _share_of(self, job: Job) -> Callable[[str], float]:
        if not self._rosters:
            return _whole
        needed = self._get_sizer().bytes_for(job)
        return {name: needed / (_ADMITTED_SHARE * _gpu_bytes(name)) for name in self.devices}.__getitem__

    def _get_sizer(self) -> Sizer:
        with self._lock:
            self._sizer = self._sizer or Sizer(self.workshop)
            return self._sizer

    def _judge_once(
        self, job: Job, share_of: Callable[[str], float], cleared: bool = False, alone: bool = False
    ) -> tuple[Result, Station]:
        """A device is `cleared` of its idle stations, whose processes hold some of its memory."""
        with self._seating.station_for(job.problem.hash, share_of) as station:
            on_cpu = station.device == "cpu" or (job.solution.cpu_only and self._asked == "auto")
            options = dataclasses.replace(job.options, device="cpu" if on_cpu else station.device)
            # Without cores of its own, a timing can't be had while anything is built.
            with self._floor.alone() if alone or on_cpu or not self._build_cores else self._floor.together():
                self._check_open()
                for each in self._stations if cleared else ():
                    if each.device == station.device and (alone or each is not station):
                        each.close()
                return station.judge(dataclasses.replace(job, options=options)), station

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for station in self._stations:
                station.close()
            while self._rosters:
                os.close(self._rosters.pop())
            if self._workshop:
                self._workshop.close()
