"""A judge's place among those that share a device. Imports no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Seat:
    number: int = 0
    seats: int = 2
    # The descriptor of a file with a byte for each seat, which is 1 while its judge is at work.
    roster: int | None = None
    # Only timings run on these.
    timing_cores: Sequence[int] = ()

    def mark(self, at_work: bool) -> None:
        if self.roster is not None:
            os.pwrite(self.roster, bytes([at_work]), self.number)

    def count_at_work(self) -> int:
        return 1 if self.roster is None else os.pread(self.roster, self.seats, 0).count(1)
