"""Gathers the jobs that were set aside. Judged together, several that hang cost one timeout among them."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

# A server may never run out of other jobs.
_MAX_WAIT_SECONDS = 120


class Stragglers:
    def __init__(self, changed: threading.Condition) -> None:
        self._changed = changed
        self._under_way = 0
        self._group: list[float] = []

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Count a job as under way, whether or not it is set aside."""
        with self._changed:
            self._under_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def join(self, judge_count: int) -> Callable[[], bool]:
        """Return a test of whether the job's turn has come. Hold the condition for both calls."""
        group = self._group
        group.append(time.monotonic())
        self._changed.notify_all()

        def has_turn() -> bool:
            is_full = len(group) >= min(judge_count, self._under_way)
            if group is self._group and (is_full or time.monotonic() > group[0] + _MAX_WAIT_SECONDS):
                self._group = []
                self._changed.notify_all()
            return group is not self._group

        return has_turn
