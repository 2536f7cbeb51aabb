"""The kinds of device that code can run on, and choosing one by name."""

import re

from harness.errors import unknown_name
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.spec.problem import Problem
from harness.spec.solution import Solution
from harness.targets.base import Target
from harness.targets.cpu import CpuTarget
from harness.targets.cuda import CudaTarget
from harness.targets.emulated import EmulatedTarget

# In the order that `auto` prefers them.
TARGETS: tuple[type[Target], ...] = (
    CudaTarget,
    CpuTarget,
    EmulatedTarget,
)


def device_names() -> list[str]:
    """Return the forms that a device's name can take."""
    names = ["auto"]
    for kind in TARGETS:
        names += [kind.type, f"{kind.type}:N"] if kind.is_numbered else [kind.type]
    return names


def check_name(name: str) -> str:
    """Return `name`, or raise UsageError if it can't name a device."""
    if not re.fullmatch("|".join(device_names()).replace(":N", r":\d+(,\d+)*"), name):
        raise unknown_name("device", name, (form.replace(":N", ":0") for form in device_names()))
    return name


def cpu() -> Target:
    return CpuTarget.discover()[0]


def gpus() -> tuple[CudaTarget, ...]:
    return CudaTarget.discover()


def find_all(name: str) -> tuple[Target, ...]:
    """Return every device that a name stands for. Raise EvaluationError if this machine has none."""
    kind_name, _, listing = check_name(name).partition(":")
    found = next(
        (kind.discover() for kind in TARGETS if kind_name in ("auto", kind.type) and kind.discover()), ()
    )
    indices = sorted({int(each) for each in listing.split(",") if each})
    if max(indices, default=0) >= len(found):
        message = f"{name} was asked for, and this machine has {len(found)} usable GPUs."
        raise EvaluationError("not_run", Code.NO_GPU, message)
    return tuple(found[each] for each in indices) or found


def choose(name: str, solution: Solution | None = None, problem: Problem | None = None) -> Target:
    """Return the one device that a single evaluation runs on."""
    first = find_all(name)[0]
    if name != "auto" or not solution:
        return first
    if solution.cpu_only:
        return cpu()
    lacks_gpu = problem and problem.rules and problem.rules.needs_gpu and not first.runs_cuda
    return EmulatedTarget.discover()[0] if lacks_gpu or first.may_not_run(solution) else first
