"""The pool on one node of a Ray cluster. Sources and builds come in messages, not through a shared folder."""

import dataclasses
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness.build.toolchain import Toolchain
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Result
from harness.results.storage import write_atomically
from harness.scheduling.local_pool import MAX_JUDGES_PER_GPU, LocalPool
from harness.scheduling.scheduler import Compiled, Isolation, JudgeInfo
from harness.spec.job import CompileJob, Job, no_progress
from harness.spec.problem import Problem
from harness.spec.solution import Solution

Unpackable = TypeVar("Unpackable", Problem, Solution)


@dataclass(frozen=True)
class NodeInfo:
    builders: int
    judges: list[JudgeInfo]
    # It says which CUDA architectures to build for its judges.
    toolchain: Toolchain


class NodeActor:
    def start(self, device: str | None) -> NodeInfo:
        """Start the node's pool. Without a device it only builds."""
        self._pool = LocalPool(device or "cpu", judges_per_gpu=MAX_JUDGES_PER_GPU)
        self._pool.warm_up(no_progress, judges=device is not None)
        return NodeInfo(
            self._pool.builders, self._pool.judges if device else [], self._pool.runtime.toolchain
        )

    def compile(self, job: CompileJob, judge: Toolchain | None) -> Compiled:
        builds = self._pool.runtime.builds
        if judge:
            builds.set_architectures(judge)
        problem, solution = job.problem and _unpacked(job.problem), _unpacked(job.solution)
        local = dataclasses.replace(job, problem=problem, solution=solution)
        result = self._pool.compile(local, no_progress).result
        return Compiled(result, builds.cache.export_entries(result.build.keys))

    def estimate_memory(self, job: Job) -> float:
        return self._pool.estimate_memory(dataclasses.replace(job, problem=_unpacked(job.problem)))

    def judge(self, number: int, job: Job, compiled: Compiled | None, isolation: Isolation) -> Result:
        if compiled:
            self._pool.runtime.builds.cache.import_entries(compiled.cache_entries)
        local = _unpacked(job.solution)
        result = self._pool.judge(
            number,
            dataclasses.replace(job, problem=_unpacked(job.problem), solution=local),
            compiled,
            isolation,
            no_progress,
        )
        return _with_original_paths(
            result, str(local.path).removesuffix(str(job.solution.path)), job.solution
        )


def _unpacked(item: Unpackable) -> Unpackable:
    """Write a problem's or solution's files here, at the path that every node uses for them."""
    if not item.companions:
        return item
    root = Path(tempfile.gettempdir(), f"kernel-harness-files-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise EvaluationError("harness_error", Code.INTERNAL_ERROR, f"{root} is another user's. Remove it.")

    def moved(path: Path) -> Path:
        return root / item.hash[:16] / path.relative_to("/")

    for path, text in item.files.items():
        # A file that another job is reading is left as it is.
        if not moved(path).exists():
            write_atomically(moved(path), text.encode(errors="replace"))
    return dataclasses.replace(
        item,
        path=moved(item.path),
        companions={moved(path): text for path, text in item.companions.items()},
        import_paths=tuple(map(moved, item.import_paths)),
    )


def _with_original_paths(result: Result, prefix: str, solution: Solution) -> Result:
    if prefix and result.solution:
        result.solution = dataclasses.replace(result.solution, path=str(solution.path))
        result.findings = [
            dataclasses.replace(
                each,
                message=each.message.replace(prefix, ""),
                file=each.file and each.file.removeprefix(prefix),
            )
            for each in result.findings
        ]
        if result.dependencies:
            result.dependencies = {
                path.removeprefix(prefix): each for path, each in result.dependencies.items()
            }
        result.build.diagnostics = [
            dataclasses.replace(each, file=each.file and each.file.removeprefix(prefix))
            for each in result.build.diagnostics
        ]
    return result
