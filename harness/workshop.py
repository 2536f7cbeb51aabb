"""What outlives one judgement: the toolchain, the warm parent and the build service. Imports no torch."""

import functools
import platform
from collections.abc import Collection
from types import TracebackType

from harness import __version__
from harness.build.request import Request
from harness.build.service import BuildService, Built, Progress
from harness.build.toolchain import find_toolchain
from harness.device import Device
from harness.policy import Policy
from harness.problem import Problem
from harness.solution import Solution
from harness.worker.handle import Worker
from harness.worker.spawner import Spawner


class Workshop:
    """Create it before importing torch, and the parent imports its own copy meanwhile."""

    def __init__(self, cores: Collection[int] = (), hide_gpus: bool = False) -> None:
        self.toolchain = find_toolchain()
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if hide_gpus else {}
        self._spawner = Spawner({**self.toolchain.environment(), **hidden}, cores)
        self.builds = BuildService(self.toolchain, self._spawner)

    def start_worker(
        self,
        problem: Problem | None,
        solution: Solution | None,
        policy: Policy,
        device: Device | None,
        progress: Progress,
    ) -> Worker:
        """For the reference where there is no solution. It doesn't wait for the worker to be ready."""
        files = {
            **(solution.files if solution else {}),
            **({problem.path: problem.source} if problem else {}),
        }
        build = functools.partial(self.build, policy=policy, progress=progress)
        child = self._spawner.spawn("model", policy.limits)
        worker = Worker(child, solution is None, files, build, policy.timeout)
        worker.post(
            "start", device=device, precision=policy.precision, own_folder=solution and solution.folder
        )
        return worker

    def build(self, request: Request, policy: Policy, progress: Progress) -> Built:
        return self.builds.build(request, policy, progress)

    @property
    def versions(self) -> dict[str, str | None]:
        tools = self.toolchain
        return {
            "harness": __version__,
            "python": platform.python_version(),
            "torch": tools.torch_version,
            "cuda": tools.torch_cuda,
            "nvcc": tools.nvcc_version,
            "cxx": tools.cxx_version,
        }

    def close(self) -> None:
        self._spawner.close()

    def __enter__(self) -> "Workshop":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
