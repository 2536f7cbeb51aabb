"""One machine's builders, and a station for each of its devices. Safe to call from any thread."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator

from harness import device as devices
from harness.build.service import Progress
from harness.compiling import compile_solution
from harness.policy import Policy
from harness.problem import Problem
from harness.result import Build, Result, Stop
from harness.solution import Solution
from harness.stations.job import Job
from harness.stations.sharing import Floor, divide_cores
from harness.stations.station import Station
from harness.worker.sandbox import memory_bytes
from harness.workshop import Workshop

# What a build over the real headers can take.
_BUILD_BYTES = 4 << 30
# A second judge's processes take a core or two, and about 2 GB of the GPU.
_PAIR_CORES, _PAIR_GPU_BYTES = 4, 32 << 30


def _has_room_for_two(device: str, cores: list[int]) -> bool:
    return len(cores) >= _PAIR_CORES and devices.memory_bytes(devices.choose(device)) >= _PAIR_GPU_BYTES


def _may_have_lacked_memory(result: Result, station: Station) -> bool:
    codes = {finding.code for finding in result.findings}
    # The float64 reference might have fitted, and excused the solution, without the other station's models.
    return "out_of_memory" in codes or (
        station.paired and result.status == "incorrect" and "no_float64" in codes
    )


class Machine:
    def __init__(self, device: str = "auto", pairs: bool = False) -> None:
        """With `pairs`, a large GPU gets two stations, which suits solutions that are built ahead."""
        self._asked = device
        self.devices = devices.every(device)
        station_cores, self._build_cores = divide_cores(
            os.sched_getaffinity(0), sum(name != "cpu" for name in self.devices)
        )
        self._stations: list[Station] = []
        for name, own in zip(self.devices, station_cores or [[]], strict=True):
            paired = pairs and _has_room_for_two(name, own)
            self._stations += [Station(name, own, paired) for _ in range(1 + paired)]
        self.judges = len(self._stations)
        cores = len(self._build_cores or os.sched_getaffinity(0))
        self.builders = max(1, min(cores, memory_bytes() // 2 // _BUILD_BYTES))
        self._admission = threading.Semaphore(self.builders)
        self._idle = list(self._stations)
        self._changed = threading.Condition()
        self._floor = Floor()
        self._workshop: Workshop | None = None
        self._closed = False

    @property
    def has_idle_station(self) -> bool:
        return bool(self._idle)

    @property
    def workshop(self) -> Workshop:
        """Its workers see no GPU, so that nothing that a solution does at import can disturb a timing."""
        with self._changed:
            self._check_open()
            self._workshop = self._workshop or Workshop(self._build_cores, hide_gpus=True)
            return self._workshop

    def _check_open(self) -> None:
        if self._closed:
            raise Stop("harness_error", "internal_error", "This evaluator has been closed. Make a new one.")

    def warm_up(self, progress: Progress, judges: bool = True) -> None:
        with self._changed:
            for station in self._idle if judges else ():
                station.start()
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
        with self._station_for(job) as station:
            on_cpu = station.device == "cpu" or (job.solution.cpu_only and self._asked == "auto")
            options = dataclasses.replace(job.options, device="cpu" if on_cpu else station.device)
            job = dataclasses.replace(job, options=options)
            # Without cores of its own, a timing can't be had while anything is built.
            with self._floor.together() if self._build_cores and not on_cpu else self._floor.alone():
                self._check_open()
                result = station.judge(job)
            if _may_have_lacked_memory(result, station):
                with self._floor.alone():
                    self._check_open()
                    for each in self._stations:
                        if each.device == station.device:
                            each.close()
                    result = station.judge(job)
        if built and built.path and result.build.path == "cache":
            result.build = dataclasses.replace(result.build, path=built.path, seconds=built.seconds)
        return result

    @contextlib.contextmanager
    def _station_for(self, job: Job) -> Iterator[Station]:
        with self._changed:
            self._changed.wait_for(lambda: self._idle)
            station = max(self._idle, key=lambda each: each.last_problem == job.problem.hash)
            self._idle.remove(station)
        try:
            yield station
        finally:
            with self._changed:
                self._idle.append(station)
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for station in self._stations:
                station.close()
            if self._workshop:
                self._workshop.close()
