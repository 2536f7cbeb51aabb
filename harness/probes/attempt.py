"""One probe's call, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.probes.sizes import Shape
from harness.results.schema import EvaluationError, ProbeOutcome
from harness.spec.limits import ProbeKind
from harness.worker.call import Arrangement


@dataclass(frozen=True)
class ProbeCall:
    shape: Shape
    # By an input's number, the name of one of `arrangements.CHANGES`.
    changes: Mapping[int, str] = field(default_factory=dict)
    arrangement: Arrangement = field(default_factory=Arrangement)
    # Whether a size is so far beyond the problem's that a block which covers it isn't worth compiling.
    limits_blocks: bool = False


@dataclass(frozen=True)
class Outcome:
    name: ProbeOutcome
    reason: str | None = None
    # Only a wrong outcome has one.
    error: EvaluationError | None = None

    @property
    def is_right(self) -> bool:
        return self.name == "right"

    @property
    def is_wrong(self) -> bool:
        return self.name == "wrong"


@dataclass(frozen=True)
class Attempt:
    kind: ProbeKind
    # They are made in order, on one model.
    calls: tuple[ProbeCall, ...]
    outcome: Outcome
    # What is unusual about the calls, to follow "wrong when". By default that is their shape.
    condition: str = ""
    # The size that it varies.
    size: str | None = None
    # The limit that rules out what was found to matter about that size.
    limit: str | None = None


class SkippedError(Exception):
    """The probe can say nothing about the solution."""
