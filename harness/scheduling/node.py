"""The pool on one node of a Ray cluster. Sources and builds come in messages, not through a shared folder."""

import dataclasses
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.results.codes import Code
from harness.results.schema import EvaluationError, Result
from harness.results.storage import write_atomically
from harness.scheduling.local_pool import LocalPool
from harness.scheduling.scheduler import Compiled, Isolation, JudgeInfo
from harness.spec.job import CompileJob, Job, no_progress
from harness.spec.solution import Solution


@dataclass(frozen=True)
class NodeInfo:
    builders: int
    judges: list[JudgeInfo]
    # The CUDA architectures to build for its judges.
    archs: str


class NodeActor:
    def start(self, device: str | None) -> NodeInfo:
        """Start the node's pool. Without a device it only builds."""
        self._pool = LocalPool(device or "cpu", share_devices=True)
        self._pool.warm_up(no_progress, judges=device is not None)
        return NodeInfo(
            self._pool.builders, self._pool.judges if device else [], self._pool.runtime.toolchain.archs
        )

    def compile(self, job: CompileJob, archs: str | None) -> Compiled:
        builds = self._pool.runtime.builds
        if archs:
            builds.set_architectures(archs)
        result = self._pool.compile(
            dataclasses.replace(job, solution=_unpacked(job.solution)), no_progress
        ).result
        return Compiled(result, builds.cache.export_entries(result.build.keys))

    def estimate_memory(self, job: Job) -> float:
        return self._pool.estimate_memory(job)

    def judge(self, number: int, job: Job, compiled: Compiled | None, isolation: Isolation) -> Result:
        if compiled:
            self._pool.runtime.builds.cache.import_entries(compiled.cache_entries)
        local = _unpacked(job.solution)
        result = self._pool.judge(
            number, dataclasses.replace(job, solution=local), compiled, isolation, no_progress
        )
        return _with_original_paths(
            result, str(local.path).removesuffix(str(job.solution.path)), job.solution
        )


def _unpacked(solution: Solution) -> Solution:
    """Write a solution's files to this node. Every node uses the same path, as builds are keyed on it."""
    if not solution.companions:
        return solution
    root = Path(tempfile.gettempdir(), f"kernel-harness-files-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise EvaluationError("harness_error", Code.INTERNAL_ERROR, f"{root} is another user's. Remove it.")
    moved = {path: root / solution.hash[:16] / path.relative_to("/") for path in solution.files}
    for path, text in solution.files.items():
        write_atomically(moved[path], text.encode(errors="replace"))
    companions = {moved[path]: text for path, text in solution.companions.items()}
    return dataclasses.replace(solution, path=moved[solution.path], companions=companions)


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
        result.build.diagnostics = [
            dataclasses.replace(each, file=each.file and each.file.removeprefix(prefix))
            for each in result.build.diagnostics
        ]
    return result
