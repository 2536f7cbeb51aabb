"""A reference and a solution side by side, and how both are given the same weights and inputs."""

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from harness.clients.model import CallResult, ModelClient
from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerError
from harness.correctness.answers import GRADIENT, STATE
from harness.correctness.metrics import ErrorStats, nonfinite_share
from harness.errors import listed
from harness.results.codes import Code
from harness.results.schema import Result
from harness.spec.job import Job, Progress, Workload
from harness.targets.base import Trace
from harness.trials.inputs import InputSource
from harness.trials.reference import ReferenceSession
from harness.trials.seeds import Seeds
from harness.worker.protocol import LARGE_WEIGHT_ELEMENTS, Call, RollBack, Weight, WeightChanges
from harness.worker.tensors import Inputs

# A `first` check is among the first to call the solution at a shape, so it may fail because of that shape.
# A `further` one keeps a shape that has passed, and a `reshaped` one chooses shapes of its own.
CheckKind = Literal["first", "further", "reshaped"]
# The name of the models that a check constructs for its own use.
SCRATCH = "scratch"
NO_CHANGES = (WeightChanges(), WeightChanges())
# For the reference and for the solution, the names of some weights by path.
WeightPaths = tuple[Mapping[str, str], Mapping[str, str]]


@dataclass(frozen=True)
class WeightGroup:
    """The numbers of weights that correspond. With several on each side, it isn't known which is which."""

    reference: tuple[int, ...]
    solution: tuple[int, ...]


def _by_name(weight: Weight) -> Hashable:
    return weight.name and (weight.name, weight.shape)


def _by_values(weight: Weight) -> Hashable:
    return weight.constant is None and (weight.digest, weight.shape)


def _by_role(weight: Weight) -> Hashable:
    return weight.layer, weight.attribute, weight.shape, _start(weight)


def _by_attribute(weight: Weight) -> Hashable:
    return weight.attribute, weight.shape, _start(weight)


def _by_start(weight: Weight) -> Hashable:
    return weight.is_parameter, weight.is_float, weight.shape, _start(weight)


def _start(weight: Weight) -> float | None:
    return weight.constant if starts_constant(weight) else None


def starts_constant(weight: Weight) -> bool:
    """Return whether a weight is initialised to a constant. A single element counts only at 0 or 1."""
    return weight.constant is not None and (weight.constant in (0, 1) or max(weight.shape, default=1) > 1)


class WeightMatching:
    """Matches the reference's parameters and buffers with the solution's, whatever it calls them."""

    def __init__(
        self, reference: Sequence[Weight], solution: Sequence[Weight], unseeded: Collection[str] = ()
    ) -> None:
        """The `unseeded` weights count as unequal, since `torch.empty` may find their old values."""
        self.reference, self.solution, self._unseeded = reference, solution, unseeded
        self.groups: list[WeightGroup] = []
        self._unmatched = (
            {number for number, weight in enumerate(reference) if weight.name},
            set(range(len(solution))),
        )
        for key in (_by_name, _by_values, _by_role, _by_attribute, _by_start):
            self._match(key)

    def _match(self, key: Callable[[Weight], Hashable]) -> None:
        classes: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, weights in enumerate((self.reference, self.solution)):
            for number in sorted(self._unmatched[side]):
                if label := key(weights[number]):
                    classes[label][side].append(number)
        for in_reference, in_solution in classes.values():
            if in_reference and len(in_reference) == len(in_solution):
                self._unmatched[0].difference_update(in_reference)
                self._unmatched[1].difference_update(in_solution)
                if starts_constant(self.reference[in_reference[0]]):
                    self.groups.append(WeightGroup(tuple(in_reference), tuple(in_solution)))
                else:
                    self.groups += [
                        WeightGroup((one,), (other,))
                        for one, other in zip(in_reference, in_solution, strict=True)
                    ]

    def name(self, group: WeightGroup) -> str:
        return " or ".join(str(self.reference[number].name) for number in group.reference[:3])

    def first(self, group: WeightGroup) -> tuple[Weight, Weight]:
        return self.reference[group.reference[0]], self.solution[group.solution[0]]

    def starts_equal(self, group: WeightGroup) -> bool:
        in_reference, in_solution = self.first(group)
        return in_reference.digest == in_solution.digest and in_reference.name not in self._unseeded

    @property
    def unmatched(self) -> list[str]:
        return [str(self.reference[number].name) for number in sorted(self._unmatched[0])]

    @property
    def unequal(self) -> list[WeightGroup]:
        """The random weights that seeding left different."""
        return [
            group
            for group in self.groups
            if not self.starts_equal(group) and not starts_constant(self.first(group)[0])
        ]

    @property
    def loads(self) -> dict[int, int]:
        """For each of the solution's unequal weights, its position in `unequal`."""
        return {group.solution[0]: position for position, group in enumerate(self.unequal)}

    @property
    def missing_values(self) -> tuple[str, ...]:
        """The names of the reference's random weights whose values the solution doesn't hold."""
        numbers = {*self._unmatched[0], *(group.reference[0] for group in self.unequal)}
        weights = (self.reference[number] for number in sorted(numbers))
        return tuple(str(weight.name) for weight in weights if not starts_constant(weight))

    @property
    def may_agree_on_host(self) -> bool:
        """Whether weights differ that the host might draw alike, as it does a fused layer and its parts."""
        sizes = (math.prod(weight.shape) for weight in (*self.reference, *self.solution))
        return bool(self.missing_values) and max(sizes) >= LARGE_WEIGHT_ELEMENTS

    @property
    def constant(self) -> list[WeightGroup]:
        """The float weights that start at the same constant on both sides."""
        weights = ((group, *self.first(group)) for group in self.groups)
        return [
            group
            for group, in_reference, in_solution in weights
            if in_reference.is_float
            and starts_constant(in_reference)
            and in_reference.constant == in_solution.constant
        ]

    def paths(self, groups: Sequence[WeightGroup], prefix: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return each side's own names for these weights, keyed by paths made from the reference's names."""
        pairs = [
            (str(self.reference[in_reference].name), str(self.solution[in_solution].name))
            for group in groups
            if all(self.solution[number].name for number in group.solution)
            for in_reference, in_solution in zip(group.reference, group.solution, strict=True)
        ]
        return {prefix + in_reference: in_reference for in_reference, _ in pairs}, {
            prefix + in_reference: in_solution for in_reference, in_solution in pairs
        }

    def interchangeable(self, prefix: str) -> list[list[str]]:
        ambiguous = [group for group in self.groups if len(group.reference) > 1]
        return [
            [f"{prefix}{self.reference[number].name}" for number in group.reference] for group in ambiguous
        ]


@dataclass
class Instance:
    """One model in each worker, constructed alike, and the workload that they are running."""

    name: str
    workload: Workload
    inputs: InputSource
    # For the reference and for the solution.
    changes: tuple[WeightChanges, WeightChanges] = NO_CHANGES
    matching: WeightMatching = field(default_factory=lambda: WeightMatching((), ()))
    # The number of calls in train mode so far. State accumulates rounding error over them.
    steps: int = 0
    # The reference's errors against float64, by kind of trial, mode, TF32 setting and path.
    own_errors: dict[tuple[str, bool, bool, str], list[ErrorStats]] = field(default_factory=dict)
    # What the reference's outputs are like on the problem's own inputs.
    scales: dict[str, float] = field(default_factory=dict)
    nonfinite_share: float = 0.0
    output_bytes: int = 0
    # The variations that the reference has taken on all of its free inputs at once.
    accepted_variations: set[str] = field(default_factory=set)
    # Whether the reference is random, in train mode and in eval mode.
    is_random: dict[bool, bool] = field(default_factory=dict)
    # Whether the reference's answer may depend on its earlier calls. Timing finds that out.
    is_stateful: bool = True
    # Whether one side has been called more often than the other, as tracing does.
    is_out_of_step: bool = False

    @contextlib.contextmanager
    def running(self, workload: Workload) -> Iterator[None]:
        """Switch to another phase of the same case."""
        usual, self.workload = self.workload, workload
        try:
            yield
        finally:
            self.workload = usual

    @property
    def loaded_groups(self) -> list[WeightGroup]:
        """The weights for which the solution is given the reference's values."""
        return self.matching.unequal if self.changes[1].loads or self.changes[1].state_dict else []


@dataclass
class Trial:
    """One call of each model on the same inputs."""

    instance: Instance
    inputs: Inputs
    call: Call
    expected: CallResult
    actual: CallResult
    # Draws more inputs of the same kind.
    redraw: Callable[[], Inputs]
    # The reference's errors are pooled among trials of one kind.
    kind: str = "plain"
    min_tolerance: float = 0.0
    # For each output, a scale below which errors aren't judged more finely.
    min_scales: dict[str, float] = field(default_factory=dict)

    @property
    def operands(self) -> list[torch.Tensor]:
        """The input tensors, without any outputs of the solution's that travel with them."""
        return self.inputs.tensors[: self.call.ties.input_count if self.call.ties else None]


@dataclass(frozen=True)
class RunningCheck:
    """The check that is running, or that ran last. It has no name while the models are being constructed."""

    case: str
    name: str = ""
    kind: CheckKind = "first"


class ModelPair:
    """Everything that a check works with."""

    # What each side ran in the timed mode. It is set before the checks of `Step.TRACED`.
    traces: tuple[Trace, Trace]

    def __init__(
        self,
        runtime: Runtime,
        job: Job,
        result: Result,
        reference: ReferenceSession,
        solution: ModelClient,
        seeds: Seeds,
        progress: Progress,
    ) -> None:
        self.runtime, self.job, self.result, self.seeds, self.progress = runtime, job, result, seeds, progress
        self.reference, self.solution = reference, solution
        self.problem, self.policy, self.target = job.problem, job.policy, reference.target
        self.training = reference.training
        self.uses_allclose = job.policy.comparison == "allclose"
        # Whether the first mismatch should start the checks again with cuDNN's TF32 off.
        self.suspects_tf32 = False
        # Set while untimed calls have TF32 off. It is the error allowed in timed calls, which have it on.
        self.tf32_error: float | None = None
        # Set while untimed calls have it on again, and are held to that error too.
        self.keeps_tf32 = False
        # The reference's names of the weights that the solution has had to be given.
        self.unseeded_weights: tuple[str, ...] = ()
        self._slowest_reference_ms = 0.0
        self.last_check = RunningCheck(job.workloads[0].case)
        # The instance of each further case, once it has passed its checks.
        self.checked_cases: dict[str, Instance] = {}

    def draw(self, instance: Instance) -> Inputs:
        return self.reference.draw(instance.inputs, instance.workload)

    def new_call(self, instance: Instance, **options: Any) -> Call:
        """Return a call of the instance's workload. `options` set any field of `Call`."""
        defaults = {
            "training": self.training,
            "backward": instance.workload.phase == "backward",
            "without_tf32": self.tf32_error is not None and not (self.keeps_tf32 or options.get("timed")),
            "seed": self.seeds.next("calls"),
            "max_steps": self.job.shrinking.max_steps,
        }
        return self.reference.reporting_answer(Call(instance.name, **{**defaults, **options}))

    def construct(self, instance: Instance) -> None:
        """Construct both models afresh, at the same time."""
        loaded = instance.changes[1].state_dict or list(map(instance.matching.name, instance.loaded_groups))
        values = self.reference_values(instance, loaded) if loaded else []
        # Reading its values leaves a fresh reference behind, and a large one takes long to construct again.
        is_fresh = loaded and instance.changes[0] == WeightChanges()
        reference = (
            None
            if is_fresh
            else self.reference.construct(instance.name, instance.workload, instance.changes[0])
        )
        solution = self.reference.construct_in(
            self.solution, instance.name, instance.workload, instance.changes[1], values
        )
        weights = reference.result() if reference else instance.matching.reference, solution.result()
        # Changed weights no longer have the initial values by which they were matched.
        if instance.changes == NO_CHANGES:
            self.match_weights(instance, *weights)
        instance.steps, instance.is_out_of_step = 0, False

    def match_weights(
        self, instance: Instance, reference: Sequence[Weight], solution: Sequence[Weight]
    ) -> None:
        """Match two new models' weights. If they might agree on the host, construct both again there."""
        instance.matching = WeightMatching(reference, solution, self.unseeded_weights)
        if self.reference.draws_on_device(instance.workload) and instance.matching.may_agree_on_host:
            self.reference.set_draws_on_device(instance.workload, False)
            self.construct(instance)

    def _bring_into_step(self, instance: Instance) -> None:
        if instance.is_out_of_step and instance.is_stateful:
            self.construct(instance)

    def reference_values(self, instance: Instance, names: Sequence[str]) -> list[torch.Tensor]:
        client = self.reference.client
        self.reference.refresh(instance.name, instance.workload)
        state = {STATE + name: name for name in names}
        call = self.new_call(instance, state=state, skips_forward=True, backward=False)
        tensors = client.run(call, Inputs((), [])).tensors
        return [tensors[STATE + name].clone() for name in names]

    def state_paths(self, instance: Instance, parameters: bool = False) -> WeightPaths:
        """Return the weights to compare after a call. Parameters can be large, so they must be asked for."""
        matching = instance.matching
        groups = [
            group
            for group in matching.groups
            if "state" in self.policy.checks
            and matching.starts_equal(group)
            and (parameters or not matching.first(group)[0].is_parameter)
        ]
        return matching.paths(groups, STATE)

    def gradient_paths(self, instance: Instance) -> WeightPaths:
        """Return the parameters whose gradients can be compared."""
        matching, loaded = instance.matching, instance.loaded_groups
        groups = [
            group
            for group in matching.groups
            if all(weight.is_parameter and weight.is_float for weight in matching.first(group))
            and (matching.starts_equal(group) or group in loaded)
        ]
        return matching.paths(groups, GRADIENT)

    def report_unmatched(self, instance: Instance) -> None:
        if unmatched := instance.matching.unmatched:
            message = (
                f"Nothing in the solution matches {listed(unmatched)}, so the outputs were checked only at"
                " their initial values. Use the reference's names to have them checked."
            )
            self.result.report(Code.UNCHECKED_STATE, message)

    def trial(
        self,
        instance: Instance,
        inputs: Inputs | None = None,
        state: WeightPaths = ({}, {}),
        gradients: WeightPaths = ({}, {}),
        **options: Any,
    ) -> Trial:
        """Call both models, on new inputs unless some are given. `options` set any field of `Call`."""
        self._bring_into_step(instance)
        inputs = inputs or self.draw(instance)
        call = self.new_call(instance, **options)
        reference_call = dataclasses.replace(
            call, state=state[0], gradients=gradients[0], poison=None, stalled_streams=False, config=None
        )
        expected = self.reference.run(reference_call, inputs)
        solution_call = dataclasses.replace(call, state=state[1], gradients=gradients[1])
        actual = self._run_solution(instance, solution_call, inputs, expected)
        return Trial(instance, inputs, reference_call, expected, actual, lambda: self.draw(instance))

    def try_inputs(
        self, instance: Instance, inputs: Inputs, redraw: Callable[[], Inputs], kind: str
    ) -> Trial | None:
        """Call both models on inputs that the problem didn't draw.

        Return None if the reference can't take them: it raises, dies, or gives more NaN than usual.
        """
        self._bring_into_step(instance)
        call = self.new_call(instance)
        try:
            expected = self.reference.run(call, inputs)
        except WorkerError as error:
            if error.finding.code == Code.OUT_OF_MEMORY:
                raise
            if error.is_fatal:
                self.reference.restart_worker()
                self.construct(instance)
                return None
        else:
            if nonfinite_share(expected.tensors.values()) <= 2 * instance.nonfinite_share:
                actual = self._run_solution(instance, call, inputs, expected)
                return Trial(instance, inputs, call, expected, actual, redraw, kind)
        self.reference.client.worker.ask(RollBack(instance.name))
        return None

    def _run_solution(
        self, instance: Instance, call: Call, inputs: Inputs, expected: CallResult
    ) -> CallResult:
        if limit := self.policy.call_timeout:
            self._slowest_reference_ms = max(self._slowest_reference_ms, expected.wall_ms)
            self.solution.worker.call_timeout = limit.seconds(self._slowest_reference_ms / 1e3)
        instance.steps += call.training
        self.reference.make_room_for(call)
        size = self.reference.client.buffers["outputs"].size
        self.solution.reserve("outputs", size)
        if self.problem.rules:
            # A set's check may accept a wider dtype than the reference's.
            self.solution.max_output_bytes = size * torch.float64.itemsize
        return self.solution.run(self.reference.reporting_answer(call), inputs)
