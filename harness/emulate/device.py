"""The emulated GPU as a program gets it. It uses every core, and goes on after a fault."""

import contextlib
import linecache
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.emulate.monitor import monitor
from harness.emulate.settings import CAPABILITY, settings
from harness.emulator.device import SUCCESS, Device
from harness.emulator.kernels import Kernel
from harness.emulator.native import FaultKind
from harness.emulator.protocol import EmulatorTools, Observation
from harness.emulator.translate import Translation
from harness.process import resources

# Many kernels that work on every GPU have the other hazards.
_RACES_OF_BLOCKS = (FaultKind.BLOCK_RACE, FaultKind.EARLY_BLOCK_WRITE)
_RACES_OF_WARPS = (FaultKind.RACE, FaultKind.EARLY_WRITE)
# Starting another core takes about as long as this many instructions.
_STEPS_PER_CORE = 200_000
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class ProgramDevice(Device):
    ACCESS_STEPS = 15

    def __init__(self) -> None:
        super().__init__(EmulatorTools(Path(settings().library), settings().compiler, CAPABILITY))
        with contextlib.suppress(OSError):
            Path(settings().cache).mkdir(parents=True, exist_ok=True)
        if os.access(settings().cache, os.W_OK):
            self.compiler.folder = Path(settings().cache)
        # What torch looks for as it starts, it does without.
        self.is_watched = False
        self._cores = resources.cpu_count()

    def observe(self, observation: Observation) -> None:
        if observation.kind == "lack" and self.is_watched:
            monitor.lack(observation.message)
        elif observation.kind == "too_long":
            monitor.run_out()
        elif observation.kind == "hazard":
            monitor.hazard(_in_words(observation), _key_of(observation))
        elif observation.kind in ("fault", "symptom"):
            monitor.fault(_in_words(observation), _key_of(observation), ends_launch=True)

    def launch(
        self,
        kernel: Kernel,
        grid: Sequence[int],
        block: Sequence[int],
        dynamic_bytes: int,
        arguments: Sequence[int],
    ) -> int:
        """A fault gives no error code, since many libraries would end the process at one."""
        if monitor.has_stopped:
            return SUCCESS
        monitor.count_operator()
        record, self.launches = monitor.record, []
        self._steps_left, before = record.steps_left, self.kernel_seconds
        code = super().launch(kernel, grid, block, dynamic_bytes, arguments)
        record.steps_left = self._steps_left
        if code == SUCCESS and not monitor.has_stopped:
            record.launches += 1
            record.threads += math.prod((*grid, *block))
            record.kernel_seconds += self.kernel_seconds - before
        return code

    def _cores_for(self, translation: Translation, blocks: int, threads: int) -> int:
        """The order of atomics and flags is followed on one core."""
        if translation.has_atomics or translation.listens:
            return 1
        steps = math.inf if translation.has_loops else blocks * threads * len(translation.sites)
        return int(min(self._cores, blocks, 1 + steps / _STEPS_PER_CORE))

    def _report(self, kernel: Kernel, found: Mapping[FaultKind, Observation]) -> None:
        failing = _RACES_OF_BLOCKS + (() if kernel.replicates_loads else _RACES_OF_WARPS)
        races = {kind: each for kind, each in found.items() if kind in failing or kind.is_certain_race}
        for each in races.values():
            monitor.fault(_in_words(each), _key_of(each), ends_launch=False)
        super()._report(kernel, {kind: each for kind, each in found.items() if kind not in races})


def _key_of(observation: Observation) -> object:
    return observation.code, observation.places or observation.message


def _in_words(observation: Observation) -> str:
    message = observation.message
    for number, place in enumerate(observation.places):
        message = message.replace(
            f"{{{number}}}", f"{_shown(place[0])}:{place[1]}" if place else "an unknown line"
        )
    if (first := next(iter(observation.places), None)) and (source := linecache.getline(*first).strip()):
        message += f"\n    {source[:200]}"
    return _CONTROL_CHARACTER.sub(" ", message)


def _shown(path: str) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
