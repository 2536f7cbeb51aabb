"""What runs on a cluster's node. Sources and builds come in messages, never through a shared folder."""

import dataclasses
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.result import Build, Result, Stop
from harness.solution import Solution
from harness.stations.job import Job
from harness.stations.machine import Machine
from harness.storage import write_atomically


@dataclass(frozen=True)
class Shipment:
    build: Build
    cache_entries: dict[str, bytes]


class RemoteMachine:
    def start(self, device: str | None) -> tuple[int, int, str]:
        """Without a device it only builds. Gives its builders, its judges and their architectures."""
        self._machine = Machine(device or "cpu", pairs=True)
        self._machine.warm_up(lambda _: None, judges=device is not None)
        return self._machine.builders, self._machine.judges, self._machine.workshop.toolchain.archs

    def build(self, job: Job, archs: str | None) -> Shipment:
        workshop = self._machine.workshop
        if archs:
            workshop.builds.aim_at(archs)
        build = self._machine.build(dataclasses.replace(job, solution=_unpacked(job.solution)))
        return Shipment(build, workshop.builds.cache.export(build.keys))

    def judge(self, job: Job, shipment: Shipment | None) -> Result:
        if shipment:
            self._machine.workshop.builds.cache.adopt(shipment.cache_entries)
        here = _unpacked(job.solution)
        result = self._machine.judge(
            dataclasses.replace(job, solution=here), shipment.build if shipment else None
        )
        return _relocated(result, str(here.path).removesuffix(str(job.solution.path)), job.solution)


def _unpacked(solution: Solution) -> Solution:
    """Files beside it go to the same path on every node, since builds are keyed on that."""
    if not solution.companions:
        return solution
    root = Path(tempfile.gettempdir(), f"kernel-harness-files-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise Stop("harness_error", "internal_error", f"{root} is another user's. Remove it.")
    moved = {path: root / solution.hash[:16] / path.relative_to("/") for path in solution.files}
    for path, text in solution.files.items():
        write_atomically(moved[path], text.encode(errors="replace"))
    companions = {moved[path]: text for path, text in solution.companions.items()}
    return dataclasses.replace(solution, path=moved[solution.path], companions=companions)


def _relocated(result: Result, prefix: str, solution: Solution) -> Result:
    """With the user's own paths again."""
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
