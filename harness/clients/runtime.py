"""Starts workers, and decides what each may see of the machine. Imports no torch."""

import functools
import os
import platform
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Self

from harness import __version__
from harness.build.emulator import emulator_tools
from harness.build.service import BUILDER_MODULE, BuildService
from harness.build.toolchain import COMPILER_VARIABLES, find_toolchain
from harness.clients.access import access_for, quotable_files
from harness.clients.libraries import LibraryServers, slow_imports
from harness.clients.worker import WorkerClient
from harness.process import preloads, resources
from harness.process.child import ForkRequest, ForkServer
from harness.process.paths import is_users_path
from harness.process.view import View
from harness.spec.environment import model_caches, passed_variables
from harness.spec.job import Progress
from harness.spec.languages import uses_triton
from harness.spec.policy import SECRET_VARIABLE, Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution
from harness.targets.base import Target
from harness.worker.protocol import Start

_WORKER_MODULE = "harness.worker.server"
# These reach every worker, beside those that its job passes. Anything else may be a secret.
_PASSED_VARIABLES = re.compile(
    r"HOME|LANG|LC_\w+|TZ|LD_LIBRARY_PATH|LD_PRELOAD|PYTHON(PATH|HOME|USERBASE|NOUSERSITE)|VIRTUAL_ENV|CONDA_PREFIX"
    r"|(CUDA|CUDNN|CUBLAS|NVIDIA|TORCH|PYTORCH|TRITON|OMP|GOMP|KMP|MKL|OPENBLAS|ATEN)_\w+|"
    + "|".join(COMPILER_VARIABLES)
)
# The harness reads or sets these itself.
_OWN_VARIABLES = re.compile(r"KERNEL_HARNESS_\w+|TMPDIR|TORCHINDUCTOR_\w+|CUTE_DSL_CACHE_DIR|PYTHON\w+|_")


class Runtime:
    """What it takes to start workers: the toolchain, the fork server and the build service.

    Create it before importing torch, so that the fork server imports its own copy at the same time.
    """

    def __init__(self, cores: Collection[int] = (), hide_gpus: bool = False) -> None:
        self.toolchain = find_toolchain()
        environment = {
            name: value
            for name, value in os.environ.items()
            if _PASSED_VARIABLES.fullmatch(name) and not SECRET_VARIABLE.search(name)
        }
        environment = resources.thread_variables() | environment | self.toolchain.environment()
        # Otherwise importing cpp_extension would start CUDA, which doesn't survive a fork.
        environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        # A source's comments may hold any character, whatever the user's locale.
        environment["PYTHONUTF8"] = "1"
        visible = "" if hide_gpus else environment.get("CUDA_VISIBLE_DEVICES", "")
        # That check doesn't work for a MIG slice, so the fork server doesn't get to see one.
        self._restored = {"CUDA_VISIBLE_DEVICES": visible} if "MIG-" in visible else {}
        # Without a GPU the check would fall back on the runtime, whose count of none the emulator can't undo.
        if hide_gpus or self._restored or not self.toolchain.has_gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        self._preloads: frozenset[Callable[[], None]] = frozenset()
        self._always_passed = set(environment)
        self._fork_server = ForkServer([_WORKER_MODULE, BUILDER_MODULE], environment, cores)
        self._library_servers = LibraryServers(self._fork_server)
        self.builds = BuildService(self.toolchain, self._fork_server)

    def start_worker(
        self,
        problem: Problem | None,
        solution: Solution | None,
        policy: Policy,
        target: Target | None,
        progress: Progress,
    ) -> WorkerClient:
        """Start a worker for a solution, or for the reference if that is None. This doesn't wait for it."""
        start = self.start_request(problem, solution, policy, target)
        worker = self.fork_worker(start, policy, is_reference=solution is None)
        self.assign(worker, problem, solution, policy, start, progress)
        return worker

    def start_request(
        self, problem: Problem | None, solution: Solution | None, policy: Policy, target: Target | None
    ) -> Start:
        if solution and uses_triton(solution.files.values()):
            self._preloads |= {preloads.triton}
        # A problem is trusted, and may keep its data anywhere.
        view = self.view(problem, solution, policy) if solution else None
        emulator = emulator_tools(self.toolchain) if solution and target and target.is_emulated else None
        # The emulator poisons them itself.
        poisons = bool(solution and not emulator) and "memory" in policy.checks
        folder = solution.folder if solution else None
        libraries = self.start_libraries(problem, policy)
        return Start(
            target, policy.precision, folder, view, self._variables(policy), emulator, poisons, libraries
        )

    def _variables(self, policy: Policy) -> dict[str, str]:
        variables = passed_variables(policy)
        return self._restored | model_caches(variables) | variables

    def start_libraries(self, problem: Problem | None, policy: Policy) -> tuple[str, ...]:
        """Start importing the modules that the problem's workers will inherit, and return their names."""
        libraries = slow_imports(problem) if problem else ()
        if libraries:
            self._library_servers.start(libraries, self._variables(policy))
        return libraries

    def expect_meta_tensors(self) -> None:
        """Have the fork server import what they need, which would take each worker seconds."""
        self._preloads |= {preloads.meta_tensors}

    def fork_worker(self, start: Start, policy: Policy, is_reference: bool) -> WorkerClient:
        request = ForkRequest(f"{_WORKER_MODULE}:main", policy.limits, self._preloads)
        child = self._library_servers.fork(start.libraries, start.variables, request)
        worker = WorkerClient(child, is_reference, policy.timeout)
        worker.view = start.view
        worker.post(start)
        return worker

    def assign(
        self,
        worker: WorkerClient,
        problem: Problem | None,
        solution: Solution | None,
        policy: Policy,
        start: Start,
        progress: Progress,
    ) -> None:
        own = quotable_files(solution, start.view) if solution and start.view else {}
        files = {**own, **(problem.files if problem else {})}
        build = functools.partial(self.builds.build, policy=policy, progress=progress, view=start.view)
        worker.assign(files, build)

    def view(self, problem: Problem | None, solution: Solution, policy: Policy) -> View:
        """Return what a solution may read beside the system and the Python environment."""
        return access_for(problem, solution, policy).view.including(*self.builds.shared_folders)

    def dropped_variables(self, policy: Policy) -> set[str]:
        """Return the names that are set here and that a worker lacks. Secrets aren't even named."""
        variables = passed_variables(policy)
        dropped = os.environ.keys() - self._always_passed - variables.keys() - model_caches(variables).keys()
        return {
            name for name in dropped if not (SECRET_VARIABLE.search(name) or _OWN_VARIABLES.fullmatch(name))
        }

    def in_real_home(self, path: str) -> Path | None:
        """Return the user's file that a worker was after, if it looked in its own HOME."""
        found = re.fullmatch(rf"{re.escape(str(self._fork_server.scratch))}/\d+(?:/workers/\d+)?/(.+)", path)
        return Path.home() / found[1] if found else None

    def is_lasting(self, path: str) -> bool:
        """Return whether a file is the user's, rather than the harness's or a worker's own."""
        own = (self._fork_server.scratch, *self.builds.shared_folders, *self.toolchain.own_folders)
        return is_users_path(path) and not any(map(Path(path).is_relative_to, own))

    @property
    def versions(self) -> dict[str, str | None]:
        return {
            "harness": __version__,
            "python": platform.python_version(),
            "torch": self.toolchain.torch_version,
            "cuda": self.toolchain.torch_cuda,
            "nvcc": self.toolchain.nvcc_version,
            "cxx": self.toolchain.cxx_version,
        }

    def close(self) -> None:
        self._library_servers.close()
        self._fork_server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
