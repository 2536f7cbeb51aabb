"""What `capture` asks of the program's processes, and what each of them answers. Imports no torch."""

from dataclasses import dataclass, field

from harness.spec.captured import Captured

VARIABLE = "KERNEL_HARNESS_CAPTURE"


@dataclass(frozen=True)
class Request:
    # Where each process writes its answer.
    folder: str
    modules: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    keeps_data: bool = False


@dataclass(frozen=True)
class Draft:
    """A problem that is yet to be tried."""

    captured: Captured
    # The text of each file, and where each file of the program's data lies, by name.
    texts: dict[str, str]
    data: dict[str, str]
    case_count: int


@dataclass
class Cost:
    """A class or a function. Its time leaves out that of the modules which it calls."""

    name: str
    module: str
    calls: int
    seconds: float
    device: str
    is_named: bool
    drafts: list[Draft] = field(default_factory=list)
    # Why some of its calls, or all, have no problem.
    obstacle: str | None = None
