"""A GPU that is emulated on the CPU, as a target. The judge and the reference use the CPU as it is."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

from harness.spec.solution import Solution
from harness.targets.base import Stopwatch, Trace
from harness.targets.cpu import CpuTarget


class EmulatedTarget(CpuTarget):
    type = "emulated"
    is_emulated = runs_cuda = watches_accesses = True
    has_times = False
    quick_elements = 1 << 14

    @classmethod
    @functools.cache
    def discover(cls) -> tuple[Self, ...]:
        return (cls("Emulated GPU", 0, capability="9.0"),)

    @property
    def output_device(self) -> str:
        return "cuda"

    def may_not_run(self, solution: Solution) -> bool:
        return False

    def running_reference(self, source: str) -> contextlib.AbstractContextManager[object]:
        from harness.targets.cuda_as_cpu import cuda_as_cpu

        return cuda_as_cpu() if "cuda" in source else contextlib.nullcontext()

    def trace(self, call: Callable[[], Any], stopwatch: Stopwatch, extensions: Iterable[Any]) -> Trace:
        """Only the solution's kernels matter, since nothing is timed."""
        return Trace([], 0, None, 0)
