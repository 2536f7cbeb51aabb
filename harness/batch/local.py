"""This machine, as a batch's only node."""

from harness.batch.dispatch import Node
from harness.build.service import Progress
from harness.stations.machine import Machine


class Local:
    def __init__(self, device: str, progress: Progress) -> None:
        self._machine, self._progress = Machine(device, pairs=True), progress
        self.builders, self.judges = self._machine.builders, self._machine.judges
        self.build, self.judge = self._machine.build, self._machine.judge
        self._started = False

    def new_nodes(self, at_work: int) -> list[Node]:
        if self._started:
            return []
        self._started = True
        self._machine.warm_up(self._progress)
        return [self]

    def close(self) -> None:
        self._machine.close()
