"""How a machine's cores and memory are shared between builds and timings."""

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

_MOST_STATION_CORES = 4


def divide_cores(allowed: Iterable[int], gpus: int) -> tuple[list[list[int]], list[int]]:
    """Cores for each GPU's station, and the rest for builds. Nothing where there are too few to divide."""
    cores = sorted(allowed, key=_physical_core)
    # An even number, so that no build runs on the other thread of a station's core.
    each = min(_MOST_STATION_CORES, max(2, len(cores) // (8 * max(1, gpus)) * 2))
    if not gpus or len(cores) < each * gpus + 2:
        return [[] for _ in range(gpus)], []
    return [cores[gpu * each : (gpu + 1) * each] for gpu in range(gpus)], cores[each * gpus :]


def _physical_core(core: int) -> tuple[int, int]:
    with contextlib.suppress(OSError, ValueError):
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
        return int(re.split(r"[-,]", siblings)[0]), core
    return core, core


class Floor:
    """Any number of tasks together, or one alone. One that waits to be alone keeps new ones out."""

    def __init__(self) -> None:
        self._door = threading.Lock()
        self._changed = threading.Condition()
        self._present = 0

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        with self._door, self._changed:
            self._present += 1
        try:
            yield
        finally:
            with self._changed:
                self._present -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._door:
            with self._changed:
                self._changed.wait_for(lambda: not self._present)
            yield
