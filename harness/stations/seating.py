"""Gives each judgement a station, on a device that has room for it."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.stations.station import Station


@dataclass(eq=False)
class _Guest:
    problem: str
    share_of: Callable[[str], float]
    overtaken: int = 0


class Seating:
    def __init__(self, stations: Sequence[Station]) -> None:
        self._stations = stations
        # Each busy station's share of its device's memory.
        self._taken: dict[Station, float] = {}
        self._waiting: list[_Guest] = []
        self._changed = threading.Condition()

    @property
    def idle(self) -> list[Station]:
        return [station for station in self._stations if station not in self._taken]

    def start_idle(self) -> None:
        with self._changed:
            for station in self.idle:
                station.start()

    @contextlib.contextmanager
    def station_for(self, problem: str, share_of: Callable[[str], float]) -> Iterator[Station]:
        """`share_of` is given a device's name. A share of 1 or more gets that device to itself."""
        guest = _Guest(problem, share_of)
        with self._changed:
            self._waiting.append(guest)
            try:
                while not (station := self._choose(guest)):
                    self._changed.wait()
                for earlier in self._ahead_of(guest):
                    earlier.overtaken += 1
                self._taken[station] = share_of(station.device)
            finally:
                self._waiting.remove(guest)
                self._changed.notify_all()
        try:
            yield station
        finally:
            with self._changed:
                del self._taken[station]
                self._changed.notify_all()

    def _ahead_of(self, guest: _Guest) -> list[_Guest]:
        return self._waiting[: self._waiting.index(guest)]

    def _choose(self, guest: _Guest) -> Station | None:
        # Small ones may pass a large one, but not for ever.
        if any(earlier.overtaken >= len(self._stations) for earlier in self._ahead_of(guest)):
            return None
        return min(
            (each for each in self.idle if self._has_room(each.device, guest.share_of(each.device))),
            key=lambda each: (each.last_problem != guest.problem, len(self._shares(each.device))),
            default=None,
        )

    def _has_room(self, device: str, share: float) -> bool:
        return not (shares := self._shares(device)) or sum(shares) + share <= 1

    def _shares(self, device: str) -> list[float]:
        return [share for station, share in self._taken.items() if station.device == device]
