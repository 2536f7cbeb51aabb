"""Follows which launches each stream has waited for. The launches themselves run at once, in order."""

import itertools
from collections import defaultdict

_NON_BLOCKING = 1


class Streams:
    def __init__(self) -> None:
        self._numbers = itertools.count(1 << 12, 16)
        # The default stream waits for every other kind of stream by itself.
        self._non_blocking: set[int] = set()
        # The launches that nothing is known to have finished, and those that come before each stream or
        # event.
        self._open: set[int] = set()
        self._before: dict[int, set[int]] = defaultdict(set)
        self._held: set[int] = set()

    def create(self, flags: int = 0) -> int:
        """Return the handle of a new stream or event."""
        handle = next(self._numbers)
        self._non_blocking.update([handle] * (flags & _NON_BLOCKING))
        return handle

    def launch(self, stream: int) -> None:
        if stream in self._non_blocking:
            self._open.add(number := next(self._numbers))
            self._before[stream].add(number)

    def hold(self, stream: int) -> None:
        """Queue work on a stream that every later launch needs."""
        self.launch(stream)
        self._held = set(self._before[stream])

    def is_too_early(self, stream: int) -> bool:
        return bool(self._held & self._open - self._before[stream])

    def record(self, event: int, stream: int) -> None:
        self._before[event] = self._before[stream] & self._open

    def wait(self, stream: int, event: int) -> None:
        self._before[stream] |= self._before[event]
        if stream not in self._non_blocking:
            self.finish(stream)

    def finish(self, handle: int) -> None:
        self._open -= self._before.pop(handle, set())

    def finish_all(self) -> bool:
        """Return whether any launch was still open."""
        was_open = bool(self._open)
        self._open.clear()
        self._before.clear()
        return was_open
