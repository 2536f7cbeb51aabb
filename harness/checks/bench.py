"""The two sides, and the one way in which both are given the same inputs."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.checks.error import Error
from harness.checks.inputs import InputSource, derive
from harness.checks.pairing import Pairing
from harness.policy import Policy
from harness.problem import Problem
from harness.result import Result
from harness.worker.construction import Changes
from harness.worker.handle import Fault
from harness.worker.protocol import Call, Shadow
from harness.worker.side import Inputs, Reply, Side

STATE, GRADIENT = "state ", "gradient of "
# With less of the GPU free than this, the two sides take turns with its memory.
_FREE_SHARE = 0.6


@dataclass
class Instance:
    """One model on each side, constructed alike."""

    name: str
    case: str
    constants: dict[str, Any]
    source: InputSource
    changes: tuple[Changes, Changes] = (Changes(), Changes())
    pairing: Pairing = field(default_factory=lambda: Pairing((), ()))
    # Calls made in train mode, over which state gathers rounding error.
    steps: int = 0
    # What the reference is known to be like, by kind of trial and output.
    own_errors: dict[tuple[Any, ...], list[Error]] = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)
    nonfinite_share: float = 0.0
    output_bytes: int = 0
    is_random: dict[bool, bool] = field(default_factory=dict)


@dataclass
class Trial:
    instance: Instance
    inputs: Inputs
    call: Call
    expected: Reply
    actual: Reply
    # Draws more inputs of the same kind.
    redraw: Callable[[], Inputs]
    # Names the kind: the reference's errors are pooled within one.
    kind: str = "plain"
    least_tolerance: float = 0.0
    # By output, a scale below which errors aren't judged more finely.
    least_scales: dict[str, float] = field(default_factory=dict)


class Tf32InDoubt(Exception):
    def __init__(self, relative: float) -> None:
        self.relative = relative


class Bench:
    reference: Side
    solution: Side

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        result: Result,
        start_reference: Callable[[], Side],
        device: torch.device,
    ) -> None:
        self.problem, self.policy, self.result, self.device = problem, policy, result, device
        self._start_reference = start_reference
        self.training = policy.timing.mode == "train"
        self.uses_allclose = policy.comparison == "allclose"
        self.uses_cudnn = False
        # Whether the first doubt should start the checks again with cuDNN's TF32 off.
        self.doubts_tf32 = False
        # Set while untimed calls have it off: the error that timed calls, which have it on, may have.
        self.tf32_error: float | None = None
        self.shadow_lacked_room = False
        # Call before any time is relied on. It has builds, and other judges on the device, stand still.
        self.hush: Callable[[], None] = lambda: None
        self._counters: dict[str, Iterator[int]] = {}

    def seed(self, purpose: str) -> int:
        return derive(self.result.seed or 0, purpose)

    def next_seed(self, purpose: str) -> int:
        return derive(self.seed(purpose), next(self._counters.setdefault(purpose, itertools.count())))

    def new_instance(self, name: str, case: str, constants: dict[str, Any]) -> Instance:
        source = InputSource(
            self.problem,
            constants,
            self.device,
            self.policy.precision,
            self.seed("load"),
            self.policy.timeout,
        )
        return Instance(name, case, constants, source)

    def draw(self, instance: Instance) -> Inputs:
        return instance.source.draw(self.next_seed("inputs"))

    def new_call(self, instance: Instance, **options: Any) -> Call:
        usual = {
            "training": self.training,
            "without_tf32": self.tf32_error is not None and not options.get("timed"),
        }
        return Call(instance.name, **{**usual, "seed": self.next_seed("calls"), **options})

    def construct(
        self, instance: Instance, sent: list[torch.Tensor] | None = None, reference_is_fresh: bool = False
    ) -> None:
        """Afresh, on both sides at once."""
        model = instance.name, instance.constants, self.seed("weights")
        if not reference_is_fresh:
            self.reference.construct(*model, instance.changes[0])
        self.solution.construct(*model, instance.changes[1], sent)
        ours = instance.pairing.reference if reference_is_fresh else self.reference.slots()
        slots = ours, self.solution.slots()
        # Changed slots no longer start as they were paired.
        if instance.changes == (Changes(), Changes()):
            instance.pairing = Pairing(*slots)
        instance.steps = 0

    @property
    def _sides(self) -> list[Side]:
        return [vars(self)[name] for name in ("reference", "solution") if name in vars(self)]

    def held_share(self) -> float:
        """Of the GPU's memory, what the harness and the reference hold."""
        buffers = sum(buffer.size for side in self._sides for buffer in side.buffers.values())
        held = buffers + torch.cuda.memory_reserved() + int(self.reference.worker.ask("reserved")["bytes"])
        return held / torch.cuda.mem_get_info()[1]

    def is_crowded(self) -> bool:
        free, total = torch.cuda.mem_get_info() if self.device.type == "cuda" else (1, 1)
        return free < _FREE_SHARE * total

    def make_room(self) -> None:
        """Has every process give back what its allocator only keeps for later."""
        for side in self._sides:
            # Asking one that is still at work would take the answer that something else waits for.
            if side.worker.is_idle:
                side.worker.ask("release")
        torch.cuda.empty_cache()

    def _take_turns(self, call: Call) -> None:
        # Not for a timed call, which would then pay for its memory again.
        if not call.timed and self.is_crowded():
            self.make_room()

    def drop_shadow(self) -> None:
        self.reference.buffers.pop("shadow", None)
        self.reference.worker.ask("drop_shadow")

    def run_reference(self, call: Call, inputs: Inputs) -> Reply:
        if "shadow" in self.reference.buffers and not call.timed and self.is_crowded():
            self.drop_shadow()
        self._take_turns(call)
        self.reference.worker.post("checkpoint", instance=call.instance)
        return self.reference.call(self.reference.prepare(call, inputs))

    def run_solution(self, call: Call, inputs: Inputs) -> Reply:
        self._take_turns(call)
        self.solution.reserve("outputs", self.reference.buffers["outputs"].size)
        return self.solution.call(self.solution.prepare(call, inputs))

    def trial(
        self,
        instance: Instance,
        inputs: Inputs | None = None,
        state: Sequence[dict[str, str]] = ({}, {}),
        gradients: Sequence[dict[str, str]] = ({}, {}),
        **options: Any,
    ) -> Trial:
        """`state` and `gradients` hold each side's labels."""
        inputs = inputs or self.draw(instance)
        call = self.new_call(instance, **options)
        ours, theirs = (
            dataclasses.replace(call, state=state[side], gradients=gradients[side]) for side in (0, 1)
        )
        ours = dataclasses.replace(ours, poisoned=False, stalled_streams=False)
        expected = self.run_reference(ours, inputs)
        instance.steps += call.training
        return Trial(
            instance, inputs, ours, expected, self.run_solution(theirs, inputs), lambda: self.draw(instance)
        )

    def shadow(self, call: Call, inputs: Inputs, shadow: Shadow) -> Reply | None:
        """None where the copy can't run or fit. Its outputs last until the next shadow."""
        self._take_turns(call)
        try:
            return self.reference.call(
                self.reference.prepare(dataclasses.replace(call, timed=False, rehearsals=0), inputs), shadow
            )
        except Fault as fault:
            if fault.is_fatal:
                raise
            self.shadow_lacked_room |= fault.finding.code == "out_of_memory"
        except torch.OutOfMemoryError:
            self.shadow_lacked_room = True
        self.drop_shadow()
        return None

    def replace_reference(self) -> None:
        """After its worker has died, as a failed assertion in a kernel makes it. Its models are gone."""
        self.reference.worker.close()
        self.reference = self._start_reference()
