"""Holds the last problem's reference worker for the next judgement of that problem."""

from collections.abc import Hashable

from harness.checks.kernels import Trace
from harness.worker.handle import Fault
from harness.worker.side import Side


class Keeper:
    def __init__(self) -> None:
        # A profiler slows a process for good, so the worker that gave this is never kept.
        self.trace: Trace | None = None
        self._key: Hashable = None
        self._side: Side | None = None

    def turn_to(self, key: Hashable) -> None:
        if key != self._key:
            self.clear()
        self._key = key

    def take(self) -> Side | None:
        side, self._side = self._side, None
        return side

    def keep(self, side: Side) -> bool:
        """False where the worker can't serve again."""
        try:
            side.worker.ask("forget")
        except Fault:
            return False
        self._side = side
        return True

    def clear(self) -> None:
        if side := self.take():
            side.close()
        self.trace = None
