"""Collects what the emulator has seen in this process, and counts its work. Imports no torch."""

import sys
from dataclasses import dataclass, field

from harness.emulate.settings import settings

UNLIMITED = 1 << 62
# What starting any operator or launch takes, however small it is.
_STEPS_PER_OPERATOR = 100_000


class KernelFaultError(RuntimeError):
    """A kernel made a fault, so its results are incomplete."""


class NotEmulatedError(RuntimeError):
    """The program needs something that the emulator lacks."""


class OverBudgetError(NotEmulatedError):
    """The program needs more steps or more memory than it may have."""


@dataclass
class Record:
    """What happened in one test, or in a whole program."""

    steps_left: int = UNLIMITED
    operators: int = 0
    launches: int = 0
    threads: int = 0
    kernel_seconds: float = 0
    faults: list[str] = field(default_factory=list)
    # These do harm only if a value matters.
    hazards: list[str] = field(default_factory=list)
    obstacle: NotEmulatedError | None = None


class Monitor:
    def __init__(self) -> None:
        self.record = Record()
        # If so, pytest's report says what happened, and nothing is printed.
        self.is_in_test = False
        self._seen: set[object] = set()
        self._pending: RuntimeError | None = None

    def begin_test(self) -> None:
        self.record, self.is_in_test, self._seen = Record(settings().budget), True, set()
        self.resume()

    def end_test(self) -> None:
        self.record, self.is_in_test = Record(), False
        self.resume()

    def resume(self) -> None:
        self._pending = None

    @property
    def has_stopped(self) -> bool:
        return self._pending is not None

    def raise_pending(self) -> None:
        """An exception can't cross a launch. So as on a GPU, it is raised by whatever comes next."""
        if error := self._pending:
            self.resume()
            raise error

    def count_operator(self) -> None:
        if not (self.record.operators or self.is_in_test):
            settings().child_mark.touch()
        self.record.operators += 1
        self.record.steps_left -= _STEPS_PER_OPERATOR

    def require(self, steps: float) -> None:
        if steps > self.record.steps_left:
            self.run_out()
            self.raise_pending()

    def charge(self, steps: float) -> None:
        self.require(steps)
        self.record.steps_left -= int(steps)

    def run_out(self) -> None:
        billions = f"{settings().budget / 1e9:g}"
        self.stop(OverBudgetError(f"It takes over {billions} billion steps. Raise --budget to run it."))

    def lack(self, what: str) -> None:
        self.stop(NotEmulatedError(f"The emulator lacks {what}."))

    def stop(self, obstacle: NotEmulatedError) -> None:
        self.record.obstacle = self.record.obstacle or obstacle
        self._pending = self._pending or obstacle
        self._announce("note", str(obstacle), str(obstacle))

    def fault(self, message: str, key: object, ends_launch: bool) -> None:
        """`key` is the same for a fault that comes again, in other words."""
        if ends_launch:
            self._pending = self._pending or KernelFaultError(message)
        if self._announce("error", message, key):
            self.record.faults.append(message)
            with settings().faults.open("a", encoding="utf-8", errors="replace") as stream:
                print(message.partition("\n")[0], file=stream)

    def hazard(self, message: str, key: object) -> None:
        if self._announce("warning", message, key):
            self.record.hazards.append(message)

    def _announce(self, severity: str, message: str, key: object) -> bool:
        """Return whether it is new."""
        if key in self._seen:
            return False
        self._seen.add(key)
        if not self.is_in_test:
            print(f"emulator: {severity}: {message}", file=sys.stderr, flush=True)
        return True


# There is one, as there is one emulator in a process.
monitor = Monitor()
