"""Gives each judgement a station, on a device that has room for it."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.stations.station import Station


@dataclass(frozen=True)
class _Guest:
    arrival: int
    problem: str
    share_of: Callable[[str], float]


class Seating:
    def __init__(self, stations: Sequence[Station]) -> None:
        self._stations = stations
        self._seated: dict[Station, _Guest] = {}
        self._waiting: list[_Guest] = []
        self._arrivals = itertools.count()
        self._changed = threading.Condition()

    @property
    def idle(self) -> list[Station]:
        return [station for station in self._stations if station not in self._seated]

    def start_idle(self) -> None:
        with self._changed:
            for station in self.idle:
                station.start()

    @contextlib.contextmanager
    def station_for(self, problem: str, share_of: Callable[[str], float]) -> Iterator[Station]:
        """`share_of` gives the share that it needs of a device's memory. With 1 it has the device alone."""
        with self._changed:
            self._waiting.append(guest := _Guest(next(self._arrivals), problem, share_of))
            try:
                while not (station := self._choose(guest)):
                    self._changed.wait()
                self._seated[station] = guest
            finally:
                self._waiting.remove(guest)
                self._changed.notify_all()
        try:
            yield station
        finally:
            with self._changed:
                del self._seated[station]
                self._changed.notify_all()

    def _choose(self, guest: _Guest) -> Station | None:
        return min(
            (station for station in self.idle if self._admits(station.device, guest)),
            key=lambda station: (station.last_problem != guest.problem, len(self._guests_on(station.device))),
            default=None,
        )

    def _admits(self, device: str, guest: _Guest) -> bool:
        """It may pass one that waits, unless that would then have to wait for it too."""
        present = self._guests_on(device)
        return _fit([*present, guest], device) and all(
            _fit([earlier, guest, *(each for each in present if each.arrival > earlier.arrival)], device)
            for earlier in self._waiting
            if earlier.arrival < guest.arrival
        )

    def _guests_on(self, device: str) -> list[_Guest]:
        return [guest for station, guest in self._seated.items() if station.device == device]


def _fit(guests: Sequence[_Guest], device: str) -> bool:
    return len(guests) == 1 or sum(guest.share_of(device) for guest in guests) <= 1
